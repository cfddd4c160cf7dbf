"""Finding the ecosystem within a model, and its members within a result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pytensor.compile.mode import Mode
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor import TensorVariable

from pymc_nonempirical.ecosystem.building.dynamics import Dynamics
from pymc_nonempirical.ecosystem.building.priors import Prior
from pymc_nonempirical.ecosystem.reading.network import Network
from pymc_nonempirical.extending import SAMPLE_DIMS, check_result, group_of


@dataclass(frozen=True, eq=False)
class Ecosystem:
    """What `build_model` leaves on its model, as the attribute ``ecosystem``."""

    dynamics: Dynamics
    #: The prior of each parameter of the dynamics.
    priors: dict[str, Prior]

    @property
    def network(self) -> Network:
        return self.dynamics.network

    def variables(self, model: pm.Model) -> dict[str, TensorVariable]:
        """Return the model's parameters of the dynamics."""
        return {name: model.root[name] for name in self.priors}


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A result together with the model that it came from."""

    model: pm.Model
    ecosystem: Ecosystem
    posterior: xr.Dataset

    def members(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        """Return arrays (member, element), chain after chain."""
        posterior, network, members = self.posterior, self.ecosystem.network, {}
        labels = {"species": list(network.species), "link": network.labels}
        for name in names:
            if name not in posterior:
                raise ValueError(
                    f"The result has no '{name}'. Sample a model from `build_model` that has it, "
                    "and keep it in `var_names`."
                )
            values = posterior[name]
            dim = str(values.dims[-1])
            if values.dims[:-1] != SAMPLE_DIMS or values[dim].values.tolist() != labels.get(dim):
                raise ValueError(
                    f"The result's '{name}' does not belong to this model's network. Pass the "
                    "model that was sampled, and select only ranges of chains or draws."
                )
            members[name] = values.values.reshape(-1, values.shape[-1])
        return members


def ecosystem_of(model: pm.Model | None) -> tuple[pm.Model, Ecosystem]:
    """Return the given or current model, and its ecosystem."""
    model = pm.Model.get_context(error_if_none=False) if model is None else model
    if not hasattr(getattr(model, "root", None), "ecosystem"):
        raise TypeError(
            "This needs the model that `build_model` returned, not a copy of it. Pass it as "
            "`model=`, or call this inside `with model:`."
        )
    return model, model.root.ecosystem  # type: ignore[union-attr]


def ensemble_of(idata: xr.DataTree, model: pm.Model | None) -> Ensemble:
    """Pair a result with the given or current model. Every analysis of a result starts here."""
    ensemble = Ensemble(*ecosystem_of(model), group_of(idata, "posterior"))
    check_result(idata, ensemble.posterior, ensemble.model.root)
    return ensemble


def symbolic_member(members: dict[str, np.ndarray]) -> dict[str, TensorVariable]:
    """Return a symbolic vector for one member of each array."""
    return {name: pt.tensor(name, shape=values.shape[1:]) for name, values in members.items()}


def for_each_member(inputs: Sequence[TensorVariable], output: TensorVariable) -> Callable:
    """Turn the graph of one member into a function of arrays (member, element), run by NumPy."""
    stacked = [pt.tensor(shape=(None, *part.type.shape)) for part in inputs]
    result = vectorize_graph(output, dict(zip(inputs, stacked, strict=True)))
    mode = Mode("py", "minimum_compile")
    return pytensor.function(stacked, result, mode=mode, on_unused_input="ignore")
