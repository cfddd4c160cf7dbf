"""Finding the variables whose scale is itself unknown, as in a centred hierarchy."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors

from pymc_nonempirical.model.costs import core, total_cost
from pymc_nonempirical.model.graphs import Densities
from pymc_nonempirical.model.lowering import as_plain
from pymc_nonempirical.model.program import Program

# Distributions whose last two parameters are the location and the scale of their position.
LOCATION_SCALE = ("NormalRV", "LogNormalRV", "StudentTRV", "LaplaceRV", "CauchyRV", "LogisticRV")
# With fewer members than this, the funnel is too mild to need a move of its own.
FEWEST_MEMBERS = 3


def hierarchy_of(graphs: Densities) -> tuple[Program | None, np.ndarray]:
    """Return a program of each coordinate's location and then its log scale, and the families.

    A family is a row: where a parent variable starts and stops, and where its child does.
    """
    span = lambda rv: (graphs.slices[rv.name].start, graphs.slices[rv.name].stop)
    members, families = {}, []
    for rv in graphs.inputs:
        location, scale = _location_and_scale(graphs, rv)
        is_large = np.ptp(span(rv)) >= FEWEST_MEMBERS
        if is_large and _parents(graphs, [scale]) and total_cost([location, scale]) < 1:
            members[rv], parents = (location, scale), _parents(graphs, [location, scale])
            families += [(*span(each), *span(rv)) for each in parents if each is not rv]
    if not families:
        return None, np.empty((0, 4))
    locations, log_scales = [], []
    for rv, part in graphs.inputs.items():
        location, scale = members.get(rv, (0.0, 1.0))
        locations.append(pt.broadcast_to(location, part.type.shape))
        log_scales.append(pt.broadcast_to(pt.log(scale), part.type.shape))
    program = Program(list(graphs.inputs.values()), graphs.data, [], locations + log_scales)
    return program, np.array(families, float)


def _location_and_scale(graphs: Densities, rv: Variable) -> list[Variable]:
    value, node = graphs(rv), graphs.distributions[rv].owner
    kind = kind_of(node)
    if kind == "ZeroSumNormalRV":
        return [pt.constant(0.0), node.op.dist_params(node)[0]]
    if kind == "RandomWalkRV" and kind_of(step := node.inputs[1].owner) in LOCATION_SCALE:
        # The first element stays, and the others turn about it.
        part = graphs.inputs[rv]
        is_later = np.arange(part.type.shape[-1]) > 0
        if all(step.inputs[-1].type.broadcastable):
            return [part[..., :1] * is_later, pt.switch(is_later, step.inputs[-1].squeeze(), 1.0)]
    if kind not in LOCATION_SCALE:
        return [pt.constant(0.0), pt.constant(1.0)]
    return parameters_like(value, node, 2)


def parameters_like(value: Variable, node: Apply, count: int) -> list[Variable]:
    """Return the last parameters of a distribution as plain tensors that broadcast to its value."""
    last = node.inputs[-count:]
    if hasattr(value, "dims"):
        return [as_plain(each.broadcast_like(value).transpose(*value.dims)) for each in last]
    return last


def kind_of(node: Apply) -> str:
    """Return the name of a distribution's class."""
    return type(core(node.op)).__name__


def _parents(graphs: Densities, values: list[Variable]) -> list[Variable]:
    upstream = set(ancestors(values))
    return [rv for rv, part in graphs.inputs.items() if part in upstream]
