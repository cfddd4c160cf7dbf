"""Looking for mass that a finished run has lost.

Scouts try points that differ from the best known one in a few coordinates or in all. Where the
density rises away from that point, a scout has entered another basin, and an optimiser takes it to
the top. Each top gets a density of its own, and importance sampling
from that density weighs it against the draws.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pymc_nonempirical.smc import densities, fitting
from pymc_nonempirical.smc.attempt import Region
from pymc_nonempirical.smc.evaluation import EVALUATED
from pymc_nonempirical.smc.evidence import log_mean_exp
from pymc_nonempirical.smc.jobs import Job, Outcome, walker_seeds
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.optimiser import log_target
from pymc_nonempirical.smc.particles import log_posterior, positions_of, possible
from pymc_nonempirical.smc.resampling import effective_size, relative_weights, resample
from pymc_nonempirical.smc.settings import Context
from pymc_nonempirical.smc.target import Target

# The shares of the search's evaluations that go to scouts, to optimisers and to weighing.
SCOUTING, CLIMBING, WEIGHING = 0.55, 0.25, 0.2
# Scouts take their coordinates from this many prior draws, up to twice as far from the median.
PRIOR_DRAWS, MOST_WIDENING = 500, 2.0
# Up to this share more go beyond the prior draws, if those reach further than normal ones would, in
# standard deviations. They go further by a power of that ratio.
FAR, NORMAL_EXTENT, TAIL_POWER, MOST_REACH = 0.1, 3.2, 8, 1000
# This share of the scouts goes only part of the way, down to a hundredth.
NEARBY, SHORTEST = 0.2, 0.01
# This share of the scouts changes up to three coordinates, with these chances.
SPARSE, SPARSE_CHANCES = 0.4, (1, 0.9, 0.4)
# Among so many scouts at about the same distance, the highest few look back by these shares.
PEERS, LOOKING_BACK, LOOK_BACK = 50, 3, (0.03, 0.1, 0.2, 0.35, 0.5)
# The scouts hold at most this many numbers.
MOST_NUMBERS = 2**21
# An optimiser takes at most this many steps. With SciPy's overhead, each takes some microseconds.
CLIMB_STEPS, STEP_COST = 60, 100
FEWEST_STARTS, MOST_STARTS = 3, 64
# The tops that the draws explain least are weighed first.
FEWEST_WEIGHED, MOST_WEIGHED = 2, 32
# Beyond this dimension, the curvature is measured along the coordinates alone.
MOST_CROSSED = 40
# Draws in each round of importance sampling, before those added for each dimension.
WEIGHED, WEIGHED_PER_DIMENSION, WEIGHING_ROUNDS = 200, 20, 3
# A region is lost if it has this factor more mass than the draws give it, and this share of all.
LOST_FACTOR, LOST_SHARE = 1.2, 1e-3
STANDARD_ERRORS = 3


class Known(NamedTuple):
    """What a run has found."""

    draws: np.ndarray
    #: The table of a density fitted on the draws.
    density: np.ndarray
    log_z: float


def climbing_job(
    target: Target, starts: np.ndarray, scale: np.ndarray, rng: np.random.Generator
) -> Job:
    """Return the job of optimising from each start, given a typical scale of each coordinate."""
    rows, seeds = (
        np.hstack([starts, np.broadcast_to(scale, starts.shape)]),
        walker_seeds(rng, len(starts)),
    )
    steps = CLIMB_STEPS * (1 if target.has_gradient else 1 + target.dimension)
    return Job("climb", target.final_level(), seeds, target.particle, rows, 1, steps)


class Search:
    """One search, which makes about ``budget`` evaluations. ``outcomes`` holds what it has run."""

    def __init__(self, context: Context, known: Known, budget: float) -> None:
        self.context, self.known, self.budget = context, known, budget
        self.outcomes: list[Outcome] = []
        self._positions = positions_of(known.draws)
        self._spread = fitting.spread_of(np.sort(self._positions, axis=0))
        self._log_fit = densities.log_density(known.density, self._positions)

    def lost_regions(self, hints: np.ndarray, anywhere: np.ndarray) -> list[Region]:
        """Search from some positions too. ``anywhere`` holds positions as wide as the prior."""
        target, draws = self.context.target, self.known.draws
        per_step = 1 if target.has_gradient else 1 + target.dimension
        each = CLIMB_STEPS / 2 * (per_step + STEP_COST / (target.cost + 1))
        count = int(np.clip(CLIMBING * self.budget / each, FEWEST_STARTS, MOST_STARTS))
        best = self._climb(self._positions[[log_posterior(draws).argmax()]])
        starts = self._scout(best["position"][0], anywhere, count)
        tops = np.concatenate([best, self._climb(np.vstack([hints, starts]))])
        return list(self._weigh_tops(tops[log_target(tops) > -np.inf]))

    def prior_positions(self) -> np.ndarray:
        """Draw positions from the prior."""
        target, _, rng, _ = self.context
        job = Job("draw", target.final_level(), walker_seeds(rng, PRIOR_DRAWS), target.particle)
        return positions_of(possible(self._run(job)))

    @property
    def evaluations(self) -> int:
        return sum(outcome.count(EVALUATED) for outcome in self.outcomes)

    def _scout(self, best: np.ndarray, anywhere: np.ndarray, count: int) -> np.ndarray:
        """Return starts in other basins, and some from the prior."""
        rng, dimension = self.context.rng, len(best)
        scouts = int(min(SCOUTING * self.budget, MOST_NUMBERS / dimension))
        middle, few = np.median(anywhere, axis=0), int(SPARSE * scouts) + 1
        widened = middle + (anywhere - middle) * rng.uniform(1, MOST_WIDENING, (len(anywhere), 1))
        rows = lambda *size: rng.integers(len(anywhere), size=size)
        whole = widened[rows(scouts - few + 1, dimension), np.arange(dimension)] - best
        sparse, changed = np.zeros((few, dimension)), rng.integers(dimension, size=(3, few))
        for chance, columns in zip(SPARSE_CHANCES, changed, strict=True):
            kick = anywhere[rows(few), columns] - best[columns]
            sparse[np.arange(few), columns] = kick * (rng.random(few) < chance)
        steps = np.vstack([whole, sparse, self._far_steps(best, anywhere - middle, scouts)])
        steps *= SHORTEST ** np.maximum(1 - rng.random((len(steps), 1)) / NEARBY, 0)

        there = log_target(self._evaluate(best + steps))
        by_distance = np.argsort(np.square(steps / self._spread).sum(axis=1))
        peers = by_distance[: len(steps) // PEERS * PEERS].reshape(-1, PEERS)
        highest = np.take_along_axis(peers, np.argsort(-there[peers])[:, :LOOKING_BACK], 1).ravel()
        highest = highest[there[highest] > -np.inf]
        rays = best + steps[highest] * (1 - np.array([0, *LOOK_BACK]))[:, None, None]
        nearer = log_target(self._evaluate(np.concatenate(rays[1:])))
        heights = np.vstack([there[highest], nearer.reshape(len(LOOK_BACK), len(highest))])
        rises = heights[:-1] > heights[1:]
        found, there = rays[:-1][rises], heights[:-1][rises]
        log_fit = densities.log_density(self.known.density, found)
        surprise, usual = there - log_fit, log_posterior(self.known.draws) - self._log_fit
        is_new = (log_fit < np.nanmin(self._log_fit)) | (surprise > np.nanmax(usual))
        chosen = self._apart(found[is_new][np.argsort(-surprise[is_new])], count * 2 // 3)
        return np.vstack([chosen, anywhere[: count - len(chosen)]])

    def _far_steps(self, best: np.ndarray, offsets: np.ndarray, scouts: int) -> np.ndarray:
        """Step in one coordinate beyond all prior draws, where a heavy tail may hold a mode."""
        target, _, rng, _ = self.context
        extents = np.abs(offsets).max(axis=0)
        tails = extents / fitting.spread_of(np.sort(offsets, axis=0)) / NORMAL_EXTENT
        heavy = np.flatnonzero((tails > 1) & ~np.array(target.bounded or False))
        columns = np.repeat(heavy, int(FAR * scouts) // len(best))
        reach = np.minimum(MOST_WIDENING * tails[columns] ** TAIL_POWER, MOST_REACH)
        lengths = extents[columns] * reach ** rng.random(len(columns))
        steps = np.zeros((len(columns), len(best)))
        steps[np.arange(len(columns)), columns] = rng.choice([-1, 1], len(columns)) * lengths
        return steps

    def _apart(self, points: np.ndarray, count: int) -> np.ndarray:
        """Return the first few points that are further apart than the draws' spread."""
        chosen: list[np.ndarray] = []
        while len(points) and len(chosen) < count:
            chosen.append(points[0])
            points = points[np.abs((points - points[0]) / self._spread).max(axis=1) > 1]
        return np.reshape(chosen, (-1, len(self._spread)))

    def _climb(self, starts: np.ndarray) -> np.ndarray:
        return self._run(climbing_job(self.context.target, starts, self._spread, self.context.rng))

    def _weigh_tops(self, tops: np.ndarray) -> Iterator[Region]:
        log_fit = densities.log_density(self.known.density, positions_of(tops))
        tops, before = tops[np.argsort(log_fit - log_posterior(tops))], self.evaluations
        for weighed in range(MOST_WEIGHED):
            is_spent = self.evaluations - before > WEIGHING * self.budget
            if not len(tops) or (is_spent and weighed >= FEWEST_WEIGHED):
                return
            density = self._laplace(tops[0])
            # Tops as probable under this density as its own draws are the same top.
            own = densities.draw_from(density, 50, len(self._spread), self.context.rng)
            typical = np.median(densities.log_density(density, own))
            tops = tops[1:][densities.log_density(density, positions_of(tops[1:])) < typical]
            if region := self._weigh(density):
                yield region

    def _laplace(self, top: np.ndarray) -> np.ndarray:
        """Return a density with the curvature at a top, by differences over about its own width."""
        position, height, widths = top["position"], log_posterior(top), self._spread / 10
        dimension, level = len(position), self.context.target.prior_level()

        def drops(steps: np.ndarray) -> np.ndarray:
            both = self._evaluate(position + np.vstack([steps, -steps]), level)
            return np.minimum(2 * height - log_posterior(both).reshape(2, -1).sum(axis=0), 1e4)

        for _ in range(4):
            widths = widths / np.sqrt(np.maximum(drops(np.diag(widths)), 0.05))
        precision = np.eye(dimension)
        if 1 < dimension <= MOST_CROSSED:
            i, j = np.triu_indices(dimension)
            pairs = drops((precision[i] + precision[j]) * widths / 2)
            singles = pairs[i == j]
            precision[i, j] = precision[j, i] = 2 * pairs - (singles[i] + singles[j]) / 2
        curvatures, directions = np.linalg.eigh(precision)
        noise = self.context.rng.standard_normal((WEIGHED + 50 * dimension, dimension))
        offsets = (noise / np.sqrt(np.maximum(np.abs(curvatures), 1e-4))) @ directions.T
        return fitting.fit_mixture(position + offsets * widths, len(noise), 0)

    def _weigh(self, density: np.ndarray) -> Region | None:
        """Compare two estimates of the mass where a density is above that of the draws."""
        rng, dimension = self.context.rng, len(self._spread)
        count = WEIGHED + WEIGHED_PER_DIMENSION * dimension
        for rounds_left in reversed(range(WEIGHING_ROUNDS)):
            points = densities.draw_from(density, count, dimension, rng)
            own = densities.log_density(density, points)
            log_weights = log_target(self._evaluate(points)) - own - self.known.log_z
            log_weights[own < densities.log_density(self.known.density, points)] = -np.inf
            if not (log_weights > -np.inf).any():
                return None
            weights = relative_weights(log_weights)
            if effective_size(weights) > count / 5 or not rounds_left:
                break
            # The heaviest weights are cut to that of the rank that leaves enough points for a fit.
            flatter = np.minimum(weights, np.sort(weights)[-count // 8] + 1e-300)
            picked = points[resample(flatter, count, rng)]
            density = fitting.fit_mixture(picked, max(effective_size(flatter), 2), 0)

        share = np.mean(densities.log_density(density, self._positions) > self._log_fit)
        error = np.sqrt(1 / effective_size(weights) - 1 / count + 1e-12)
        # However noisy, an unbiased estimate is seldom ten times too high.
        log_mass = log_mean_exp(log_weights)
        log_least = log_mass + np.log(max(1 - STANDARD_ERRORS * error, 0.1))
        # A region may hold no draw by chance, so the noise is never less than that of one.
        noise = STANDARD_ERRORS * np.sqrt(share * len(self._positions) + 1) / len(self._positions)
        if log_least < np.log(LOST_FACTOR * share + noise + LOST_SHARE):
            return None
        return Region(density, log_mass + np.log1p(-share * np.exp(-log_mass)))

    def _evaluate(self, positions: np.ndarray, level: Level | None = None) -> np.ndarray:
        target, _, rng, _ = self.context
        level, seeds = level or target.final_level(), walker_seeds(rng, len(positions))
        return self._run(Job("evaluate", level, seeds, target.particle, positions))

    def _run(self, job: Job) -> np.ndarray:
        self.outcomes.append(outcome := self.context.run(job))
        return outcome.results[:, 0]
