"""The state that the moves of a food web change, and its map to and from the sampler's position.

Every parameter is an entry of a sparse matrix with a row for each species. The links fill its
first columns. The growth rates come next, so that with a 1 after the abundances x, one formula
serves both. A last column holds any further parameter by species.
"""

from typing import Any, NamedTuple

import numpy as np

from pymc_nonempirical.ecosystem.moves.curves import density_at, inlined, quantile_between, step
from pymc_nonempirical.native import LANES, subroutine

# Columns of the table of entries. A slot is an index into the position, or -1 for a fixed entry.
# An entry's effect is its value times its gain, which its switches may zero or negate: GROUP and
# SIGN are their places, or -1. A FOLDED entry acts by its magnitude. Without KNOTS it is uniform.
ROW, COLUMN, LOWER, UPPER, SLOT, GAIN, GROUP, SIGN, FOLDED, FIRST_KNOT, KNOTS, SPREAD = range(12)
# Of the table of species, which has one more row to end the last ranges of entries.
# The first two bound x. The four after the scale bound a trajectory's abundances and rates.
LOWEST, HIGHEST, SCALE, FEWEST, MOST, SLOWEST, FASTEST, ROW_START, ROW_STOP, COLUMN_START = range(
    10
)
# Of the table of switches.
SWITCH_SLOT, LOG_ODDS = range(2)

_NEAR_LIMIT = 1e100  # a running product beyond this, either way, moves into a sum of logarithms
_HEADER = 14  # a level, and where each of six tables ends


class Level(NamedTuple):
    """The thresholds that a block keeps to, and the times at which a trajectory is tested."""

    #: The most by which the abundances may miss their bounds, in all.
    abundance: float = np.inf
    #: The most that the spectral abscissa may be.
    abscissa: float = np.inf
    #: The same for a trajectory: its first per-capita rates, its later ones, and its abundances.
    first_rates: float = np.inf
    rates: float = np.inf
    path: float = np.inf
    interval: float = 0.0
    checks: float = 0.0
    #: 1 if x is the trajectory's equilibrium, and 0 if it is its start.
    is_anchored: float = 0.0


class Walker(NamedTuple):
    """The tables, and the state that the moves change."""

    entries: np.ndarray
    species: np.ndarray
    switches: np.ndarray
    knots: np.ndarray
    #: The entries in the order of their columns.
    by_column: np.ndarray
    #: A kind of move and its subject, in each row.
    schedule: np.ndarray
    level: Level
    #: Everything from ``values`` to ``inverse``, as one vector.
    state: np.ndarray
    values: np.ndarray
    gains: np.ndarray
    #: Of each link, dg_i / dn_j as ``inverse`` knows it.
    slopes: np.ndarray
    #: 1 for each switch that is on, then a 1 for the entries that have none.
    on: np.ndarray
    x: np.ndarray
    #: Row i is column i of the inverse of dg / dn, padded with zeros.
    inverse: np.ndarray
    #: Two earlier states to go back to: from before a run of moves, and before one move.
    saved: np.ndarray
    undo: np.ndarray
    spare_x: np.ndarray
    spare_row: np.ndarray
    spare_matrix: np.ndarray
    pivots: np.ndarray


def pack(
    entries: np.ndarray,
    switches: np.ndarray,
    knots: np.ndarray,
    bounds: np.ndarray,
    schedule: np.ndarray,
) -> np.ndarray:
    """Return the table that `unpack` reads, except for the `Level` that leads it.

    ``entries`` are in the order of rows, then columns. ``bounds`` starts the table of species.
    """
    size, place = len(bounds), entries[:, ROW] * (len(bounds) + 2) + entries[:, COLUMN]
    by_column, lines = np.argsort(entries[:, COLUMN], kind="stable"), np.arange(size + 1)
    ranges = [np.searchsorted(place, lines * (size + 2) + column) for column in (0, size + 1)]
    ranges.append(np.searchsorted(entries[by_column, COLUMN], lines))
    species = np.column_stack([np.pad(bounds, [(0, 1), (0, ROW_START - bounds.shape[1])]), *ranges])
    parts = [part.ravel() for part in (entries, species, switches, knots, by_column, schedule)]
    return np.concatenate([_HEADER + np.cumsum([len(part) for part in parts]), *parts])


