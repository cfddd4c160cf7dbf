"""Fitting an emulator: one layer for the whole prior, and one for its errors near the posterior."""

import numpy as np

from pymc_nonempirical.emulation.layers import Layer, fit_layer, left_out_errors
from pymc_nonempirical.emulation.network import Network, fit_network
from pymc_nonempirical.smc.tables import pack

# The points of each layer. A fit's time grows with their cube, and a prediction's with their sum.
MOST_WIDE, MOST_NEAR = 500, 900
# This share of the near points defines "near the posterior", and counts this much more.
BEST_SHARE, EMPHASIS = 0.3, 5
# The near layer fades out at this multiple of the distance that holds most of its points.
REACH = 1.5
# Directions in which the inputs vary by less than this share of the most are ignored.
LEAST_SPREAD = 1e-6
# One point in this many judges between kernels and a network.
HELD_OUT_ONE_IN = 15
# An output's warp is chosen on at most this many of its elements.
MOST_COMPARED = 40
# So small a share of failed calls wastes less time than learning where they lie.
FEW_FAILURES = 0.005


def fit_emulator(inputs: np.ndarray, outputs: np.ndarray, failed: np.ndarray) -> np.ndarray:
    """Return the table that `predict` reads, from calls in the order of their relevance.

    It has one output more than the simulator: about 1 where calls fail, and 0 where they work.
    """
    is_usable = np.isfinite(inputs).all(axis=1)
    inputs, outputs, failed = inputs[is_usable], outputs[is_usable], failed[is_usable]
    is_logarithm = _suits_logarithms(inputs)
    points = np.log(inputs, out=inputs.copy(), where=is_logarithm)
    values = _finite(outputs[~failed])
    centres, scales = _output_warp(points[~failed], values)
    width, warped = outputs.shape[1], _warped(values, centres, scales)
    tables = [layer.table(0, 1) for layer in _layers(points[~failed], warped)]
    if failed.mean() > FEW_FAILURES:
        tables += [layer.table(width, 0) for layer in _layers(points, failed[:, None] * 1.0)]
    return pack(is_logarithm * 1.0, np.append(centres, 0), np.append(scales, -1), *tables)


def constant_emulator(inputs: int, outputs: np.ndarray) -> np.ndarray:
    """Return the table of an emulator that gives these outputs everywhere."""
    return pack(np.zeros(inputs), np.append(outputs, 0), -np.ones(len(outputs) + 1))


