"""Drifting in a straight line, and reflecting off each wall where the line meets it.

A reflection keeps volume and kinetic energy and can be undone, so Hamiltonian moves stay exact
(Afshar and Domke 2015). Each function returns the number of reflections, or -1 to reject the move.
"""

import numpy as np

from pymc_nonempirical.native.abi import COMPLETE, invoke
from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.smc import gaussian
from pymc_nonempirical.smc.evaluation import Evaluator
from pymc_nonempirical.smc.moves import tournament
from pymc_nonempirical.smc.tables import floats, indices
from pymc_nonempirical.smc.walls import (
    COLUMN_STARTS,
    COLUMNS,
    OFFSETS,
    OWNERS,
    ROW_STARTS,
    ROWS,
    SLOPES,
)

# One drift may reflect this often, and as often again for each flat wall, or each tenth curved one.
MOST_REFLECTIONS = 50
# A curved wall is located to this share of the drift, in at most this many evaluations.
PRECISION, MOST_REFINEMENTS = 1e-10, 60
# A drift that is run backwards must return to within this share of its length.
RETRACED = 1e-5


@subroutine
def _time_of_impact(
    matrix: tuple, wall: int | np.int64, origin: np.ndarray, velocity: np.ndarray
) -> float:
    row_starts, columns, slopes, offsets = matrix
    gap, rate = offsets[wall], 0.0
    for k in range(row_starts[wall], row_starts[wall + 1]):
        gap += slopes[k] * origin[columns[k]]
        rate += slopes[k] * velocity[columns[k]]
    return -gap / rate if rate > 0 else np.inf


@subroutine
def _reflect(metric: np.ndarray, normal: np.ndarray, velocity: np.ndarray) -> None:
    """Turn a wall's normal, in place, into the change of velocity that reflects off it."""
    rate = length = 0.0
    for j in range(len(normal)):
        rate += normal[j] * velocity[j]
    gaussian.colour_transposed(metric, normal)
    for j in range(len(normal)):
        length += normal[j] ** 2
    gaussian.colour(metric, normal)
    for j in range(len(normal)):
        normal[j] *= -2 * rate / length


@subroutine
def drift_among_flat_walls(
    walls: np.ndarray,
    metric: np.ndarray,
    variances: np.ndarray,
    position: np.ndarray,
    velocity: np.ndarray,
    duration: float,
    work: tuple,
) -> int:
    """Drift with closed-form impacts. Under a diagonal metric, each touches only its neighbours.

    Until the end, ``position`` is where the present line would have been at time 0. ``variances``
    is the diagonal of the metric, or empty if it has more.
    """
    row_starts, columns = indices(walls, ROW_STARTS), indices(walls, COLUMNS)
    slopes, offsets = floats(walls, SLOPES), floats(walls, OFFSETS)
    column_starts, rows = indices(walls, COLUMN_STARTS), indices(walls, ROWS)
    matrix, (change, impacts) = (row_starts, columns, slopes, offsets), work
    count, is_stale = len(offsets), True
    for reflections in range(MOST_REFLECTIONS * (1 + count)):
        if is_stale:
            is_stale = False
            for wall in range(count):
                impacts[count + wall] = _time_of_impact(matrix, wall, position, velocity)
            tournament.play(impacts)
        first, time = tournament.winner(impacts), impacts[1]
        if not time < duration:
            for j in range(len(position)):
                position[j] += duration * velocity[j]
            return reflections
        if not len(variances):
            change[:], is_stale = 0, True
            for k in range(row_starts[first], row_starts[first + 1]):
                change[columns[k]] = slopes[k]
            _reflect(metric, change, velocity)
            for j in range(len(position)):
                position[j] -= time * change[j]
                velocity[j] += change[j]
            continue
        rate = length = 0.0
        for k in range(row_starts[first], row_starts[first + 1]):
            rate += slopes[k] * velocity[columns[k]]
            length += slopes[k] ** 2 * variances[columns[k]]
        for k in range(row_starts[first], row_starts[first + 1]):
            kick = -2 * rate / length * slopes[k] * variances[columns[k]]
            position[columns[k]] -= time * kick
            velocity[columns[k]] += kick
        for k in range(row_starts[first], row_starts[first + 1]):
            for n in range(column_starts[columns[k]], column_starts[columns[k] + np.uint64(1)]):
                other = np.int64(rows[n])
                impact = _time_of_impact(matrix, other, position, velocity)
                tournament.replay(impacts, other, impact)
    return -1


