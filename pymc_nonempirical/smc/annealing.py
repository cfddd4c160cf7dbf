"""Taking the particles to the next level: choose it, reweight, resample, move.

A chain is two islands of particles that never mix. Each is moved by proposals fitted on the other,
because proposals fitted on the particles that they move bias the evidence. Annealing is waste-free
(Dau and Chopin 2022): a few particles are resampled, and several points of each one's walk are
kept.
"""

from dataclasses import replace
from math import ceil

import numpy as np

from pymc_nonempirical.smc import branches, schedule
from pymc_nonempirical.smc.boost_bias import boost_bias
from pymc_nonempirical.smc.evidence import RunningEvidence
from pymc_nonempirical.smc.failures import NO_SURVIVORS, cannot_finish
from pymc_nonempirical.smc.history import Mixing
from pymc_nonempirical.smc.jobs import Job, walker_seeds
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.mutation import ANNEALING_SPACING, RECORDS, Plan, move_islands
from pymc_nonempirical.smc.particles import meet_constraints
from pymc_nonempirical.smc.reference import reference_draws
from pymc_nonempirical.smc.resampling import effective_size, relative_weights, resample
from pymc_nonempirical.smc.settings import Context
from pymc_nonempirical.smc.state import Phase, Population, State

# Particles that are still this correlated with their start are moved again at the same level.
UNMIXED = 0.55
# The way left to a temperature of 1 shrinks to this share, until so little misfit is left.
APPROACH, LAST_MISFIT = 0.55, 1.5
# Beyond this temperature, a step that the misfit has cut short leads to mass that the particles do
# not show yet. They get this many autocorrelation times to find it.
NEAR_THE_END, SEEKING_SPACING = 0.8, 3.0
# The effective sample size of freshly moved particles, as a share of their number.
EFFICIENCY = 0.6
# An island that keeps less than this share of the effective size that was aimed at has too few.
TOO_FEW = 0.25
# On a plateau the population grows by this factor at a time. It may always grow 16-fold, and
# further while a stage takes under 3 seconds, in microseconds, and holds under 4 million numbers.
GROWTH, SURE_GROWTH, MOST_MICROSECONDS, MOST_NUMBERS = 4, 16, 3e6, 4e6


def population_size(context: Context) -> int:
    """Return the number of particles to anneal, in two islands of whole walks."""
    return 2 * RECORDS * ceil(context.settings.population(context.target) / (2 * RECORDS))


def first_size(context: Context, state: State) -> int:
    """Return the number of particles to start from.

    A draw from the reference costs far less than a trajectory, and many allow a bold first step.
    """
    size = population_size(context)
    if not (context.target.relies_on_gradient and len(state.attempt.reference)):
        return size
    return size * int(np.clip(MOST_NUMBERS / context.target.width / size, 1, SURE_GROWTH))


def draw_prior(context: Context, state: State, count: int) -> State:
    """Replace the particles by independent draws from the prior, or else the reference."""
    (target, _, rng, run), reference = context, state.attempt.reference
    job = Job("draw", state.level, walker_seeds(rng, count), target.particle)
    if len(reference):
        starts = reference_draws(reference, count, target.dimension, rng)
        job = replace(job, kind="evaluate", starts=starts)
    outcome = run(job)
    population = Population.unrelated(outcome.results, state.level)
    evidence = RunningEvidence.initial(count)
    return state.after(
        target, [outcome], phase=Phase.PRIOR, population=population, evidence=evidence
    )


def anneal(context: Context, state: State) -> State:
    """Go to the next level, or stay at this one if the particles are not fit to leave it."""
    size = population_size(context)
    if not state.tuning.is_mixed:
        return _resample_and_move(context, state, state.level, size)
    level = pace_by_slower_island(context, state, _next_level(context, state, state.tempered))
    survivors = _effective_sizes(state, level).min()
    if survivors < _enough(context):
        if larger := size_for_a_plateau(context, state):
            if state.phase == Phase.PRIOR:
                return draw_prior(context, state, larger)
            return _resample_and_move(context, state, state.level, larger)
        if survivors < 2:
            return anneal(context, let_temperature_lead(context, state))
    return _resample_and_move(context, state, level, size)


