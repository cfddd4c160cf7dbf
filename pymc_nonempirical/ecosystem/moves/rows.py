"""Moves within one row of r + A x = 0.

Without its equation i, the solutions of that system form a line: x - s c, where c is column i of
the inverse. Row i only chooses s. So once the feasible stretch of that line is known, each move
within the row costs O(1), and the inverse is updated once for all of them.
"""

import numpy as np

from pymc_nonempirical.ecosystem.moves import common
from pymc_nonempirical.ecosystem.moves.curves import inlined
from pymc_nonempirical.ecosystem.moves.walker import (
    COLUMN,
    ROW,
    ROW_START,
    ROW_STOP,
    SPREAD,
    Walker,
    copy,
    draw_step,
    field,
    is_within_threshold,
    prior_ratio,
    room_of,
)
from pymc_nonempirical.native import add_multiple


@inlined
def _narrow(low: float, high: float, room: float, rate: float) -> tuple[float, float]:
    """Narrow an interval to the t for which room + t rate is positive."""
    edge = -room / rate
    return (max(low, edge) if rate > 0 else low), (min(high, edge) if rate < 0 else high)


@inlined
def move_row(
    w: Walker,
    place: int,
    direction: int,
    count: int,
    stretch: tuple[float, float],
    checked: bool,
    rng: np.random.Generator,
) -> tuple[int, int]:
    """Make the moves in one row that come next. Return the place and the count that remain.

    They keep s within the ``stretch`` and, if ``checked``, the abundances within the threshold.
    """
    i = field(w.entries, int(w.schedule[place, 1]), ROW)
    start, stop, c, x = int(w.species[i, ROW_START]), int(w.species[i, ROW_STOP]), w.inverse[i], w.x
    near, far = stretch
    # The row's product with x, and the determinant over what it was. Their ratio is s.
    residual, determinant = 0.0, 1.0
    while count > 0 and w.schedule[place, 0] <= common.TRADE:
        k = int(w.schedule[place, 1])
        if not start <= k < stop:
            break
        j, gain = field(w.entries, k, COLUMN), w.gains[k]
        if w.schedule[place, 0] == common.REDRAW:
            # A draw from the entry's prior, cut down to where s stays within the stretch.
            side = gain if determinant > 0 else -gain
            rooms = abs(residual - near * determinant), abs(far * determinant - residual)
            low, high = _narrow(-np.inf, np.inf, rooms[0], side * (x[j] - near * c[j]))
            low, high = _narrow(low, high, rooms[1], side * (far * c[j] - x[j]))
            change = draw_step(w, k, low, high, rng.random())
            after = residual + change * gain * x[j], determinant + change * gain * c[j]
            if not checked or _is_admitted(w, c, after[0] / after[1]):
                w.values[k] += change
                residual, determinant = after
        else:
            s, m = residual / determinant, start + int(rng.random() * (stop - start - 1))
            m += m >= k
            other = field(w.entries, m, COLUMN)
            weight, its_weight = gain * (x[j] - s * c[j]), w.gains[m] * (x[other] - s * c[other])
            slopes = gain * c[j], w.gains[m] * c[other]
            determinant = _trade(w, (k, m), (weight, its_weight), slopes, determinant, rng)
            residual = s * determinant
        place, count = common.next_place(w, place, direction), count - 1
    add_multiple(x, -residual / determinant, c)
    return place, count


@inlined
def _is_admitted(w: Walker, c: np.ndarray, s: float) -> bool:
    copy(w.x, w.spare_x)
    add_multiple(w.spare_x, -s, c)
    return is_within_threshold(w, w.spare_x)


@inlined
def _trade(
    w: Walker,
    pair: tuple,
    weights: tuple,
    slopes: tuple,
    determinant: float,
    rng: np.random.Generator,
) -> float:
    """Change two entries so that the equilibrium stays, and return the determinant.

    The row's product with x has ``weights`` in them, and the determinant ``slopes``. With the
    equilibrium as a coordinate, the density is the prior times the determinant's magnitude.
    """
    if not weights[0] * weights[1]:
        return determinant
    # The entry that has less sway is drawn from its prior, and the other makes up for it.
    sways = weights[0] * w.entries[pair[0], SPREAD], weights[1] * w.entries[pair[1], SPREAD]
    swap = abs(sways[0]) > abs(sways[1])
    k, m = (pair[1], pair[0]) if swap else pair
    weight, its_weight = (weights[1], weights[0]) if swap else weights
    low, high = room_of(w, m, -its_weight / weight)
    change = draw_step(w, k, low, high, rng.random())
    offset = change * (-weight / its_weight)
    after = determinant + slopes[0] * (offset if swap else change)
    after += slopes[1] * (change if swap else offset)
    # A determinant of the other sign is unstable, so where that is known it stays positive.
    size = (after if w.level.abscissa <= 0 else abs(after)) * prior_ratio(
        w, m, w.values[m] + offset
    )
    is_accepted = rng.random() * abs(determinant) < size
    w.values[k] += change if is_accepted else 0.0
    w.values[m] += offset if is_accepted else 0.0
    return after if is_accepted else determinant
