"""Reaching the posterior of differential equations by many fits, to learn a reference.

Their data often pick out a narrow basin that annealing from the prior would pass by, and that least
squares finds from a few starts in a hundred. So the model is first fitted from many starts. A
population is then spread out from the best fits, and the chains anneal from a density fitted to it.
"""

from dataclasses import replace

import numpy as np

from pymc_nonempirical.errors import CalibrationError
from pymc_nonempirical.smc import least_squares
from pymc_nonempirical.smc.annealing import anneal, draw_prior, population_size
from pymc_nonempirical.smc.evaluation import EVALUATED
from pymc_nonempirical.smc.evidence import RunningEvidence
from pymc_nonempirical.smc.fitting import spread_of
from pymc_nonempirical.smc.jobs import Job, Outcome, walker_seeds
from pymc_nonempirical.smc.particles import positions_of, possible
from pymc_nonempirical.smc.resampling import relative_weights, resample
from pymc_nonempirical.smc.settings import Context
from pymc_nonempirical.smc.stage import stage
from pymc_nonempirical.smc.state import Phase, Population, State

PRIOR_DRAWS = 1000
# The fits may take this many evaluations times the dimension cubed, within these bounds.
PER_CUBE, FEWEST_EVALUATIONS, MOST_EVALUATIONS = 25, 15_000, 400_000
# They run in rounds of this many for each parameter.
ROUND_PER_PARAMETER = 3
# They end early once there are so many, and this share of them lie within some nats of the best.
FEWEST_FITS, UNANIMOUS, AS_GOOD = 100, 0.7, 5.0
# After the first round, this share of the starts are earlier fits with some parameters redrawn.
HOPPING, REDRAWN = 0.4, 0.25
# A start is the best of so many tries, which cost far less than a fit. Every other start from the
# prior is taken as it comes, since a poor one may lead to the best basin.
TRIES = 12
# The fits' solves are this coarse.
COARSENESS = 2
# A typical violation of a constraint counts as a residual of this size. That grows by this factor
# after each round whose best fit breaks the constraint, up to so many times.
PENALTY, PENALTY_GROWTH, MOST_PENALTY = 10.0, 3.0, 1000.0
# Data that narrow the prior by fewer nats than this are better reached by annealing from it.
LEAST_INFORMATION = 12.0
# Laplace's masses are rough, so they are flattened by this power. Fits whose masses lie within this
# many nats may be of one mode, and share a weight.
FLATTENING, SAME_MODE = 0.3, 3.0
# The most steps of a fit, and of one that only finds the shape of the posterior around a particle.
MOST_STEPS, LOCAL_STEPS = 80, 2
# The mixture of those shapes has so many for each parameter, and this reach; see `laplace_mixture`.
SHAPES_PER_PARAMETER, REACH = 5, 0.6
# The population moves until its correlation with the fits is this faint, or for so many stages.
FORGOTTEN, MOST_STAGES = 0.05, 5


