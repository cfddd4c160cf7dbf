"""Evaluating an emulator: a sum of regressions, its layers, between two warps."""

import numpy as np

from pymc_nonempirical.native.jit import kernel, subroutine
from pymc_nonempirical.native.vectors import add_multiple, dot
from pymc_nonempirical.smc.tables import floats

# The fields of an emulator's table. An output is centre + scale x sinh(sum of the layers), or
# without the sinh if its scale is negative. Any number of layers follow.
IS_LOGARITHM, CENTRES, SCALES, FIRST_LAYER = range(4)
# The fields of a layer's table. Its frame takes inputs to where the basis functions are round, and
# it fades out beyond its reach. Nodes and weights have a row for each axis and component.
ORIGIN, FRAME, REACH, NODES, WEIGHTS, BASIS, LEVELS = range(7)
# A layer with no origin is a network. Its other fields are matrices, of these sizes but the last.
HIDDEN, DEPTH = 64, 3


@subroutine
def _add_layer(layer: np.ndarray, inputs: np.ndarray, out: np.ndarray) -> None:
    origin, frame, nodes = floats(layer, ORIGIN), floats(layer, FRAME), floats(layer, NODES)
    weights, basis, axes = floats(layer, WEIGHTS), floats(layer, BASIS), len(frame) // len(inputs)
    count, radius, levels = len(nodes) // (axes + 1), 0.0, floats(layer, LEVELS)
    values = nodes[axes * count :].copy()
    for axis in range(axes):
        along = 0.0
        for j in range(len(inputs)):
            along += frame[axis * len(inputs) + j] * (inputs[j] - origin[j])
        add_multiple(values, -2 * along, nodes[axis * count : (axis + 1) * count])
        radius += along * along
    for i in range(count):
        values[i] = 1 / np.sqrt(1 + abs(values[i] + radius))
    fading = 1 / (1 + (radius / floats(layer, REACH)[0] ** 2) ** 4)
    for k in range(len(levels)):
        size = fading * (levels[k] + dot(values, weights[k * count : (k + 1) * count]))
        row = basis[k * len(out) : (k + 1) * len(out)]
        for j in range(len(out)):
            out[j] += size * row[j]


@subroutine
def _add_network(network: np.ndarray, inputs: np.ndarray, out: np.ndarray) -> None:
    given = inputs
    for depth in range(DEPTH):
        matrix = floats(network, 1 + depth)
        sums = matrix[-HIDDEN:].copy()
        for i in range(len(given)):
            if given[i] > 0 or depth == 0:
                add_multiple(sums, given[i], matrix[i * HIDDEN : (i + 1) * HIDDEN])
        given = sums
    matrix = floats(network, 1 + DEPTH)
    for i in range(HIDDEN + 1):
        value = max(given[i], 0.0) if i < HIDDEN else 1.0
        for j in range(len(out)):
            out[j] += value * matrix[i * len(out) + j]


@subroutine
def predict(table: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return the outputs at some inputs."""
    is_logarithm, warped = floats(table, IS_LOGARITHM), inputs.copy()
    for j in range(len(inputs)):
        if is_logarithm[j]:
            warped[j] = np.log(max(inputs[j], 1e-300))
    centres, scales = floats(table, CENTRES), floats(table, SCALES)
    out = np.zeros(len(centres))
    for field in range(FIRST_LAYER, int(table[0]) - 1):
        layer = floats(table, field)
        if len(floats(layer, ORIGIN)):
            _add_layer(layer, warped, out)
        else:
            _add_network(layer, warped, out)
    for j in range(len(out)):
        out[j] = centres[j] + abs(scales[j]) * (np.sinh(out[j]) if scales[j] > 0 else out[j])
    return out


@kernel
def predictions(table: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return the outputs at each row of inputs."""
    out = np.empty((len(inputs), len(floats(table, CENTRES))))
    for i in range(len(inputs)):
        found = predict(table, inputs[i])
        for j in range(len(found)):
            out[i, j] = found[j]
    return out
