"""A second estimate of a finished chain's evidence."""

import numpy as np

from pymc_nonempirical.smc import densities, evidence
from pymc_nonempirical.smc.jobs import Job, Outcome, walker_seeds
from pymc_nonempirical.smc.moves.generic import spaces_for
from pymc_nonempirical.smc.mutation import RECORDS, training_sets
from pymc_nonempirical.smc.optimiser import log_target
from pymc_nonempirical.smc.particles import positions_of, possible
from pymc_nonempirical.smc.settings import Context

# More draws, or proposals for each island, would add time and little precision.
MOST_DRAWS, MOST_PROPOSALS = 8000, 20_000
# The draws, and the proposals, that measure the mass of a prior's density.
PRIOR_DRAWS = 4000


def bridge_islands(
    context: Context, walks: np.ndarray, efficiency: float, budget: float, of_prior: bool = False
) -> tuple[evidence.Estimate | None, Outcome]:
    """Estimate the evidence again, from each island's draws and a density fitted on the other's.

    Unlike the product over stages, this does not get noisier as constraints get rarer. It makes
    about ``budget`` evaluations, and the draws' effective size is ``efficiency`` of their number.
    """
    target, _, rng, run = context
    level = target.final_level()
    log_density = (lambda particles: particles["log_prior"]) if of_prior else log_target
    draws = walks[:, : max(RECORDS, MOST_DRAWS // len(walks))].reshape(-1)
    count = int(np.clip(budget / 2, len(walks), MOST_PROPOSALS))
    weights = np.ones((2, len(draws) // 2))
    sets = training_sets(context, draws, weights, level, efficiency, 4 * count)
    tables, at_draws = [], []
    for island, training in zip(np.split(draws, 2), sets, strict=True):
        positions = positions_of(island)
        tables.append(training.best_density(spaces_for(target), positions))
        at_draws.append(log_density(island) - densities.log_density(tables[-1], positions))

    proposed = [densities.draw_from(table, count, target.dimension, rng) for table in tables]
    seeds = walker_seeds(rng, 2 * count)
    outcome = run(Job("evaluate", level, seeds, target.particle, np.concatenate(proposed)))
    inside = log_density(outcome.results[:, 0])
    log_proposal = [densities.log_density(*pair) for pair in zip(tables, proposed, strict=True)]
    at_proposals = np.where(np.isfinite(inside), inside - np.concatenate(log_proposal), -np.inf)
    return evidence.bridge(np.concatenate(at_draws), at_proposals, efficiency * len(draws)), outcome


def prior_mass(context: Context, outcomes: list[Outcome]) -> evidence.Estimate:
    """Estimate the log of the integral of a prior's density, per draw; NaN if that fails.

    The evidence is that of the normalised prior, so a density that lacks its constant needs this.
    The work done is added to ``outcomes``.
    """
    target, _, rng, run = context
    if target.normalised or not target.has_evidence:
        return evidence.Estimate(0.0, 0.0)
    drawn = run(Job("draw", target.final_level(), walker_seeds(rng, PRIOR_DRAWS), target.particle))
    draws = possible(drawn.results[:, 0])
    walks = draws[: len(draws) // 2 * 2, None]
    estimate, evaluated = bridge_islands(context, walks, 1.0, PRIOR_DRAWS, of_prior=True)
    outcomes += [drawn, evaluated]
    log_z, variance = estimate or (np.nan, np.nan)
    return evidence.Estimate(log_z - np.log(len(draws) / PRIOR_DRAWS), variance)
