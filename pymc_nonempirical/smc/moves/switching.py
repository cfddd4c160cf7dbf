"""A move that takes a particle from one branch of a choice to another, and changes little else.

Each branch gets an axis, by regressing its gap on the position, and two densities along it: of the
particles inside the branch, and of those outside. The move leaves a branch by redrawing along its
axis from the second, and enters another by redrawing along that one's from the first. Its table
holds the number of choices, the first branch of each and the number of branches, then a row for
each branch.
"""

import numpy as np
from scipy.special import ndtri

from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.smc.densities import project
from pymc_nonempirical.smc.fitting import spread_of
from pymc_nonempirical.smc.moves.interface import Move, TrainingSet

# A row: these numbers, the axis, and a direction of travel for each of the move's two scales.
CHANCE, LINE, INSIDE, OUTSIDE, AXIS = 0, 1, 2, 4, 6
# Axes that correlate more than this are one line, like those of a statement and its negation.
SAME_LINE = 0.98
# A density needs this many points.
FEWEST = 3
# The scale of a logistic density per standard deviation, a little widened.
LOGISTIC_SCALE = 0.6
RIDGE = 1e-6
# In units of that scale, a density stops falling here, so that ratios stay finite.
FURTHEST = 300.0
# Switches are few and short, so the tuning would neglect them without a share of their own.
SHARE = 0.2


def switch_branch(
    here: np.ndarray, there: np.ndarray, scale: float, table: np.ndarray, rng: np.random.Generator
) -> float:
    """Leave one branch for another. At scale 1, the gaps of other branches stay as they are."""
    dimension, choices = len(here), int(table[0])
    choice, width = int(rng.random() * choices), AXIS + 3 * dimension
    first, last = int(table[1 + choice]), int(table[2 + choice])
    rows = table[2 + choices + first * width : 2 + choices + last * width].reshape(-1, width)
    chances = np.empty(len(rows))
    if not _weigh(rows, here, chances):
        return -np.inf
    i = _pick(chances, rng)
    log_ratio = -np.log(chances[i])
    for b in range(len(rows)):
        chances[b] = rows[b, CHANCE]
    j = _pick(chances, rng)
    old, new, travel = rows[i], rows[j], AXIS + (1 + int(scale)) * dimension
    log_ratio += np.log(old[CHANCE] / new[CHANCE] * _density(old, INSIDE, project(old, AXIS, here)))
    if old[LINE] != new[LINE]:
        log_ratio -= _redraw(old, OUTSIDE, travel, there, rng)
        log_ratio += np.log(_density(new, OUTSIDE, project(new, AXIS, there)))
    log_ratio -= _redraw(new, INSIDE, travel, there, rng)
    return log_ratio + np.log(chances[j]) if _weigh(rows, there, chances) else -np.inf


@subroutine
def _density(row: np.ndarray, side: int, t: float) -> float:
    """Return a logistic density. No draw lies so far out that its floor would matter."""
    tail = np.exp(-min(abs(t - row[side]) / row[side + 1], FURTHEST))
    return tail / ((1 + tail) ** 2 * row[side + 1])


@subroutine
def _redraw(
    row: np.ndarray, side: int, travel: int, point: np.ndarray, rng: np.random.Generator
) -> float:
    """Move a point to a fresh place along an axis, and return the log density of that place."""
    t = rng.logistic(row[side], row[side + 1])
    shift = t - project(row, AXIS, point)
    for k in range(len(point)):
        point[k] += shift * row[travel + k]
    return np.log(_density(row, side, t))


@subroutine
def _weigh(rows: np.ndarray, point: np.ndarray, chances: np.ndarray) -> bool:
    """Guess which branch holds a point; say whether any is likely at all."""
    total = 0.0
    for b in range(len(rows)):
        t = project(rows[b], AXIS, point)
        chances[b] = rows[b, CHANCE] * _density(rows[b], INSIDE, t) / _density(rows[b], OUTSIDE, t)
        total += chances[b]
    for b in range(len(rows)):
        chances[b] /= total
    return total > 0


@subroutine
def _pick(chances: np.ndarray, rng: np.random.Generator) -> int:
    left = rng.random()
    for b in range(len(chances)):
        left -= chances[b]
        if left < 0:
            return b
    return int(np.argmax(chances))


