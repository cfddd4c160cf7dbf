"""The numba kernel of Gillespie's (1977) direct method."""

from typing import Any, NamedTuple

import numpy as np
from numba import carray

from pymc_nonempirical.extending import call_lowered, copy, new_context
from pymc_nonempirical.native import as_pointer, kernel, subroutine

# Events that set each other off this often at one instant would never stop.
LONGEST_CASCADE = 100
# As many as NumPy discards after seeding this generator.
_WARM_UP = 12
# The table gives its own lengths.
_ANY_LENGTH = 2**31
_UNIT = 2.0**-53


class Functions(NamedTuple):
    """The addresses of a model's C functions, and the sizes that go with them.

    Attributes
    ----------
    propensities : int
        Gives the running totals of the propensities from 0, and then the least propensity.
    changes : int
        Gives the size of each change that a reaction makes to a state.
    when, then : int
        As in `Equations`, or 0.
    """

    propensities: int
    changes: int
    when: int
    then: int
    prepare: int
    scratch: int
    triggers: int
    size: int


@subroutine(forceinline=True)
def _draw(stream: tuple) -> tuple[float, tuple]:
    """Return a uniform number in [0, 1) and the next state of SFC64, which stays in registers."""
    a, b, c, count = stream
    word = a + b + count
    rotated = (c << np.uint64(24)) | (c >> np.uint64(40))
    following = (
        b ^ (b >> np.uint64(11)),
        c + (c << np.uint64(3)),
        rotated + word,
        count + np.uint64(1),
    )
    return np.int64(word >> np.uint64(11)) * _UNIT, following


@subroutine
def _has_risen(
    model: Any, t: float, y: np.ndarray, context: np.ndarray, values: np.ndarray
) -> bool:
    """Evaluate the triggers into the second row, and say whether one has risen since the first."""
    call_lowered(model.when, values[1], t, y, context)
    risen = values[1, -1] > 0
    for i in range(model.triggers):
        risen |= values[0, i] < 0 <= values[1, i]
    return risen


@subroutine
def _settle(model: Any, t: float, y: np.ndarray, context: np.ndarray, values: np.ndarray) -> bool:
    """Make the events that are due at this instant. Say whether they came to an end."""
    for _ in range(LONGEST_CASCADE):
        call_lowered(model.when, values[0], t, y, context)
        if values[0, -1] < 0:
            return True
        before = y.copy()
        call_lowered(model.then, y, t, before, context)
    return False


@subroutine
def _first_rise(
    model: Any, low: float, high: float, y: np.ndarray, context: np.ndarray, values: np.ndarray
) -> float:
    """Bisect for the earliest time at which a trigger rises while the state stands still."""
    while np.nextafter(low, np.inf) < high:
        middle = low + (high - low) / 2
        if _has_risen(model, middle, y, context, values):
            high = middle
        else:
            low = middle
    return high


@subroutine
def _run(
    model: Any,
    reactions: tuple,
    context: np.ndarray,
    y: np.ndarray,
    times: np.ndarray,
    stream: tuple,
    max_steps: int,
    out: np.ndarray,
) -> bool:
    """Simulate one path. Reaction r changes ``targets[ends[r]:ends[r + 1]]``."""
    ends, targets = reactions
    count, t, row = ends.size - 1, 0.0, 0
    totals, changes = np.empty(max(count + 2, y.size)), np.empty(max(targets.size, y.size))
    values = np.empty((2, model.triggers))
    call_lowered(model.changes, changes, t, y, context)
    for _ in range(max_steps):
        if model.triggers and not _settle(model, t, y, context, values):
            return False
        call_lowered(model.propensities, totals, t, y, context)
        total = totals[count]
        if not (totals[count + 1] >= 0 and total < np.inf):
            return False
        chance, stream = _draw(stream)
        due, is_reaction = t - np.log(1 - chance) / total if total else np.inf, True
        if model.triggers and _has_risen(model, min(due, times[-1]), y, context, values):
            due = _first_rise(model, t, min(due, times[-1]), y, context, values)
            is_reaction = False
        while times[row] < due:
            copy(y, out[row])
            row += 1
            if row == times.size:
                return True
        t = due
        if is_reaction:
            chance, stream = _draw(stream)
            # Counting has no branch for the processor to mispredict.
            chosen, level = 0, chance * total
            for r in range(1, count):
                chosen += totals[r] <= level
            for change in range(np.uintp(ends[chosen]), np.uintp(ends[chosen + 1])):
                y[np.uintp(targets[change])] += changes[change]
    return False


@kernel
def simulate_paths(
    address: int, start: np.ndarray, times: np.ndarray, seeds: np.ndarray, max_steps: int
) -> np.ndarray:
    """Return states (path, time, state), with a path for each row of three uniform seeds.

    At the address are the `Functions`, the number of reactions, their ends and their targets.
    """
    table = carray(as_pointer(address), _ANY_LENGTH, np.intp)
    model = Functions(
        table[0], table[1], table[2], table[3], table[4], table[5], table[6], table[7]
    )
    count, rest = table[len(model)], table[len(model) + 1 :]
    ends, targets = rest[: count + 1], rest[count + 1 : count + 1 + rest[count]]
    context = new_context(model.size, start[model.size :], model.prepare, model.scratch)
    out, y = np.empty((len(seeds), times.size, model.size)), np.empty(model.size)
    is_valid, previous = True, 0.0
    for time in times:
        is_valid, previous = is_valid and previous <= time < np.inf, time
    for path in range(len(seeds) if times.size else 0):
        copy(start, y)
        for target in targets:
            y[target] = np.rint(y[target])
        word = lambda i: np.uint64(seeds[path, i] / _UNIT)  # noqa: B023
        stream = word(0), word(1), word(2), np.uint64(1)
        for _ in range(_WARM_UP):
            stream = _draw(stream)[1]
        reactions = ends, targets
        if not (
            is_valid and _run(model, reactions, context, y, times, stream, max_steps, out[path])
        ):
            out[path].fill(np.nan)
    return out
