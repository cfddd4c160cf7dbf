"""Moving the two islands, each by proposals fitted on the other."""

from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np

from pymc_nonempirical.smc.autocorrelation import Autocorrelation, measure_autocorrelation
from pymc_nonempirical.smc.coarse_walks import walk
from pymc_nonempirical.smc.jobs import Job, Outcome, walker_seeds
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.moves.generic import moves_for
from pymc_nonempirical.smc.moves.interface import TrainingSet
from pymc_nonempirical.smc.moves.mixture import fit_proposals
from pymc_nonempirical.smc.particles import as_rows
from pymc_nonempirical.smc.resampling import effective_size, resample
from pymc_nonempirical.smc.settings import Context, branching_time
from pymc_nonempirical.smc.state import State
from pymc_nonempirical.smc.tuning import Tuning

# The points of each walk that annealing keeps.
RECORDS = 4
# Moves between kept particles, in autocorrelation times: while annealing, and between draws.
ANNEALING_SPACING, DRAW_SPACING = 0.55, 1.5
# A few combinations are often far slower than any parameter. At each spacing, their time is divided
# by this, which still keeps their correlation under what counts as unmixed. A later attempt has
# cause for doubt, and gives them all their time unless the model brings moves of its own.
SLOWEST_DISCOUNT = {ANNEALING_SPACING: 2, DRAW_SPACING: 3}
# Fitting the proposals may take one part in this many of the time of the moves.
FITTING_THRIFT = 10
# The bounds on the size of a training set, before the points added for each dimension.
FEWEST_POINTS, MOST_POINTS, POINTS_PER_DIMENSION = 300, 4000, 20
# Resampling repeats some points, so their effective size is at most this share of their number.
MOST_EFFICIENCY = 0.8


class Plan(NamedTuple):
    """Who is to move, how far, and what the proposals may be fitted on."""

    level: Level
    starts: np.ndarray
    records: int
    #: Moves between records, in autocorrelation times.
    spacing: float
    #: (island, particle): the weights of the present particles at the level.
    weights: np.ndarray
    #: The effective sample size of those particles, as a share of their number.
    efficiency: float


class Moved(NamedTuple):
    """The records of some walks, and what they showed."""

    #: That of the walks comes first.
    outcomes: list[Outcome]
    autocorrelation: Autocorrelation
    tuning: Tuning
    steps: int
    capped: bool
    #: Whether the walks were as long as they may get.
    is_at_limit: bool

    @property
    def walks(self) -> np.ndarray:
        return self.outcomes[0].results


def move_islands(context: Context, state: State, plan: Plan) -> Moved:
    """Walk for a number of moves that is fixed beforehand, and measure what they achieved."""
    (target, settings, rng, _), (level, starts, records) = context, plan[:3]
    wanted = ceil(settings.effort * plan.spacing * state.tuning.autocorrelation_time)
    steps, moves = min(wanted, settings.most_steps(target)), moves_for(target)
    # Thresholds may stall for want of moves, but a temperature always gets to 1.
    if not (state.attempt.index or level.thresholds.any() or level.branching):
        steps = ceil(min(steps, settings.rough_steps(target)))
    training = training_sets(
        context,
        state.particles,
        plan.weights,
        level,
        plan.efficiency,
        len(starts) * records * steps,
    )
    attempt = state.attempt
    training = [
        replace(each, reference=attempt.reference, dynamics=attempt.dynamics, shapes=attempt.shapes)
        for each in training
    ]
    probabilities = state.tuning.probabilities(target, moves)
    proposals = tuple(fit_proposals(moves, each, probabilities) for each in training)
    seeds, rows = walker_seeds(rng, len(starts)), as_rows(starts)
    job = Job("walk", level, seeds, target.particle, rows, records, steps, proposals)
    outcome, *_ = outcomes = walk(context, replace(job, table=state.attempt.reference))

    walks = np.concatenate([starts[:, None], outcome.results[:, :RECORDS]], axis=1)
    measured = measure_autocorrelation(walks, steps, level.temperature > 0, target.order)
    time = measured.time
    if target.moves or not attempt.index:
        time = max(time / SLOWEST_DISCOUNT.get(plan.spacing, 1), measured.typical_time)
    # Particles seldom pass between the slivers of far branches, and the weights do that for them.
    longest = branching_time(target) if level.branching else np.inf
    tuning = state.tuning.after_moves(outcome.counts, min(time, longest))
    if not level.branching:
        tuning = replace(tuning, longest_time=max(tuning.longest_time, tuning.autocorrelation_time))
    is_at_limit = steps < wanted or state.tuning.autocorrelation_time >= longest
    return Moved(outcomes, measured, tuning, steps * records, steps < wanted, is_at_limit)


def training_sets(
    context: Context,
    particles: np.ndarray,
    weights: np.ndarray,
    level: Level,
    efficiency: float,
    moves: int,
) -> list[TrainingSet]:
    """Return a set for each island, made from the other, to fit proposals for this many moves."""
    target = context.target
    budget = moves * (target.cost + 1) / FITTING_THRIFT
    extra = POINTS_PER_DIMENSION * max(target.dimension, len(target.branches.owners))
    most = int(np.clip(budget / 2, FEWEST_POINTS + extra, MOST_POINTS + extra))
    sets = []
    for island, weight in zip(np.split(particles, 2)[::-1], weights[::-1], strict=True):
        picked = np.flatnonzero(weight)
        if len(picked) > most or np.ptp(weight[picked]) > 0:
            picked = resample(weight, min(len(picked), most), context.rng)
        effective = max(min(efficiency * effective_size(weight), MOST_EFFICIENCY * len(picked)), 2)
        points, gaps = island["position"][picked], island["gaps"][picked]
        sets.append(TrainingSet(points, effective, level, budget, target.bounded, gaps))
    return sets
