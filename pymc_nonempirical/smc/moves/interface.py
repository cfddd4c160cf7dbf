"""What a move is, and what it is fitted on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.smc import fitting
from pymc_nonempirical.smc.densities import log_density, natural_warp, warp_all
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.reference import NO_REFERENCE, as_part
from pymc_nonempirical.smc.transport import fit_transport, transport_all

# Rough microseconds to fit a map, for each coordinate and before the cost of the points.
TRANSPORT_COST = 300
# Before any sign of trouble, a map is fitted only where moves are this many times its price.
TRANSPORT_THRIFT = 6
# In more dimensions, a map takes longer to apply than it saves.
MOST_TRANSPORTED = 100
# About this many points choose between densities.
JUDGES = 1000


@dataclass(frozen=True)
class TrainingSet:
    """Equally weighted positions at a level, to fit moves on. Never the particles to be moved."""

    points: np.ndarray
    #: Their effective sample size.
    effective: float
    level: Level
    #: Rough microseconds that one fit may take.
    budget: float = np.inf
    bounded: tuple[bool, ...] = ()
    #: (point, branch): the signed gap to each branch of the model's alternatives and doubts.
    gaps: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    #: The table of the density that annealing started from, if that is not the prior.
    reference: np.ndarray = field(default_factory=lambda: NO_REFERENCE)
    #: The table of Hamiltonian moves, if they were learned before the run.
    dynamics: np.ndarray = field(default_factory=lambda: np.empty(0))
    #: See `Attempt.shapes`.
    shapes: np.ndarray = field(default_factory=lambda: np.empty(0))

    @cached_property
    def spread(self) -> np.ndarray:
        """A robust standard deviation of each coordinate."""
        return fitting.spread_of(self._ordered)

    @cached_property
    def warp(self) -> np.ndarray:
        """The table of a map that makes each coordinate standard normal."""
        return fitting.fit_warp(self._ordered, self.effective)

    def density(self, space: str, *, mixture: bool) -> np.ndarray:
        """Return the table of a density fitted in the "plain", "copula" or "natural" space."""
        halvings = fitting.affordable_halvings(self.points, self.effective, self.budget)
        key = (space, halvings if mixture else 0)
        if key not in self._fitted:
            natural = natural_warp(self.bounded)
            warp = {"plain": None, "copula": self.warp, "natural": natural}[space]
            self._fitted[key] = fitting.fit_mixture(self.points, self.effective, key[1], warp)
        return self._fitted[key]

    def best_density(self, spaces: Sequence[str], points: np.ndarray) -> np.ndarray:
        """Return the table of the fitted density under which some points are most probable."""
        options = [self.density(space, mixture=m) for space in spaces for m in (False, True)]
        judges = np.ascontiguousarray(points[:: 1 + len(points) // JUDGES])
        return options[np.nanargmax([log_density(table, judges).mean() for table in options])]

    def transported(self, backwards: bool) -> np.ndarray | None:
        """Return a `reference` part with a learned map, if the budget buys one."""
        count, dimension = self.points.shape
        cost = dimension * (TRANSPORT_COST + count * (0.5 + 0.01 * dimension))
        cost *= 1 if len(self.reference) else TRANSPORT_THRIFT
        if not 1 < dimension <= MOST_TRANSPORTED or cost > self.budget:
            return None
        if (key := ("transport", backwards)) not in self._fitted:
            warp, order = natural_warp(self.bounded or (False,) * dimension), np.arange(dimension)
            points = warp_all(warp, self.points)
            table = fit_transport(points, self.effective, order[:: -1 if backwards else 1])
            transport_all(table, points)
            density = replace(self, points=points).density("copula", mixture=False)
            self._fitted[key] = as_part(density, warp, table)
        return self._fitted[key]

    @cached_property
    def _ordered(self) -> np.ndarray:
        return np.sort(self.points, axis=0)

    @cached_property
    def _fitted(self) -> dict[tuple[str, int], np.ndarray]:
        return {}


@dataclass(frozen=True)
class Move:
    """A way to propose a new position.

    Parameters
    ----------
    name : str
    propose : function or None
        ``propose(here, there, scale, table, rng)``, a module-level function that numba can
        compile. ``there`` arrives as a copy of ``here`` and is changed in place. The function
        returns log q(here | there) - log q(there | here), or minus infinity to stay put. None
        stands for a fresh draw from the prior.
    fit : function
        ``fit(training_set)`` returns the flat float table that ``propose`` reads, or None to sit
        this stage out.
    scales : tuple of float
        Each scale makes one proposal; the sampler learns how often to use each.
    cost : float
        Rough microseconds per proposal, without its evaluations.
    evaluations : int
        The most calls of `log_density` in one proposal. If there are any, ``propose`` takes the
        evaluator as a sixth argument.
    share : float
        A share of the proposals that it keeps, however little it seems to achieve.
    """

    name: str
    propose: Callable[..., float] | None
    fit: Callable[[TrainingSet], np.ndarray | None]
    scales: tuple[float, ...] = (1.0,)
    cost: float = 0.1
    evaluations: int = 0
    share: float = 0.0


@subroutine
def heavy_tailed(rng: np.random.Generator, log_spread: float = 1.0) -> float:
    """Return a symmetric step whose length varies widely, for when the right length is unknown."""
    return rng.standard_normal() * np.exp(log_spread * rng.standard_normal())
