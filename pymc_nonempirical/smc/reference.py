"""The reference: a fitted density that annealing starts from, in place of the prior.

A level is then reference^(1 - temperature) x (prior x likelihood)^temperature. The reference is a
weighted sum of *parts*. A part is a density of `densities`, optionally behind a map of `transport`,
and its table holds the sizes of the first two of: a warp, the map, and the density. The reference's
table holds the number of parts, their log weights, where each starts, then the parts.
"""

from collections.abc import Sequence

import numpy as np

from pymc_nonempirical.native.jit import kernel, subroutine
from pymc_nonempirical.smc.densities import (
    HEADER,
    draw_one,
    log_density_at,
    step_reversibly,
    warp_point,
)
from pymc_nonempirical.smc.transport import transport

#: Stands for the prior.
NO_REFERENCE = np.empty(0)


def as_part(
    density: np.ndarray, warp: np.ndarray | None = None, mapping: np.ndarray = NO_REFERENCE
) -> np.ndarray:
    """Return the table of a part."""
    warp = np.zeros(HEADER) if warp is None else warp
    return np.concatenate([[len(warp), len(mapping)], warp, mapping, density])


def as_reference(parts: Sequence[np.ndarray], log_weights: np.ndarray) -> np.ndarray:
    """Return the table of a sum of parts. Its mass is that of the weights, which need not be 1."""
    starts = 1 + 2 * len(parts) + np.cumsum([0, *map(len, parts[:-1])])
    return np.concatenate([[len(parts)], log_weights, starts, *parts])


@subroutine
def _pieces(part: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    middle = 2 + int(part[0])
    end = middle + int(part[1])
    return part[2:middle], part[middle:end], part[end:]


@subroutine
def _map(part: np.ndarray, point: np.ndarray, forward: bool) -> float:
    """Take a point to where a part's density lives, or back, in place; return log |dx/dz|."""
    warp, mapping, _ = _pieces(part)
    log_slope = warp_point(warp, point, True) if forward else 0.0
    if len(mapping):
        log_slope += transport(mapping, point, forward)
    return log_slope if forward else log_slope + warp_point(warp, point, False)


@subroutine
def step_in_part(
    part: np.ndarray, point: np.ndarray, size: float, rng: np.random.Generator
) -> float:
    """Make `step_reversibly` behind a part's map; return the proposal's log ratio."""
    log_ratio = -_map(part, point, True)
    log_ratio += step_reversibly(_pieces(part)[2], point, size, rng)
    return log_ratio + _map(part, point, False)


@subroutine
def random_part(table: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Pick a part by its weight (the Gumbel trick)."""
    count, best, highest = int(table[0]), 0, -np.inf
    for k in range(count):
        score = table[1 + k] - np.log(rng.standard_exponential())
        if score > highest:
            best, highest = k, score
    return table[int(table[1 + count + best]) :]


@subroutine
def draw_reference(table: np.ndarray, point: np.ndarray, rng: np.random.Generator) -> None:
    """Overwrite a point with a draw, which is NaN if it lies beyond a parameter's bounds."""
    part = random_part(table, rng)
    draw_one(_pieces(part)[2], point, rng)
    if np.isnan(_map(part, point, False)):
        point[:] = np.nan


@subroutine
def log_reference(table: np.ndarray, point: np.ndarray) -> float:
    """Return the log density at a point."""
    count, total = int(table[0]), -np.inf
    for k in range(count):
        part, mapped = table[int(table[1 + count + k]) :], point.copy()
        log_slope = _map(part, mapped, True)
        own = table[1 + k] - log_slope + log_density_at(_pieces(part)[2], mapped)
        if own > -np.inf:
            total = np.logaddexp(total, own)
    return total


def log_reference_by_address(table: np.ndarray, point: np.ndarray) -> float:
    """Stand for `log_reference` in the walkers' loop, which then need not wait to compile it."""
    return log_reference(table, point)


@kernel
def log_references(table: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the log density at each point."""
    result = np.empty(len(points))
    for i in range(len(points)):
        result[i] = log_reference(table, points[i])
    return result


@kernel
def reference_draws(
    table: np.ndarray, count: int, dimension: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw independent points."""
    points = np.zeros((count, dimension))
    for i in range(count):
        draw_reference(table, points[i], rng)
    return points
