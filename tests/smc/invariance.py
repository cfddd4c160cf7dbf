"""The test that every move must pass: started from exact draws, it leaves them exact."""

import numpy as np
from scipy import stats

from pymc_nonempirical.smc.moves import fit_proposal
from pymc_nonempirical.smc.walkers import ACCEPTED, Job, walker_seeds


def apply_move(compiled, move, guide, positions, steps, rng):
    """Return the positions after some steps of a move at the guide's level, and acceptances."""
    width, level = compiled.target.width, guide.level
    seeds = lambda: walker_seeds(rng, len(positions))
    starts = compiled.run(Job("evaluate", level, seeds(), width, positions)).rows[:, 0]
    proposal = fit_proposal([move], guide, np.ones(len(move.scales)))
    outcome = compiled.run(Job("walk", level, seeds(), width, starts, 1, steps, (proposal,)))
    return compiled.target.positions(outcome.rows[:, 0]), outcome.count(ACCEPTED)


def same_distribution(moved, exact):
    """Compare each coordinate, their sum and their radius; a right move fails once in 10,000."""
    centre, scale = exact.mean(axis=0), exact.std(axis=0)

    def summaries(points):
        standard = (points - centre) / scale
        return [*standard.T, standard.sum(axis=1), np.square(standard).sum(axis=1)]

    pairs = list(zip(summaries(moved), summaries(exact), strict=True))
    return min(stats.ks_2samp(a, b).pvalue for a, b in pairs) > 1e-4 / len(pairs)
