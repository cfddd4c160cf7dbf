"""Drawing common priors that numba lacks from ones that it has: SciPy takes 1,000 times longer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import normal_lcdf
from pytensor import sparse
from pytensor.graph.basic import Variable
from pytensor.tensor.type_other import NoneTypeT

#: ``draw(random_variable, *parameters)`` returns a fresh draw of the wanted size.
Draw = Callable[..., Any]


def fresh_draw(distribution: Any, *parameters: Any, size: Any) -> Variable:
    """Return a draw from a generator of its own."""
    rng = pt.random.shared_rng(seed=0)
    return distribution(*parameters, size=size, rng=rng, return_next_rng=True)[1]


def _truncated_normal(draw: Draw, mu: Any, sigma: Any, lower: Any, upper: Any) -> Variable:
    # Mirrored into the left tail, where the log of the distribution function is precise.
    sign = pt.switch(lower - mu > mu - upper, -1.0, 1.0)
    ends = [
        normal_lcdf(0, 1, pt.clip(sign * (end - mu) / sigma, -1e9, 1e9)) for end in (lower, upper)
    ]
    low, high = pt.minimum(*ends), pt.maximum(*ends)
    log_p = high + pt.log1p(draw(pt.random.uniform, 0, 1) * pt.expm1(low - high))
    return mu + sign * sigma * pt.ndtri_exp(log_p)


def _skew_normal(draw: Draw, mu: Any, sigma: Any, alpha: Any) -> Variable:
    folded, plain = draw(pt.random.halfnormal, 0, 1), draw(pt.random.normal, 0, 1)
    return mu + sigma * (alpha * folded + plain) / pt.sqrt(1 + alpha**2)


def _rice(draw: Draw, b: Any, sigma: Any) -> Variable:
    return sigma * pt.sqrt(draw(pt.random.normal, b, 1) ** 2 + draw(pt.random.normal, 0, 1) ** 2)


def _discrete_uniform(draw: Draw, lower: Any, upper: Any) -> Variable:
    # Not `// 1`, which PyTensor drops, leaving a cast that rounds negative draws up.
    return pt.floor(draw(pt.random.uniform, lower, upper + 1))


def _conditional_autoregression(draw: Draw, mu: Any, W: Any, alpha: Any, tau: Any, *_: Any) -> Any:
    # PyMC's own draws have the square of the covariance that its density has.
    W = sparse.dense_from_sparse(W) if isinstance(W.type, sparse.SparseTensorType) else W
    precision = tau[..., None, None] * (W.sum(-1)[..., None] * pt.eye(W.shape[-1]))
    root = pt.linalg.cholesky(precision - (tau * alpha)[..., None, None] * W).mT
    return mu + pt.linalg.solve_triangular(root, draw(pt.random.normal), lower=False, b_ndim=1)


RECIPES: dict[type, Callable[..., Variable]] = {
    pm.TruncatedNormal.rv_type: _truncated_normal,
    pm.SkewNormal.rv_type: _skew_normal,
    pm.CAR.rv_type: _conditional_autoregression,
    pm.Rice.rv_type: _rice,
    pm.Wald.rv_type: lambda draw, mu, lam, alpha: alpha + draw(pt.random.wald, mu, lam),
    pm.Moyal.rv_type: lambda draw, mu, sigma: mu - sigma * pt.log(draw(pt.random.normal) ** 2),
    pm.DiscreteUniform.rv_type: _discrete_uniform,
    pm.BetaBinomial.rv_type: lambda draw, n, a, b: draw(
        pt.random.binomial, n, draw(pt.random.beta, a, b)
    ),
}


def compilable(original: Variable) -> Variable:
    """Return a random variable as a draw that numba can make, if there is a recipe for it."""
    if (recipe := RECIPES.get(type(original.owner.op))) is None:
        return original
    _, size, *parameters = original.owner.inputs
    is_implicit = isinstance(size.type, NoneTypeT)
    if original.owner.op.ndim_supp:
        size = parameters[0].shape if is_implicit else (*size, parameters[0].shape[-1])
    elif is_implicit:
        size = pt.broadcast_shape(*parameters)
    draw = recipe(partial(fresh_draw, size=size), *parameters)
    return pt.specify_shape(draw.astype(original.dtype), original.type.shape)
