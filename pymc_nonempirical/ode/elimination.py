"""The linear algebra of an implicit step, as tapes that touch only the entries that are not zero.

The matrix is ``shift * I - J``. Its pivots are taken from the diagonal, in an order fixed when the
model is built, as in KPP (Damian et al. 2002). A poor pivot shows as a large error estimate, and
the shorter step that follows makes the diagonal dominate.
"""

from typing import NamedTuple

import pytensor.scalar as ps

from pymc_nonempirical.ode.derivatives import sparse_jacobian
from pymc_nonempirical.ode.tape import EXTRA, STATE, UNTOUCHED, Load, Recorder, Tape

# Past this many multiplications, compiling the factorisation takes longer than it can save.
MOST_UPDATES = 40_000
# A dense loop does this many multiplications in the time of a written-out one, once it has this
# many to do.
DENSE_GAIN, FEWEST_DENSE = 4, 1000


class Elimination(NamedTuple):
    """The tapes of a linearisation.

    Attributes
    ----------
    linearise : Tape or None
        Gives the slope's derivative by time, and then the matrix's factors for the shift in
        ``extra``. Without `solve`, it gives the dense Jacobian in their place.
    solve, solve_transposed : Tape or None
        Map a right-hand side, in the place of the state, to the solution. They take what
        `linearise` gave as ``extra``.
    """

    linearise: Tape | None
    solve: Tape | None
    solve_transposed: Tape | None


def eliminate(slope: Tape) -> Elimination:
    """Differentiate a slope, and factorise the result where it is small or sparse."""
    recorder, rows = sparse_jacobian(slope)
    size, zero = len(rows), recorder.record(0.0)
    drift = [row.get(-1, zero) for row in rows]
    pivots = _order([set(row) - {-1} for row in rows])
    if pivots is None:
        dense = [row.get(j, UNTOUCHED) for row in rows for j in range(size)]
        return Elimination(recorder.tape(drift + dense), None, None)

    # The factors are those of J - shift * I, which spares negating every entry.
    entries = {(i, j): value for i, row in enumerate(rows) for j, value in row.items()}
    less = lambda place, term: recorder.arithmetic(ps.sub, entries.get(place, zero), term)
    for k in range(size):
        entries[k, k] = less((k, k), recorder.record(Load(EXTRA, 0)))
    factors = {}
    for k, below, right in pivots:
        factors[k, k] = recorder.arithmetic(ps.true_div, recorder.record(1.0), entries[k, k])
        factors |= {(k, j): entries[k, j] for j in right}
        for i in below:
            factors[i, k] = recorder.product(entries[i, k], factors[k, k])
            for j in right:
                entries[i, j] = less((i, j), recorder.product(factors[i, k], entries[k, j]))
    places = {entry: size + index for index, entry in enumerate(factors)}
    return Elimination(
        recorder.tape([*drift, *factors.values()]),
        _substitution(pivots, places),
        _transposed_substitution(pivots, places),
    )


def _order(rows: list[set[int]]) -> list[tuple[int, list[int], list[int]]] | None:
    """Return each pivot with the rows below it and the columns to its right, or None if too many.

    The next pivot is the one that updates the fewest entries (Markowitz 1957).
    """
    right = {i: row - {i} for i, row in enumerate(rows)}
    below: dict[int, set[int]] = {j: set() for j in right}
    for i, row in right.items():
        for j in row:
            below[j].add(i)
    pivots, allowed = [], min(MOST_UPDATES, max(FEWEST_DENSE, len(rows) ** 3 // 3 // DENSE_GAIN))
    while right:
        k = min(right, key=lambda k: len(right[k]) * len(below[k]))
        lower, later = below.pop(k), right.pop(k)
        if (allowed := allowed - len(lower) * len(later)) < 0:
            return None
        pivots.append((k, sorted(lower), sorted(later)))
        for i in lower:
            right[i] = (right[i] | later) - {i, k}
        for j in later:
            below[j] = (below[j] | lower) - {j, k}
    return pivots


class _Sweep(Recorder):
    """A vector that is turned into the solution in place."""

    def __init__(self, size: int, places: dict[tuple[int, int], int]) -> None:
        super().__init__()
        self.places = places
        self.x = [self.arithmetic(ps.neg, self.record(Load(STATE, i))) for i in range(size)]

    def times(self, entry: tuple[int, int], index: int) -> int:
        return self.product(self.record(Load(EXTRA, self.places[entry])), self.x[index])

    def subtract(self, target: int, entry: tuple[int, int], source: int) -> None:
        self.x[target] = self.arithmetic(ps.sub, self.x[target], self.times(entry, source))


def _substitution(pivots: list, places: dict) -> Tape:
    sweep, rank = _Sweep(len(pivots), places), {k: i for i, (k, *_) in enumerate(pivots)}
    for k, below, _ in pivots:
        for i in below:
            sweep.subtract(i, (i, k), k)
    for k, _, right in reversed(pivots):
        # What was found last is used last, so that the processor need not wait for it.
        for j in sorted(right, key=lambda j: -rank[j]):
            sweep.subtract(k, (k, j), j)
        sweep.x[k] = sweep.times((k, k), k)
    return sweep.tape(sweep.x)


def _transposed_substitution(pivots: list, places: dict) -> Tape:
    sweep = _Sweep(len(pivots), places)
    for k, _, right in pivots:
        sweep.x[k] = sweep.times((k, k), k)
        for j in right:
            sweep.subtract(j, (k, j), k)
    for k, below, _ in reversed(pivots):
        for i in below:
            sweep.subtract(k, (i, k), i)
    return sweep.tape(sweep.x)
