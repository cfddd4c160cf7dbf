"""Management actions. A scenario is one of them, or a list."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nonempirical.ecosystem.building.priors import GROWTH_RATE
from pymc_nonempirical.ecosystem.reading import names
from pymc_nonempirical.ecosystem.reading.network import Network

Times = float | Sequence[float]

# A larger factor of suppression is more likely a percentage.
MOST_SUPPRESSION_FACTOR = 2
DEFAULT_POINTS = 41  # reported times: forty equal intervals draw a smooth curve
# An action at 0.3 must show at a reported time of 0.1 + 0.2, whichever is the larger.
ROUNDING = 1 + 1e-12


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
    def period(self) -> tuple[float, float] | None:
        """From when and until when the abundance is held, if it is."""
        return None

    @property
    def amount(self) -> float:
        """The factor or the number."""
        return getattr(self, "factor", getattr(self, "number", 0.0))

    @property
    def label(self) -> str:
        """What a figure calls it."""
        return f"{type(self).__name__.lower()} {', '.join(np.atleast_1d(self.species))}"

    def apply(self, logs: TensorVariable, amount: TensorVariable) -> TensorVariable:
        """Return log abundances after the action, given those before and the log of `amount`."""
        return logs + amount


@dataclass(frozen=True)
class Pulse(Action):
    """Multiply abundance by ``factor`` at each time ``at``, and let it recover."""

    species: str | Sequence[str]
    factor: float
    at: Times = 0.0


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
    def period(self) -> tuple[float, float]:
        return self.times.min(), self.until


@dataclass(frozen=True)
class Eradicate(Action):
    """Remove every individual at time ``at``."""

    species: str | Sequence[str]
    at: Times = 0.0


@dataclass(frozen=True)
class _ByNumber(Action):
    species: str | Sequence[str]
    number: float
    at: Times = 0.0


class Release(_ByNumber):
    """Add ``number`` individuals at each time ``at``."""

    def apply(self, logs: TensorVariable, amount: TensorVariable) -> TensorVariable:
        return pt.maximum(logs, amount) + pt.log1p(pt.exp(-abs(logs - amount)))


class Cull(_ByNumber):
    """Remove ``number`` individuals, or as many as there are, at each time ``at``."""

    def apply(self, logs: TensorVariable, amount: TensorVariable) -> TensorVariable:
        return logs + pt.log1p(-pt.exp(pt.minimum(amount - logs, 0)))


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

    @property
    def name(self) -> str:
        """The newcomer, as its network spells it."""
        [place] = names.indices(self.network.species, [self.species], str(self))
        return self.network.species[place]

    def __repr__(self) -> str:
        return f"Introduce({self.species!r}, {self.number}, at={self.at})"


type Scenario = Action | Sequence[Action]


def as_actions(scenario: Any, end: float = np.inf) -> list[Action]:
    """Return the actions of a scenario that ends at this time."""
    actions = list(scenario) if isinstance(scenario, list | tuple) else [scenario]
    for action in actions:
        if not isinstance(action, Action):
            raise TypeError(
                f"A scenario is an action, such as Eradicate('cat'), or a list of them, not "
                f"{action!r}."
            )
        if (last := action.times.max()) > end * ROUNDING:
            raise ValueError(
                f"{action} acts at time {last:g}, after the forecast ends at {end:g}. Times count "
                "from 0 at the start: give an earlier `at`, or later `times`."
            )
    return actions


def as_plans(plans: Any, end: float, species: Sequence[str]) -> dict[Any, list[Action]]:
    """Return the actions of each plan, having checked them all before any is run."""
    if not isinstance(plans, Mapping):
        raise TypeError('`plans` is a dict of scenarios by name, such as {"nothing": [], ...}.')
    checked = {name: as_actions(scenario, end) for name, scenario in plans.items()}
    for name, actions in checked.items():
        known = [*species, *(action.name for action in actions if isinstance(action, Introduce))]
        for action in actions:
            names.indices(known, action.species, f"In the plan {name!r}, {action}")
    return checked


def as_times(given: Any) -> np.ndarray:
    """Return the times to report, given them or a duration."""
    times = np.asarray(given, float)
    times = times if times.ndim else np.linspace(0, times, DEFAULT_POINTS)
    valid = times.ndim == 1 and times.size and np.isfinite(times).all() and times[0] >= 0
    if not (valid and (np.diff(times) > 0).all()):
        raise ValueError(f"`times` is a positive duration, or increasing times from 0 on: {given}.")
    return times
