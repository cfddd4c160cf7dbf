"""The equations dn/dt = n g(n) of a network, in PyTensor."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nonempirical import features
from pymc_nonempirical.ecosystem.building.linear import linear_root
from pymc_nonempirical.ecosystem.reading.network import Network

#: ``growth_rate``, ``interaction`` and any further parameters, by name.
Parameters = Mapping[str, TensorVariable]


@dataclass(frozen=True, eq=False)
class Dynamics:
    """Per-capita rates, with an equilibrium by root finding and derivatives by PyTensor."""

    network: Network
    #: The abundance of each species that counts as 1 in the priors.
    scale: np.ndarray
    function: Callable | None = None

    #: Default bounds of the parameters by species, beyond the growth rate.
    extras: ClassVar[dict[str, tuple[float, float]]] = {}

    @property
    def link_unit(self) -> np.ndarray:
        """What divides the prior of each link, to make it an effect per individual."""
        return self.scale[self.network.source]

    def rates(self, n: TensorVariable, p: Parameters) -> TensorVariable:
        """Return the per-capita growth rates g(n) at abundances n."""
        assert self.function
        extras = {k: v for k, v in p.items() if k not in ("growth_rate", "interaction")}
        rates = self.function(n, p["growth_rate"], self.matrix(p["interaction"]), **extras)
        if not isinstance(rates, TensorVariable) or rates.type.shape not in [
            (None,),
            self.scale.shape,
        ]:
            raise ValueError(
                "`dynamics(n, growth_rate, interaction)` must return the per-capita growth rates "
                f"as one PyTensor vector of length {len(self.scale)}, not {rates!r}."
            )
        return rates

    def rates_at_log(self, log_n: TensorVariable, p: Parameters) -> TensorVariable:
        """Return g(n) from log n, which is -inf for an absent species."""
        return self.rates(pt.exp(log_n), p)

    def equilibrium(self, p: Parameters) -> TensorVariable:
        """Return a root of g, or NaN."""
        # Each species alone, at its carrying capacity.
        limit = -pt.diagonal(self.matrix(p["interaction"]))
        alone = pt.switch(
            (limit > 0) & (p["growth_rate"] > 0), p["growth_rate"] / limit, self.scale
        )
        return features.equilibrium(lambda t, n: self.rates(n, p), self._sized(alone))

    def log_equilibrium(self, n: TensorVariable, p: Parameters) -> TensorVariable:
        """Return the log of the equilibrium n."""
        return pt.log(n)

    def slopes(self, n: TensorVariable, p: Parameters) -> TensorVariable:
        """Return dg_i / dn_j."""
        return features.jacobian(lambda t, n: self.rates(n, p), self._sized(n))

    def community(self, n: TensorVariable, p: Parameters) -> TensorVariable:
        """Return a matrix with the eigenvalues of the Jacobian at an equilibrium."""
        return n[:, None] * self.slopes(n, p)

    def matrix(self, interaction: TensorVariable) -> TensorVariable:
        """Return the interaction matrix A, whose entry (i, j) is the effect of j on i."""
        size = len(self.scale)
        places = self.network.affected * size + self.network.source
        return pt.zeros(size * size)[places].set(interaction).reshape((size, size))

    def _times(self, interaction: TensorVariable, n: TensorVariable) -> TensorVariable:
        """Return A n without visiting the zeros of A."""
        terms = interaction * n[self.network.source]
        return pt.zeros(len(self.scale))[self.network.affected].inc(terms)

    def _root(self, p: Parameters) -> TensorVariable:
        return linear_root(self.matrix(p["interaction"]), p["growth_rate"])

    def _sized(self, n: TensorVariable) -> TensorVariable:
        return pt.specify_shape(n, self.scale.shape)


class LotkaVolterra(Dynamics):
    """Generalised Lotka-Volterra dynamics, with per-capita rates g = r + A n."""

    def rates(self, n: TensorVariable, p: Parameters) -> TensorVariable:
        return p["growth_rate"] + self._times(p["interaction"], n)

    def equilibrium(self, p: Parameters) -> TensorVariable:
        return self._root(p)

    def slopes(self, n: TensorVariable, p: Parameters) -> TensorVariable:
        return self.matrix(p["interaction"])


class Gompertz(Dynamics):
    """Gompertz dynamics, with per-capita rates g = r + A log(n / scale)."""

    @property
    def link_unit(self) -> np.ndarray:
        return np.ones(len(self.network.source))

    def rates(self, n: TensorVariable, p: Parameters) -> TensorVariable:
        return self.rates_at_log(pt.log(n), p)

    def rates_at_log(self, log_n: TensorVariable, p: Parameters) -> TensorVariable:
        return p["growth_rate"] + self._times(p["interaction"], log_n - np.log(self.scale))

    def log_equilibria(self, members: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return log n (member, species), since n itself can be beyond the range of a float."""
        pairs = zip(members["interaction"], members["growth_rate"], strict=True)
        roots = [np.linalg.solve(self.network.matrix(links), -growth) for links, growth in pairs]
        return np.log(self.scale) + roots

    def equilibrium(self, p: Parameters) -> TensorVariable:
        return self.scale * pt.exp(self._root(p))

    def log_equilibrium(self, n: TensorVariable, p: Parameters) -> TensorVariable:
        return np.log(self.scale) + self._root(p)

    def slopes(self, n: TensorVariable, p: Parameters) -> TensorVariable:
        """Return dg_i / d log n_j, whose inverse has the same signs and cannot overflow."""
        return self.matrix(p["interaction"])

    def community(self, n: TensorVariable, p: Parameters) -> TensorVariable:
        return self.matrix(p["interaction"])


class BimlerBaker(Dynamics):
    """g = r (1 - exp(-p - M n)) + B n, for the benefits M and the harms B among the links."""

    extras: ClassVar = {"baseline_benefit": (0.0, 1.0)}

    def rates(self, n: TensorVariable, p: Parameters) -> TensorVariable:
        # A root search may pass negative abundances, where the exponential would run away.
        benefits = self._times(pt.maximum(p["interaction"], 0), pt.maximum(n, 0))
        harms = self._times(pt.minimum(p["interaction"], 0), n)
        return p["growth_rate"] * (1 - pt.exp(-p["baseline_benefit"] - benefits)) + harms


BUILT_IN = {"lotka-volterra": LotkaVolterra, "gompertz": Gompertz, "bimler-baker": BimlerBaker}


def choose_dynamics(given: Any, network: Network, scale: np.ndarray) -> Dynamics:
    """Return the dynamics with this name, or those of a user's function."""
    if callable(given):
        return Dynamics(network, scale, given)
    if (name := str(given).lower()) not in BUILT_IN:
        raise ValueError(f"`dynamics` is a function or one of {list(BUILT_IN)}, not {given!r}.")
    loops = (network.source == network.affected) & (network.sign >= 0)
    if BUILT_IN[name] is BimlerBaker and loops.any():
        raise ValueError(
            f"Under Bimler-Baker dynamics {network.labels[loops.argmax()]!r} cannot be positive. "
            "A species' benefit to itself is the parameter `baseline_benefit`."
        )
    return BUILT_IN[name](network, scale)
