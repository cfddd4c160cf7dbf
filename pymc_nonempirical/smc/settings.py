"""The sampler's settings, and all else that a stage is given."""

from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from pymc_nonempirical.smc.attempt import Attempt
from pymc_nonempirical.smc.jobs import Runner
from pymc_nonempirical.smc.target import Target

PRESET_KEEP = {"smc-features": 0.6, "smc-eem": 0.4}
# Gentler steps add stages, and steeper ones add more variance to the evidence than they save.
DEFAULT_KEEP = 0.4
FEWEST_PARTICLES = 64
# The population that gives log Z to about 0.05 in four chains; half of it does for a model that
# takes over 10 microseconds. Proposals need 20 particles for each parameter, up to 4,000.
USUAL_POPULATION, CHEAP, PER_PARAMETER, MOST_FOR_FITTING = 2000, 10, 20, 4000
# A model's own moves need no fits. In a large one they are slow, so its particles hold about this
# many numbers, at the price of a rougher evidence.
OWN_MOVES_NUMBERS, FEWEST_FOR_OWN_MOVES = 160_000, 300
# A rare branch keeps half of this many particles.
PER_BRANCH = 40
# For many draws, a larger population saves rounds of refitting.
DRAWS_PER_PARTICLE, LARGEST_POPULATION = 16, 50_000
# The default cap on the moves between kept particles: ample for a random walk on a Gaussian.
STEPS_ALLOWED, STEPS_PER_PARAMETER = 300, 50
# The second and third attempts each multiply the particles by this. Later ones make more moves.
MORE_PARTICLES, MORE_MOVES = 2, 1.5
# See `rough_steps`. In more dimensions, no number of draws gives a close fit.
ROUGH_STEPS, MOST_REFITTED = 16, 30
BRANCHING_FACTOR = 3
# After an exploration the particles have few stages to go, unless they have branches to weigh.
EXPLORED_POPULATION = 160
# So they have after fits by least squares. Proposals are poorer on fewer points, so the particles
# are divided by this only for a model that takes over so many microseconds.
FEWER_AFTER_FITS, COSTLY = 2, 100
MOST_NUMBERS = 2 * 10**9
#: As `draws`, it keeps a chain's particles moving for as long as its caller likes.
ENDLESS = 10**15


def branching_time(target: Target) -> float:
    """Return the longest autocorrelation time to allow for, while branches are kept apart."""
    return BRANCHING_FACTOR * (ROUGH_STEPS + 2 * target.dimension)


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Refuse anything but a whole number of at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")


@dataclass(frozen=True)
class Settings:
    """See `pymc_nonempirical.sample` for their meaning."""

    draws: int
    preset: str | None = None
    particles: int | None = None
    keep: float | None = None
    effort: float = 1.0
    max_steps: int | None = None
    max_stages: int = 1000

    @classmethod
    def from_keywords(cls, draws: int, keywords: dict[str, Any]) -> Settings:
        known = [field.name for field in fields(cls)][1:]
        for name in keywords.keys() - known:
            guess = "".join(f" Did you mean `{g}`?" for g in get_close_matches(name, known, 1))
            raise TypeError(
                f"Unknown setting `{name}`.{guess} The settings are: {', '.join(known)}."
            )
        return cls(draws, **keywords)

    def __post_init__(self) -> None:
        if self.preset is not None and self.preset not in PRESET_KEEP:
            raise ValueError(f"Unknown preset {self.preset!r}. Use one of {list(PRESET_KEEP)}.")
        check_count("draws", self.draws, 10 if self.preset else 1)
        check_count("max_stages", self.max_stages)
        if self.max_steps is not None:
            check_count("max_steps", self.max_steps)
        if self.particles is not None:
            check_count("particles", self.particles, FEWEST_PARTICLES)
        if self.keep is not None and not (isinstance(self.keep, Real) and 0.1 <= self.keep <= 0.9):
            raise ValueError(f"`keep` must lie between 0.1 and 0.9, not {self.keep!r}.")
        if not (isinstance(self.effort, Real) and 0 < self.effort <= 1000):
            raise ValueError(f"`effort` must be above 0 and at most 1000, not {self.effort!r}.")
        if self.preset and (self.particles is not None or self.effort != 1):
            raise ValueError(
                "A preset anneals `draws` particles and counts its own moves. "
                "Leave out `particles` and `effort`."
            )

    def check_against(self, target: Target, chains: int) -> None:
        """Refuse what does not suit this model, before sampling starts."""
        if self.preset == "smc-eem" and target.has_likelihood:
            raise ValueError(
                'preset="smc-eem" has no likelihood. Use preset="smc-features", or '
                "`likelihood=False`."
            )
        numbers = chains * max(self.draws, self.population(target)) * target.width
        if numbers > MOST_NUMBERS:
            raise ValueError(
                f"This run would hold {numbers:,} numbers, and the limit is {MOST_NUMBERS:,} "
                "(16 GB). Ask for fewer `draws`, `chains` or `particles`."
            )

    @property
    def share_kept(self) -> float:
        return self.keep or PRESET_KEEP.get(self.preset or "", DEFAULT_KEEP)

    def of_attempt(self, target: Target, attempt: Attempt) -> Settings:
        """Return the settings of an attempt, which works harder than those before it."""
        particles, index = self.population(target), attempt.index
        if not (self.particles or len(target.branches.owners)):
            particles = EXPLORED_POPULATION if len(attempt.dynamics) else particles
            particles //= FEWER_AFTER_FITS if len(attempt.shapes) and target.cost > COSTLY else 1
        effort = min(self.effort * MORE_MOVES, 1000) if index else self.effort
        if not (index or len(attempt.reference)):
            return self
        return replace(self, particles=particles * MORE_PARTICLES ** min(index, 2), effort=effort)

    def population(self, target: Target) -> int:
        """Return the number of particles to anneal in a chain."""
        if self.preset:
            return self.draws
        usual = USUAL_POPULATION // (1 if target.cost < CHEAP else 2)
        if target.relies_on_own_moves:
            usual = min(usual, max(OWN_MOVES_NUMBERS // target.dimension, FEWEST_FOR_OWN_MOVES))
        else:
            usual = max(usual, min(PER_PARAMETER * target.dimension, MOST_FOR_FITTING))
        return self.particles or max(
            usual,
            PER_BRANCH * len(target.branches.owners),
            min(self.draws // DRAWS_PER_PARTICLE, LARGEST_POPULATION),
        )

    def rough_steps(self, target: Target) -> float:
        """Return the moves between kept particles beyond which a first attempt does not try.

        A model that needs more is better served by a second attempt, with proposals fitted on the
        draws of all chains. That is no cure for noise.
        """
        may_gain = target.dimension <= MOST_REFITTED and not target.is_noisy
        is_reviewed = may_gain and self.draws != ENDLESS
        return self.effort * (ROUGH_STEPS + 2 * target.dimension) if is_reviewed else np.inf

    def most_steps(self, target: Target) -> int:
        """Return the cap on the moves between kept particles."""
        allowed = STEPS_ALLOWED + STEPS_PER_PARAMETER * target.dimension
        return self.max_steps or int(self.effort * allowed) + 1


class Context(NamedTuple):
    """What a stage works with, besides the chain's state."""

    target: Target
    settings: Settings
    rng: np.random.Generator
    #: Runs a job, wherever the caller likes.
    run: Runner
