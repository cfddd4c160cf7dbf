"""Reaching the posterior of a large model first, to learn a reference and the Hamiltonian moves.

Annealing from the prior takes more stages the more data and parameters there are. So a few walkers
go straight to the posterior, inside the walls, and adapt there as NUTS does in its warm-up. The
chains then anneal from a density fitted to them. No walker becomes a particle, so nothing is
fitted on the particles that it moves.
"""

from typing import NamedTuple

import numpy as np

from pymc_nonempirical.smc import tangents
from pymc_nonempirical.smc.adaptation import record_type
from pymc_nonempirical.smc.fitting import spread_of
from pymc_nonempirical.smc.gaussian_fit import Gaussian, fit_gaussian
from pymc_nonempirical.smc.improper import check_for_runaways
from pymc_nonempirical.smc.jobs import Job, Outcome, walker_seeds
from pymc_nonempirical.smc.level import Branching, Level
from pymc_nonempirical.smc.moves.hamiltonian import MOST_LEAPFROGS, QUARTER_TURN, dynamics_table
from pymc_nonempirical.smc.particles import as_rows, positions_of, possible
from pymc_nonempirical.smc.settings import Context
from pymc_nonempirical.smc.target import Branches
from pymc_nonempirical.smc.walls import Walls

WALKERS, PRIOR_DRAWS = 8, 32
# The trajectories in each window that learns the scales, and the most steps in each of them.
WARMING = ((8, 8), (8, 16), (10, 32), (14, 64), (20, 128))
# The scales change so much before these first windows that each starts its tuning afresh.
BLIND_WINDOWS, FIRST_STEP = 3, 0.2
# The least duration, in the time that it takes to cross a typical coordinate's spread.
SHORTEST = 1.2
# Among walls, correlation decays with about this power of the duration. A slow decay lengthens the
# trajectories by up to this factor.
DECAY_POWER, MOST_STRETCH = 1.5, 4
# The trajectories that try out a metric, after those that find its step, and the longer of
# the two lags at which their correlation is measured.
TRIAL, SETTLING, LONG_LAG = 24, 8, 8
# A reference is fitted on this many trajectories of each walker, or more in many dimensions.
FEWEST_KEPT, MOST_KEPT = 60, 200
# Walkers that still disagree go on for twice as long, this many times.
MOST_DOUBLINGS = 3
# The variance between the walkers' means, over that within: they agree, or are in other modes.
AGREEING, SEPARATE = 0.6, 4.0
# A walker is left behind if its region has this much less log mass, beyond the noise in that.
BEHIND = 20.0
# Up to this dimension, annealing from the prior can weigh modes that the walkers cannot.
MOST_FROM_PRIOR = 300
# The effective size of the walkers' draws, as a share of their number.
EFFICIENCY = 0.5
# Rough microseconds for each number that a step or a reflection touches.
NUMBER_COST = 0.004


class Explored(NamedTuple):
    """What the walkers learned."""

    points: np.ndarray
    log_densities: np.ndarray
    #: The table of `hamiltonian.trajectory`.
    dynamics: np.ndarray


