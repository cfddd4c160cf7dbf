"""How the equilibrium responds to a sustained change in one species' growth rate."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor import TensorVariable

from pymc_nonempirical import Constraint
from pymc_nonempirical.ecosystem.building.ensemble import (
    Ensemble,
    ecosystem_of,
    ensemble_of,
    for_each_member,
    symbolic_member,
)
from pymc_nonempirical.ecosystem.building.linear import linear_root
from pymc_nonempirical.ecosystem.building.structure import can_respond
from pymc_nonempirical.ecosystem.reading import names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Beside the largest response, anything smaller is the rounding error of an exact zero.
NEGLIGIBLE = 1e-13
NUMBERS_AT_ONCE = 10**6  # matrix entries in a batch of members, which keeps it to 8 MB


def observe_press(
    species: str,
    *,
    rises: str | Sequence[str] = (),
    falls: str | Sequence[str] = (),
    direction: int = 1,
    name: str | None = None,
    model: pm.Model | None = None,
) -> TensorVariable:
    """Constrain a model to the responses seen under a lasting pressure on one species.

    Parameters
    ----------
    species : str
        Whose growth rate was changed.
    rises, falls : str or list of str
        Whose equilibrium went up, and whose down.
    direction : {1, -1}
        Whether the growth rate was raised, or lowered as by a cull.
    name : str, optional
        Of the constraint; by default "press on" and the species.
    model : Model, optional in a ``with`` block
    """
    model, ecosystem = ecosystem_of(model)
    network, dynamics = ecosystem.network, ecosystem.dynamics
    [pressed] = names.indices(network.species, [species], "The press")
    up, down = (names.indices(network.species, seen, "The press") for seen in (rises, falls))
    seen = np.concatenate([up, down])
    _check_direction(direction)
    if not 0 < len(seen) == len(set(seen)):
        raise ValueError("Name at least one species in `rises` or `falls`, and none twice.")
    if "equilibrium" not in model.root.named_vars:
        raise ValueError("A press moves an equilibrium. Build the model with `equilibrium=True`.")
    reached = can_respond(network.matrix(np.ones(len(network.sign))) != 0)[:, pressed]
    for i in seen[~reached[seen]] if dynamics.function is None else ():
        raise ValueError(
            f"In this network {network.species[i]!r} cannot respond to a press on "
            f"{network.species[pressed]!r}. Check the links and their orientation."
        )

    slopes = dynamics.slopes(model.root["equilibrium"], ecosystem.variables(model))
    push = direction * np.eye(len(reached))[pressed]
    response = linear_root(slopes, pt.as_tensor(push)) / dynamics.scale
    signs = np.repeat([1, -1], [len(up), len(down)])
    name = name or f"press on {network.species[pressed]}".replace("/", " ")
    with model:
        model.add_coord(f"{name}: species", [network.species[i] for i in seen])
        relative = signs * response[seen] / abs(response).max()
        return Constraint(name, relative > NEGLIGIBLE, dims=f"{name}: species")


def press_responses(
    idata: xr.DataTree,
    species: str | None = None,
    *,
    direction: int = 1,
    model: pm.Model | None = None,
) -> pd.DataFrame:
    """Return the shares of members in which each species' equilibrium responds to a press.

    Parameters
    ----------
    idata : InferenceData
    species : str, optional
        Whose growth rate changes. The columns are then ``rises``, ``falls`` and ``unchanged``.
        Otherwise there is a column for a press on each species, with the share that rises, and
        NaN where no member responds.
    direction : {1, -1}
        Whether the growth rate is raised or lowered.
    model : Model, optional in a ``with`` block
    """
    ensemble = ensemble_of(idata, model)
    labels = ensemble.ecosystem.network.species
    _check_direction(direction)
    pressed = None if species is None else names.indices(labels, [species], "The press")[0]
    count, (rises, falls) = 0, np.zeros((2, len(labels), len(labels)))
    for responses in responses_of(ensemble):
        count += len(responses)
        rises += (direction * responses > 0).sum(axis=0)
        falls += (direction * responses < 0).sum(axis=0)

    index = pd.Index(labels, name="species")
    if pressed is None:
        shares = np.where(rises + falls, rises / count, np.nan)
        return pd.DataFrame(shares, index, pd.Index(labels, name="press on"))
    up, down = rises[:, pressed], falls[:, pressed]
    return pd.DataFrame({"rises": up, "falls": down, "unchanged": count - up - down}, index) / count


def responses_of(ensemble: Ensemble) -> Iterator[np.ndarray]:
    """Yield batches (member, species, pressed) of responses to a rise in growth rate."""
    ecosystem = ensemble.ecosystem
    members = ensemble.members([*ecosystem.priors, "equilibrium"])
    if np.isnan(members["equilibrium"]).any():
        raise ValueError("Some members have no equilibrium. Keep the constraints when sampling.")
    one = symbolic_member(members)
    parameters = {name: one[name] for name in ecosystem.priors}
    slopes = for_each_member(
        list(one.values()), ecosystem.dynamics.slopes(one["equilibrium"], parameters)
    )
    count, size = members["equilibrium"].shape
    batch = 1 + NUMBERS_AT_ONCE // size**2
    reach: dict[bytes, np.ndarray] = {}
    for start in range(0, count, batch):
        matrices = slopes(*(values[start : start + batch] for values in members.values()))
        responses = -np.linalg.inv(matrices)
        # An inverse gives random signs to responses that are exactly zero.
        for response, pattern in zip(responses, matrices != 0, strict=True):
            if (known := pattern.tobytes()) not in reach:
                reach[known] = can_respond(pattern)
            response *= reach[known]
        yield responses


def plot_press_responses(
    idata: xr.DataTree, *, direction: int = 1, model: pm.Model | None = None
) -> Figure:
    """Draw the table of `press_responses`, for a press on each species."""
    from pymc_nonempirical.plots.decisions import draw_presses  # matplotlib is optional

    return draw_presses(press_responses(idata, direction=direction, model=model), direction)


def _check_direction(direction: int) -> None:
    if direction not in (1, -1):
        raise ValueError(f"`direction` is 1 for a boost or -1 for a cull, not {direction!r}.")