class Multistart:
    """The fits of one run. ``outcomes`` holds what they have run."""

    def __init__(self, context: Context) -> None:
        self.context, self.target = context._replace(run=self._run), context.target
        self.outcomes: list[Outcome] = []
        self._runner, self.level = context.run, self.target.prior_level()._replace(temperature=1.0)
        self.prior = draw_prior(self.context, State.initial(self.target), PRIOR_DRAWS)
        self.drawn = positions_of(possible(self.prior.particles))
        self.fits = np.zeros(0, least_squares.fit_type(self.target.particle))
        broken = np.ma.masked_equal(np.ma.masked_invalid(self.prior.particles["discrepancies"]), 0)
        self.penalties = PENALTY / np.array([np.ma.median(each) or 1.0 for each in broken.T])

    def explore(self, hints: np.ndarray) -> State | None:
        """Return a population that roughly follows the posterior, or None to go from the prior."""
        if len(self.drawn) > 1:
            self._fit_all(hints)
        if not len(self.fits):
            return None
        best = self.fits[self._log_masses().argmax()]
        if best["top"]["log_likelihood"] - best["log_mass"] < LEAST_INFORMATION:
            return None
        try:
            return self._spread_out()
        except CalibrationError as error:
            # The constraints may hold only far from the fits.
            if type(error) is not CalibrationError or error.__cause__:
                raise
            return None

    def _fit_all(self, hints: np.ndarray) -> None:
        target, settings = self.context[:2]
        budget = np.clip(PER_CUBE * target.dimension**3, FEWEST_EVALUATIONS, MOST_EVALUATIONS)
        count, most = ROUND_PER_PARAMETER * target.dimension, MOST_PENALTY * self.penalties
        while sum(each.count(EVALUATED) for each in self.outcomes) < settings.effort * budget:
            anchors = self._draw(count)
            given = self._hops(int(HOPPING * count)) if len(self.fits) else hints[:count]
            screened = self._best_of(self._draw((count - len(given)) // 2, TRIES))
            starts = np.vstack([given, screened, anchors[len(given) + len(screened) :]])
            self.fits = np.concatenate([self.fits, self._fit(starts, anchors, MOST_STEPS)])
            if len(self.fits):
                is_broken = self.fits["top"]["discrepancies"][self._log_masses().argmax()] > 0
                self.penalties = np.minimum(self.penalties * PENALTY_GROWTH**is_broken, most)
                heights = self._heights(self.fits["top"])
                share = np.mean(heights > heights.max() - AS_GOOD)
                if share > UNANIMOUS and len(heights) >= settings.effort * FEWEST_FITS:
                    return

    def _fit(self, starts: np.ndarray, anchors: np.ndarray, steps: int) -> np.ndarray:
        """Return the fits that work."""
        job = Job(
            "fit",
            self.level,
            walker_seeds(self.context.rng, len(starts)),
            self.fits.dtype,
            np.hstack([starts, anchors]),
            steps=(1 + steps) * (1 + self.target.dimension),
            table=np.append(spread_of(np.sort(self.drawn, axis=0)), self.penalties),
            coarseness=COARSENESS,
        )
        found = self._run(job).results[:, 0]
        return found[np.isfinite(found["log_mass"] + found["top"]["discrepancies"].sum(axis=1))]

    def _draw(self, *shape: int) -> np.ndarray:
        """Return positions whose coordinates each follow the prior."""
        dimension = self.target.dimension
        rows = self.context.rng.integers(len(self.drawn), size=(*shape, dimension))
        return self.drawn[rows, np.arange(dimension)]

    def _best_of(self, tries: np.ndarray) -> np.ndarray:
        """Return the position that fits best in each row of (start, try, coordinate)."""
        positions = tries.reshape(-1, self.target.dimension)
        heights = self._heights(self._evaluate(positions, COARSENESS)).reshape(tries.shape[:2])
        return tries[np.arange(len(tries)), heights.argmax(axis=1)]

    def _hops(self, count: int) -> np.ndarray:
        """Return some good fits, each with a few coordinates redrawn."""
        rng, tops = self.context.rng, self.fits["top"]
        # The closest fits may lead to a basin whose mass Laplace's approximation does not show.
        weights = _by_mode(self._heights(tops)) + _by_mode(self._log_masses())
        parents = tops["position"][resample(weights, count, rng), None]
        chances = rng.random(parents.shape)
        is_redrawn = chances <= np.maximum(REDRAWN, chances.min(axis=-1, keepdims=True))
        return self._best_of(np.where(is_redrawn, self._draw(count, TRIES), parents))

    def _spread_out(self) -> State:
        """Move particles from the fits until they forget those, and bring in the constraints."""
        (target, _, rng, _), size = self.context, population_size(self.context)
        picked = rng.permutation(resample(_by_mode(self._log_masses()), size, rng))
        found = self._evaluate(positions_of(self.fits["top"][picked]))
        state = replace(
            State.initial(target),
            phase=Phase.ANNEALING,
            population=Population.unrelated(found[:, None], self.level),
            evidence=RunningEvidence.initial(size),
        )
        state = anneal(self.context, self._with_shapes(state))
        while not state.level.is_final:
            state = stage(self.context, self._with_shapes(state))
        correlation = state.history.last.correlation
        for _ in range(MOST_STAGES):
            state = anneal(self.context, self._with_shapes(state))
            if (correlation := correlation * state.history.last.correlation) < FORGOTTEN:
                break
        return self._with_shapes(state)

    def _with_shapes(self, state: State) -> State:
        """Give the moves the shape of the posterior around some of the particles."""
        target, _, rng, _ = self.context
        count = SHAPES_PER_PARAMETER * target.dimension
        points = rng.choice(positions_of(state.particles), count)
        if not len(fits := self._fit(points, points, LOCAL_STEPS)):
            raise CalibrationError("The model fails around its fits.")
        shapes = least_squares.laplace_mixture(fits, self.drawn, target.bounded, REACH)
        return replace(state, attempt=replace(state.attempt, shapes=shapes))

    def _penalty(self, particles: np.ndarray) -> np.ndarray:
        broken = np.minimum(particles["discrepancies"], least_squares.LARGEST / self.penalties)
        return np.square(self.penalties * broken).sum(axis=1) / 2

    def _heights(self, particles: np.ndarray) -> np.ndarray:
        return particles["log_likelihood"] - self._penalty(particles)

    def _log_masses(self) -> np.ndarray:
        return self.fits["log_mass"] - self._penalty(self.fits["top"])

    def _evaluate(self, positions: np.ndarray, coarseness: int = 0) -> np.ndarray:
        seeds = walker_seeds(self.context.rng, len(positions))
        job = Job(
            "evaluate", self.level, seeds, self.target.particle, positions, coarseness=coarseness
        )
        return self._run(job).results[:, 0]

    def _run(self, job: Job) -> Outcome:
        self.outcomes.append(outcome := self._runner(job))
        return outcome


def _by_mode(log_masses: np.ndarray) -> np.ndarray:
    """Return shares for some fits that do not depend on how often each mode was found."""
    bins = (log_masses.max() - log_masses) // SAME_MODE
    _, which, counts = np.unique(bins, return_inverse=True, return_counts=True)
    weights = relative_weights(FLATTENING * log_masses) / counts[which]
    return weights / weights.sum()
