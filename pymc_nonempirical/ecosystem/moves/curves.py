"""Any continuous prior as a table of its distribution function, which compiled moves can read.

The table is linear between its knots, so it only approximates the prior. That costs the moves a
few rejections and no accuracy, since the sampler tests each block under the true prior.
"""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.compile.mode import Mode
from pytensor.tensor import TensorVariable
from scipy.special import ndtr

from pymc_nonempirical.native import subroutine

VALUE, SHARE, DENSITY = range(3)  # the columns of a table of knots
# Knots lie evenly in normal scores. With this many, a block on 100 parameters loses about 3%.
_SHARES = ndtr(np.linspace(-6, 6, 768))
# The density is integrated over this grid, in interquartile ranges from the median.
_GRID = np.sinh(np.linspace(-7, 7, 6001))
_DRAWS = 200  # to place that grid
_PYTHON = Mode("py", "minimum_compile")

#: For the moves' small functions. numba's reference counting would cost more than they do.
step = subroutine(_nrt=False, fastmath={"contract", "reassoc"})
inlined = subroutine(_nrt=False, fastmath={"contract", "reassoc"}, forceinline=True)


class Curves(NamedTuple):
    """The priors of a vector of parameters."""

    #: The bounds that PyMC's transform keeps each element within.
    lower: np.ndarray
    upper: np.ndarray
    #: The distinct tables of knots, and which of them each element has.
    tables: list[np.ndarray]
    choice: np.ndarray


def tabulate(variable: TensorVariable, transform: Any) -> Curves | None:
    """Tabulate a model's free vector. Return None unless its elements are independent."""
    if variable.dtype != "float64" or getattr(variable.owner.op, "ndim_supp", 1):
        return None
    inputs, points = variable.owner.inputs, pt.matrix()
    compiled = lambda out: pytensor.function([points], out, mode=_PYTHON)
    forward, backward = (
        compiled(getattr(transform, way)(points, *inputs)) if transform else np.copy
        for way in ("forward", "backward")
    )
    log_density = compiled(pm.logp(variable, points))
    many = change_dist_size(variable, _DRAWS, expand=True)
    with np.errstate(all="ignore"):
        draws = pm.draw(many, random_seed=0, mode=_PYTHON)
        low, middle, high = np.quantile(forward(draws), [0.25, 0.5, 0.75], 0, method="nearest")
        edges = np.sort(backward(middle + np.outer(_GRID, high - low)), axis=0)
        masses = np.exp(log_density((edges[1:] + edges[:-1]) / 2)) * np.diff(edges, axis=0)
        ends = np.sort(backward(np.outer([-np.inf, np.inf], np.ones(len(middle)))), axis=0)
        # Elements with the same density at the same points share a table.
        probes = np.outer(draws.ravel()[:: len(middle) + 1], np.ones(len(middle)))
        signatures = np.vstack([np.nan_to_num(log_density(probes)), ends])
    shares = np.cumsum(np.nan_to_num(masses, posinf=0.0), axis=0)
    # Atoms, as of a censored prior, leave the density short of a total of 1.
    if not (abs(shares[-1] - 1) < 0.02).all():
        return None
    _, firsts, choice = np.unique(signatures, axis=1, return_index=True, return_inverse=True)
    tables = [_knots(edges[:, k], np.append(0, shares[:, k] / shares[-1, k])) for k in firsts]
    return Curves(ends[0], ends[1], tables, choice.ravel())


def _knots(edges: np.ndarray, shares: np.ndarray) -> np.ndarray:
    values, kept = np.unique(np.interp(_SHARES, shares, edges), return_index=True)
    kept = kept[np.isfinite(values)]
    values, shares = values[np.isfinite(values)], _SHARES[kept]
    return np.column_stack([values, shares, np.append(np.diff(shares) / np.diff(values), 0)])


@inlined
def _knot_below(knots: np.ndarray, first: int, count: int, column: int, target: float) -> int:
    """Search without branches, which a processor could not predict."""
    while count > 1:
        half = count >> 1
        first += half * (knots[np.uintp(first + half), column] <= target)
        count -= half
    return first


@step
def density_at(knots: np.ndarray, first: int, count: int, value: float) -> float:
    """Return the density of the table that has ``count`` knots from row ``first`` on."""
    below = _knot_below(knots, first, count, VALUE, value)
    return knots[below, DENSITY] if value >= knots[first, VALUE] else 0.0


@inlined
def _share_below(knots: np.ndarray, first: int, count: int, value: float) -> float:
    if value <= knots[first, VALUE]:
        return knots[first, SHARE]
    if value >= knots[first + count - 1, VALUE]:
        return knots[first + count - 1, SHARE]
    k = _knot_below(knots, first, count, VALUE, value)
    return knots[k, SHARE] + knots[k, DENSITY] * (value - knots[k, VALUE])


@step
def quantile_between(
    knots: np.ndarray, first: int, count: int, low: float, high: float, u: float
) -> float:
    """Return the quantile u of a table's distribution, cut down to an interval."""
    bottom, top = _share_below(knots, first, count, low), _share_below(knots, first, count, high)
    share = bottom + u * (top - bottom)
    k = _knot_below(knots, first, count - 1, SHARE, share)
    return knots[k, VALUE] + (share - knots[k, SHARE]) / knots[k, DENSITY]
