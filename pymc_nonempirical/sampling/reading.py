"""The edge of a run: the only place where its PyMC model is read."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_nonempirical.diagnostics.groups import CALLS
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.model.constraint import Selection, select_constraints
from pymc_nonempirical.model.emulated import Emulators
from pymc_nonempirical.model.labels import Labels
from pymc_nonempirical.model.start import Start, positions_from
from pymc_nonempirical.model.values import Key, chosen_variables
from pymc_nonempirical.sampling import result
from pymc_nonempirical.sampling.chains import Chain
from pymc_nonempirical.smc.particles import as_particles

IDATA_KWARGS = ("coords", "dims", "include_transformed", "log_likelihood", "log_prior")
# Groups that PyMC computes from the free variables: its function, and what each can hold.
DENSITIES = {
    "log_likelihood": (pm.stats.compute_log_likelihood, "observed_RVs"),
    "log_prior": (pm.stats.compute_log_prior, "free_RVs"),
}


class Reading:
    """A model compiled, with what its result needs. Whatever would spoil that is refused here."""

    def __init__(
        self,
        model: pm.Model,
        likelihood: bool,
        constraints: Collection[str] | None,
        var_names: Collection[str] | None,
        idata_kwargs: Mapping[str, Any] | None,
        in_tiers: bool,
        cost: float | None = None,
        emulable: bool = False,
    ) -> None:
        self._model, options = model, idata_kwargs or {}
        self._likelihood, self._constraints = likelihood, select_constraints(model, constraints)
        if unknown := sorted(options.keys() - set(IDATA_KWARGS)):
            raise TypeError(f"`idata_kwargs` holds {unknown}, but takes only {IDATA_KWARGS}.")
        self._densities = {
            group: _names_for(model, group, options[group])
            for group in DENSITIES
            if options.get(group)
        }
        wanted = [variable.name for variable in chosen_variables(model, var_names)]
        needed = [rv.name for rv in model.free_RVs] if self._densities else []
        self._unwanted = [name for name in needed if name not in wanted]
        self.compiled = CompiledModel(
            model,
            likelihood=likelihood,
            constraints=constraints,
            var_names=[*wanted, *self._unwanted],
            include_transformed=options.get("include_transformed", False),
            in_tiers=in_tiers,
            hamiltonian=in_tiers,
            cost=cost,
            emulable=emulable,
        )
        self.labels = Labels.read(model, constraints, likelihood, options)
        self._rehearse()

    def positions(self, start: Start) -> np.ndarray:
        """Return the positions of an earlier result or of some points."""
        return positions_from(start, self._model, self.compiled.prior)

    def emulated(self, emulators: Emulators) -> CompiledModel:
        """Return the model with emulators in place of its simulators."""
        return CompiledModel(
            self._model,
            likelihood=self._likelihood,
            constraints=Selection(self._constraints),
            var_names=[],
            emulators=emulators,
        )

    def without_simulators(self, constraints: Collection[str]) -> CompiledModel:
        """Return the prior under some of the constraints."""
        kept = Selection({k: node for k, node in self._constraints.items() if k in constraints})
        return CompiledModel(self._model, likelihood=False, constraints=kept, var_names=[])

    def result(
        self, chains: Sequence[Chain], arrays: dict[Key, np.ndarray], draws: int, attrs: dict
    ) -> xr.DataTree:
        """Return the result of finished chains."""
        target = self.compiled.target
        idata = result.to_inference_data(self.labels, target, chains, arrays, draws, attrs)
        if (archive := self.compiled.archive) and (learning := chains[0].state.learning).rounds:
            idata[CALLS] = result.simulator_calls(as_particles(learning.calls, archive.call))
        for group, names in self._densities.items():
            DENSITIES[group][0](idata, var_names=names, model=self._model, progressbar=False)
        if self._unwanted:
            idata["posterior"] = idata["posterior"].to_dataset().drop_vars(self._unwanted)
        return idata

    def _rehearse(self) -> None:
        """Build a result of one blank draw, so that its names and dims fail now if they will."""
        layout, labels = self.compiled.try_recording(), self.labels
        for group, name in self.compiled.keys:
            taken = ["chain", "draw", *["bound"] * (group == "constraints")]
            dims = labels.dims.get(name, []) if group in ("posterior", "constraints") else []
            label = f"{'Constraint' if group != 'posterior' else 'Variable'} '{name}'"
            if clash := next((word for word in [name, *dims] if word in taken), None):
                raise ValueError(
                    f"{label} uses the name '{clash}', which results reserve. Rename it."
                )
            shape = layout[group, name].shape if (group, name) in layout else ()
            for dim, length in zip(dims, shape, strict=False):
                if dim in labels.coords and length != len(labels.coords[dim]):
                    raise ValueError(
                        f"{label} has {length} elements along '{dim}', which has "
                        f"{len(labels.coords[dim])}. Correct `dims` or the value."
                    )
        blank = {key: np.broadcast_to(0.0, (1, 1, *value.shape)) for key, value in layout.items()}
        try:
            xr.DataTree.from_dict(result.value_groups(labels, blank))
        except ValueError as error:
            raise ValueError(f"The model's names or dims do not fit in a result: {error}") from None


def _names_for(model: pm.Model, group: str, wanted: Any) -> list[str] | None:
    known = [rv.name for rv in getattr(model, DENSITIES[group][1])]
    names = None if wanted is True else [wanted] if isinstance(wanted, str) else list(wanted)
    if unknown := sorted(set(names or ()) - set(known)):
        raise ValueError(f"`{group}` holds {unknown}, but can hold only {known}.")
    return names
