"""The evaluator at the points of ``pm.sample``, which are in PyMC's own unconstrained space."""

from collections.abc import Mapping, Sequence
from math import inf

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_nonempirical.model.constraint import constraints_of
from pymc_nonempirical.model.evaluator import Evaluator
from pymc_nonempirical.model.graphs import Densities
from pymc_nonempirical.model.posterior import Posterior
from pymc_nonempirical.native.abi import COMPLETE
from pymc_nonempirical.smc.particles import DISCREPANCIES, LOG_LIKELIHOOD, LOG_PRIOR


class PointDensity:
    """The log density at a flat position, which holds ``moved`` and then the other variables.

    A discrete variable is a real number that the model rounds.
    """

    def __init__(
        self,
        model: pm.Model,
        moved: Sequence[Variable],
        point: Mapping[str, np.ndarray],
        gradient: bool,
    ) -> None:
        variables = [*moved, *(v for v in model.value_vars if v not in moved)]
        self.names, rvs = [v.name for v in variables], [model.values_to_rvs[v] for v in variables]
        shapes = {rv: np.shape(point[name]) for rv, name in zip(rvs, self.names, strict=True)}
        graphs = Densities(model, shapes, as_in_pymc=True)
        self.evaluator = Evaluator(Posterior(graphs, constraints_of(model)))
        self.noisy, self._frozen = self.evaluator.is_noisy, graphs.frozen
        if gradient and not self.evaluator.differentiate(variables=rvs[: len(moved)]):
            raise ValueError(
                "Langevin needs a gradient, and this model is noisy or has none. "
                "Use `pne.AdaptiveMetropolis` or `pne.sample`."
            )
        self._program = self.evaluator.gradient or self.evaluator.density
        self._program.load()
        self._slopes = graphs.slices[rvs[len(moved) - 1].name].stop * gradient
        # For a gradient, a temperature of 1; otherwise, no floor for the prior.
        self._limits = np.append(1.0 if gradient else -inf, np.zeros(len(self.evaluator.tiers)))

    @property
    def outdated(self) -> bool:
        """Whether ``pm.set_data`` has changed the model since it was compiled."""
        same = lambda shared, value: np.array_equal(shared.get_value(), value, equal_nan=True)
        return not all(same(*pair) for pair in self._frozen.items())

    def flatten(self, point: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([point[name] for name in self.names], axis=None, dtype=float)

    def __call__(self, position: np.ndarray, rng: np.random.Generator) -> tuple[float, np.ndarray]:
        """Return the log density, which is -inf for a failure, and any gradient."""
        row, status = self.evaluator.run(self._program, position, self._limits, rng)
        results, slopes = row[len(position) :].tolist(), row[: self._slopes]
        log_density = results[LOG_PRIOR] + results[LOG_LIKELIHOOD]
        if status != COMPLETE or any(results[DISCREPANCIES:]) or not abs(log_density) < inf:
            return -inf, np.zeros(self._slopes)
        if self._slopes and not np.isfinite(slopes).all():
            # As in a branch of `switch` that is not taken. Any drift keeps a Langevin move exact.
            slopes[~np.isfinite(slopes)] = 0
        return log_density, slopes

    def discrepancy(self, position: np.ndarray, rng: np.random.Generator) -> float:
        """Return how far the constraints are from holding."""
        limits = np.append(-inf, np.full(len(self._limits) - 1, inf))
        row, _ = self.evaluator.run(self.evaluator.density, position, limits, rng)
        return float(np.nan_to_num(row[len(position) + DISCREPANCIES :].sum(), nan=inf, posinf=inf))