class Exploration:
    """A few adapting walkers. ``outcomes`` holds what they have run."""

    def __init__(self, context: Context) -> None:
        self.context, self.target = context, context.target
        self.outcomes: list[Outcome] = []
        thresholds = np.full(len(self.target.constraints), np.inf)
        thresholds[self.target.walls.owners] = 0
        self.level = Level(1.0, thresholds, branching=_without_doubts(self.target.branches))
        self.cushioned, self.shortest = self.target.walls, SHORTEST
        self.walkers = np.zeros(WALKERS, record_type(self.target.dimension))

    def explore(self, hints: np.ndarray) -> Explored | None:
        """Return what was learned, or None if annealing from the prior is the better way."""
        target, smooth = self.target, self.target.smooth
        metric = Gaussian.diagonal(smooth, self._start(hints))
        for window, (count, most) in enumerate(WARMING):
            if window < BLIND_WINDOWS:
                self.walkers["step"], self.walkers["duration"] = FIRST_STEP, QUARTER_TURN
            walks = self._walk(metric, count, most)[:, count // 2 :]
            if not (walks["log_density"] > -np.inf).any():
                return None
            metric = Gaussian.diagonal(smooth, _scales(walks, metric))
            self._replace_stragglers(walks)

        self.shortest *= _stretch(walks["position"][..., smooth])
        self._place_cushions(walks)
        count = int(np.clip(target.dimension / 3, FEWEST_KEPT, MOST_KEPT))
        walks = self._try(metric, TRIAL)
        for doubling in range(MOST_DOUBLINGS + 1):
            points = _points(walks)
            fitted = fit_gaussian(points, EFFICIENCY * len(points), smooth)
            # Walkers that disagreed may have been on their way to a region of other scales.
            rescaled = [Gaussian.diagonal(smooth, _scales(walks, metric))] if doubling else []
            metric = self._best_metric(metric, walks, [fitted] * bool(fitted.slopes.nnz) + rescaled)
            walks = self._walk(metric, count << doubling)
            if (disagreement := _disagreement(walks["position"])) < AGREEING:
                break
            self._replace_stragglers(walks)
            self._place_cushions(walks)
        if disagreement > SEPARATE and target.dimension <= MOST_FROM_PRIOR:
            return None
        step, duration = (np.median(walks[name][:, -count // 2 :]) for name in ("step", "duration"))
        dynamics = dynamics_table(target, metric, step, duration, self.cushioned)
        return Explored(_points(walks), walks["log_density"].ravel(), dynamics)

    def enclosing_walls(self, points: np.ndarray) -> Walls:
        """Return flat walls at which a density that is fitted on some points may be cut."""
        if not (walls := self.target.walls).are_curved:
            return walls
        return tangents.enclosing(self._tangents(points), walls.owners, points)

    def _place_cushions(self, walks: np.ndarray) -> None:
        if (walls := self.target.walls).are_curved:
            found = self._tangents(_points(walks))
            self.cushioned = tangents.as_walls(found, walls.owners, self.target.dimension)

    def _tangents(self, points: np.ndarray) -> np.ndarray:
        (*_, rng, run), count = self.context, len(self.target.walls.owners)
        seeds = walker_seeds(rng, 1)
        job = Job("tangents", self.level, seeds, tangents.TANGENT, records=count, table=points)
        return run(job).results[0]

    def _start(self, hints: np.ndarray) -> np.ndarray:
        """Place the walkers at hints, at prior draws and near their middle; return first scales."""
        target, _, rng, run = self.context
        outcome = run(Job("draw", self.level, walker_seeds(rng, PRIOR_DRAWS), target.particle))
        self.outcomes.append(outcome)
        drawn = np.vstack(
            [positions_of(possible(outcome.results[:, 0])), np.zeros(target.dimension)]
        )
        scales = np.minimum(spread_of(np.sort(drawn, axis=0)), 1)
        middle = np.median(drawn, axis=0)
        starts = middle + scales * rng.uniform(-1, 1, (WALKERS, target.dimension))
        given = np.vstack([hints[: WALKERS // 2], drawn[:2]])
        starts[: len(given)] = given
        self.walkers["position"] = starts
        return scales

    def _walk(self, metric: Gaussian, count: int, most: int = MOST_LEAPFROGS) -> np.ndarray:
        target, _, rng, run = self.context
        seeds, starts = walker_seeds(rng, WALKERS), as_rows(self.walkers)
        # Many reflections bend every path, while slow, collective motions still need their time.
        widths = self.walkers["position"].std(axis=0)[metric.order] / metric.scales
        shortest = SHORTEST if metric.slopes.nnz else self.shortest * np.median(widths)
        table = dynamics_table(target, metric, 0, shortest, self.cushioned)
        job = Job("adapt", self.level, seeds, self.walkers.dtype, starts, count, most, table=table)
        self.outcomes.append(outcome := run(job))
        self.walkers = outcome.results[:, -1].copy()
        check_for_runaways(target, self.walkers["position"])
        return outcome.results

    def _try(self, metric: Gaussian, count: int) -> np.ndarray:
        return self._walk(metric, SETTLING + count)[:, SETTLING:]

    def _best_metric(self, metric: Gaussian, walks: np.ndarray, others: list[Gaussian]) -> Gaussian:
        """Try other metrics than that of some walks, and go on with the one that pays best."""
        tried = [(metric, walks)]
        for other in others:
            # A step that is too long shrinks far sooner than one that is too short grows.
            self.walkers["step"] = np.maximum(self.walkers["step"], FIRST_STEP)
            self.walkers["duration"] = QUARTER_TURN
            tried.append((other, self._try(other, TRIAL // 2)))
        variances = np.max([_points(own).var(axis=0) for _, own in tried], axis=0)
        metric, walks = max(tried, key=lambda pair: self._merit(pair[0], pair[1], variances))
        self.walkers[["step", "duration"]] = walks[["step", "duration"]][:, -1]
        return metric

    def _merit(self, metric: Gaussian, walks: np.ndarray, variances: np.ndarray) -> float:
        """Return roughly the independent draws per microsecond, of the slower coordinates."""
        target, smooth = self.target, self.target.smooth
        positions, times = walks["position"][..., smooth], [np.ones(len(smooth))]
        for lag in (1, LONG_LAG):
            jumps = np.square(positions[:, lag:] - positions[:, :-lag]).mean(axis=(0, 1))
            correlations = np.clip(1 - jumps / (2 * variances[smooth] + 1e-300), 0.01, 1 - 1e-9)
            times.append(np.where(correlations > 0.3, -2 * lag / np.log(correlations), 1))
        slowness = np.max(times, axis=0)
        entries = metric.slopes.nnz
        solve = NUMBER_COST * 2 * (target.dimension + entries) if entries else 0
        per_step = target.cost + solve + NUMBER_COST * len(target.walls.owners)
        per_reflection = (
            0.1 + 2 * solve
            if target.walls.matrix is not None
            else 2 * solve + target.dimension / 30
        )
        cost = walks["gradients"].mean() * per_step + walks["reflections"].mean() * per_reflection
        return float(1 / (cost * np.sqrt(np.mean(slowness**2))))

    def _replace_stragglers(self, walks: np.ndarray) -> None:
        """Put copies of the other walkers in place of those in regions of no mass."""
        heights = walks["log_density"]
        with np.errstate(divide="ignore", invalid="ignore"):
            volumes = np.log(walks["position"].std(axis=1)[:, self.target.smooth]).sum(axis=1)
            masses, noise = heights.mean(axis=1) + volumes, np.nanmedian(heights.std(axis=1))
        is_kept = masses >= masses.max() - BEHIND - 4 * noise
        if masses.max() == -np.inf:
            is_kept = heights[:, -1] > -np.inf
        self.walkers[~is_kept] = np.resize(self.walkers[is_kept], (~is_kept).sum())


def _without_doubts(branches: Branches) -> Branching:
    """Return boosts that level the jump at each doubted statement, which would trap a walker."""
    starts, owners, log_odds = branches
    highest = np.repeat(np.maximum.reduceat(log_odds, starts), np.diff(starts, append=len(owners)))
    return Branching(np.where(owners < 0, 0, np.inf), highest - log_odds, starts)


def _points(walks: np.ndarray) -> np.ndarray:
    return walks["position"].reshape(-1, walks["position"].shape[-1])


def _scales(walks: np.ndarray, metric: Gaussian) -> np.ndarray:
    """Estimate each scale from positions and gradients, which takes few draws (as nutpie does)."""
    works = walks[walks["log_density"][:, -1] > -np.inf]
    with np.errstate(all="ignore"):
        ratios = np.sqrt(works["position"].std(axis=1) / works["gradient"].std(axis=1))
        spreads = _points(works).std(axis=0)
    # Inside walls the density may be flat, and then the gradient says nothing.
    scales = np.fmin(np.ma.median(np.ma.masked_invalid(ratios), axis=0).filled(np.inf), 2 * spreads)
    old = np.ones(len(scales))
    old[metric.order] = metric.scales
    return np.where(scales > 0, scales, old / 10)


def _stretch(positions: np.ndarray) -> float:
    """Return the factor on the duration that would halve a typical coordinate's correlation."""
    jumps = np.square(np.diff(positions, axis=1)).mean(axis=(0, 1))
    decay = np.median(jumps / (2 * positions.var(axis=(0, 1)) + 1e-300))
    return float(np.clip((0.5 / (decay + 1e-300)) ** (1 / DECAY_POWER), 1, MOST_STRETCH))


def _disagreement(positions: np.ndarray) -> float:
    within = positions.var(axis=1).mean(axis=0)
    return float(np.max(positions.mean(axis=1).var(axis=0) / (within + 1e-300)))
