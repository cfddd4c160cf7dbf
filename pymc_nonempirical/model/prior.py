"""Drawing from a model's prior, where every run starts."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pymc.pytensorf import compile as compile_function
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import toposort

from pymc_nonempirical.model.costs import is_random, runs_in_python
from pymc_nonempirical.model.graphs import Densities, PriorDraws, as_plain
from pymc_nonempirical.model.program import UNGATED, Program

PILOT_TRIES = 20_000


class Prior:
    """A program that draws one position, and what follows from it about the parameters."""

    def __init__(self, model: pm.Model, recipes: bool = True) -> None:
        if not model.free_RVs:
            raise ValueError("The model has no free variables to sample.")
        for rv in model.free_RVs:
            if isinstance(rv.owner.op, PartialObservedRV):
                raise _cannot_draw(rv.name, "it is the missing part of a multivariate observation")
        graphs = PriorDraws(model, recipes)
        positions = graphs.positions()
        self.program = Program([], graphs.data, [], positions)
        self.shapes = self._shapes(model)
        self.dimension = sum(int(np.prod(shape)) for shape in self.shapes)
        nodes = [node for node in toposort(positions) if is_random(node)]
        in_python = 30 + 100 * sum(map(runs_in_python, nodes))
        self.cost = 0.1 + 0.03 * self.dimension + (0 if self.program.is_native else in_python)
        # A user's own density may lack its constant, and PyMC's LKJ densities are not checked.
        suspect = lambda op: "LKJ" in type(op).__name__ or "Custom" in type(op).__name__
        stock = lambda op: (
            type(op).__module__.startswith(("pymc.", "pytensor.")) and not suspect(op)
        )
        self.normalised = all(stock(node.op) for node in nodes)

        natural = Densities(model, self.shapes)
        self._slices = natural.slices
        self._natural: Any = (
            list(natural.inputs.values()),
            [as_plain(natural(rv)) for rv in model.free_RVs],
            natural.data,
        )
        self._check_draws(model)

    def draws(self) -> Iterator[np.ndarray]:
        """Yield valid positions, the same ones every time, for looking at the model."""
        for count, position in enumerate(p for p in self._tries() if np.isfinite(p).all()):
            yield position
            if count == 400:
                return

    def first_draws(self, count: int) -> np.ndarray:
        """Return up to this many of `draws`."""
        return np.array(list(islice(self.draws(), count)))

    def parameters(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        """Return the free variables at some positions, without waiting for numba."""
        parts, values, data = self._natural
        batches = {
            part: pt.tensor(shape=(None, *part.type.shape), dtype="float64") for part in parts
        }
        values = vectorize_graph(
            rewrite_graph(values, include=["lower_xtensor"], clone=True), batches
        )
        function = _interpreted([*batches.values(), *data], values)
        layout = zip(self._slices.values(), self.shapes, strict=True)
        pieces = [
            positions[:, columns].reshape(len(positions), *shape) for columns, shape in layout
        ]
        with np.errstate(all="ignore"):
            return dict(zip(self._slices, function(*pieces, *data.values()), strict=True))

    def _tries(self) -> Iterator[np.ndarray]:
        rng = np.random.default_rng(0)
        for _ in range(PILOT_TRIES):
            position = np.full(self.dimension, np.nan)
            self.program.call(position[:0], position[:0], position, rng, UNGATED)
            yield position

    def _shapes(self, model: pm.Model) -> list[tuple[int, ...]]:
        rng = np.random.default_rng(0)
        try:
            for _ in range(100):
                if shapes := self.program.shapes(np.empty(0), rng):
                    return shapes
        except Exception:
            _blame(model)
            raise
        _blame(model)
        raise _cannot_draw(model.free_RVs[-1].name, "every draw failed")

    def _check_draws(self, model: pm.Model) -> None:
        ever_finite = np.zeros(self.dimension, bool)
        try:
            for position in self._tries():
                if np.isfinite(position).all():
                    return
                ever_finite |= np.isfinite(position)
        except Exception:
            _blame(model)
            raise
        _blame(model)
        name = min(self._slices, key=lambda name: ever_finite[self._slices[name]].all())
        raise _cannot_draw(name, "its draws are NaN or lie outside the range of its `transform`")


def _interpreted(inputs: list[Variable], outputs: list[Variable]) -> Callable:
    return compile_function(inputs, outputs, mode="FAST_COMPILE", on_unused_input="ignore")


def _blame(model: pm.Model) -> None:
    """Raise for the first variable that PyMC itself cannot draw."""
    graphs = PriorDraws(model)
    for rv in model.free_RVs:
        try:
            draw = graphs(rv)
            _interpreted(list(graphs.data), [draw])(*graphs.data.values())
        except Exception as error:
            raise _cannot_draw(rv.name, str(error).partition("\n")[0]) from error


def _cannot_draw(name: str, reason: str) -> ValueError:
    return ValueError(
        f"Sampling starts from the prior, but the prior of '{name}' cannot be drawn from: "
        f"{reason}. Give it a proper prior with valid parameters; a `pm.CustomDist` needs "
        "`random` or `dist`."
    )
