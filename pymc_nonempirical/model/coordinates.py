"""How a free variable maps to its part of the sampler's position, and the prior density there.

The sampler needs draws that follow that density exactly. Most variables use PyMC's own transform.
Those whose draws would round to a bound are drawn in logarithms, and those with an atom, which has
no density, are functions of a latent variable that has one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.dims.distributions import transforms as dim_transforms
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import DiracDeltaRV, PartialObservedRV
from pymc.distributions.mixture import _HurdleRV
from pymc.distributions.transforms import Ordered, _default_transform
from pymc.logprob import transforms
from pymc.pytensorf import constant_fold
from pytensor.graph.basic import Variable
from pytensor.xtensor.vectorization import XRV

from pymc_nonempirical.model.constraint import fixed_value
from pymc_nonempirical.model.lowering import as_plain, expanded, with_dims_of
from pymc_nonempirical.model.recipes import compilable, fresh_draw

#: The log density of a distribution at a value.
LogDensity = Callable[[Variable, Variable], Variable]
# Below this shape parameter, more than one draw in 10**8 of a Beta rounds to 1.
SMALL_SHAPE = 0.5
# Above this standard deviation, a LogNormal's draws may overflow.
WIDE_LOG_SCALE = 50.0
LARGEST_LOG, LARGEST_BELOW_ONE = 690.0, np.nextafter(1, 0)
IMPROPER, STAND_IN_SCALE = ("flat", "half_flat", "icar"), 3.0
SMALLEST = np.exp(-LARGEST_LOG)


def is_discrete(variable: Variable) -> bool:
    """Say whether a variable takes whole values."""
    return np.dtype(variable.dtype).kind in "iub"


def is_a(transform: Any, name: str) -> bool:
    """Say whether a transform is PyMC's of this name, for plain tensors or for ``pymc.dims``."""
    return isinstance(transform, (getattr(transforms, name), getattr(dim_transforms, name)))


def split_transform(transform: Any) -> tuple[Any, Ordered | None, bool]:
    """Return the transform to sample under, any ordering, and whether it was circular.

    The prior cannot be drawn from in order, and a circular transform has no normalisable density,
    so what they say of a variable is annealed as a constraint.
    """
    is_chain = isinstance(transform, transforms.ChainedTransform)
    chain = list(transform.transform_list) if is_chain else [transform]
    ordering = chain.pop() if isinstance(chain[-1], Ordered) else None
    is_circular = any(is_a(link, "CircularTransform") for link in chain)
    chain = [link for link in chain if link is not None and not is_a(link, "CircularTransform")]
    kept = transforms.ChainedTransform(chain) if len(chain) > 1 else next(iter(chain), None)
    return kept, ordering, is_circular


class Coordinates:
    """A variable under its transform, if it has one. The model rounds a discrete variable."""

    def __init__(self, distribution: Variable, transform: Any = None) -> None:
        self.distribution, self.transform = distribution, transform
        self.inputs = distribution.owner.inputs

    def draw(self) -> tuple[Variable, Variable]:
        """Return a draw from the prior, as a position and as a value."""
        value, transform = compilable(self.distribution), self.transform
        plain = as_plain(value)
        if is_discrete(value):
            return plain + fresh_draw(pt.random.uniform, -0.5, 0.5, size=plain.shape), value
        if transform is None:
            return plain, value
        position = transform.forward(value, *self.inputs)
        if not transform.ndim_supp:
            return as_plain(position), value
        # A simplex transform, say, maps any vector somewhere; only those on the simplex count.
        returned = as_plain(transform.backward(position, *self.inputs))
        is_faithful = ~(abs(returned - plain) > 1e-5 * (1 + abs(plain).max())).any()
        return pt.switch(is_faithful, as_plain(position), np.nan), value

    def position(self, value: Variable) -> Variable:
        """Return a position at which the variable has this value, or for an atom one near it."""
        return as_plain(self.transform.forward(value, *self.inputs) if self.transform else value)

    def value(self, position: Variable) -> Variable:
        """Return the variable at a position, which has its dims if it has any."""
        if is_discrete(self.distribution):
            position = with_dims_of(position, pt.floor(as_plain(position) + 0.5))
        position = position.astype(self.distribution.dtype)
        return self.transform.backward(position, *self.inputs) if self.transform else position

    def log_prior(self, position: Variable, value: Variable, logp: LogDensity) -> list[Variable]:
        """Return the terms of the log density of a position."""
        terms = [logp(self.distribution, value)]
        if self.transform is not None:
            terms.append(self.transform.log_jac_det(position.astype(value.dtype), *self.inputs))
        if value.dtype == "bool":
            terms.append(pt.switch(abs(as_plain(position) - 0.5) < 1, 0.0, -np.inf))
        return terms


