"""Flat walls that stand in for curved ones, where only the rough place of a wall is needed."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from pymc_nonempirical.smc.gaussian_fit import WIDEST_CUT
from pymc_nonempirical.smc.walls import Walls

# The point of contact is found in this many steps of Newton's method.
NEWTON_STEPS = 3
# A wall needs no tangent if it is this many standard deviations from the draws' mean.
OUT_OF_REACH = 4.5
# Its bulge is measured at so many points of the tangent, this many standard deviations out.
PROBES, RADIUS = 12, 3.8
# Tangents cannot cut a density if they would exclude more than this share of the draws.
MOST_EXCLUDED = 0.01

#: What a job returns for each wall; one without a tangent has no slopes. The bulge is how far the
#: allowed side of the wall reaches beyond its tangent.
TANGENT = np.dtype(
    [
        ("columns", float, (WIDEST_CUT,)),
        ("slopes", float, (WIDEST_CUT,)),
        ("offset", float),
        ("bulge", float),
    ]
)

Function = Callable[[np.ndarray], np.ndarray]


def fit_tangent(
    points: np.ndarray, mean: np.ndarray, gap_at: Function, normal_at: Function, out: np.ndarray
) -> None:
    """Write the tangent of a wall where a Gaussian, fitted on some draws, is highest on it."""
    point, columns = mean.copy(), np.flatnonzero(normal_at(mean))
    if not 0 < len(columns) <= WIDEST_CUT:
        return
    centred = points[:, columns] - mean[columns]
    for _ in range(NEWTON_STEPS):
        slopes = normal_at(point)[columns]
        offset, along = gap_at(point) - slopes @ point[columns], centred @ slopes
        distance = -(offset + slopes @ mean[columns]) / along.std()
        direction = along @ centred / (along @ along)
        point[columns] = mean[columns] + direction * along.std() * min(distance, OUT_OF_REACH)
    if not distance < OUT_OF_REACH:
        return

    _, spreads, axes = np.linalg.svd(centred - np.outer(along, direction), full_matrices=False)
    contact, bulge = point[columns], 0.0
    for probe in np.random.default_rng(0).standard_normal((PROBES, len(columns) - 1)):
        step = RADIUS * probe / np.linalg.norm(probe) * spreads[:-1] / np.sqrt(len(points))
        point[columns] = contact + step @ axes[:-1]
        bulge = float(np.maximum(bulge, -gap_at(point)))
    if np.isfinite(bulge):
        out["columns"][: len(columns)], out["slopes"][: len(columns)] = columns, slopes
        out["offset"], out["bulge"] = offset, bulge


def as_walls(tangents: np.ndarray, owners: np.ndarray, dimension: int) -> Walls:
    """Return the tangents themselves."""
    rows, places = np.nonzero(tangents["slopes"])
    columns = tangents["columns"][rows, places].astype(int)
    entries = tangents["slopes"][rows, places], (rows, columns)
    return Walls(
        owners, sparse.csr_array(entries, (len(owners), dimension)), tangents["offset"] + 0
    )


def enclosing(tangents: np.ndarray, owners: np.ndarray, points: np.ndarray) -> Walls:
    """Return the tangents pushed out past their bulges, or no walls if they still exclude draws."""
    matrix, offsets = as_walls(tangents, owners, points.shape[1]).matrix, tangents["offset"]
    offsets = offsets - tangents["bulge"]
    excluded = (matrix @ points.T + offsets[:, None] > 0).any(axis=0).mean()
    return Walls(owners, matrix, offsets) if excluded <= MOST_EXCLUDED else Walls()
