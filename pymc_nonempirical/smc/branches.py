"""Annealing a model that has alternatives or doubts, without losing a branch that matters.

Each branch has a threshold of its own, cut among its own particles, and is boosted whenever its
share would fall below a floor. Once every branch is met or negligible and the temperature is 1,
the boosts are annealed away, which leaves each branch with its true weight.
"""

from collections.abc import Callable

import numpy as np

from pymc_nonempirical.smc import schedule
from pymc_nonempirical.smc.level import Branching, Level
from pymc_nonempirical.smc.particles import possible
from pymc_nonempirical.smc.resampling import effective_size, relative_weights
from pymc_nonempirical.smc.target import Target

# The branches of a choice keep this share of the particles between them, at the least. With more
# choices than this number, each keeps less, or every particle would be in many rare branches.
RESERVED, FULLY_RESERVED_CHOICES = 0.5, 6
# A boost may multiply the particles of a branch by this much in a stage.
MOST_GROWTH = 5
# A cut keeps between these shares of a branch's particles.
STEEPEST, GENTLEST = 0.1, 0.9
# A branch with less than this share of the mass, even if its doubts all come true, is let go.
# The margin is wide because the mass is estimated from particles that have not yet reached it.
LOG_NEGLIGIBLE = np.log(1e-5)
HALVINGS = 7


def next_level(
    target: Target, particles: np.ndarray, level: Level, keep: float, highest: float
) -> Level:
    """Take a step that keeps about ``keep`` of the sample, with every branch still in it."""
    step = _Step(target, possible(particles), level)
    wanted = keep * len(step.particles)
    is_open, matters = step.open_branches()
    is_settled = (
        level.temperature == 1 and step.meets_every_choice and not step.plain_thresholds.any()
    )
    is_cut = is_open & (matters | (not is_settled))
    is_spent = ~step.inside.any(axis=0) | (is_settled & ~matters)
    if is_settled and not is_cut.any():
        return step.release(wanted)

    # A sharp likelihood would pin the particles outside a choice that none of them meets yet. And
    # it leaps where a doubted statement comes true, which particles on their way there cannot see.
    awaits_a_doubt = (is_open & matters & (target.branches.log_odds > 0)).any()
    is_ready = level.temperature < 1 and step.meets_every_choice and not awaits_a_doubt
    jobs = int(step.plain_thresholds.any()) + int(is_cut.any()) + int(is_ready)
    size = len(step.particles) * keep ** (1 / jobs)
    if step.plain_thresholds.any():
        level, waits = step.cut_constraints(keep ** (1 / jobs))
        is_ready &= not waits
        size *= keep ** (1 / jobs)
    if is_cut.any():
        share = lambda boldness: GENTLEST * (STEEPEST / GENTLEST) ** boldness
        cut = lambda boldness: step.cut_branches(level, is_cut, share(boldness))
        level = step.boldest(
            lambda b: step.balanced(cut(b), is_spent), size if is_ready else wanted
        )
    if is_ready:
        # Steps in temperature may be anything from tiny to whole, so they are sought in logarithms.
        least = step.least_heating(wanted)
        heat = lambda boldness: min(level.temperature + least ** (1 - boldness), highest)
        hotter = lambda boldness: step.balanced(
            level._replace(temperature=heat(boldness)), is_spent
        )
        level = step.boldest(hotter, wanted)
    return level if is_cut.any() or is_ready else step.balanced(level, is_spent)


def effective_thresholds(target: Target, level: Level) -> np.ndarray:
    """Return the thresholds, with those of its nearest branches for a constraint that has any."""
    thresholds, branching = level.thresholds.copy(), level.branching
    if branching:
        nearest, owners = _nearest(branching), target.branches.owners[branching.starts]
        for k in set(owners[owners >= 0]):
            thresholds[k] = nearest[owners == k].sum()
    return thresholds


def _nearest(branching: Branching) -> np.ndarray:
    return np.minimum.reduceat(branching.thresholds, branching.starts)


