"""One fit of a model to its data, by SciPy's trust-region least squares.

The prior is replaced by a Gaussian around one of its own draws, the anchor. Whatever the data leave
open then stays near that draw, so fits with different anchors spread roughly as the posterior does
(randomised maximum likelihood, Oliver et al. 1996).
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import least_squares

from pymc_nonempirical.smc.densities import natural_warp, warp_all
from pymc_nonempirical.smc.fitting import spread_of
from pymc_nonempirical.smc.particles import log_posterior, positions_of

# A finite difference spans this share of the prior's spread, or less if it would change the
# residuals by more than that share of their norm.
STEP, LARGEST_CHANGE = 3e-4, 0.03
# A fit ends when a step gains about this much log density.
NEGLIGIBLE_GAIN = 0.02
# The cost that is no sum of squares becomes one more square once this much for each datum makes it
# positive. The larger that is, the less false curvature it adds.
OFFSET = 40.0
# Larger residuals would overflow in SciPy.
LARGEST = 1e40

#: Gives the particles at some positions, and the rows of `model.residuals`.
Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def fit_type(particle: np.dtype) -> np.dtype:
    """Return the record of a fit: its particle, its Laplace mass, and the data's curvature."""
    square = particle["position"].shape * 2
    return np.dtype([("top", particle), ("log_mass", float), ("curvature", float, square)])


def fit(
    evaluate: Evaluate,
    start: np.ndarray,
    anchor: np.ndarray,
    spread: np.ndarray,
    penalties: np.ndarray,
    most_steps: int,
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the fields of `fit_type`. ``penalties`` turn the discrepancies into residuals."""
    dimension = len(start)
    steps, last = np.full(dimension, STEP), dict[bytes, np.ndarray]()

    def residuals_at(offsets: np.ndarray) -> np.ndarray:
        positions = start + spread * offsets
        particles, rows = evaluate(positions)
        rest = np.sqrt(2 * np.maximum(rows[:, -1:] + OFFSET * rows.shape[1], 0))
        broken = penalties * particles["discrepancies"]
        found = np.hstack([rows[:, :-1], rest, broken, (positions - anchor) / spread])
        return np.where(abs(found) < LARGEST, found, np.nan)

    def residuals(offset: np.ndarray) -> np.ndarray:
        if (key := offset.tobytes()) not in last:
            last.clear()
            [last[key]] = residuals_at(offset[None])
        return last[key].copy()

    def jacobian(offset: np.ndarray) -> np.ndarray:
        here = residuals(offset)
        slopes = np.nan_to_num((residuals_at(offset + np.diag(steps)) - here).T / steps)
        allowed = LARGEST_CHANGE * np.linalg.norm(here) / np.linalg.norm(slopes, axis=0)
        steps[:] = np.clip(allowed, STEP**3, STEP)
        return slopes

    offset, slopes = np.zeros(dimension), np.eye(dimension)
    with np.errstate(all="ignore"):
        if np.isfinite(first := residuals(offset)).all():
            gain = NEGLIGIBLE_GAIN / OFFSET / (len(first) - dimension)
            found = least_squares(residuals, offset, jacobian, ftol=gain, max_nfev=most_steps)
            offset, slopes = found.x, found.jac
    [top], _ = evaluate((start + spread * offset)[None])
    stiffnesses = np.maximum(np.linalg.svd(slopes, compute_uv=False), 1)
    log_volume = np.log(np.sqrt(2 * np.pi) * spread / stiffnesses).sum()
    of_data = slopes[:-dimension] / spread
    return top, log_posterior(top) + log_volume, of_data.T @ of_data


def laplace_mixture(
    fits: np.ndarray, prior_draws: np.ndarray, bounded: tuple[bool, ...], reach: float
) -> np.ndarray:
    """Return the table of a density with a component at each fit, shaped by its curvature.

    It lies on the natural scale of bounded parameters. Where the data leave a direction open, a
    component has ``reach`` times the prior's spread.
    """
    warp, (count, dimension) = natural_warp(bounded), fits["top"]["position"].shape
    means = warp_all(warp, positions_of(fits["top"]))
    scale = reach * spread_of(np.sort(warp_all(warp, prior_draws), axis=0))
    units = scale / np.where(bounded, means * (1 - means), 1)
    stiffnesses, directions = np.linalg.eigh(fits["curvature"] * units[:, None] * units[..., None])
    stretches = 1 / np.sqrt(1 + np.maximum(stiffnesses, 0))
    log_weights = -np.log(count) - np.log(scale * stretches).sum(axis=1)
    blocks = [log_weights, np.full(count, dimension), means, np.tile(scale, (count, 1)), stretches]
    blocks.append(directions.mT.reshape(count, -1))
    return np.concatenate([[count, dimension], warp[2:], np.column_stack(blocks).ravel()])
