"""Noisy likelihoods built from a simulator: what they share, and the one for large data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pymc_nonempirical.cil.inputs import UnusableSamplesError, checked_count
from pymc_nonempirical.cil.statistic import Statistic

type Simulator = Callable[..., ArrayLike]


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
        try:
            # A diverging simulation may overflow on its way to zero likelihood.
            with np.errstate(over="ignore", invalid="ignore"):
                return self._score(rng, params)
        except UnusableSamplesError:
            return FAILED

    def null_scores(self, rng: np.random.Generator, params: tuple, draws: int) -> list[Score]:
        """Draw scores as they would be if these parameters had made the data."""
        return [self.score(rng, *params) for _ in range(draws)]

    def cost(self, rng: np.random.Generator, *params: Any) -> float:
        """Simulate once and return the cost f: infinite if the simulation is flat or fails."""
        return self.score(rng, *params).cost

    def log_likelihood(self, rng: np.random.Generator, *params: Any) -> float:
        """Return -f/2, averaged over `repeats` on the scale of the likelihood."""
        logs = [self.score(rng, *params).log_likelihood for _ in range(self.repeats)]
        if self.repeats == 1:
            return logs[0]
        return float(np.logaddexp.reduce(logs) - np.log(self.repeats))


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
    **settings
        Passed to `Statistic`.

    Attributes
    ----------
    statistic : Statistic
    """

    def __init__(
        self, simulate: Simulator, observed: ArrayLike, *, repeats: int = 1, **settings: Any
    ):
        super().__init__(simulate, repeats)
        self.statistic = Statistic(observed, **settings)

    def _score(self, rng: np.random.Generator, params: tuple) -> Score:
        samples = self._run(rng, params, self.statistic.block_size)
        return Score(self.statistic.cost(samples, rng), self.statistic.size)
