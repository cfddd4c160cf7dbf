"""Management actions. A scenario is one of them, or a list."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_nonempirical.ecosystem.building.priors import GROWTH_RATE
from pymc_nonempirical.ecosystem.reading.network import Network

Times = float | Sequence[float]

# A larger factor of suppression is more likely a percentage.
MOST_SUPPRESSION_FACTOR = 2


def log(abundance: Any) -> np.ndarray:
    """Return log abundance, which is -inf for none."""
    with np.errstate(divide="ignore"):
        return np.log(abundance)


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

    def apply(self, logs: np.ndarray) -> np.ndarray:
        """Return the log abundance just after the action, from that just before."""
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

    def apply(self, logs: np.ndarray) -> np.ndarray:
        return logs + log(self.factor)


@dataclass(frozen=True)
class Suppress(Pulse):
    """Multiply abundance by ``factor`` at time ``at``, and hold it there ``until`` a later time."""

    until: float = np.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.until > self.times.max():
            raise ValueError(f"{self}: `until` must come after `at`.")
        if self.factor > MOST_SUPPRESSION_FACTOR:
            raise ValueError(
                f"{self}: `factor` is the share that remains, not a percentage. Write 0.2 to "
                "remove 80%, or 0.8 to keep 80%. To hold a species at a multiple of its "
                "abundance, list a `Pulse` and then `Suppress` with a factor of 1."
            )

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

    def apply(self, logs: np.ndarray) -> np.ndarray:
        return logs - np.inf


@dataclass(frozen=True)
class _ByNumber(Action):
    species: str | Sequence[str]
    number: float
    at: Times = 0.0


class Release(_ByNumber):
    """Add ``number`` individuals at each time ``at``."""

    def apply(self, logs: np.ndarray) -> np.ndarray:
        return np.logaddexp(logs, log(self.number))


class Cull(_ByNumber):
    """Remove ``number`` individuals, or as many as there are, at each time ``at``."""

    def apply(self, logs: np.ndarray) -> np.ndarray:
        share = np.exp(np.fmin(log(self.number) - logs, 0))
        return logs + log(1 - share)


@dataclass(frozen=True, kw_only=True)
class Introduce(Release):
    """Release ``number`` individuals of a new species, whose parameters come from their priors.

    Parameters
    ----------
    species, number, at
        As in `Release`.
    network : Network
        Holds the newcomer's links. Any among the other species must be those of the ensemble.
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
