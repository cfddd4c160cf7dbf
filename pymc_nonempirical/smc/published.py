"""The two published algorithms, on the same schedule, weights and walkers as the default.

``"smc-features"`` is section S.3 of Vollert et al. (2025), and ``"smc-eem"`` is Algorithms S1 and
S2 of Vollert, Drovandi and Adams (2024). Both pool the discrepancies, fit a Gaussian random walk
on the particles that it moves, and make enough moves for each particle to move once.
"""

from dataclasses import replace
from math import ceil

import numpy as np

from pymc_nonempirical.smc import schedule
from pymc_nonempirical.smc.autocorrelation import measure_autocorrelation
from pymc_nonempirical.smc.evaluation import ACCEPTED, PROPOSED
from pymc_nonempirical.smc.evidence import log_mean_exp
from pymc_nonempirical.smc.failures import NO_SURVIVORS, cannot_finish
from pymc_nonempirical.smc.history import Mixing
from pymc_nonempirical.smc.jobs import Job, Outcome, walker_seeds
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.moves.generic import RANDOM_WALK
from pymc_nonempirical.smc.moves.interface import TrainingSet
from pymc_nonempirical.smc.moves.mixture import fit_proposals
from pymc_nonempirical.smc.particles import as_rows, positions_of, possible
from pymc_nonempirical.smc.resampling import effective_size, relative_weights, resample
from pymc_nonempirical.smc.settings import Context
from pymc_nonempirical.smc.state import Phase, Population, State

# The papers' settings.
FIRST_TRIAL_STEPS, CHANCE_OF_NEVER_MOVING, LEAST_EFFECTIVE_SHARE = 10, 0.01, 0.3
# They set no cap on the moves. This one ends a stage in which none is accepted.
MOST_STEPS = 100_000


def published_stage(context: Context, state: State) -> State:
    """Reweight, resample and move, as published."""
    (target, settings, rng, run), before = context, state.particles
    level = _next_level(state, settings.share_kept)
    log_weights = schedule.log_weights(before, state.level, level)
    weights = relative_weights(log_weights)
    if np.count_nonzero(weights) < 2:
        raise cannot_finish(target, state.population, NO_SURVIVORS.format(count=len(before)))

    kept = np.flatnonzero(weights) if settings.preset == "smc-eem" else np.empty(0, int)
    if len(kept) == len(before):
        kept = kept[:0]
    picked = np.concatenate([kept, resample(weights, len(before) - len(kept), rng)])
    particles = before[picked]
    moving, points = particles[len(kept) :], positions_of(particles[: len(kept) or None])
    proposals = (fit_proposals([RANDOM_WALK], TrainingSet(points, len(points), level), np.ones(1)),)

    def move(steps: int) -> Outcome:
        seeds, rows = walker_seeds(rng, len(moving)), as_rows(moving.copy())
        outcome = run(Job("walk", level, seeds, target.particle, rows, 1, steps, proposals))
        moving[:] = outcome.results[:, 0]
        return outcome

    # The tuning's autocorrelation time holds the number of moves that the last stage needed.
    most, tuning = settings.max_steps or MOST_STEPS, state.tuning
    is_first = state.phase == Phase.PRIOR
    trial = min(FIRST_TRIAL_STEPS if is_first else ceil(tuning.autocorrelation_time / 2), most)
    outcomes = [move(trial)]
    acceptance = (outcomes[0].count(ACCEPTED) + 0.5) / (outcomes[0].count(PROPOSED) + 1)
    needed = ceil(np.log(CHANCE_OF_NEVER_MOVING) / np.log1p(-acceptance))
    steps = max(trial, min(needed, most))
    if steps > trial:
        outcomes.append(move(steps - trial))

    walks = np.stack([before[picked][len(kept) :], moving], axis=1)
    correlation = (
        measure_autocorrelation(walks, steps, True).end_to_end if len(walks) > 3 else np.nan
    )
    evidence = replace(
        state.evidence,
        log_z=state.evidence.log_z + log_mean_exp(log_weights),
        variance=state.evidence.variance + 1 / effective_size(weights) - 1 / len(before),
    )
    return state.after(
        target,
        outcomes,
        Mixing(steps, correlation, needed > most),
        phase=Phase.DONE if level.is_final else Phase.ANNEALING,
        population=Population(
            particles[:, None], level, state.population.ancestors[picked], picked
        ),
        tuning=replace(tuning, autocorrelation_time=float(min(needed, most))),
        evidence=evidence,
    )


def _next_level(state: State, keep: float) -> Level:
    particles, (temperature, thresholds) = possible(state.particles), state.level[:2]
    total = particles["discrepancies"].sum(axis=1, keepdims=True)
    threshold = schedule.lower_thresholds(total, thresholds[:1], keep)
    level = Level(temperature, np.repeat(threshold, len(thresholds)), pooled=True)
    if temperature == 1:
        return level
    fit = particles["log_likelihood"][level.admits(particles["discrepancies"])]
    wanted = LEAST_EFFECTIVE_SHARE * len(particles)
    return level._replace(temperature=schedule.raise_temperature(fit, temperature, wanted))