@subroutine
def gaps_at(
    walls: np.ndarray, program: np.ndarray, position: np.ndarray, gaps: np.ndarray, rng: object
) -> bool:
    """Write the gap of each wall; say whether that worked."""
    row_starts, columns = indices(walls, ROW_STARTS), indices(walls, COLUMNS)
    if not len(row_starts):
        return invoke(program, position, gaps[:0], gaps, rng) == COMPLETE
    slopes, offsets = floats(walls, SLOPES), floats(walls, OFFSETS)
    for wall in range(len(gaps)):
        gaps[wall] = offsets[wall]
        for k in range(row_starts[wall], row_starts[wall + 1]):
            gaps[wall] += slopes[k] * position[columns[k]]
    return True


@subroutine
def normal_at(
    walls: np.ndarray,
    program: np.ndarray,
    position: np.ndarray,
    weights: np.ndarray,
    normal: np.ndarray,
    rng: object,
) -> bool:
    """Write the gradient of a weighted sum of the gaps; say whether that worked."""
    row_starts, columns = indices(walls, ROW_STARTS), indices(walls, COLUMNS)
    if not len(row_starts):
        return invoke(program, position, weights, normal, rng) == COMPLETE
    slopes, normal[:] = floats(walls, SLOPES), 0
    for wall in range(len(weights)):
        for k in range(row_starts[wall], row_starts[wall + 1]):
            normal[columns[k]] += weights[wall] * slopes[k]
    return True


@subroutine
def _level_gaps(
    walls: np.ndarray, evaluator: Evaluator, position: np.ndarray, gaps: np.ndarray, rng: object
) -> bool:
    """Write the gaps to the limits of the level; say whether they are known.

    Above a threshold of 0, a constraint has one limit, on the sum of its walls' positive gaps. That
    takes the place of its first wall.
    """
    if not gaps_at(walls, evaluator.gaps, position, gaps, rng):
        return False
    owners, first, is_known = indices(walls, OWNERS), 0, True
    for wall in range(len(gaps)):
        threshold, is_known = (
            evaluator.limits[1 + np.int64(owners[wall])],
            is_known and gaps[wall] < np.inf,
        )
        if threshold > 0:
            excess, gaps[wall] = max(gaps[wall], 0), -np.inf
            if not wall or owners[wall] != owners[first]:
                first, gaps[wall] = wall, -threshold
            gaps[first] += excess
    return is_known


