"""PEtab's priors as free variables on their parameter's scale."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval

from pymc_nonempirical.biochem.petab.problem import SCALES, Parameter

#: By family: PyMC's distribution, its arguments given PEtab's, and the least value that it takes.
FAMILIES: dict[str, tuple[Any, Callable, float]] = {
    "uniform": (pm.Uniform, lambda lower, upper: (lower, upper), -np.inf),
    "normal": (pm.Normal, lambda mean, sd: (mean, sd), -np.inf),
    "laplace": (pm.Laplace, lambda location, scale: (location, scale), -np.inf),
    "cauchy": (pm.Cauchy, lambda location, scale: (location, scale), -np.inf),
    "chisquare": (pm.Gamma, lambda degrees: (degrees / 2, 0.5), 0.0),
    "exponential": (pm.Exponential, lambda scale: (1 / scale,), 0.0),
    "gamma": (pm.Gamma, lambda shape, scale: (shape, 1 / scale), 0.0),
    "rayleigh": (pm.Weibull, lambda scale: (2.0, scale * np.sqrt(2)), 0.0),
}


def to_scale(value: float, scale: str) -> float:
    """Convert a number from the linear scale. What has no logarithm becomes -inf."""
    with np.errstate(divide="ignore"):
        return float(np.log(np.maximum(value, 0)) / SCALES[scale]) if SCALES[scale] else value


def add_free_variable(name: str, parameter: Parameter) -> Any:
    """Add a parameter to the current model, with its prior cut to its bounds."""
    scale, lower, upper, _, family, arguments, prior_scale = parameter
    if not lower < upper or (SCALES[scale] and lower < 0):
        raise ValueError(
            f"{name} is estimated between {lower:g} and {upper:g}. It needs a lowerBound below its "
            "upperBound, both on the linear scale, and neither negative if its scale is a log."
        )
    distribution, convert, least = FAMILIES[family]
    if len(arguments) != convert.__code__.co_argcount or (
        family != "uniform" and arguments[-1] <= 0
    ):
        raise ValueError(f"The {family} prior of {name} cannot have the parameters {arguments}.")
    if SCALES[scale] and SCALES[prior_scale]:
        # These priors have a location and a scale, which a change of base only multiplies.
        arguments = tuple(x * (SCALES[prior_scale] / SCALES[scale]) for x in arguments)
        prior_scale = scale
    low, high = max(to_scale(lower, prior_scale), least), to_scale(upper, prior_scale)
    if family == "uniform":
        arguments = low, high = max(low, arguments[0]), min(high, arguments[1])
        if not -np.inf < low < high < np.inf:
            raise ValueError(f"The uniform prior of {name} needs a finite range within its bounds.")
    limits = {"lower": low if low > least else None, "upper": high if high < np.inf else None}
    is_cut = family != "uniform" and set(limits.values()) != {None}
    inner = lambda: distribution.dist(*map(np.float64, convert(*arguments)))
    if prior_scale == scale and not is_cut:
        return distribution(name, *map(np.float64, convert(*arguments)))
    if prior_scale == scale:
        return pm.Truncated(name, inner(), **limits)

    def converted(size: Any) -> Any:
        draw = pm.Truncated.dist(inner(), **limits) if is_cut else inner()
        return pt.log(draw) / np.float64(SCALES[scale]) if SCALES[scale] else pt.exp(draw)

    ends = [to_scale(end, scale) if SCALES[scale] else np.exp(end) for end in (low, high)]
    finite = [end if np.isfinite(end) else None for end in ends]
    transform = None if finite == [None, None] else Interval(*finite)
    return pm.CustomDist(name, dist=converted, default_transform=transform)
