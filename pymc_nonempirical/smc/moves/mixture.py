"""Fitted moves, packed for the compiled loop that picks among them."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numba
import numpy as np

from pymc_nonempirical.native.calls import GENERATOR, VECTOR, entry_point
from pymc_nonempirical.smc.evaluation import EVALUATOR
from pymc_nonempirical.smc.moves.interface import Move, TrainingSet

ARGUMENTS = (VECTOR, VECTOR, numba.float64, VECTOR, GENERATOR)


class ProposalMixture(NamedTuple):
    """Every field but the last two has an entry for each proposal: a move at one of its scales."""

    functions: tuple[Callable[..., float] | None, ...]
    #: The most evaluations that it makes itself.
    evaluations: np.ndarray
    scales: np.ndarray
    #: The chance of picking it or an earlier one.
    cumulative: np.ndarray
    #: Where its table starts and stops.
    bounds: np.ndarray
    tables: np.ndarray
    #: The unit in which jumps are measured.
    spread: np.ndarray

    def for_kernels(self) -> tuple:
        """Return the fields, with addresses for the functions; 0 is a draw from the prior."""
        pairs = zip(self.functions, self.evaluations.tolist(), strict=True)
        return np.array([_address(f, e > 0) if f else 0 for f, e in pairs]), *self[1:]


# Every task asks for each of its proposals, and numba's signatures are slow to build and to hash.
@cache
def _address(function: Callable[..., float], evaluates: bool) -> int:
    return entry_point(function, numba.float64(*ARGUMENTS, *[EVALUATOR] * evaluates))


def fit_proposals(
    moves: Sequence[Move], training: TrainingSet, probabilities: np.ndarray
) -> ProposalMixture:
    """Fit each move. ``probabilities`` has an entry for each proposal."""
    fitted = [move.fit(training) for move in moves]
    tables = [np.asarray([] if table is None else table, float) for table in fitted]
    ends = np.cumsum([len(table) for table in tables])
    repeats = [len(move.scales) for move in moves]
    cumulative = np.cumsum(probabilities * np.repeat([t is not None for t in fitted], repeats))
    return ProposalMixture(
        # A move that sits out need not be compiled.
        tuple(
            None if t is None else m.propose
            for m, t in zip(moves, fitted, strict=True)
            for _ in m.scales
        ),
        np.repeat([move.evaluations for move in moves], repeats),
        np.concatenate([move.scales for move in moves], dtype=float),
        cumulative / cumulative[-1],
        np.repeat(np.column_stack([np.append(0, ends[:-1]), ends]), repeats, axis=0),
        np.concatenate(tables),
        training.spread,
    )
