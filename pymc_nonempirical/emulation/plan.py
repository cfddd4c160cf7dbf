"""How many calls to make next: to teach the emulator, or for the sample that counts."""

from dataclasses import replace
from math import ceil

from pymc_nonempirical.smc.state import Learning

# The effective size to aim for, as a share of the draws, and the least one that is accepted.
AIM, LEAST, FEWEST_DRAWS = 0.45, 0.25, 300
# To reach the aim, the sample may have this many calls for each draw.
MOST_PER_DRAW = 1.4
# A batch has this many calls, more for each input, and grows with the calls made so far. Its size
# is a multiple of the last number, which keeps the usual numbers of workers busy.
FIRST_BATCH, PER_INPUT, GROWTH, MULTIPLE = 64, 24, 0.25, 32
# An efficiency counts as measured if its batch had this effective size.
MEASURED = 25
# Learning goes on while it has taken under this share of the calls that a poor emulator wastes.
PATIENCE = 0.25
# It ends at this many calls. Below this efficiency, the ordinary engine needs no more calls.
MOST_LEARNING, LEAST_EFFICIENCY = 6000, 0.02
# A sample may fall this far short of its plan. After so many that fell further, emulation ends.
SHORTFALL, MOST_SAMPLES = 0.6, 3


def batch_size(inputs: int, spent: float) -> int:
    """Return the number of calls in a batch for learning."""
    return MULTIPLE * ceil(max(FIRST_BATCH + PER_INPUT * inputs, GROWTH * spent) / MULTIPLE)


def sample_size(draws: int, efficiency: float) -> int:
    """Return the number of calls in the sample that counts."""
    draws = max(draws, FEWEST_DRAWS)
    wanted = max(min(AIM / efficiency, MOST_PER_DRAW), LEAST / efficiency) * draws
    return MULTIPLE * ceil(wanted / MULTIPLE)


def is_enough(learning: Learning, draws: int, effective: float) -> bool:
    """Say whether a sample of some effective size bears out its plan."""
    return effective >= SHORTFALL * min(
        learning.planned * learning.efficiency, LEAST * max(draws, FEWEST_DRAWS) / 0.75
    )


def after_batch(
    learning: Learning, draws: int, size: int, efficiency: float, spent: float
) -> Learning:
    """Take in the efficiency that a batch showed, and plan the sample if learning pays no more."""
    samples = learning.samples + bool(learning.planned)
    is_measured = efficiency * size >= MEASURED and efficiency >= LEAST_EFFICIENCY
    efficiency, planned = efficiency * is_measured, 0
    if is_measured:
        needed = lambda efficiency: AIM * max(draws, FEWEST_DRAWS) / max(efficiency, 1e-9)
        waste, gain = (
            needed(efficiency) - needed(1),
            needed(learning.efficiency) - needed(efficiency),
        )
        pays = min(gain, waste / 4) > size or spent < PATIENCE * waste or bool(learning.planned)
        planned = 0 if pays and spent < MOST_LEARNING else sample_size(draws, efficiency)
    return replace(learning, efficiency=efficiency, planned=planned, samples=samples)


def is_hopeless(learning: Learning, spent: float) -> bool:
    """Say whether to leave the model to the ordinary engine."""
    return learning.samples >= MOST_SAMPLES or (
        spent >= MOST_LEARNING * (1 + learning.samples) and not learning.planned
    )