def fit_switches(starts: np.ndarray, training: TrainingSet) -> np.ndarray:
    """Return the table of `switch_branch`, given the first branch of each choice."""
    branching, spread = training.level.branching, training.spread
    points = (training.points - np.median(training.points, axis=0)) / spread
    points -= points.mean(axis=0)
    axes, lines = _axes(points, training.gaps)
    along = training.points @ (axes / spread).T
    inside = training.gaps <= (branching.thresholds if branching else 0)

    counts, sizes = inside.sum(axis=0), np.diff(starts, append=len(axes))
    chances = np.where(counts >= FEWEST, np.sqrt(counts), 0)
    chances /= np.repeat(np.maximum(np.add.reduceat(chances, starts), 1), sizes)
    sides = [_logistic(along, side) for side in (inside, ~inside)]
    travels = [
        direction * spread for direction in _directions(points, axes, lines, training.effective)
    ]
    rows = np.column_stack([chances, lines, *sides[0], *sides[1], axes / spread, *travels])
    return np.concatenate([[len(starts)], starts, [len(axes)], rows.ravel()])


def _axes(points: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each branch's axis, and the first branch on its line, whose axis it then shares."""
    ordered = np.sort(gaps, axis=0)
    highest = np.max(gaps, axis=0, where=np.isfinite(gaps), initial=0)
    raw = np.clip(gaps, -1e100, np.minimum(highest, 1e100))
    ranks = [np.searchsorted(o, column) for o, column in zip(ordered.T, gaps.T, strict=True)]
    # A gap that is linear in the position fits best as it is, and any other by its normal scores.
    values = np.hstack([raw, ndtri((np.transpose(ranks) + 0.5) / len(gaps))])
    values = (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-300)
    gram = points.T @ points / len(points) + RIDGE * np.eye(points.shape[1])
    slopes = np.linalg.solve(gram, points.T @ values / len(points)).T + 1e-12
    explained = np.einsum("bi,bi->b", slopes @ gram, slopes)
    slopes, count = slopes / np.sqrt(explained)[:, None], gaps.shape[1]
    axes = np.where(
        (explained[:count] > explained[count:])[:, None], slopes[:count], slopes[count:]
    )
    lines = (np.abs(axes @ gram @ axes.T) > SAME_LINE).argmax(axis=1)
    while (lines != lines[lines]).any():
        lines = lines[lines]
    return axes[lines], lines


def _directions(
    points: np.ndarray, axes: np.ndarray, lines: np.ndarray, effective: float
) -> list[np.ndarray]:
    """Return, per unit along each axis, the expected change, and one that keeps the other axes."""
    covariance = np.atleast_2d(np.cov(points, rowvar=False))
    sd = np.sqrt(np.diag(covariance)) + RIDGE
    # Correlations that sampling noise explains would scatter every coordinate.
    is_real = np.abs(covariance) > 3 * np.outer(sd, sd) / np.sqrt(effective)
    covariance = np.where(is_real, covariance, 0) + RIDGE * np.eye(len(sd))
    np.fill_diagonal(covariance, sd**2)
    distinct, which = np.unique(lines, return_inverse=True)
    expected = axes[distinct] @ covariance
    between = expected @ axes[distinct].T
    apart = np.linalg.lstsq(between, expected, rcond=1e-3)[0]
    found = [direction[which] for direction in (expected, apart)]
    lengths = [np.einsum("bi,bi->b", direction, axes)[:, None] for direction in found]
    straight = axes / np.square(axes).sum(axis=1, keepdims=True)
    return [
        np.where(length > RIDGE, direction / np.maximum(length, RIDGE), straight)
        for direction, length in zip(found, lengths, strict=True)
    ]


def _logistic(along: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre and scale of each column's chosen points, or of all if those are few."""
    chosen = chosen | (chosen.sum(axis=0) < FEWEST)
    centre, sd = along.mean(axis=0, where=chosen), along.std(axis=0, where=chosen)
    least = 1e-6 * spread_of(np.sort(along[:: 1 + len(along) // 50], axis=0))
    return centre, LOGISTIC_SCALE * np.maximum(sd, least) * (1 + 2 / chosen.sum(axis=0))


def switching_move(starts: np.ndarray, branches: int, dimension: int) -> Move:
    """Return the move for choices that start at these branches."""
    cost = 0.2 + branches / len(starts) * (0.15 + 0.002 * dimension)
    fit = lambda training: fit_switches(starts, training)
    return Move("switch branch", switch_branch, fit, (0, 1), cost, share=SHARE)
