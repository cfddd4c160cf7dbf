"""Which combinations of parameters the constraints pin down."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_nonempirical.ecosystem.building.ensemble import ensemble_of
from pymc_nonempirical.ecosystem.building.parameters import draw
from pymc_nonempirical.ecosystem.building.priors import Bounds, Prior
from pymc_nonempirical.extending import precision_of

SYMBOLS = {"growth_rate": "r", "interaction": "A"}
PRIOR_POINTS = 20_000  # enough to give a prior's standard deviation to about 1%


@dataclass(frozen=True, eq=False, repr=False)
class Sloppiness:
    """Combinations of parameters, from the stiffest to the sloppiest.

    Attributes
    ----------
    stiffness : ndarray
        The prior variance of each combination's logarithm, over that in the ensemble.
    exponents : DataFrame
        A row for each combination, with the power of each parameter's size. The largest is 1.
    noise : float
        The stiffness that an ensemble of this size would show with no constraint at all.
    """

    stiffness: np.ndarray
    exponents: pd.DataFrame
    noise: float

    def combination(self, rank: int = 0, *, smallest: float = 0.2, most: int = 5) -> str:
        """Write a combination as a product of its largest powers, down to ``smallest``."""
        powers = self.exponents.iloc[rank].sort_values(key=abs, ascending=False)
        kept = powers[abs(powers) >= smallest]
        terms = [name + f"^{p:.2f}" * (f"{p:.2f}" != "1.00") for name, p in kept.items()]
        return " * ".join(terms[:most] + ["..."] * (len(terms) > most))

    def __repr__(self) -> str:
        stiff = int((self.stiffness > self.noise).sum())
        heading = (
            f"{stiff} of {len(self.stiffness)} combinations are stiffer than the {self.noise:.2f} "
            "that noise alone gives."
        )
        rows = [f"{self.stiffness[k]:7.2f}  {self.combination(k)}" for k in range(min(stiff, 5))]
        return "\n".join([heading, *rows])


def sloppiness(idata: xr.DataTree, *, model: pm.Model | None = None) -> Sloppiness:
    """Decompose the covariance of the parameters' log sizes against the prior's.

    Fixed parameters and links that may be absent are left out.

    Parameters
    ----------
    idata : InferenceData
    model : Model, optional in a ``with`` block
        As `build_model` returned it.
    """
    ensemble = ensemble_of(idata, model)
    ecosystem = ensemble.ecosystem
    network, labels, columns, spreads = ecosystem.network, [], [], []
    for name, values in ensemble.members(list(ecosystem.priors)).items():
        spread, is_link = _log_spread(ecosystem.priors[name]), name == "interaction"
        kept = np.flatnonzero((spread > 0) & (network.group < 0 if is_link else True))
        elements = network.labels if is_link else network.species
        labels += [f"{SYMBOLS.get(name, name)}[{elements[k]}]" for k in kept]
        columns.append(np.log(abs(values[:, kept])))
        spreads.append(spread[kept])
    spread = np.concatenate(spreads)
    whitened = np.hstack(columns) / spread

    by_chain = whitened.reshape(ensemble.posterior.sizes["chain"], -1, len(labels))
    effective = precision_of(by_chain).effective_draws if by_chain.shape[1] >= 4 else 0
    if not effective > len(labels):
        raise ValueError(
            f"Sloppiness needs many more independent members than its {len(labels)} parameters, "
            f"and this result has about {effective:,.0f}. Sample more draws."
        )
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(whitened, rowvar=False)))
    powers = directions.T / spread
    powers /= np.take_along_axis(powers, abs(powers).argmax(axis=1, keepdims=True), axis=1)
    noise = (1 - np.sqrt(len(labels) / effective)) ** -2
    return Sloppiness(1 / variances, pd.DataFrame(powers, columns=labels), float(noise))


def _log_spread(prior: Prior) -> np.ndarray:
    """Return the prior standard deviation of each element's log size; 0 if it is fixed."""
    if not isinstance(prior, Bounds):
        return np.log(abs(draw(prior, PRIOR_POINTS, np.random.default_rng(0)))).std(axis=0)
    shares = (np.arange(PRIOR_POINTS) + 0.5) / PRIOR_POINTS
    spread = lambda lower, upper: np.log(abs(lower + shares * (upper - lower))).std()
    return np.array([spread(a, b) if a < b else 0.0 for a, b in zip(*prior, strict=True)])
