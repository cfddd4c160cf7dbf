"""A second estimate of a finished chain's evidence."""

import numpy as np

from pymc_nonempirical.smc import densities, evidence
from pymc_nonempirical.smc.moves import spaces_for
from pymc_nonempirical.smc.mutation import make_guides
from pymc_nonempirical.smc.target import Target
from pymc_nonempirical.smc.walkers import Job, Outcome, Runner, walker_seeds

MOST_BRIDGED_DRAWS = 8000


def bridge_islands(
    target: Target,
    particles: np.ndarray,
    worth: float,
    effort: float,
    rng: np.random.Generator,
    run: Runner,
) -> tuple[evidence.Estimate | None, Outcome]:
    """Estimate the evidence again, from each island's draws and a density fitted on the other's.

    Unlike the product over stages, this does not get noisier as constraints get rarer.
    """
    level = target.final_level()
    rows = particles[:, : max(4, MOST_BRIDGED_DRAWS // len(particles))].reshape(-1, target.width)
    count = int(np.clip(effort / 2, len(particles), 20_000))
    guides = make_guides(target, rows, np.ones((2, len(rows) // 2)), level, worth, 4 * count, rng)
    log_posterior = lambda rows: target.log_prior(rows) + target.log_likelihood(rows)
    tables, at_draws = [], []
    for island, guide in zip(np.split(rows, 2), guides, strict=True):
        points = np.ascontiguousarray(target.positions(island))
        options = [guide.density(s, mixture=m) for s in spaces_for(target) for m in (False, True)]
        fits = [densities.log_density(table, points) for table in options]
        best = int(np.nanargmax([fit.mean() for fit in fits]))
        tables.append(options[best])
        at_draws.append(log_posterior(island) - fits[best])

    proposed = [densities.draw_from(table, count, target.dimension, rng) for table in tables]
    seeds = walker_seeds(rng, 2 * count)
    outcome = run(Job("evaluate", level, seeds, target.width, np.concatenate(proposed)))
    evaluated = outcome.rows[:, 0]
    inside = np.where(
        level.admits(target.discrepancies(evaluated)), log_posterior(evaluated), -np.inf
    )
    log_proposal = [densities.log_density(*pair) for pair in zip(tables, proposed, strict=True)]
    at_proposals = np.where(np.isfinite(inside), inside - np.concatenate(log_proposal), -np.inf)
    return evidence.bridge(np.concatenate(at_draws), at_proposals, worth * len(rows)), outcome