def _suits_logarithms(inputs: np.ndarray) -> np.ndarray:
    """Say which inputs are positive, and less skewed in logarithms."""

    def skew(values: np.ndarray) -> np.ndarray:
        low, middle, high = np.quantile(values, [0.01, 0.5, 0.99], axis=0)
        return abs(low + high - 2 * middle) / (high - low + 1e-300)

    least_relevant = inputs[len(inputs) // 2 :]
    is_better = skew(np.log(np.maximum(least_relevant, 1e-300))) < skew(least_relevant)
    return (inputs > 0).all(axis=0) & is_better


def _finite(values: np.ndarray) -> np.ndarray:
    """Put the nearest finite value of its column in place of an infinity, and the best for NaN."""
    known = np.ma.masked_invalid(values)
    low, high = known.min(axis=0).filled(0), known.max(axis=0).filled(0)
    first = values[np.isfinite(values).argmax(axis=0), np.arange(values.shape[1])]
    return np.clip(np.where(np.isnan(values), np.nan_to_num(first), values), low, high)


def _best_count(points: np.ndarray) -> int:
    return min(max(int(BEST_SHARE * min(len(points), MOST_NEAR)), 5 * points.shape[1]), len(points))


def _wide_rows(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows for the wide layer, and their importance."""
    rows = np.unique(np.linspace(0, len(points) - 1, MOST_WIDE).astype(int))
    return rows, np.where(rows < BEST_SHARE * len(points), EMPHASIS, 1.0)


def _frame_of(points: np.ndarray, everywhere: np.ndarray) -> np.ndarray:
    """Return the matrix that makes some points round, with a typical distance of about 1."""
    units = np.maximum(everywhere.std(axis=0), 1e-9 * np.abs(everywhere).max(axis=0) + 1e-150)
    centred = (points - points.mean(axis=0)) / units / np.sqrt(len(points))
    _, spreads, axes = np.linalg.svd(centred, full_matrices=False)
    kept = max((spreads > LEAST_SPREAD * spreads[0]).sum(), 1)
    return axes[:kept] / np.maximum(spreads[:kept, None], 1e-150) / units / np.sqrt(kept)


def _wide_layer(points: np.ndarray, values: np.ndarray) -> Layer:
    rows, importance = _wide_rows(points)
    return fit_layer(points[rows], values[rows], _frame_of(points[rows], points), importance)


def _layers(points: np.ndarray, values: np.ndarray) -> list[Layer | Network]:
    """Return kernels, or a network if there are more points than those hold and it does better."""
    if len(points) <= MOST_WIDE + MOST_NEAR:
        return list(_kernel_layers(points, values))
    is_held_out = np.arange(len(points)) % HELD_OUT_ONE_IN == 0
    importance = 1 + EMPHASIS * np.linspace(1, 0, len(points)) ** 2
    kept = points[~is_held_out], values[~is_held_out]
    options: list[list] = [_kernel_layers(*kept), [fit_network(*kept, importance[~is_held_out])]]

    def error(layers: list) -> float:
        missed = sum(layer(points[is_held_out]) for layer in layers) - values[is_held_out]
        return np.linalg.norm(missed, axis=1) ** 0.5 @ importance[is_held_out]

    return min(options, key=error)


def _kernel_layers(points: np.ndarray, values: np.ndarray) -> list[Layer]:
    wide, near, best = _wide_layer(points, values), points[:MOST_NEAR], _best_count(points)
    if len(points) <= MOST_WIDE // 2:
        return [wide]
    errors, importance = values[:MOST_NEAR] - wide(near), np.ones(len(near))
    importance[:best] = EMPHASIS
    local = fit_layer(near, errors, _frame_of(near[:best], points), importance)
    reach = REACH * np.quantile(np.linalg.norm(local.nodes, axis=1), 0.8)
    return [wide, local._replace(reach=max(reach, 1e-100))]


def _warped(values: np.ndarray, centres: np.ndarray, scales: np.ndarray) -> np.ndarray:
    scores = (values - centres) / np.abs(scales)
    return np.where(scales > 0, np.arcsinh(scores), scores)


def _output_warp(points: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Choose, for each output, between none, compressing what is far from usual, and logarithms."""
    best = values[: _best_count(points)]
    low, middle, high = np.quantile(best, [0.1, 0.5, 0.9], axis=0)
    spread = np.maximum(high - low, 1e-3 * np.abs(values - middle).mean(axis=0).clip(max=1e100))
    spread = np.where(high > low, high - low, spread) + 1e-12 * np.abs(middle) + 1e-150
    small = 1e-3 * np.maximum(np.abs(middle), spread)
    warps = np.array([(middle, -spread), (middle, spread), (0 * middle, small)])

    (rows, importance), stride = _wide_rows(points), 1 + (values.shape[1] - 1) // MOST_COMPARED
    compared, own = values[:, ::stride], warps[..., ::stride]
    layer, compared = _wide_layer(points, _warped(compared, *own[1])), compared[rows]
    warped = np.hstack([_warped(compared, *warp) for warp in own])
    guesses = np.split(warped - left_out_errors(layer, warped, importance), len(warps), axis=2)
    errors = []
    for guess, (centres, scales) in zip(guesses, own, strict=True):
        guess = centres + abs(scales) * np.where(scales > 0, np.sinh(guess.clip(-300, 300)), guess)
        missed = np.abs(_warped(guess, *own[1]) - _warped(compared, *own[1]))
        errors.append(np.einsum("rnc,n->rc", missed, importance).min(axis=0))
    chosen = np.repeat(np.argmin(errors, axis=0), stride)[: values.shape[1]]
    return tuple(warps[chosen, :, np.arange(len(chosen))].T)
