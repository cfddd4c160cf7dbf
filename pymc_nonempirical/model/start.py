"""Reading ``start``: an earlier result, or points, as positions of the sampler."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable

from pymc_nonempirical.model.coordinates import coordinates_of
from pymc_nonempirical.model.graphs import Substitution
from pymc_nonempirical.model.lowering import as_plain, with_dims_of
from pymc_nonempirical.model.prior import Prior, interpreted

Point = Mapping[Any, Any]
Start = xr.DataTree | xr.Dataset | Point | Sequence[Point]
# More points would add time and no new region.
MOST_POINTS = 16


class _Positions(Substitution):
    """The graph of the position, given the value of each free variable."""

    def __init__(self, model: pm.Model) -> None:
        super().__init__(model)
        self.values: dict[Variable, Variable] = {}
        self.positions: dict[Variable, Variable] = {}

    def free_value(self, rv: Variable, distribution: Variable) -> Variable:
        self.values[rv] = as_plain(distribution).type()
        value = with_dims_of(distribution, self.values[rv])
        coordinates = coordinates_of(distribution, self.transforms[rv])
        self.positions[rv] = as_plain(coordinates.position(value)).ravel()
        return value


def positions_from(start: Start, model: pm.Model, prior: Prior) -> np.ndarray:
    """Return the valid positions among some points. Prior draws fill in what they lack."""
    points = _points(start)
    if not any(name in point for name in prior.names for point in points):
        raise ValueError(f"`start` holds none of the model's free variables, {prior.names}.")
    graphs, filling = _Positions(model), prior.parameters(prior.first_draws(len(points)))
    for rv in model.free_RVs:
        graphs(rv)
    inputs = [graphs.values[rv] for rv in model.free_RVs]
    outputs = [graphs.positions[rv] for rv in model.free_RVs]
    position_of, positions = interpreted([*inputs, *graphs.data], outputs), []
    for index, point in enumerate(points):
        values = [_value(name, point, drawn[index % len(drawn)]) for name, drawn in filling.items()]
        with np.errstate(all="ignore"):
            positions.append(
                np.concatenate(position_of(*values, *graphs.data.values()), dtype=float)
            )
    return np.array(positions)[np.isfinite(positions).all(axis=1)]


def _points(start: Start) -> list[Point]:
    if isinstance(start, xr.DataTree):
        groups = [name for name in ("posterior", "prior") if name in start.children]
        if not groups:
            raise ValueError(
                "`start` is a result with no posterior. Pass a finished one, or points."
            )
        start = start[groups[0]].to_dataset()
    if isinstance(start, xr.Dataset) and {"chain", "draw"} <= set(start.dims):
        # Consecutive points come from different chains, which may be in different modes.
        chains, draws = start.sizes["chain"], start.sizes["draw"]
        count = min(MOST_POINTS, chains * draws)
        return [start.isel(chain=k % chains, draw=-1 - k * draws // count) for k in range(count)]
    points: Any = [start] if isinstance(start, Mapping) else start
    if not isinstance(points, Sequence) or not all(isinstance(point, Mapping) for point in points):
        raise TypeError(
            "`start` must be an earlier result, a dict of values by name, or a list of such dicts, "
            f"not {type(start).__name__}."
        )
    return list(points[:: 1 + (len(points) - 1) // MOST_POINTS or 1])


def _value(name: str, point: Point, drawn: np.ndarray) -> np.ndarray:
    try:
        return np.array(np.broadcast_to(point.get(name, drawn), drawn.shape), drawn.dtype)
    except TypeError, ValueError:
        raise ValueError(
            f"In `start`, '{name}' must be numbers of shape {drawn.shape}, as in the model. "
            "Correct it, or leave it out."
        ) from None
