"""Management actions. A scenario is one of them, or a list."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_nonempirical.ecosystem.network import Network
from pymc_nonempirical.ecosystem.priors import GROWTH_RATE

Times = float | Sequence[float]


class Action:
    """A sudden change in the abundance of one or several species, at one or several times."""

    species: str | Sequence[str]
    at: Times

    def __post_init__(self) -> None:
        if not (self.times.size and np.all((self.times >= 0) & np.isfinite(self.times))):
            raise ValueError(f"{self}: `at` takes times from 0 on.")
        for name in ("factor", "number"):
            if not 0 <= getattr(self, name, 0) < np.inf:
                raise ValueError(f"{self}: `{name}` must be finite, and not negative.")

    @property
    def times(self) -> np.ndarray:
        return np.asarray(self.at, float).ravel()

    @property
    def breaks(self) -> np.ndarray:
        """The times at which the action changes the state or the equations."""
        return self.times

    def apply(self, abundance: np.ndarray) -> np.ndarray:
        """Return the abundance just after the action."""
        raise NotImplementedError

    def holds(self, time: float) -> bool:
        """Say whether the abundance is kept fixed from this time to the next action."""
        return False


@dataclass(frozen=True)
class Pulse(Action):
    """Multiply abundance by ``factor`` at each time ``at``, and let it recover."""

    species: str | Sequence[str]
    factor: float
    at: Times = 0.0

    def apply(self, abundance: np.ndarray) -> np.ndarray:
        return self.factor * abundance


@dataclass(frozen=True)
class Suppress(Pulse):
    """Multiply abundance by ``factor`` at time ``at``, and hold it there ``until`` a later time."""

    until: float = np.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.until > self.times.max():
            raise ValueError(f"{self}: `until` must come after `at`.")

    @property
    def breaks(self) -> np.ndarray:
        return np.append(self.times, self.until)

    def holds(self, time: float) -> bool:
        return bool(self.times.min() <= time < self.until)


@dataclass(frozen=True)
class Eradicate(Action):
    """Remove every individual at time ``at``."""

    species: str | Sequence[str]
    at: Times = 0.0

    def apply(self, abundance: np.ndarray) -> np.ndarray:
        return 0 * abundance


@dataclass(frozen=True)
class _ByNumber(Action):
    species: str | Sequence[str]
    number: float
    at: Times = 0.0


class Release(_ByNumber):
    """Add ``number`` individuals at each time ``at``."""

    def apply(self, abundance: np.ndarray) -> np.ndarray:
        return abundance + self.number


class Cull(_ByNumber):
    """Remove ``number`` individuals, or as many as there are, at each time ``at``."""

    def apply(self, abundance: np.ndarray) -> np.ndarray:
        return np.maximum(abundance - self.number, 0)


@dataclass(frozen=True, kw_only=True)
class Introduce(Release):
    """Release ``number`` individuals of a new species, whose parameters come from their priors.

    Parameters
    ----------
    species, number, at
        As in `Release`.
    network : Network
        Holds the newcomer's links. Its other links are not used.
    growth_rate, interaction, parameters
        Priors, as in `build_model`, for the newcomer and its links.
    abundance_scale : float, optional
        The newcomer's. Required if the model has a scale other than 1.
    """

    network: Network
    growth_rate: Any = GROWTH_RATE
    interaction: Any = None
    parameters: Mapping[str, Any] | None = None
    abundance_scale: float | None = None

    def __repr__(self) -> str:
        return f"Introduce({self.species!r}, {self.number}, at={self.at})"
