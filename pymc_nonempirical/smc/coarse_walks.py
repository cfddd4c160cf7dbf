"""Walking on coarse solutions of a model's differential equations, without losing exactness.

The moves between two records are reversible for the coarse model. Their end is then a proposal for
the true one, which one exact solve accepts or rejects (surrogate transitions, Liu 2001).
"""

from dataclasses import replace

import numpy as np

from pymc_nonempirical.smc.jobs import Job, Outcome, walker_seeds
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.particles import as_particles, as_rows, positions_of
from pymc_nonempirical.smc.settings import Context

# With fewer moves between records, the exact solves would eat up the gain.
FEWEST_STEPS = 3
# The coarsenesses to try. One of a single decade gains too little.
CHOICES = (4, 3, 2)
# A coarseness serves if it gets the log density this right, for this share of the walkers.
LARGEST_ERROR, LEAST_SHARE = 0.25, 0.93


def walk(context: Context, job: Job) -> list[Outcome]:
    """Run a walk, coarsely if that pays. Return its outcome, then those of any other jobs."""
    target, _, rng, run = context
    if not target.has_solver or job.steps < FEWEST_STEPS:
        return [run(job)]
    others: list[Outcome] = []

    def evaluate(particles: np.ndarray, coarseness: int) -> np.ndarray:
        seeds, positions = walker_seeds(rng, len(particles)), positions_of(particles)
        asked = Job("evaluate", job.level, seeds, job.returns, positions, coarseness=coarseness)
        others.append(run(asked))
        return others[-1].results[:, 0].copy()

    exact = as_particles(job.starts, job.returns).copy()
    for coarseness in CHOICES:
        coarse = evaluate(exact, coarseness)
        if is_close(_errors(job.level, exact, coarse)):
            break
    else:
        return [run(job), *others]

    outcome = job.blank()
    for record in range(job.records):
        seeds, starts = walker_seeds(rng, job.walkers), as_rows(coarse).copy()
        walked = run(replace(job, seeds=seeds, starts=starts, records=1, coarseness=coarseness))
        ends = walked.results[:, 0]
        moved = np.flatnonzero((ends["position"] != coarse["position"]).any(axis=1))
        solved = evaluate(ends[moved], 0)
        needed = _errors(job.level, exact, coarse)[moved] - rng.exponential(size=len(moved))
        is_accepted = _errors(job.level, solved, ends[moved]) > needed
        kept = moved[is_accepted]
        exact[kept], coarse[kept] = solved[is_accepted], ends[kept]
        outcome.results[:, record] = exact
        outcome.counts[:] += walked.counts
    return [outcome, *others]


def is_close(errors: np.ndarray) -> bool:
    """Say whether a coarse density is near enough to the exact one, given its errors."""
    return bool(np.mean(abs(errors) < LARGEST_ERROR) >= LEAST_SHARE)


@np.errstate(invalid="ignore")
def _errors(level: Level, exact: np.ndarray, coarse: np.ndarray) -> np.ndarray:
    """Return the log of a level's exact density over its coarse one."""

    def log_factor(particles: np.ndarray) -> np.ndarray:
        fit = level.temperature * particles["log_likelihood"] if level.temperature else 0.0
        is_inside = level.admits(particles["discrepancies"])
        return np.where(is_inside, fit + level.log_boost(particles), -np.inf)

    return log_factor(exact) - log_factor(coarse)
