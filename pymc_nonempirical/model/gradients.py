"""The programs of Hamiltonian moves, for a model that is large or tight enough to gain by them."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy.sparse import csr_array

from pymc_nonempirical.model import pilot
from pymc_nonempirical.model.coordinates import is_discrete
from pymc_nonempirical.model.costs import total_cost
from pymc_nonempirical.model.evaluator import Evaluator, slopes_of, stabilised
from pymc_nonempirical.model.prior import Prior
from pymc_nonempirical.model.program import Program
from pymc_nonempirical.model.walls import as_matrix, gaps_of
from pymc_nonempirical.smc.target import LARGE, Target
from pymc_nonempirical.smc.walls import Walls

# A gradient pays for its compilation in fewer dimensions too, if the data take these microseconds.
MUCH_DATA = 300
# It also pays from this dimension, if walls tie the parameters together as in a rising curve.
INTERLOCKING = 12
# Up to this dimension, the other moves do better on a constraint that offers no wall.
MOST_WITHOUT_WALLS = 150
# Prior draws at which to see whether the walls are flat.
CHECKED = 8


class Gradients(NamedTuple):
    """Programs of the position. The last two are needed only if some wall is curved."""

    #: The gradient of log prior + limits[0] x log likelihood.
    density: Program
    gaps: Program | None = None
    #: The gradient of the sum of the gaps, weighted by the limits.
    normals: Program | None = None


def with_gradients(
    evaluator: Evaluator, prior: Prior, target: Target
) -> tuple[Gradients, Target] | None:
    """Return the programs and the target that has them, or None if they do not exist or pay."""
    is_large = target.dimension >= LARGE or evaluator.data_cost >= MUCH_DATA
    if target.is_noisy or target.moves or not (is_large or target.dimension >= INTERLOCKING):
        return None
    posterior, graphs = evaluator.posterior, evaluator.posterior.graphs
    program = lambda outputs, controls=None: Program(
        posterior.parts, graphs.data, [], outputs, controls=controls
    )
    found = {
        k: gaps_of(posterior.hard[name], posterior.swappable)
        for k, name in enumerate(target.constraints)
    }
    if not (is_large or _walls_interlock(list(found.values()), pilot.Pilot(graphs, prior))):
        return None
    continuous = [part for rv, part in graphs.inputs.items() if not is_discrete(rv)]
    gaps = {k: stabilised(own) for k, own in found.items() if own}
    gaps = {
        k: own
        for k, own in gaps.items()
        if slopes_of(sum(map(pt.sum, own)), continuous) is not None
    }
    lacks_walls = any(own != [] and k not in gaps for k, own in found.items())
    if (
        lacks_walls
        and (not target.has_likelihood or target.dimension <= MOST_WITHOUT_WALLS)
        and not gaps
    ):
        return None

    controls = pt.tensor(shape=(1 + len(target.constraints),), dtype="float64")
    log_prior, log_likelihood = stabilised([posterior.log_prior, posterior.log_likelihood])
    objective = log_prior + controls[0] * log_likelihood
    if (slopes := slopes_of(objective, continuous)) is None:
        continuous = [part for part in continuous if slopes_of(objective, [part]) is not None]
        slopes = slopes_of(objective, continuous)
    sizes = np.array([prod(part.type.shape) for part in posterior.parts])
    # Small variables come first, since the many elements of large ones tend to depend on them.
    order = np.argsort(np.repeat(sizes, sizes), kind="stable")
    smooth = order[np.repeat([part in continuous for part in posterior.parts], sizes)[order]]
    if not slopes or 2 * len(smooth) < min(target.dimension, LARGE):
        return None

    def in_full(own: dict[Variable, Variable]) -> list[Variable]:
        return [own.get(part, pt.zeros(part.type.shape)) for part in posterior.parts]

    gradients, walls = Gradients(program(in_full(slopes), controls)), Walls()
    if vectors := [vector for own in gaps.values() for vector in own]:
        values = program(vectors)
        lengths = [shape[0] for shape in pilot.shapes_of(values, prior)]
        walls = Walls(np.repeat([k for k, own in gaps.items() for _ in own], lengths))
        gaps_at = lambda point: pilot.ungated(values, prior, sum(lengths), point[None])[0]
        flat = _flat_walls(gaps_at, prior)
        if flat and np.isin(flat[0].indices, smooth).all():
            walls = Walls(walls.owners, *flat)
        else:
            weights = pt.tensor(shape=(sum(lengths),), dtype="float64")
            normals = slopes_of((weights * pt.concatenate(vectors)).sum(), continuous) or {}
            gradients = Gradients(gradients.density, values, program(in_full(normals), weights))
    return gradients, replace(target, order=order, smooth=smooth, walls=walls)


def _walls_interlock(gaps: list[list[Variable] | None], looker: pilot.Pilot) -> bool:
    """Say whether many flat walls tie parameters together, so tightly that the prior misses them.

    Random proposals then need thousands of tries to get anywhere, even in a small model.
    """
    vectors = [vector for own in gaps for vector in own or ()]
    if None in gaps or not vectors or total_cost(vectors) >= 1:
        return False
    values = looker.interpreted(vectors)
    try:
        flat = _flat_walls(lambda point: np.concatenate(values(point)), looker.prior)
    except ValueError, IndexError:
        return False
    if not flat or (np.diff(flat[0].indptr) > 1).sum() < INTERLOCKING - 1:
        return False
    return bool((looker.prior.first_draws(pilot.MANY) @ flat[0].T + flat[1] > 0).any(axis=1).all())


def _flat_walls(
    gaps_at: Callable[[np.ndarray], np.ndarray], prior: Prior
) -> tuple[csr_array, np.ndarray] | None:
    points = prior.first_draws(CHECKED)
    return as_matrix(gaps_at, np.vstack([points, np.tanh(points), -3 * points]))
