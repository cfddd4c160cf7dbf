"""The best fit of a model whose likelihood is noisy."""

from dataclasses import dataclass, field

import numpy as np
import pymc as pm

from pymc_nonempirical.cil.evolution import generation, select_best
from pymc_nonempirical.cil.inputs import checked_count
from pymc_nonempirical.errors import CalibrationError
from pymc_nonempirical.extending import CompiledModel

# A population may have collapsed, and finite differences need a step above rounding.
LEAST_SCALE = 1e-3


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
        # The sampler's own log prior includes a Jacobian, which would move the optimum.
        self.model, self._rng = CompiledModel(model, var_names=[], jacobian=False), rng

    def draw(self, count: int) -> np.ndarray:
        """Draw positions from the prior."""
        positions = self.model.draw(count, self._rng)
        while len(positions) < count:
            positions = np.vstack([positions, self.model.draw(count, self._rng)])
        return positions[:count]

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        """Score by constraints left untested, then the others' discrepancy, then the cost."""
        particles = self.model.evaluate(positions, self._rng)
        discrepancies = particles["discrepancies"]
        tested = np.isfinite(discrepancies)
        costs = -2 * (particles["log_prior"] + particles["log_likelihood"])
        costs[discrepancies.any(axis=1)] = np.inf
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
    ``2 * members * generations`` evaluations. Without noise, the optimiser of the sampler's search
    then takes the best member to the top.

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
    if not objective.model.target.is_noisy:
        top = objective.model.climb(best, np.maximum(positions.std(axis=0), LEAST_SCALE), rng)
        best, cost = top["position"][0], float(objective(top["position"])[0, -1])
    found = objective.model.parameters(np.vstack([best, positions]))
    point, survivors = ({k: v[part] for k, v in found.items()} for part in (0, slice(1, None)))
    return Fit(point, cost, survivors, np.array(history))