@subroutine
def unpack(table: np.ndarray) -> Walker:
    """Return a walker whose state is yet to be read."""
    ends = int(table[8]), int(table[9]), int(table[10]), int(table[11]), int(table[12])
    entries = table[_HEADER : ends[0]].reshape(-1, SPREAD + 1)
    species = table[ends[0] : ends[1]].copy().reshape(-1, COLUMN_START + 1)
    size, count, switches = len(species) - 1, len(entries), (ends[2] - ends[1]) // 2
    width = LANES * (size // LANES + 1)
    vectors = 3 * count + switches + 1
    length = vectors + (size + 1) * width
    memory = np.zeros(3 * length + (size + 2) * width)
    spare = memory[3 * length :]
    return Walker(
        entries,
        species,
        table[ends[1] : ends[2]].reshape(switches, 2),
        table[ends[2] : ends[3]].reshape((ends[3] - ends[2]) // 3, 3),
        table[ends[3] : ends[4]],
        table[ends[4] :].reshape(-1, 2),
        Level(table[0], table[1], table[2], table[3], table[4], table[5], table[6], table[7]),
        memory[:length],
        memory[:count],
        memory[count : 2 * count],
        memory[2 * count : 3 * count],
        memory[3 * count : vectors],
        memory[vectors : vectors + width],
        memory[vectors + width : length].reshape(size, width),
        memory[length : 2 * length],
        memory[2 * length : 3 * length],
        spare[:width],
        spare[width : 2 * width],
        spare[2 * width :].reshape(size, width),
        np.empty(size, np.intp),
    )


@inlined
def field(table: np.ndarray, row: int, column: int) -> Any:
    """Return an index from a table. Unsigned, it spares numba its test for a negative one."""
    return np.uintp(np.intp(table[np.uintp(row), column]))


@step
def copy(source: np.ndarray, destination: np.ndarray) -> None:
    """Copy a vector; slice assignment takes seconds to compile."""
    for i in range(len(source)):
        destination[i] = source[i]


@step
def read(w: Walker, position: np.ndarray) -> bool:
    """Undo PyMC's transforms, and round the switches. Say whether they are valid."""
    w.on[-1] = 1
    for g in range(len(w.switches)):
        w.on[g] = np.floor(position[field(w.switches, g, SWITCH_SLOT)] + 0.5)
        if not 0 <= w.on[g] <= 1:
            return False
    for k in range(len(w.values)):
        lower, upper, slot = w.entries[k, LOWER], w.entries[k, UPPER], int(w.entries[k, SLOT])
        if slot < 0:
            w.values[k] = lower
        elif upper - lower < np.inf:
            w.values[k] = lower + (upper - lower) / (1 + np.exp(-position[slot]))
        elif lower > -np.inf:
            w.values[k] = lower + np.exp(position[slot])
        else:
            w.values[k] = upper - np.exp(position[slot]) if upper < np.inf else position[slot]
        w.gains[k] = gain_of(w, k)
    return True


@step
def write(w: Walker, position: np.ndarray, rng: np.random.Generator) -> None:
    """Apply PyMC's transforms. Any number that rounds to a switch's state is as good as another."""
    for k in range(len(w.values)):
        lower, upper, slot = w.entries[k, LOWER], w.entries[k, UPPER], int(w.entries[k, SLOT])
        above = w.values[k] - lower if lower > -np.inf else 1.0
        below = upper - w.values[k] if upper < np.inf else 1.0
        if slot >= 0 and lower > -np.inf:
            position[slot] = np.log(above / below)
        elif slot >= 0:
            position[slot] = np.log(below) if upper < np.inf else w.values[k]
    for g in range(len(w.switches)):
        position[field(w.switches, g, SWITCH_SLOT)] = w.on[g] + rng.random() - 0.5


@step
def log_prior(w: Walker) -> float:
    """Return the log density that the moves give the position, up to a constant."""
    total, product = 0.0, 1.0
    for k in range(len(w.values)):
        lower, upper, value = w.entries[k, LOWER], w.entries[k, UPPER], w.values[k]
        if w.entries[k, SLOT] >= 0:
            product *= (value - lower if lower > -np.inf else 1.0) * density(w, k, value)
            product *= upper - value if upper < np.inf else 1.0
        if not 1 / _NEAR_LIMIT < product < _NEAR_LIMIT:
            total, product = total + np.log(product), 1.0
    for g in range(len(w.switches)):
        total += w.on[g] * w.switches[g, LOG_ODDS]
    return total + np.log(product)


@inlined
def gain_of(w: Walker, k: int) -> float:
    """Return what turns an entry's value into its effect."""
    gain = w.entries[k, GAIN] * w.on[int(w.entries[k, GROUP])]
    gain *= 2 * w.on[int(w.entries[k, SIGN])] - 1
    return -gain if w.entries[k, FOLDED] and w.values[k] < 0 else gain


@inlined
def effect(w: Walker, k: int) -> float:
    """Return what an entry stands for in the equations."""
    return w.values[k] * w.gains[k]


@inlined
def growth_of(w: Walker, i: int) -> int:
    """Return the entry of a species' growth rate. That of any further parameter is the next."""
    return int(w.species[i, ROW_STOP]) - 1


@inlined
def initial_of(w: Walker, j: int) -> float:
    """Return a trajectory's initial abundance, or the 1 that goes with the growth rates."""
    return w.values[growth_of(w, j) + 1] if j < len(w.pivots) else 1.0


@inlined
def limits(w: Walker, k: int) -> tuple[float, float]:
    """Return the bounds within which an entry's value can move while its gain stays."""
    lower, upper = w.entries[k, LOWER], w.entries[k, UPPER]
    if w.entries[k, FOLDED]:
        return (lower, 0.0) if w.values[k] < 0 else (0.0, upper)
    return lower, upper


@inlined
def room_of(w: Walker, k: int, unit: float) -> tuple[float, float]:
    """Return the least and the greatest change that an entry's `limits` allow, times a unit."""
    lower, upper = limits(w, k)
    down, up = (lower - w.values[k]) * unit, (upper - w.values[k]) * unit
    return min(down, up), max(down, up)


@inlined
def density(w: Walker, k: int, value: float) -> float:
    """Return an entry's prior density at a value, up to a constant."""
    if w.entries[k, KNOTS]:
        return density_at(w.knots, int(w.entries[k, FIRST_KNOT]), int(w.entries[k, KNOTS]), value)
    return 1.0 if w.entries[k, LOWER] < value < w.entries[k, UPPER] else 0.0


@inlined
def prior_ratio(w: Walker, k: int, value: float) -> float:
    """Return the ratio of prior densities for giving an entry a new value within its `limits`."""
    lower, upper = limits(w, k)
    if not lower < value < upper:
        return 0.0
    return density(w, k, value) / density(w, k, w.values[k]) if w.entries[k, KNOTS] else 1.0


@inlined
def draw_step(w: Walker, k: int, low: float, high: float, u: float) -> float:
    """Return the change, between low and high, that redraws an entry from its prior."""
    lower, upper = limits(w, k)
    low, high = max(low, lower - w.values[k]), min(high, upper - w.values[k])
    change = low + u * (high - low)
    if w.entries[k, KNOTS]:
        first, count, now = int(w.entries[k, FIRST_KNOT]), int(w.entries[k, KNOTS]), w.values[k]
        change = quantile_between(w.knots, first, count, now + low, now + high, u) - now
    return change if low < change < high else 0.0


@inlined
def is_within_threshold(w: Walker, x: np.ndarray) -> bool:
    """Say whether some abundances miss their bounds by no more than the threshold."""
    total = 0.0
    for i in range(len(w.pivots)):
        miss = max(w.species[i, LOWEST] - x[i], x[i] - w.species[i, HIGHEST])
        total += 0.0 if miss <= 0 else miss / w.species[i, SCALE]
    return total <= w.level.abundance