class _Own(Coordinates):
    """Coordinates with a draw, a map to the value and a density of their own, on plain tensors."""

    def __init__(self, distribution: Variable, transform: Any, plain: Variable) -> None:
        super().__init__(distribution, transform)
        self.plain = plain
        self.parameters = plain.owner.op.dist_params(plain.owner)

    def draw(self) -> tuple[Variable, Variable]:
        position = self._draw(partial(fresh_draw, size=self.plain.shape))
        return position, self.value(position)

    def value(self, position: Variable) -> Variable:
        value = self._value(as_plain(position)).astype(self.plain.dtype)
        return with_dims_of(self.distribution, pt.specify_shape(value, self.plain.type.shape))

    def log_prior(self, position: Variable, value: Variable, logp: LogDensity) -> list[Variable]:
        return [self._log_density(as_plain(position), logp)]

    def _draw(self, draw: Callable[..., Variable]) -> Variable:
        raise NotImplementedError

    def _value(self, position: Variable) -> Variable:
        return pt.exp(pt.clip(position, -LARGEST_LOG, LARGEST_LOG))

    def _log_density(self, position: Variable, logp: LogDensity) -> Variable:
        raise NotImplementedError


def _log_gamma_draw(draw: Callable[..., Variable], shape: Variable) -> Variable:
    """Draw the logarithm of a Gamma(shape, 1), as Gamma(shape + 1) times U^(1 / shape)."""
    gamma = lambda shape, **options: pt.random.gamma(shape, scale=1.0, **options)
    log_draw = pt.log(draw(gamma, abs(shape) + 1)) - draw(pt.random.exponential, 1.0) / shape
    return pt.switch(shape > 0, log_draw, np.nan)


class _LogOfGammaPower(_Own):
    """A variable whose (value / scale)^power is Gamma(shape, 1): Gamma, InverseGamma, Weibull."""

    def _form(self) -> tuple[Any, Any, Any]:
        first, scale = (parameter.astype("float64") for parameter in self.parameters)
        forms = {"gamma": (first, 1.0), "invgamma": (first, -1.0), "weibull": (1.0, first)}
        return *map(pt.as_tensor, forms[self.plain.owner.op.name]), pt.log(scale)

    def _draw(self, draw: Callable[..., Variable]) -> Variable:
        shape, power, log_scale = self._form()
        return log_scale + _log_gamma_draw(draw, shape) / power

    def _log_density(self, position: Variable, logp: LogDensity) -> Variable:
        shape, power, log_scale = self._form()
        log_gamma = power * (position - log_scale)
        density = pt.log(abs(power)) + shape * log_gamma - pt.exp(log_gamma) - pt.gammaln(shape)
        return pt.switch(self.parameters[0] > 0, density, -np.inf)


class _LogOfLogNormal(_Own):
    def _draw(self, draw: Callable[..., Variable]) -> Variable:
        return draw(pt.random.normal, *self.parameters)

    def _log_density(self, position: Variable, logp: LogDensity) -> Variable:
        return logp(pm.Normal.dist(*self.parameters), position)


class _LogOddsOfBeta(_Own):
    def _draw(self, draw: Callable[..., Variable]) -> Variable:
        a, b = self.parameters
        return _log_gamma_draw(draw, a) - _log_gamma_draw(draw, b)

    def _value(self, position: Variable) -> Variable:
        return pt.clip(pt.sigmoid(position), SMALLEST, LARGEST_BELOW_ONE)

    def _log_density(self, position: Variable, logp: LogDensity) -> Variable:
        a, b = (parameter.astype("float64") for parameter in self.parameters)
        density = -a * pt.softplus(-position) - b * pt.softplus(position) - pt.special.betaln(a, b)
        return pt.switch((a > 0) & (b > 0), density, -np.inf)


class _CentredLogsOfDirichlet(_Own):
    def _draw(self, draw: Callable[..., Variable]) -> Variable:
        logs = _log_gamma_draw(draw, *self.parameters)
        return (logs - logs.mean(axis=-1, keepdims=True))[..., :-1]

    def _log_shares(self, position: Variable) -> Variable:
        logs = pt.concatenate([position, -position.sum(axis=-1, keepdims=True)], axis=-1)
        return pt.special.log_softmax(logs, axis=-1)

    def _value(self, position: Variable) -> Variable:
        return pt.maximum(pt.exp(self._log_shares(position)), SMALLEST)

    def _log_density(self, position: Variable, logp: LogDensity) -> Variable:
        a = self.parameters[0].astype("float64")
        density = (a * self._log_shares(position) - pt.gammaln(a)).sum(-1) + pt.gammaln(a.sum(-1))
        return pt.switch((a > 0).all(), density + pt.log(a.shape[-1].astype("float64")), -np.inf)


class _Constant(_Own):
    """A ``DiracDelta``. Its position is a standard normal that nothing reads."""

    def _draw(self, draw: Callable[..., Variable]) -> Variable:
        return draw(pt.random.normal, 0.0, 1.0)

    def _value(self, position: Variable) -> Variable:
        return pt.second(position, self.inputs[-1])

    def _log_density(self, position: Variable, logp: LogDensity) -> Variable:
        return logp(pm.Normal.dist(), position)


class _Hurdle(_Own):
    """Positive positions are the values. The atom at 0 is spread, exponentially, over the rest."""

    def _draw(self, draw: Callable[..., Variable]) -> Variable:
        return pt.switch(self.plain > 0, self.plain, -draw(pt.random.exponential, 1.0))

    def _value(self, position: Variable) -> Variable:
        return pt.maximum(position, 0)

    def _log_density(self, position: Variable, logp: LogDensity) -> Variable:
        return logp(self.plain, self._value(position)).sum() + pt.minimum(position, 0).sum()


