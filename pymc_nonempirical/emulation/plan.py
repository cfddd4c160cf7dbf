"""What to do next: teach the emulator at which levels, draw the sample that counts, or give up."""

from dataclasses import replace
from math import ceil

import numpy as np

from pymc_nonempirical.emulation.proposal import Verdict, aligned
from pymc_nonempirical.smc.resampling import effective_size
from pymc_nonempirical.smc.state import Learning

# The effective size to aim for, and the least to plan for, as shares of the draws.
AIM, LEAST = 0.45, 0.25
# To reach the aim, the sample may have this many calls for each draw, or for each one so far.
MOST_PER_DRAW, MOST_PER_CALL = 1.4, 3
# A batch has this many calls, more for each input, and grows with the calls made so far. Its size
# is a multiple of the last number, which keeps the usual numbers of workers busy.
FIRST_BATCH, PER_INPUT, GROWTH, MULTIPLE = 64, 24, 0.15, 32
# Forecasts assume this efficiency until one is measured.
USUAL_EFFICIENCY = 0.6
# At that efficiency, an emulated chain makes this many draws for each call.
DRAWS_PER_CALL = 2
# A pool has this many prior draws for each call, over the efficiency, up to a limit.
PRIOR_DRAWS, MOST_PRIOR_DRAWS = 0.1, 300_000
# An efficiency counts as measured if its batch had this effective size.
MEASURED = 20
# Beyond these calls a batch improves the emulator little, so earlier batches keep some say: their
# share of the calls, to this power.
SLOW_LEARNING, FORGETTING = 5000, 3.5
# A call is heavy if it stands for this many effective draws.
HEAVY = 12
# Learning goes on while it has taken under this share of the calls that a poor emulator wastes,
# up to a limit.
PATIENCE, MOST_PATIENCE = 0.25, 20_000
# Below this efficiency, or beyond these calls for learning, the ordinary engine does as well.
LEAST_EFFICIENCY, MOST_LEARNING = 0.007, 30_000
# A sample must reach this share of its planned effective size, or of the least one.
SHORTFALL, SHORTFALL_OF_LEAST = 0.6, 0.8
# Emulation ends after so many batches in a row that get no further, or samples that fall short.
MOST_STALLS, MOST_SAMPLES = 6, 4


def batch_size(inputs: int, spent: float) -> int:
    """Return the number of calls in a batch for learning."""
    return MULTIPLE * ceil(max(FIRST_BATCH + PER_INPUT * inputs, GROWTH * spent) / MULTIPLE)


def sample_size(draws: float, efficiency: float, spent: float) -> int:
    """Return the number of calls in the sample that counts."""
    affordable = max(MOST_PER_DRAW * draws, MOST_PER_CALL * spent)
    wanted = np.clip(affordable, LEAST * draws / efficiency, AIM * draws / efficiency)
    return MULTIPLE * ceil(wanted / MULTIPLE)


def pool_draws(learning: Learning, size: int) -> int:
    """Return the draws of an emulated chain. Their noise must be small beside that of the calls."""
    worth = min(learning.efficiency / USUAL_EFFICIENCY, 1) if learning.planned else 1
    return ceil(DRAWS_PER_CALL * size * worth)


def prior_draws(learning: Learning, size: int) -> int:
    """Return the emulated draws from the prior that stock a poor emulator's softer levels."""
    wanted = learning.efficiency and PRIOR_DRAWS * size / learning.efficiency
    return min(2 * ceil(wanted / 2), MOST_PRIOR_DRAWS)


def calls_left(learning: Learning, draws: float, done: int, under_way: int) -> float:
    """Forecast the calls still to come, given those of the present round."""
    if learning.planned:
        return (under_way or learning.planned) - done
    efficiency = learning.efficiency or USUAL_EFFICIENCY
    return under_way - done + sample_size(draws, efficiency, learning.spent)


def is_enough(learning: Learning, draws: float, weights: np.ndarray, is_noisy: bool) -> bool:
    """Say whether the weights of a sample bear out its plan."""
    planned = learning.planned * learning.efficiency
    least = min(SHORTFALL * planned, SHORTFALL_OF_LEAST * LEAST * draws)
    # A heavy call has found a region that the emulator should learn before anything counts.
    is_surprise = (
        not (is_noisy or learning.samples) and weights.max() * planned > HEAVY * weights.sum()
    )
    return effective_size(weights) >= least and not is_surprise


def after_batch(
    learning: Learning, draws: float, size: int, verdict: Verdict, depth: int
) -> Learning:
    """Take in what a batch showed, and plan the sample if learning pays no more.

    ``depth`` is the number of levels that the calls covered before it.
    """
    verdict, misses = _with_memory(learning, verdict, size)
    is_trusted = verdict.is_final and (verdict.is_right or not learning.may_leap)
    is_measured = verdict.efficiency >= max(MEASURED / size, LEAST_EFFICIENCY)
    efficiency, planned = verdict.efficiency * (is_measured and is_trusted), 0
    if efficiency:
        needed = lambda efficiency: AIM * draws / max(efficiency, 1e-9)
        waste = needed(efficiency) - needed(1)
        gain = min(needed(learning.efficiency) - needed(efficiency), waste / 4)
        pays = learning.spent < MOST_PATIENCE and (gain > size or learning.spent < PATIENCE * waste)
        planned = 0 if pays or learning.planned else sample_size(draws, efficiency, learning.spent)
    return replace(
        learning,
        may_leap=verdict.is_right,
        depth=max(depth, learning.depth),
        shares=verdict.shares,
        misses=misses,
        leeway=verdict.leeway,
        efficiency=efficiency,
        planned=planned,
        stalls=0 if efficiency or depth > learning.depth else learning.stalls + 1,
        samples=learning.samples + bool(learning.planned),
    )


def _with_memory(learning: Learning, verdict: Verdict, size: int) -> tuple[Verdict, np.ndarray]:
    """Blend in the earlier batches once learning is slow, since one shows few of the heavy calls.

    A part's best share is the root of what it adds to the weights' second moment, its misses.
    """
    if not (verdict.is_final and verdict.efficiency and learning.spent > SLOW_LEARNING):
        return verdict, np.empty(0)
    misses = np.square(verdict.shares) / verdict.efficiency
    if len(learning.misses):
        memory = max(1 - size / learning.spent, 0) ** FORGETTING
        misses = memory * aligned(learning.misses, len(misses)) + (1 - memory) * misses
    roots = np.sqrt(misses)
    return verdict._replace(shares=roots / roots.sum(), efficiency=roots.sum() ** -2), misses


def is_hopeless(learning: Learning) -> bool:
    """Say whether to leave the model to the ordinary engine."""
    is_endless = learning.spent >= MOST_LEARNING and not (learning.planned or learning.samples)
    return is_endless or learning.stalls >= MOST_STALLS or learning.samples >= MOST_SAMPLES
