"""Noisy likelihoods built from a simulator: what they share, and the one for large data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pymc_nonempirical.cil.inputs import UnusableSamplesError, checked_count
from pymc_nonempirical.cil.statistic import Statistic

type Simulator = Callable[..., ArrayLike]

# The mean square of exp(-f/2) over its squared mean is (4/3)^(M/2), about double for every four
# radii more. Up to ten radii a sampler copes; beyond, as many more blocks of data hold it level.
_QUIET_RADII, _RADII_PER_DOUBLING, _MOST_COMPARED = 10, 4, 16


class Score(NamedTuple):
    """The cost f of some samples, and the length M of the eCDF vector behind it."""

    cost: float
    size: int
    log_determinant: float = 0.0

    @property
    def log_likelihood(self) -> float:
        """The Gaussian log-density, up to a constant."""
        return -(self.cost + self.log_determinant) / 2


FAILED = Score(np.inf, 0)


class NoisyLikelihood(ABC):
    """A likelihood that is estimated afresh from simulations at every call."""

    def __init__(self, simulate: Simulator, repeats: int):
        if not callable(simulate):
            raise TypeError(
                f"simulate must be a function simulate(rng, *params, size), not {simulate!r}."
            )
        self.simulate = simulate
        self.repeats = checked_count("repeats", repeats, 1)

    def _run(self, rng: np.random.Generator, params: tuple, size: int) -> ArrayLike:
        try:
            return self.simulate(rng, *params, size=size)
        except (ArithmeticError, np.linalg.LinAlgError) as error:
            raise UnusableSamplesError(f"The simulation failed: {error!r}") from error

    @abstractmethod
    def _score(self, rng: np.random.Generator, params: tuple) -> Score:
        """Score the data; raise `UnusableSamplesError` for a flat or failed simulation."""

    def score(self, rng: np.random.Generator, *params: Any) -> Score:
        """Simulate once at these parameters and score the data."""
        return _unless_unusable(self._score, rng, params, FAILED)

    def null_scores(self, rng: np.random.Generator, params: tuple, draws: int) -> list[Score]:
        """Draw scores as they would be if these parameters had made the data."""
        return [self.score(rng, *params) for _ in range(draws)]

    def cost(self, rng: np.random.Generator, *params: Any) -> float:
        """Simulate once and return the cost f: infinite if the simulation is flat or fails."""
        return self.score(rng, *params).cost

    def _log_likelihoods(self, rng: np.random.Generator, params: tuple) -> list[float]:
        """Simulate once, and return estimates that all have the likelihood as their mean."""
        return [self._score(rng, params).log_likelihood]

    def log_likelihood(self, rng: np.random.Generator, *params: Any) -> float:
        """Return the log of the mean of exp(-f/2) over `repeats` simulations."""
        means = [
            _log_mean_exp(_unless_unusable(self._log_likelihoods, rng, params, [-np.inf]))
            for _ in range(self.repeats)
        ]
        return _log_mean_exp(means)


def _unless_unusable[T](
    score: Callable[[np.random.Generator, tuple], T],
    rng: np.random.Generator,
    params: tuple,
    failed: T,
) -> T:
    try:
        # A diverging simulation may overflow on its way to zero likelihood.
        with np.errstate(over="ignore", invalid="ignore"):
            return score(rng, params)
    except UnusableSamplesError:
        return failed


def _log_mean_exp(logs: list[float]) -> float:
    return logs[0] if len(logs) == 1 else float(np.logaddexp.reduce(logs) - np.log(len(logs)))


class CorrelationLikelihood(NoisyLikelihood):
    """The likelihood behind `CIL`, for use outside a model.

    Parameters
    ----------
    simulate : callable
        ``simulate(rng, *params, size)`` returns `size` samples along the first axis.
    observed : array_like
        The data, with samples along the first axis.
    repeats : int, default 1
        Average the likelihood over this many simulations: less noise, and the same posterior.
    compared_blocks : int, optional
        Average it over this many blocks of the data for each simulation, with the same effect and
        no more simulating. The default is 1 up to 10 radii, then doubles with every 4 up to 16.
    **settings
        Passed to `Statistic`.

    Attributes
    ----------
    statistic : Statistic
    """

    def __init__(
        self,
        simulate: Simulator,
        observed: ArrayLike,
        *,
        repeats: int = 1,
        compared_blocks: int | None = None,
        **settings: Any,
    ):
        super().__init__(simulate, repeats)
        self.statistic = Statistic(observed, **settings)
        if compared_blocks is None:
            doublings = (self.statistic.size - _QUIET_RADII) / _RADII_PER_DOUBLING
            compared_blocks = min(ceil(2**doublings), _MOST_COMPARED)
        self.compared_blocks = checked_count("compared_blocks", compared_blocks, 1)

    def _score(self, rng: np.random.Generator, params: tuple) -> Score:
        samples = self._run(rng, params, self.statistic.block_size)
        return Score(self.statistic.cost(samples, rng), self.statistic.size)

    def _log_likelihoods(self, rng: np.random.Generator, params: tuple) -> list[float]:
        samples = self._run(rng, params, self.statistic.block_size)
        costs = self.statistic.costs(samples, self.compared_blocks, rng)
        return [-cost / 2 for cost in costs.tolist()]
