"""One stage of one chain: ``state = stage(target, settings, state, rng, run)``.

A chain is two islands of particles that never mix. Each is moved by proposals fitted on the other,
because proposals fitted on the particles that they move bias the evidence. Annealing is waste-free
(Dau and Chopin 2022): a few particles are resampled, and several points of each one's walk are
kept. At the last level, the walks go on until there are enough draws.
"""

from dataclasses import replace
from math import ceil

import numpy as np

from pymc_nonempirical.smc import evidence, schedule
from pymc_nonempirical.smc.bridging import bridge_islands
from pymc_nonempirical.smc.failures import NO_SURVIVORS, cannot_finish
from pymc_nonempirical.smc.mutation import ANNEALING_SPACING, DRAW_SPACING, Plan, move_islands
from pymc_nonempirical.smc.published import published_stage
from pymc_nonempirical.smc.rejection import by_rejection
from pymc_nonempirical.smc.resampling import effective_size, relative_weights, resample
from pymc_nonempirical.smc.settings import Settings
from pymc_nonempirical.smc.state import ANNEALING, COLLECTING, DONE, State
from pymc_nonempirical.smc.target import Level, Target
from pymc_nonempirical.smc.walkers import Job, Runner, walker_seeds

RECORDS = 4
# Particles that are still this correlated with their start are moved again at the same level.
UNSETTLED = 0.55


def stage(
    target: Target, settings: Settings, state: State, rng: np.random.Generator, run: Runner
) -> State:
    """Advance a chain that is not yet done."""
    if state.stages == 0:
        return _draw_prior(target, state, _whole_islands(settings.population(target)), rng, run)
    if state.phase == ANNEALING and not state.level.is_final:
        if state.stages >= settings.max_stages:
            raise cannot_finish(target, state, f"It took all of `max_stages`={state.stages}")
        if reason := schedule.why_out_of_reach(state.path, target.discrepancies(state.rows)):
            raise cannot_finish(target, state, reason)
    if settings.preset:
        return published_stage(target, settings, state, rng, run)
    if state.phase == ANNEALING and (rejected := by_rejection(target, settings, state, rng, run)):
        return rejected
    if state.phase == ANNEALING and not (
        state.level.is_final and state.settled and state.tally.size
    ):
        return _anneal(target, settings, state, rng, run)
    return _collect(target, settings, state, rng, run)


def _whole_islands(particles: int) -> int:
    return 2 * RECORDS * ceil(particles / (2 * RECORDS))


def _draw_prior(
    target: Target, state: State, count: int, rng: np.random.Generator, run: Runner
) -> State:
    outcome = run(Job("draw", state.level, walker_seeds(rng, count), target.width))
    return state.after(
        target,
        [outcome],
        particles=outcome.rows,
        ancestors=np.arange(count),
        parents=np.arange(count),
        influence=np.zeros(count),
    )