class _Step:
    """The particles at a level, and the levels that they might go to."""

    def __init__(self, target: Target, particles: np.ndarray, level: Level) -> None:
        self.target, self.particles, self.level = target, particles, level
        self.gaps, branching = np.ascontiguousarray(particles["gaps"]), level.branching
        self.choices, self.log_factors = branching.choices(), branching.log_factors(self.gaps)
        self.inside = np.asfortranarray(self.gaps <= branching.thresholds)
        # A constraint with branches keeps its own threshold open until the branching ends.
        self.is_held = np.isin(np.arange(len(level.thresholds)), target.branches.owners)
        self.meets_every_choice = not _nearest(branching).any()
        self.plain_thresholds = level.thresholds[~self.is_held]
        self._ordered = np.sort(np.where(self.inside, self.gaps, np.inf), axis=0)

    def boldest(self, level_at: Callable[[float], Level], wanted: float) -> Level:
        """Return the last of the levels from 0 to 1 that keeps an effective size, or the first."""
        low, high, best = 0.0, 1.0, None
        for halving in range(HALVINGS):
            middle = (low + high) / 2 if halving else high
            level = level_at(middle)
            if effective_size(relative_weights(self._log_weights(level))) < wanted:
                high = middle
            elif halving:
                low, best = middle, level
            else:
                return level
        return level_at(0.0) if best is None else best

    def open_branches(self) -> tuple[np.ndarray, np.ndarray]:
        """Say which branches still have a way to go, and which are more than negligible here."""
        is_open = (self.level.branching.thresholds > 0) & self.inside.any(axis=0)
        masses = [
            _log_shares(-self.log_factors[:, c], self.inside[:, own])
            for c, own in enumerate(self.choices)
        ]
        could_gain = self.target.branches.log_odds[is_open].sum()
        return is_open, np.concatenate(masses) + could_gain > LOG_NEGLIGIBLE

    def cut_constraints(self, keep: float) -> tuple[Level, bool]:
        """Lower the constraints' own thresholds, and say whether the temperature must wait."""
        thresholds, old = self.level.thresholds.copy(), self.plain_thresholds
        discrepancies = self.particles["discrepancies"][:, ~self.is_held]
        thresholds[~self.is_held] = new = schedule.lower_thresholds(discrepancies, old, keep)
        is_kept, temperature = (discrepancies <= new).all(axis=1), self.level.temperature
        fit = self.particles["log_likelihood"][is_kept]
        waits = schedule.is_slow(old, new)
        if temperature < 1 and not waits:
            step = schedule.raise_temperature(fit, temperature, keep * len(fit)) - temperature
            waits = schedule.pulls_away(discrepancies[is_kept], new, relative_weights(step * fit))
        return self.level._replace(thresholds=thresholds), waits

    def cut_branches(self, level: Level, is_cut: np.ndarray, share: float) -> Level:
        """Cut branches at a quantile of their own particles, or below the worst if ties forbid."""
        thresholds, counts = level.branching.thresholds.copy(), self.inside.sum(axis=0)
        for b in np.flatnonzero(is_cut):
            own = self._ordered[: counts[b], b]
            first_out = np.searchsorted(own, max(own[int(share * (len(own) - 1))], 0), "right")
            if first_out == len(own) and own[-1] > 0:
                first_out = np.searchsorted(own, own[-1])
            if first_out == 0 or own[first_out - 1] <= 0:
                thresholds[b] = 0
            else:
                is_failure = np.isinf(own[first_out])
                thresholds[b] = (
                    own[first_out - 1] if is_failure else np.nextafter(own[first_out], 0)
                )
        return level._replace(branching=level.branching._replace(thresholds=thresholds))

    def least_heating(self, wanted: float) -> float:
        """Return a step in temperature that the particles can take whatever their branches are."""
        fit, temperature = self.particles["log_likelihood"], self.level.temperature
        return max(
            (schedule.raise_temperature(fit, temperature, wanted) - temperature) / 10, 1e-300
        )

    def balanced(self, level: Level, is_spent: np.ndarray) -> Level:
        """Boost each branch just enough to keep its share, one choice after another."""
        branching = level.branching._replace(log_boosts=level.branching.log_boosts.copy())
        log_weights, factors = self._log_weights(level), branching.log_factors(self.gaps)
        alive = log_weights > -np.inf
        # By columns, since NumPy is slow to reduce the few branches of each row.
        inside = np.asfortranarray((self.gaps <= branching.thresholds) & alive[:, None])
        reserved = RESERVED * min(1, FULLY_RESERVED_CHOICES / len(self.choices))
        for c, own in enumerate(self.choices if alive.any() else ()):
            plain = np.subtract(log_weights, factors[:, c], where=alive, out=log_weights.copy())
            masses = _log_shares(plain, inside[:, own])
            floors = np.minimum(reserved / len(masses), MOST_GROWTH * inside[:, own].mean(axis=0))
            with np.errstate(divide="ignore", invalid="ignore"):
                boosts = np.fmax(np.log(floors) - masses, 0)
            # A branch that is let go loses half of its particles in each stage.
            fading = np.minimum(boosts, np.maximum(branching.log_boosts[own] - np.log(2), 0))
            branching.log_boosts[own] = boosts = np.where(is_spent[own], fading, boosts)
            log_weights = plain + np.where(inside[:, own].T, boosts[:, None], -np.inf).max(axis=0)
        return level._replace(branching=branching)

    def release(self, wanted: float) -> Level:
        """Lower the boosts, each by the same amount, and end the branching once they are gone."""
        branching = self.level.branching
        most = max(branching.log_boosts.max(), 1.0)

        def lowered(boldness: float) -> Level:
            if boldness == 1:
                return self.target.final_level()
            drop = (1 - GENTLEST) * (most / (1 - GENTLEST)) ** boldness
            boosts = np.maximum(branching.log_boosts - drop, 0)
            return self.level._replace(branching=branching._replace(log_boosts=boosts))

        is_flat = not branching.log_boosts.any()
        return self.target.final_level() if is_flat else self.boldest(lowered, wanted)

    def _log_weights(self, level: Level) -> np.ndarray:
        return schedule.log_weights(self.particles, self.level, level)


def _log_shares(log_weights: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Return the log of the share of the weight that lies inside each column."""
    masked = np.where(inside.T, log_weights, -np.inf)
    peaks = np.maximum(masked.max(axis=1), -1e300)
    with np.errstate(divide="ignore"):
        within = peaks + np.log(np.exp(masked - peaks[:, None]).sum(axis=1))
    return within - log_weights.max() - np.log(relative_weights(log_weights).sum())
