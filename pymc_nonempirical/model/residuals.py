"""A likelihood as residuals, for fitting by least squares.

Each observation counts as normal, with its own location and scale. That is exact for a normal or a
log-normal one, and near enough for others, since a fit only says where to look.
"""

from collections.abc import Callable

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_nonempirical.model.graphs import total
from pymc_nonempirical.model.hierarchy import LOCATION_SCALE, kind_of, parameters_like
from pymc_nonempirical.model.lowering import as_plain
from pymc_nonempirical.model.posterior import Posterior
from pymc_nonempirical.model.solver_error import has_solver_error

# Added to the variance of a count, which would else vanish with its mean.
COUNT_VARIANCE = 0.25
#: By distribution: the number of its parameters, and its mean and variance given those.
MOMENTS: dict[str, tuple[int, Callable]] = {
    "PoissonRV": (1, lambda mean: (mean, mean + COUNT_VARIANCE)),
    "BinomialRV": (2, lambda n, p: (n * p, n * p * (1 - p) + COUNT_VARIANCE)),
    "NegBinomialRV": (2, lambda n, p: (n * (1 - p) / p, n * (1 - p) / p**2 + COUNT_VARIANCE)),
    "GammaRV": (2, lambda shape, scale: (shape * scale, shape * scale**2)),
}


def residuals_of(posterior: Posterior) -> Variable | None:
    """Return the residuals of the data that a solver explains, if any, and then one more number.

    That number and half their sum of squares make up the negative log likelihood.
    """
    graphs, residuals, log_scales, others = posterior.graphs, [], [], list(posterior.terms)
    for rv in graphs.model.observed_RVs if posterior.uses_data else ():
        value, node = graphs(rv), graphs.distributions[rv].owner
        kind, data = kind_of(node), as_plain(value)
        is_known = kind in LOCATION_SCALE or kind in MOMENTS
        if not is_known or None in data.type.shape or not any(map(has_solver_error, node.inputs)):
            continue
        if kind in MOMENTS:
            count, moments = MOMENTS[kind]
            location, variance = moments(*parameters_like(value, node, count))
            scale = pt.sqrt(variance)
        else:
            location, scale = parameters_like(value, node, 2)
        residual = ((pt.log(data) if kind == "LogNormalRV" else data) - location) / scale
        residuals.append(pt.specify_shape(residual, data.type.shape).ravel())
        log_scales.append(pt.broadcast_to(pt.log(scale), data.type.shape))
        others.remove(graphs.term(rv))
    if not residuals:
        return None
    return pt.concatenate([*residuals, (total(log_scales) - total(others))[None]]).astype("float64")
