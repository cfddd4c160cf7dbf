"""A move for centred hierarchies, which reaches the neck of their funnel.

It changes a parent, and takes the children along at their standard scores. Beside the other moves,
it interweaves the centred form with the non-centred one (Yu and Meng 2011).
"""

import numpy as np

from pymc_nonempirical.native.abi import COMPLETE, invoke
from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.smc.evaluation import Evaluator
from pymc_nonempirical.smc.moves.interface import Move, heavy_tailed

# The neck is too narrow for the other moves, and the counts cannot show what they miss.
SHARE = 0.3


@subroutine
def rescale_family(
    families: np.ndarray,
    units: np.ndarray,
    point: np.ndarray,
    evaluator: Evaluator,
    rng: np.random.Generator,
) -> float:
    """Move a point in place, and return the log of the Jacobian. See `model.hierarchy`."""
    family, dimension = families[4 * int(rng.random() * (len(families) // 4)) :], len(point)
    parent = int(family[0] + rng.random() * (family[1] - family[0]))
    before, after = np.empty(2 * dimension), np.empty(2 * dimension)
    status = invoke(evaluator.hierarchy, point, point[:0], before, rng)
    point[parent] += units[parent] * heavy_tailed(rng)
    if status != COMPLETE or invoke(evaluator.hierarchy, point, point[:0], after, rng) != COMPLETE:
        return -np.inf
    total = 0.0
    for j in range(int(family[2]), int(family[3])):
        growth = after[dimension + j] - before[dimension + j]
        point[j] = after[j] + (point[j] - before[j]) * np.exp(growth)
        total += growth
    return total


def rescale(
    here: np.ndarray,
    there: np.ndarray,
    scale: float,
    table: np.ndarray,
    rng: np.random.Generator,
    evaluator: Evaluator,
) -> float:
    """Rescale a family. The table holds each coordinate's unit, then the families."""
    return rescale_family(table[len(here) :], table[: len(here)], there, evaluator, rng)


def rescaling_move(families: np.ndarray, dimension: int) -> Move:
    """Return the move for a model that has these families."""
    fit = lambda training: np.append(training.spread, families)
    return Move("rescale", rescale, fit, cost=0.5 + 0.03 * dimension, evaluations=1, share=SHARE)
