"""The best fit of a model whose likelihood is noisy."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_nonempirical.cil.evolution import generation, select_best
from pymc_nonempirical.cil.inputs import checked_count
from pymc_nonempirical.errors import CalibrationError
from pymc_nonempirical.model.compiled import CompiledModel, Key
from pymc_nonempirical.model.graphs import Densities, total
from pymc_nonempirical.smc.walkers import Job, walker_seeds


@dataclass(frozen=True, eq=False)
class Fit:
    """The result of `optimize`.

    Attributes
    ----------
    point : dict
        The best value of each free variable, in the form that ``initvals`` takes.
    cost : float
        Minus twice the log of prior times likelihood there: the median over fresh simulations.
    population : dict
        Each free variable's values over the last feasible members, along the first axis. Their
        spread shows how much the noise blurs the optimum; they are not posterior draws.
    history : ndarray
        The median cost of the population after each generation. It levels off on convergence.
    """

    point: dict[str, np.ndarray]
    cost: float
    population: dict[str, np.ndarray] = field(repr=False)
    history: np.ndarray = field(repr=False)


class _Objective:
    """Scores the sampler's coordinates by the density of the model's own variables."""

    def __init__(self, model: pm.Model, rng: np.random.Generator):
        def values(graphs: Densities) -> dict[Key, Variable]:
            # The sampler's own log prior includes a Jacobian, which would move the optimum.
            terms = (pm.logp(graphs.distributions[rv], graphs(rv)) for rv in model.free_RVs)
            return {("fit", "log_prior"): total(terms)}

        self._rng = rng
        self._model = CompiledModel(model, values, record_constraints=False)
        self._target = self._model.target

    def _run(self, kind: Literal["draw", "evaluate", "record"], starts: np.ndarray) -> np.ndarray:
        width = 1 if kind == "record" else self._target.width
        seeds = walker_seeds(self._rng, len(starts))
        job = Job(kind, self._target.final_level(), seeds, width, np.ascontiguousarray(starts))
        return self._model.run(job).rows[:, 0]

    def draw(self, count: int) -> np.ndarray:
        """Draw positions from the prior."""
        positions = np.full((count, self._target.dimension), np.nan)
        while (missing := ~np.isfinite(positions).all(axis=1)).any():
            positions[missing] = self._target.positions(self._run("draw", positions[missing]))
        return positions

    def parameters(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        """Return the free variables at some positions."""
        return self._model.prior.parameters(positions)

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        """Score by constraints left untested, then the others' discrepancy, then the cost."""
        rows = self._run("evaluate", positions)
        discrepancies = self._target.discrepancies(rows)
        tested = np.isfinite(discrepancies)
        log_density = self._target.log_likelihood(rows).copy()
        possible = np.isfinite(log_density) & ~discrepancies.any(axis=1)
        log_density[possible] += self._run("record", positions[possible])[:, 0]
        costs = np.where(possible & np.isfinite(log_density), -2 * log_density, np.inf)
        return np.column_stack([(~tested).sum(axis=1), discrepancies.sum(1, where=tested), costs])


def optimize(
    *,
    members: int = 39,
    generations: int = 100,
    random_seed: int | np.random.Generator | None = None,
    model: pm.Model | None = None,
) -> Fit:
    """Find the mode of a noisy posterior by differential evolution.

    The population starts from the prior. Constraints are met first, and nothing is simulated
    where one fails. Under uniform priors the result is the best fit. It takes a little over
    ``2 * members * generations`` evaluations.

    Parameters
    ----------
    members : int, default 39
        The size of the population; use ten or more for each parameter.
    generations : int, default 100
    random_seed : int or Generator, optional
    model : pymc.Model, optional
        By default, the model of the enclosing ``with`` block.

    Returns
    -------
    Fit

    Raises
    ------
    CalibrationError
        If no member ends with the constraints met and a likelihood above zero.
    """
    members = checked_count("members", members, 4)
    generations = checked_count("generations", generations, 1)
    rng = np.random.default_rng(random_seed)
    objective = _Objective(pm.modelcontext(model), rng)
    positions, history, centres = objective.draw(members), [], []
    for _ in range(generations):
        population = generation(objective, positions, rng)
        positions = population.positions
        centres.append(np.median(positions, axis=0))
        history.append(np.median(population.costs))
    alive = np.isfinite(population.costs)
    if not alive.any():
        met = population.feasible.any()
        problem = (
            "gave a simulation that was neither flat nor failed" if met else "met the constraints"
        )
        raise CalibrationError(
            f"After {generations} generations, no member {problem}. Check the priors, or raise "
            "members and generations."
        )
    positions = positions[alive]
    best, cost = select_best(objective, positions, np.mean(centres[3 * generations // 4 :], axis=0))
    found = objective.parameters(np.vstack([best, positions]))
    point, survivors = ({k: v[part] for k, v in found.items()} for part in (0, slice(1, None)))
    return Fit(point, cost, survivors, np.array(history))