@subroutine
def _locate(
    walls: np.ndarray, evaluator: Evaluator, line: tuple, work: tuple, rng: object
) -> tuple[int, float]:
    """Find the first wall that a line crosses, by regula falsi (Anderson and Bjorck 1973).

    ``work`` comes with the gaps at the line's two ends. It leaves with the point of impact, and
    with the gaps there in place of the first.
    """
    (origin, velocity, high), (point, before, after, middle) = line, work
    low, tolerance, last_side = 0.0, PRECISION * line[2], 0
    # Only the bracket's own wall is scaled, which is what makes the method converge fast.
    wall, at_low, at_high = -1, 0.0, 0.0
    for _ in range(MOST_REFINEMENTS):
        first, share = -1, np.inf
        for w in range(len(after)):
            if after[w] > 0:
                # A wall that was just left is at distance 0, and says nothing of where it is met.
                own = before[w] / (before[w] - after[w]) if low > 0 or before[w] < 0 else 0.5
                first, share = (w, own) if own < share else (first, share)
        if first != wall:
            wall, at_low, at_high, last_side = first, before[first], after[first], 0
        is_left = low == 0 and at_low >= 0
        time = low + (high - low) * (0.5 if is_left else at_low / (at_low - at_high))
        for j in range(len(point)):
            point[j] = origin[j] + time * velocity[j]
        if not _level_gaps(walls, evaluator, point, middle, rng):
            break
        is_met = abs(middle[wall]) * (high - low) <= tolerance * (after[wall] - before[wall])
        gap, is_beyond = middle[wall], False
        middle[wall] = 0.0 if is_met and not is_left else gap
        for w in range(len(middle)):
            is_beyond |= middle[w] > 0
        target = after if is_beyond else before
        for w in range(len(middle)):
            target[w] = middle[w]
        if is_beyond:
            if last_side > 0 and 0 < gap < at_high:
                at_low *= 1 - gap / at_high
            high, at_high, last_side = time, gap, 1
        elif is_met and not is_left:
            return wall, time
        else:
            if last_side < 0 and at_low < gap:
                at_high *= 1 - gap / at_low
            low, at_low, last_side = time, gap, -1
    return -1, 0.0


@subroutine
def _drift_by_search(
    walls: np.ndarray,
    metric: np.ndarray,
    evaluator: Evaluator,
    line: tuple,
    work: tuple,
    rng: object,
) -> int:
    (position, velocity, left), (point, before, after, middle) = line, work
    owners = indices(walls, OWNERS)
    for reflections in range(MOST_REFLECTIONS * (1 + len(owners) // 10)):
        for j in range(len(point)):
            point[j] = position[j] + left * velocity[j]
        if not _level_gaps(walls, evaluator, point, after, rng):
            break
        is_beyond, wall, time = False, -1, left
        for w in range(len(after)):
            is_beyond |= after[w] > 0
        if is_beyond:
            if not reflections and not _level_gaps(walls, evaluator, position, before, rng):
                break
            wall, time = _locate(walls, evaluator, (position, velocity, left), work, rng)
        for j in range(len(point)):
            position[j] = point[j]
        if wall < 0:
            return -1 if is_beyond else reflections
        is_pooled = evaluator.limits[1 + np.int64(owners[wall])] > 0
        if is_pooled:
            gaps_at(walls, evaluator.gaps, position, middle, rng)
        for w in range(len(middle)):
            middle[w] = (owners[w] == owners[wall] and middle[w] > 0) if is_pooled else w == wall
        if not normal_at(walls, evaluator.normals, position, middle, point, rng):
            break
        _reflect(metric, point, velocity)
        for j in range(len(point)):
            velocity[j] += point[j]
        left -= time
    return -1


def drift_among_curved_walls(
    walls: np.ndarray,
    metric: np.ndarray,
    evaluator: Evaluator,
    position: np.ndarray,
    velocity: np.ndarray,
    duration: float,
    rng: object,
) -> int:
    """Drift with impacts found by a root search.

    The search can step over a thin obstacle in one direction and meet it in the other. So a drift
    that reflects is run backwards too, and rejected unless it returns to its start.
    """
    count, start = len(indices(walls, OWNERS)), position.copy()
    work = (np.empty(len(position)), np.empty(count), np.empty(count), np.empty(count))
    line = (position, velocity, duration)
    reflections = _drift_by_search(walls, metric, evaluator, line, work, rng)
    if reflections <= 0:
        return reflections
    back, reverse = position.copy(), velocity.copy()
    for j in range(len(back)):
        reverse[j] = -velocity[j]
    retraced = _drift_by_search(walls, metric, evaluator, (back, reverse, duration), work, rng)
    for j in range(len(back)):
        back[j] -= start[j]
    allowed = (RETRACED * duration) ** 2 * gaussian.inner_product(metric, velocity, velocity)
    is_retraced = retraced == reflections and gaussian.inner_product(metric, back, back) <= allowed
    return reflections if is_retraced else -1