def pace_by_slower_island(context: Context, state: State, level: Level) -> Level:
    """Return a gentler level if this one suits one island and would wipe out the other."""
    sizes, enough = _effective_sizes(state, level), _enough(context)
    if not sizes.min() < enough <= sizes.max() / 2:
        return level
    gentler = _next_level(context, state, np.split(state.tempered, 2)[sizes.argmin()])
    return gentler if _effective_sizes(state, gentler).min() >= enough else level


def size_for_a_plateau(context: Context, state: State) -> int | None:
    """Return a larger population, to find more of what lies beyond a steep step, if affordable."""
    target, larger = context.target, GROWTH * len(state.particles)
    steps = 1 if state.phase == Phase.PRIOR else state.tuning.autocorrelation_time
    affordable = min(MOST_MICROSECONDS / (target.cost * steps), MOST_NUMBERS / target.width)
    return larger if larger <= max(affordable, SURE_GROWTH * population_size(context)) else None


def let_temperature_lead(context: Context, state: State) -> State:
    """Hold thresholds that find no way down, since the data may lead the particles to one."""
    level = state.level
    if level.temperature == 1 or state.tuning.thresholds_wait or not level.thresholds.any():
        reason = NO_SURVIVORS.format(count=len(state.particles))
        raise cannot_finish(context.target, state.population, reason)
    return replace(state, tuning=replace(state.tuning, thresholds_wait=True))


def _resample_and_move(context: Context, state: State, level: Level, size: int) -> State:
    before = state.population
    log_weights = _log_weights(state, level)
    weights = np.array([relative_weights(island) for island in log_weights])
    first, second = (resample(island, size // RECORDS // 2, context.rng) for island in weights)
    picked = np.concatenate([first, second + weights.shape[1]])
    is_seeking = NEAR_THE_END < level.temperature == _highest_temperature(state) < 1
    spacing = SEEKING_SPACING if is_seeking else ANNEALING_SPACING
    plan = Plan(level, before.particles[picked], RECORDS, spacing, weights, EFFICIENCY)
    moved = move_islands(context, state, plan)

    parents, correlation = picked // before.walks.shape[1], moved.autocorrelation.end_to_end
    is_mixed = correlation < UNMIXED ** min(context.settings.effort, 1) or moved.is_at_limit
    evidence = state.evidence.corrected(boost_bias(before, log_weights, level))
    by_walker = log_weights.reshape(2, -1, before.walks.shape[1])
    return state.after(
        context.target,
        moved.outcomes,
        Mixing(moved.steps, correlation, moved.capped),
        phase=Phase.ANNEALING,
        population=Population(moved.walks, level, before.ancestors[parents], parents),
        tuning=replace(moved.tuning, is_mixed=is_mixed),
        evidence=evidence.reweighted(by_walker, before.parents),
    )


def _next_level(context: Context, state: State, particles: np.ndarray) -> Level:
    level, keep = state.level, context.settings.share_kept
    surplus = first_size(context, state) / population_size(context)
    if state.phase == Phase.PRIOR and surplus > 1:
        keep /= surplus
        # Trajectories are at their best between the true walls, so go there first if possible.
        if not level.branching and meet_constraints(particles).mean() > keep / schedule.MOST_KEPT:
            level = level._replace(thresholds=context.target.final_level().thresholds)
    highest = _highest_temperature(state)
    if state.tuning.thresholds_wait and level.temperature < 1:
        fit, wanted = particles["log_likelihood"], keep * len(particles)
        temperature = schedule.raise_temperature(fit, level.temperature, wanted)
        return level._replace(temperature=min(temperature, highest))
    if level.branching:
        return branches.next_level(context.target, particles, level, keep, highest)
    reached = schedule.next_level(particles, level, keep, highest)
    return schedule.in_step(reached, level, context.target.leeway)


def _highest_temperature(state: State) -> float:
    """Return how far the next step may go, given how the reference misfits the posterior.

    The neck of a funnel gains its mass just short of 1, where no earlier particle could show it.
    """
    left = 1 - state.level.temperature
    return 1.0 if left * state.attempt.misfit <= LAST_MISFIT else 1 - left * APPROACH


def _log_weights(state: State, level: Level) -> np.ndarray:
    """Return the log weights (island, particle) that take the particles to a level."""
    return schedule.log_weights(state.tempered, state.level, level).reshape(2, -1)


def _effective_sizes(state: State, level: Level) -> np.ndarray:
    return np.array([effective_size(relative_weights(w)) for w in _log_weights(state, level)])


def _enough(context: Context) -> float:
    return population_size(context) / 2 * context.settings.share_kept * TOO_FEW
