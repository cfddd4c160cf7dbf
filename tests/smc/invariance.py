"""The test that every move must pass: started from exact draws, it leaves them exact."""

import numpy as np
from scipy import stats

from pymc_nonempirical.smc.evaluation import ACCEPTED
from pymc_nonempirical.smc.jobs import Job, Outcome, walker_seeds
from pymc_nonempirical.smc.moves.mixture import fit_proposals
from pymc_nonempirical.smc.particles import as_rows


def runner(compiled):
    """Return a function that runs any job on this thread."""

    def run(job):
        starts = range(0, job.walkers, job.group_size)
        parts = [compiled.run(job.part(start, start + job.group_size)) for start in starts]
        results, counts, done = zip(*parts, strict=True)
        return Outcome(np.concatenate(results), sum(counts), np.concatenate(done))

    return run


def walk(compiled, move, training, positions, steps, rng):
    """Return the outcome of some steps of a move at the training set's level."""
    job = lambda kind, *rest: Job(
        kind, training.level, walker_seeds(rng, len(positions)), compiled.target.particle, *rest
    )
    starts = as_rows(compiled.run(job("evaluate", positions)).results[:, 0])
    mixture = fit_proposals([move], training, np.ones(len(move.scales)))
    return compiled.run(job("walk", starts, 1, steps, (mixture,)))


def apply_move(*arguments):
    """Return the positions after a `walk`, and its acceptances."""
    outcome = walk(*arguments)
    return outcome.results["position"][:, 0], outcome.count(ACCEPTED)


def same_distribution(moved, exact):
    """Compare each coordinate, their sum and their radius; a right move fails once in 10,000."""
    centre, scale = exact.mean(axis=0), exact.std(axis=0)

    def summaries(points):
        standard = (points - centre) / scale
        return [*standard.T, standard.sum(axis=1), np.square(standard).sum(axis=1)]

    pairs = list(zip(summaries(moved), summaries(exact), strict=True))
    return min(stats.ks_2samp(a, b).pvalue for a, b in pairs) > 1e-4 / len(pairs)