class _Censored(Coordinates):
    """The position is that of the variable before it is censored."""

    def __init__(self, distribution: Variable) -> None:
        super().__init__(distribution)
        latent = self.inputs[0]
        self.latent = coordinates_of(latent, _default_transform(latent.owner.op, latent))

    def draw(self) -> tuple[Variable, Variable]:
        position, latent = self.latent.draw()
        return position, self._censored(latent)

    def value(self, position: Variable) -> Variable:
        return self._censored(self.latent.value(position))

    def log_prior(self, position: Variable, value: Variable, logp: LogDensity) -> list[Variable]:
        return self.latent.log_prior(position, self.latent.value(position), logp)

    def position(self, value: Variable) -> Variable:
        return self.latent.position(value)

    def _censored(self, latent: Variable) -> Variable:
        value = pt.clip(latent, *self.inputs[1:]).astype(self.distribution.dtype)
        return pt.specify_shape(value, self.distribution.type.shape)


class StandIn(Coordinates):
    """A prior that cannot be drawn from, such as a flat one. A wide, proper one stands in for it.

    The position is a normal in logarithms, or else the sinh of one, which spans many scales. The
    true density over the stand-in's counts as likelihood, so the posterior is unchanged.
    """

    def __init__(self, distribution: Variable, transform: Any, is_improper: bool) -> None:
        super().__init__(distribution, transform)
        self.is_improper = is_improper

    def draw(self) -> tuple[Variable, Variable]:
        shape = constant_fold(tuple(as_plain(self.distribution).shape), raise_not_constant=False)
        noise = fresh_draw(pt.random.normal, 0.0, STAND_IN_SCALE, size=shape)
        position = noise if self.transform else pt.sinh(noise)
        return position, self.value(with_dims_of(self.distribution, position))

    def log_prior(self, position: Variable, value: Variable, logp: LogDensity) -> list[Variable]:
        plain, normal = as_plain(position), pm.Normal.dist(0, STAND_IN_SCALE)
        if self.transform:
            return [logp(normal, plain)]
        return [logp(normal, pt.arcsinh(plain)) - pt.log1p(plain**2) / 2]

    def correction(self, position: Variable, value: Variable, logp: LogDensity) -> list[Variable]:
        """Return the terms of the log of the true density over the stand-in's."""
        return [
            *super().log_prior(position, value, logp),
            -self.log_prior(position, value, logp)[0],
        ]


# By the name of the Op: its coordinates, PyMC's transform to them, and whether draws may round.
_is_small = lambda *shapes: min(map(np.min, shapes)) < SMALL_SHAPE
_IN_LOGARITHMS: dict[str, tuple[type[_Own], str, slice, Callable[..., bool]]] = {
    "gamma": (_LogOfGammaPower, "LogTransform", slice(1), _is_small),
    "invgamma": (_LogOfGammaPower, "LogTransform", slice(1), _is_small),
    "weibull": (_LogOfGammaPower, "LogTransform", slice(1), _is_small),
    "lognormal": (_LogOfLogNormal, "LogTransform", slice(1, 2), lambda s: s.max() > WIDE_LOG_SCALE),
    "beta": (_LogOddsOfBeta, "LogOddsTransform", slice(2), _is_small),
    "dirichlet": (_CentredLogsOfDirichlet, "SimplexTransform", slice(1), _is_small),
}


def coordinates_of(distribution: Variable, transform: Any) -> Coordinates:
    """Choose the coordinates of a free variable."""
    plain = distribution
    if isinstance(distribution.owner.op, XRV):
        plain = expanded(distribution.owner)[1].owner.inputs[0]
    op = plain.owner.op
    if not is_discrete(distribution):
        is_improper = is_stock(op) and getattr(op, "name", None) in IMPROPER
        if is_improper or isinstance(op, PartialObservedRV):
            return StandIn(distribution, transform, is_improper)
        if isinstance(op, CensoredRV):
            return _Censored(distribution)
        if isinstance(op, _HurdleRV | DiracDeltaRV):
            return (_Hurdle if isinstance(op, _HurdleRV) else _Constant)(distribution, None, plain)
    if is_stock(op) and getattr(op, "name", None) in _IN_LOGARITHMS:
        kind, usual, deciding, may_round = _IN_LOGARITHMS[op.name]
        fixed = [fixed_value(parameter) for parameter in op.dist_params(plain.owner)[deciding]]
        at_risk = any(value is None for value in fixed) or may_round(*fixed)
        if at_risk and is_a(transform, usual):
            return kind(distribution, transform, plain)
    return Coordinates(distribution, transform)


def is_stock(op: Any) -> bool:
    """Say whether a distribution is PyMC's own, and not one that a user wrote."""
    kind = type(getattr(op, "core_op", op))
    return kind.__module__.startswith(("pymc.", "pytensor.")) and "Custom" not in kind.__name__
