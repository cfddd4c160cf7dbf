"""The two published algorithms, on the same schedule, weights and walkers as the default.

``"smc-features"`` is section S.3 of Vollert et al. (2025), and ``"smc-eem"`` is Algorithms S1 and
S2 of Vollert, Drovandi and Adams (2024). Both pool the discrepancies, fit a Gaussian random walk
on the particles that it moves, and make enough moves for each particle to move once.
"""

from math import ceil

import numpy as np

from pymc_nonempirical.smc import evidence, schedule
from pymc_nonempirical.smc.failures import NO_SURVIVORS, cannot_finish
from pymc_nonempirical.smc.mixing import measure_mixing
from pymc_nonempirical.smc.moves import RANDOM_WALK, Guide, fit_proposal
from pymc_nonempirical.smc.resampling import effective_size, relative_weights, resample
from pymc_nonempirical.smc.settings import Settings
from pymc_nonempirical.smc.state import ANNEALING, DONE, State
from pymc_nonempirical.smc.target import Level, Target
from pymc_nonempirical.smc.walkers import ACCEPTED, PROPOSED, Job, Outcome, Runner, walker_seeds

FIRST_TRIAL_STEPS = 10
CHANCE_OF_NEVER_MOVING = 0.01
LEAST_EFFECTIVE_SHARE = 0.3


def published_stage(
    target: Target, settings: Settings, state: State, rng: np.random.Generator, run: Runner
) -> State:
    """Reweight, resample and move, as published."""
    rows = state.rows
    level = _next_level(target, settings, state)
    log_weights = schedule.log_weights(target, rows, state.level, level)
    weights = relative_weights(log_weights)
    if np.count_nonzero(weights) < 2:
        raise cannot_finish(target, state, NO_SURVIVORS.format(count=len(rows)))

    kept = np.flatnonzero(weights) if settings.preset == "smc-eem" else np.empty(0, int)
    if len(kept) == len(rows):
        kept = kept[:0]
    picked = np.concatenate([kept, resample(weights, len(rows) - len(kept), rng)])
    particles = rows[picked]
    fitted_on = target.positions(particles[: len(kept) or None])
    proposal = fit_proposal([RANDOM_WALK], Guide(fitted_on, len(fitted_on), level), np.ones(1))

    def move(steps: int) -> Outcome:
        starts = particles[len(kept) :].copy()
        seeds = walker_seeds(rng, len(starts))
        outcome = run(Job("walk", level, seeds, target.width, starts, 1, steps, (proposal,)))
        particles[len(kept) :] = outcome.rows[:, 0]
        return outcome

    most = settings.max_steps or 100_000
    trial = min(ceil(state.memory / 2) if state.stages > 1 else FIRST_TRIAL_STEPS, most)
    outcomes = [move(trial)]
    acceptance = (outcomes[0].count(ACCEPTED) + 0.5) / (outcomes[0].count(PROPOSED) + 1)
    needed = ceil(np.log(CHANCE_OF_NEVER_MOVING) / np.log1p(-acceptance))
    steps = max(trial, min(needed, most))
    if steps > trial:
        outcomes.append(move(steps - trial))
    return state.after(
        target,
        outcomes,
        steps=steps,
        correlation=measure_mixing(
            target, np.stack([rows[picked], particles], axis=1)[len(kept) :], steps
        ).end_to_end
        if len(rows) - len(kept) > 3
        else np.nan,
        capped=needed > most,
        phase=DONE if level.is_final else ANNEALING,
        temperature=level.temperature,
        thresholds=level.thresholds,
        particles=particles[:, None],
        ancestors=state.ancestors[picked],
        log_z=state.log_z + evidence.log_mean_exp(log_weights),
        variance=state.variance + 1 / effective_size(weights) - 1 / len(rows),
        memory=float(min(needed, most)),
    )


def _next_level(target: Target, settings: Settings, state: State) -> Level:
    rows = state.rows[target.log_prior(state.rows) > -np.inf]
    discrepancies = target.discrepancies(rows)
    pooled = Level(state.temperature, state.thresholds[:1])
    total = discrepancies.sum(axis=1, keepdims=True)
    threshold = schedule.lower_thresholds(total, pooled, settings.share_kept)
    level = Level(state.temperature, np.repeat(threshold, len(target.constraints)), pooled=True)
    if level.temperature == 1:
        return level
    log_likelihood = target.log_likelihood(rows)[level.admits(discrepancies)]
    wanted = LEAST_EFFECTIVE_SHARE * len(rows)
    return level._replace(temperature=schedule.raise_temperature(log_likelihood, level, wanted))
