"""A learned triangular map that straightens curved ridges and opens funnels.

Taken in order, each coordinate becomes (x - mean) / scale. The mean is linear in the earlier
coordinates, plus a quadratic spline of up to two of them, and the log scale is a spline of one.
Splines are kept only where the points show them beyond doubt (compare Parno and Marzouk 2018).
The table holds the number of knots, the order, the centres and units, the knots, and a row for
each coordinate.
"""

import numpy as np

from pymc_nonempirical.native.jit import kernel, subroutine
from pymc_nonempirical.smc.fitting import spread_of

# A row: the parent of each of its three splines or -1, their coefficients, then the linear part.
SPLINES, SCALE_SPLINE = 3, 2
# A spline must explain this many standard deviations more than chance would.
SIGNIFICANT = 4.0
FEWEST_KNOTS, MOST_KNOTS = 3, 24
# Beyond the last few points, a spline stays level and only the linear part goes on.
OUTLYING = 0.002
RIDGE = 1e-7


@subroutine
def _spline(knots: np.ndarray, coefficients: np.ndarray, x: float) -> float:
    """Evaluate a constant, a slope and a quadratic piece from each knot but the last."""
    x = min(max(x, knots[0]), knots[-1])
    total = coefficients[0] + coefficients[1] * x
    for k in range(len(knots) - 1):
        total += coefficients[2 + k] * max(x - knots[k], 0.0) ** 2
    return total


@subroutine
def transport(table: np.ndarray, point: np.ndarray, forward: bool) -> float:
    """Map a point, or map it back, in place; return log |dx/dz|."""
    dimension, count = len(point), int(table[0])
    order, centre, unit = table[1:], table[1 + dimension :], table[1 + 2 * dimension :]
    knots, rows = table[1 + 3 * dimension :], table[1 + (3 + count) * dimension :]
    width, standard, total = SPLINES * (2 + count) + dimension, np.empty(dimension), 0.0
    for i in range(dimension):
        row, j = rows[i * width :], int(order[i])
        mean = log_scale = 0.0
        for s in range(SPLINES):
            parent = int(row[s])
            own, coefficients = knots[max(parent, 0) * count :], row[SPLINES + s * (1 + count) :]
            value = (
                coefficients[0]
                if parent < 0
                else _spline(own[:count], coefficients, standard[parent])
            )
            if s == SCALE_SPLINE:
                log_scale = value
            else:
                mean += value
        for k in range(i):
            mean += row[width - dimension + k] * standard[k]
        if forward:
            standard[i] = (point[j] - centre[i]) / unit[i]
            point[j] = (standard[i] - mean) * np.exp(-log_scale)
        else:
            standard[i] = mean + point[j] * np.exp(log_scale)
            point[j] = centre[i] + standard[i] * unit[i]
        total += log_scale + np.log(unit[i])
    return total


@kernel
def transport_all(table: np.ndarray, points: np.ndarray) -> None:
    """Map many points in place."""
    for i in range(len(points)):
        transport(table, points[i], True)


def fit_transport(points: np.ndarray, effective: float, order: np.ndarray) -> np.ndarray:
    """Fit the map for an order of the coordinates."""
    ordered = np.sort(points[:, order], axis=0)
    centre, unit = ordered[len(ordered) // 2], spread_of(ordered)
    x, count = (
        (points[:, order] - centre) / unit,
        int(np.clip(effective**0.5 / 2, FEWEST_KNOTS, MOST_KNOTS)),
    )
    ranks = np.linspace(OUTLYING, 1 - OUTLYING, count) * len(ordered)
    knots = ((ordered[ranks.astype(int)] - centre) / unit).T
    clipped = np.clip(x, knots[:, 0], knots[:, -1]).T[..., None]
    pieces = np.square(np.maximum(clipped - knots[:, None, :-1], 0))
    bases = np.concatenate([np.ones_like(clipped), clipped, pieces], axis=-1)
    spans = np.linalg.qr(bases).Q[..., 1:].transpose(0, 2, 1).copy()
    rows = [_fit_row(x[:, :i], x[:, i], bases, spans[:i], effective) for i in range(len(order))]
    return np.concatenate([[count], order, centre, unit, knots.ravel(), *rows])


def _fit_row(
    earlier: np.ndarray, target: np.ndarray, bases: np.ndarray, spans: np.ndarray, effective: float
) -> np.ndarray:
    """Fit one coordinate, alternating between its mean and its scale."""
    parents: list[int] = []
    size, weights = bases.shape[-1], np.ones(len(target))
    design, of_scale = np.column_stack([earlier, weights]), np.zeros(size)
    scale_parent, coefficients = -1, _regress(design, target, weights)
    residuals = target - design @ coefficients
    for _ in range(SCALE_SPLINE):
        if (parent := _best_parent(spans, residuals * weights, effective)) not in (-1, *parents):
            parents.append(parent)
            design = np.column_stack([design, bases[parent]])
        if parents or scale_parent >= 0:
            coefficients = _regress(design, target, weights)
            residuals = target - design @ coefficients
        # The floor keeps the residuals that happen to be tiny from dominating the logarithms.
        log_sizes = np.log(
            np.abs(residuals) + 0.1 * np.median(np.abs(residuals * weights)) / weights + 1e-100
        )
        if (scale_parent := _best_parent(spans, log_sizes, effective)) >= 0:
            of_scale = _regress(bases[scale_parent], log_sizes, np.ones(len(target)))
            weights = np.exp(-bases[scale_parent] @ of_scale)
        elif not parents:
            break
    linear, splines = np.zeros(len(bases)), np.zeros((SPLINES, size))
    linear[: len(spans)] = coefficients[: len(spans)]
    splines[: len(parents)] = coefficients[len(spans) + 1 :].reshape(-1, size)
    splines[0, 0] += coefficients[len(spans)]
    splines[SCALE_SPLINE] = of_scale if scale_parent >= 0 else 0
    slots = [*parents, -1, -1][:SCALE_SPLINE]
    return np.concatenate([slots, [scale_parent], splines.ravel(), linear])


def _best_parent(spans: np.ndarray, values: np.ndarray, effective: float) -> int:
    """Return the coordinate whose splines explain most of some values, or -1 if none clearly do."""
    if not len(spans):
        return -1
    values, terms = values - values.mean(), spans.shape[1]
    explained = np.square(spans @ values).sum(axis=1) / (values @ values + 1e-300)
    is_clear = explained.max() * effective > terms + SIGNIFICANT * np.sqrt(2 * terms)
    return int(explained.argmax()) if is_clear else -1


def _regress(design: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weighted = design * weights[:, None]
    gram = weighted.T @ weighted
    gram[np.diag_indices_from(gram)] *= 1 + RIDGE
    return np.linalg.solve(gram + 1e-200 * np.eye(len(gram)), weighted.T @ (values * weights))