def _anneal(
    target: Target, settings: Settings, state: State, rng: np.random.Generator, run: Runner
) -> State:
    """Go to the next level if the particles are fit to, then resample and move them."""
    size = _whole_islands(settings.population(target))
    level = _next_level(target, settings, state) if state.settled else state.level
    log_weights, sizes = _reweigh(target, state, level)
    enough = size / 2 * settings.share_kept / 4
    if sizes.min() < enough <= sizes.max() / 2 and state.settled:
        # One island has fallen behind, so it sets the pace.
        behind = np.split(state.particles, 2)[sizes.argmin()]
        gentler = _next_level(target, settings, replace(state, particles=behind))
        if _reweigh(target, state, gentler)[1].min() >= enough:
            level = gentler
            log_weights, sizes = _reweigh(target, state, level)
    survivors = sizes.min()

    if survivors < enough and state.settled:
        # A plateau forces a steep step: look harder at this level first.
        steps = state.memory if state.tally.size else 1
        affordable = min(3e6 / (target.cost * steps), 4e6 / target.width)
        if 4 * len(state.rows) <= max(affordable, 16 * size):
            size, level = 4 * len(state.rows), state.level
            if not state.tally.size:
                return _draw_prior(target, state, size, rng, run)
            log_weights = np.zeros((2, len(state.rows) // 2))
        elif survivors < 2:
            if state.temperature == 1 or state.waiting or not state.thresholds.any():
                raise cannot_finish(target, state, NO_SURVIVORS.format(count=len(state.rows)))
            return _anneal(target, settings, replace(state, waiting=True), rng, run)

    weights = np.array([relative_weights(island) for island in log_weights])
    by_walker = weights.reshape(2, -1, state.particles.shape[1])
    influence = np.concatenate([evidence.walker_influence(island) / 2 for island in by_walker])
    picked = _resample_islands(weights, size // RECORDS, rng)
    parents = picked // state.particles.shape[1]
    plan = Plan(level, state.rows[picked], RECORDS, ANNEALING_SPACING, weights, worth=0.6)
    outcome, mixing, changes = move_islands(target, settings, state, plan, rng, run)
    return state.after(
        target,
        [outcome],
        **changes,
        correlation=mixing.end_to_end,
        temperature=level.temperature,
        thresholds=level.thresholds,
        particles=outcome.rows,
        ancestors=state.ancestors[parents],
        parents=parents,
        influence=influence,
        log_z=state.log_z + [evidence.log_mean_exp(island) for island in log_weights],
        variance=state.variance
        + evidence.added_variance(influence, state.parents, state.influence),
        settled=mixing.end_to_end < UNSETTLED ** min(settings.effort, 1) or changes["capped"],
    )


def _reweigh(target: Target, state: State, level: Level) -> tuple[np.ndarray, np.ndarray]:
    """Return each island's log weights at a level, and its effective size."""
    log_weights = schedule.log_weights(target, state.rows, state.level, level).reshape(2, -1)
    return log_weights, np.array([effective_size(relative_weights(w)) for w in log_weights])


def _next_level(target: Target, settings: Settings, state: State) -> Level:
    if state.waiting and state.temperature < 1:
        wanted = settings.share_kept * len(state.rows)
        temperature = schedule.raise_temperature(
            target.log_likelihood(state.rows), state.level, wanted
        )
        return state.level._replace(temperature=temperature)
    return schedule.next_level(target, state.rows, state.level, settings.share_kept)


def _collect(
    target: Target, settings: Settings, state: State, rng: np.random.Generator, run: Runner
) -> State:
    """Extend the walks at the last level, refitting the moves each time the draws quadruple."""
    weights = np.ones((2, len(state.rows) // 2))
    earlier = state.particles if state.phase == COLLECTING else state.particles[:, :0]
    have = earlier.shape[1]
    wanted = max(ceil(settings.draws / len(earlier)), 2)
    records = wanted - have if wanted <= 6 * max(have, 1) else max(3 * have, RECORDS)
    starts = state.particles[:, -1].copy()
    plan = Plan(state.level, starts, records, DRAW_SPACING, weights, worth=0.7 if have else 0.4)
    outcome, mixing, changes = move_islands(target, settings, state, plan, rng, run)
    particles = np.concatenate([earlier, outcome.rows], axis=1) if have else outcome.rows
    finished = have + records == wanted

    outcomes, log_z, variance = [outcome], state.log_z, state.variance
    if finished:
        estimate = evidence.Estimate(state.last.log_z, max(variance, 0.0))
        if target.normalised:
            worth = (1 - mixing.between_records) / (1 + mixing.between_records)
            effort = state.total("evaluations") / 20
            bridged, evaluated = bridge_islands(target, particles, worth, effort, rng, run)
            outcomes.append(evaluated)
            estimate = evidence.combine(estimate, bridged) if bridged else estimate
        log_z, variance = np.array([estimate.log_z]), estimate.variance
    return state.after(
        target,
        outcomes,
        **changes,
        correlation=mixing.between_records,
        phase=DONE if finished else COLLECTING,
        particles=particles,
        log_z=log_z,
        variance=variance,
    )


def _resample_islands(weights: np.ndarray, walkers: int, rng: np.random.Generator) -> np.ndarray:
    first, second = (resample(island, walkers // 2, rng) for island in weights)
    return np.concatenate([first, second + weights.shape[1]])
