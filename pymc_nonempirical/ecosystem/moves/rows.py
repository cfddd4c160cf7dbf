"""Moves within one row of r + A x = 0.

Without its equation i, the solutions of that system form a line: x - s c, where c is column i of
the inverse. Row i only chooses s. So once the feasible stretch of that line is known, each move
within the row costs O(1), and the inverse is updated once for all of them.
"""

import numpy as np

from pymc_nonempirical.ecosystem.moves import common
from pymc_nonempirical.ecosystem.moves.curves import inlined
from pymc_nonempirical.ecosystem.moves.inverse import update_row
from pymc_nonempirical.ecosystem.moves.walker import (
    COLUMN,
    HIGHEST,
    LOWEST,
    ROW,
    ROW_START,
    ROW_STOP,
    SCALE,
    SPREAD,
    Walker,
    copy,
    draw_step,
    effect,
    field,
    growth_of,
    initial_of,
    is_within_threshold,
    prior_ratio,
    room_of,
)
from pymc_nonempirical.native import add_multiple

# No abundance goes beyond this many times its scale, so that a feasible stretch has two ends.
FARTHEST = 1e12


@inlined
def _stretch(w: Walker, c: np.ndarray) -> tuple[float, float]:
    """Return the s between which no one species of x - s c is beyond the threshold."""
    low, high = -np.inf, np.inf
    for m in range(len(w.pivots)):
        scale, reciprocal = w.species[m, SCALE], 1 / c[m]
        top = min(w.species[m, HIGHEST] + w.level.abundance * scale, FARTHEST * scale)
        down = (w.x[m] - w.species[m, LOWEST] + w.level.abundance * scale) * reciprocal
        up = (w.x[m] - top) * reciprocal
        low, high = max(low, min(down, up)), min(high, max(down, up))
    # With no inverse, x is fixed. The ends stay finite, so that they can multiply a zero.
    return max(low, -1e100), min(high, 1e100)


@inlined
def commit_row(w: Walker, i: int) -> None:
    """Bring the inverse up to date with the effects of a row."""
    start = int(w.species[i, ROW_START])
    for k in range(start, growth_of(w, i)):
        w.spare_row[k - start] = effect(w, k)
    update_row(w, i, w.spare_row)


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
    leeway: tuple[float, float] | None,
    rng: np.random.Generator,
) -> tuple[int, int]:
    """Make the moves in one row that come next. Return the place and the count that remain.

    For a trajectory, ``leeway`` holds how far the row's first rate may fall and rise.
    """
    i = field(w.entries, int(w.schedule[place, 1]), ROW)
    start, stop, c, x = int(w.species[i, ROW_START]), int(w.species[i, ROW_STOP]), w.inverse[i], w.x
    near, far = _stretch(w, c)
    # The row's product with x, and the determinant over what it was. Their ratio is s.
    residual, determinant, gained = 0.0, 1.0, 0.0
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
            if leeway is not None:
                low, high = _keep_first_rate(low, high, leeway, gained, _first_weight(w, k))
            change = draw_step(w, k, low, high, rng.random())
            after = residual + change * gain * x[j], determinant + change * gain * c[j]
            if not w.level.abundance or _is_admitted(w, c, after[0] / after[1]):
                w.values[k] += change
                residual, determinant = after
                gained += 0.0 if leeway is None else change * _first_weight(w, k)
        else:
            s, m = residual / determinant, start + int(rng.random() * (stop - start - 1))
            m += m >= k
            other = field(w.entries, m, COLUMN)
            weight, its_weight = gain * (x[j] - s * c[j]), w.gains[m] * (x[other] - s * c[other])
            slopes = gain * c[j], w.gains[m] * c[other]
            determinant, gained = _trade(
                w, (k, m), (weight, its_weight), slopes, determinant, leeway, gained, rng
            )
            residual = s * determinant
        place, count = common.next_place(w, place, direction), count - 1
    add_multiple(x, -residual / determinant, c)
    commit_row(w, i)
    return place, count


@inlined
def _first_weight(w: Walker, k: int) -> float:
    """Return the slope of a trajectory's first rate in an entry's value."""
    return w.gains[k] * initial_of(w, int(w.entries[k, COLUMN]))


@inlined
def _keep_first_rate(
    low: float, high: float, leeway: tuple, gained: float, slope: float
) -> tuple[float, float]:
    low, high = _narrow(low, high, max(leeway[0] + gained, 0.0), slope)
    return _narrow(low, high, max(leeway[1] - gained, 0.0), -slope)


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
    leeway: tuple[float, float] | None,
    gained: float,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Change two entries so that x stays. Return the determinant, and the first rate's gain.

    The row's product with x has ``weights`` in them, and the determinant ``slopes``. With the
    equilibrium as a coordinate, the density is the prior times the determinant's magnitude.
    """
    if not weights[0] * weights[1]:
        return determinant, gained
    # The entry that has less sway is drawn from its prior, and the other makes up for it.
    sways = weights[0] * w.entries[pair[0], SPREAD], weights[1] * w.entries[pair[1], SPREAD]
    swap = abs(sways[0]) > abs(sways[1])
    k, m = (pair[1], pair[0]) if swap else pair
    weight, its_weight = (weights[1], weights[0]) if swap else weights
    low, high = room_of(w, m, -its_weight / weight)
    rate, first = -weight / its_weight, 0.0
    if leeway is not None:
        first = _first_weight(w, k) + rate * _first_weight(w, m)
        low, high = _keep_first_rate(low, high, leeway, gained, first)
    change = draw_step(w, k, low, high, rng.random())
    offset = change * rate
    after = determinant + slopes[0] * (offset if swap else change)
    after += slopes[1] * (change if swap else offset)
    # A determinant of the other sign is unstable, so where that is known it stays positive.
    size = after if w.level.abscissa <= 0 else abs(after)
    size *= prior_ratio(w, m, w.values[m] + offset)
    is_accepted = rng.random() * abs(determinant) < size
    w.values[k] += change if is_accepted else 0.0
    w.values[m] += offset if is_accepted else 0.0
    return (after, gained + change * first) if is_accepted else (determinant, gained)
