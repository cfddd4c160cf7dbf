"""The best fit of a model whose likelihood is noisy."""

from dataclasses import dataclass, field

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_nonempirical.cil.evolution import generation, select_best
from pymc_nonempirical.cil.inputs import checked_count
from pymc_nonempirical.errors import CalibrationError
from pymc_nonempirical.model.compiled import CompiledModel, Key
from pymc_nonempirical.model.graphs import Densities, total
from pymc_nonempirical.smc.native import COMPLETE, CONSTRAINT_REJECTED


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

        self.rng = rng
        self.compiled = CompiledModel(model, values, record_constraints=False)
        target = self.compiled.target
        self._limits = np.array([-np.inf, *np.zeros(len(target.constraints))])

    def draw(self) -> np.ndarray:
        """Draw a position from the prior."""
        position = np.full(self.compiled.target.dimension, np.nan)
        while not np.isfinite(position).all():
            self.compiled.prior.program.call(position[:0], position[:0], position, self.rng)
        return position

    def point(self, position: np.ndarray) -> dict[str, np.ndarray]:
        """Return the free variables at a position."""
        return {k: v[0] for k, v in self.compiled.prior.parameters(position[None]).items()}

    def __call__(self, position: np.ndarray) -> tuple[float, float]:
        target = self.compiled.target
        row = np.zeros(target.width)
        try:
            status = self.compiled.density.call(
                position, self._limits, row[target.dimension :], self.rng
            )
        except Exception as error:
            error.add_note(f"Raised while evaluating the model at {self.point(position)}")
            raise
        if status == CONSTRAINT_REJECTED:
            return np.nan_to_num(target.discrepancies(row).sum(), nan=np.inf), np.inf
        if status != COMPLETE:
            return np.inf, np.inf
        log_prior = np.full(1, np.nan)
        self.compiled.recorder.call(position, log_prior[:0], log_prior, self.rng)
        cost = -2 * (log_prior[0] + float(target.log_likelihood(row)))
        return 0.0, cost if np.isfinite(cost) else np.inf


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
    positions, history = np.array([objective.draw() for _ in range(members)]), []
    centres = []
    for _ in range(generations):
        population = generation(objective, positions, rng)
        positions = population.positions
        centres.append(np.median(positions, axis=0))
        history.append(np.median(population.scores[:, 1]))
    if not population.feasible.any():
        met = (population.scores[:, 0] == 0).any()
        problem = (
            "gave a simulation that was neither flat nor failed" if met else "met the constraints"
        )
        raise CalibrationError(
            f"After {generations} generations, no member {problem}. Check the priors, or raise "
            "members and generations."
        )
    positions = positions[population.feasible]
    best, cost = select_best(objective, positions, np.mean(centres[3 * generations // 4 :], axis=0))
    survivors = objective.compiled.prior.parameters(positions)
    return Fit(objective.point(best), cost, survivors, np.array(history))
