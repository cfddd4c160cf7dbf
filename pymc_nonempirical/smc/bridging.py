"""A second estimate of a finished chain's evidence."""

import numpy as np

from pymc_nonempirical.smc import densities, evidence
from pymc_nonempirical.smc.jobs import Job, Outcome, walker_seeds
from pymc_nonempirical.smc.moves.generic import spaces_for
from pymc_nonempirical.smc.mutation import RECORDS, training_sets
from pymc_nonempirical.smc.particles import log_posterior, meet_constraints, positions_of
from pymc_nonempirical.smc.settings import Context

# More draws, or proposals for each island, would add time and little precision.
MOST_DRAWS, MOST_PROPOSALS = 8000, 20_000


def bridge_islands(
    context: Context, walks: np.ndarray, efficiency: float, budget: float
) -> tuple[evidence.Estimate | None, Outcome]:
    """Estimate the evidence again, from each island's draws and a density fitted on the other's.

    Unlike the product over stages, this does not get noisier as constraints get rarer. It makes
    about ``budget`` evaluations, and the draws' effective size is ``efficiency`` of their number.
    """
    target, _, rng, run = context
    level = target.final_level()
    draws = walks[:, : max(RECORDS, MOST_DRAWS // len(walks))].reshape(-1)
    count = int(np.clip(budget / 2, len(walks), MOST_PROPOSALS))
    weights = np.ones((2, len(draws) // 2))
    sets = training_sets(context, draws, weights, level, efficiency, 4 * count)
    tables, at_draws = [], []
    for island, training in zip(np.split(draws, 2), sets, strict=True):
        options = [
            training.density(s, mixture=m) for s in spaces_for(target) for m in (False, True)
        ]
        fits = [densities.log_density(table, positions_of(island)) for table in options]
        best = int(np.nanargmax([fit.mean() for fit in fits]))
        tables.append(options[best])
        at_draws.append(log_posterior(island) - fits[best])

    proposed = [densities.draw_from(table, count, target.dimension, rng) for table in tables]
    seeds = walker_seeds(rng, 2 * count)
    outcome = run(Job("evaluate", level, seeds, target.particle, np.concatenate(proposed)))
    evaluated = outcome.results[:, 0]
    inside = np.where(meet_constraints(evaluated), log_posterior(evaluated), -np.inf)
    log_proposal = [densities.log_density(*pair) for pair in zip(tables, proposed, strict=True)]
    at_proposals = np.where(np.isfinite(inside), inside - np.concatenate(log_proposal), -np.inf)
    return evidence.bridge(np.concatenate(at_draws), at_proposals, efficiency * len(draws)), outcome
