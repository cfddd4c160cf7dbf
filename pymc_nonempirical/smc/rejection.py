"""Finishing a chain without a likelihood by drawing from the prior, where that costs less.

Plain rejection evaluates every draw. Screened rejection evaluates each with a chance that a
learned `Screen` sets, and weights the hits by its inverse. Neither has to move particles between
modes, which is what makes annealing slow.
"""

from dataclasses import replace
from math import ceil

import numpy as np
from scipy.optimize import brentq

from pymc_nonempirical.smc import schedule
from pymc_nonempirical.smc.mutation import ANNEALING_SPACING, DRAW_SPACING, cost_of_a_move
from pymc_nonempirical.smc.resampling import effective_size, resample
from pymc_nonempirical.smc.screen import (
    GUESS_COST,
    NO_SCREEN,
    TRAINING_COST,
    Learner,
    Screen,
    chance_of_a_look,
)
from pymc_nonempirical.smc.settings import ENDLESS, Settings
from pymc_nonempirical.smc.state import DONE, State
from pymc_nonempirical.smc.target import Target
from pymc_nonempirical.smc.walkers import EVALUATED, PROPOSED, Job, Outcome, Runner, walker_seeds

# Fewer hits than this say too little about the probability.
FEWEST_HITS = 5
# Moves get slower as the thresholds fall.
SLOWING = 2
MOST_SCREENED_DIMENSIONS = 40
# Evaluations in each round of learning, and the steps of training after it.
ROUNDS = ((3000, 600), (3000, 800), (4000, 1000), (5000, 1500), (8000, 2000), (12_000, 3000))
# The least share of prior draws that is evaluated, and the part of it that is picked blindly.
LEAST_SHARE, BLIND = 0.03, 0.4
# The effective share of the draws at which to stop.
ENOUGH = 0.8


def by_rejection(
    target: Target, settings: Settings, state: State, rng: np.random.Generator, run: Runner
) -> State | None:
    """Return the next state, or None if annealing is expected to cost less."""
    if target.has_likelihood or settings.draws == ENDLESS:
        return None
    count = max(settings.draws, settings.population(target) // 4)
    if tries := _tries_if_plain_wins(target, settings, state):
        return _plain(target, state, count, tries, rng, run)
    if rival := _rival_if_screening_wins(target, settings, state, count):
        return _screened(target, state, count, rival, rng, run)
    return None


def _tries_if_plain_wins(target: Target, settings: Settings, state: State) -> int:
    """Return the prior draws needed per exact draw, or else 0."""
    if state.tally.size:
        if not state.level.is_final:
            return 0
        log_tries = -state.last.log_z
        per_draw = 2 * DRAW_SPACING * state.memory * cost_of_a_move(target, state)
    else:
        log_weights = schedule.log_weights(target, state.rows, state.level, target.final_level())
        hits = np.isfinite(log_weights).sum()
        if hits < FEWEST_HITS:
            return 0
        log_tries = np.log(len(state.rows) / hits)
        annealed = (1 + log_tries) * settings.population(target) / settings.draws
        per_draw = (6 + target.dimension) * (1 + annealed / 4)
    affordable = per_draw / (1 + target.prior_cost / target.cost)
    return ceil(np.exp(log_tries)) if log_tries <= np.log(max(affordable, 1.2)) else 0


def _rival_if_screening_wins(target: Target, settings: Settings, state: State, count: int) -> float:
    """Return what annealing would still cost, in evaluations, or else 0."""
    last = state.last
    suits = state.tally.size and target.dimension <= MOST_SCREENED_DIMENSIONS
    if not suits or state.gave_up_screening or last.constraints_met * last.particles < FEWEST_HITS:
        return 0
    stages = np.log(last.constraints_met) / np.log(settings.share_kept)
    memory = min(SLOWING * settings.effort * state.memory, settings.most_steps(target))
    spacings = ANNEALING_SPACING * stages * last.particles + DRAW_SPACING * count
    annealing = spacings * memory * cost_of_a_move(target, state)

    evaluations, steps = np.sum(ROUNDS, axis=0)
    learning = evaluations / 2 + steps * TRAINING_COST / target.cost
    per_try = 1.5 * LEAST_SHARE + (target.prior_cost + GUESS_COST) / target.cost
    affordable = (annealing - learning) / (count * per_try)
    return annealing if affordable > 0 and np.log(affordable) > -last.log_z_constraints else 0


def _hits_job(
    target: Target, count: int, tries: int, rng: np.random.Generator, screen: Screen | None = None
) -> Job:
    records = ceil(count / 4000)
    seeds, width = walker_seeds(rng, ceil(count / records)), target.width + bool(screen)
    level = target.final_level()
    return Job("reject", level, seeds, width, records=records, steps=tries, screen=screen)


def _finish(
    target: Target,
    state: State,
    outcomes: list[Outcome],
    rows: np.ndarray,
    ancestors: np.ndarray,
    share: float,
    variance: float,
) -> State:
    return state.after(
        target,
        outcomes,
        phase=DONE,
        thresholds=target.final_level().thresholds,
        particles=rows.reshape(-1, 1, target.width),
        ancestors=ancestors,
        log_z=np.log([share]),
        variance=variance,
    )


def _plain(
    target: Target, state: State, count: int, tries: int, rng: np.random.Generator, run: Runner
) -> State:
    """Finish with exact, independent draws."""
    outcome = run(_hits_job(target, count, tries, rng))
    hits = outcome.rows[..., 0].size
    share = (hits - 1) / (outcome.count(PROPOSED) - 1)
    variance = (1 - share) / hits
    return _finish(target, state, [outcome], outcome.rows, np.arange(hits), share, variance)


class _Haul:
    """What screened jobs returned. Each row ends with its chance of having been evaluated."""

    def __init__(self, target: Target, outcomes: list[Outcome]) -> None:
        rows = np.concatenate([o.rows.reshape(-1, target.width + 1) for o in outcomes])
        rows = rows[target.log_prior(rows) > -np.inf]
        self.rows, self.weights = rows[:, :-1], 1 / rows[:, -1]
        self.is_hit = ~target.discrepancies(self.rows).any(axis=1)
        self.hit_weights = self.weights[self.is_hit]
        self.effective = effective_size(self.hit_weights)
        self.tries = sum(outcome.count(PROPOSED) for outcome in outcomes)
        self.evaluations = sum(outcome.count(EVALUATED) for outcome in outcomes)


def _screened(
    target: Target, state: State, count: int, rival: float, rng: np.random.Generator, run: Runner
) -> State:
    """Finish with weighted draws, resampled; or give up, if that would cost more than ``rival``."""
    needed = ENOUGH * count
    outcomes, screen = _learn_screen(target, state, needed, rng, run)
    while (haul := _Haul(target, outcomes)).effective < needed:
        recent = _Haul(target, outcomes[-2:])
        each = recent.evaluations / (recent.effective + 1)
        if each * (needed - haul.effective) > SLOWING * rival:
            return state.after(target, outcomes)
        # The forecast is renewed whenever the hits have tripled.
        wanted = len(haul.hit_weights) * min(needed / (haul.effective + 1) - 1, 2) + count / 30
        outcomes.append(run(_hits_job(target, ceil(wanted), ceil(each), rng, screen)))
    picked = resample(haul.hit_weights, count, rng)
    share, variance = haul.hit_weights.sum() / haul.tries, 1 / haul.effective - 1 / haul.tries
    rows = haul.rows[haul.is_hit][picked]
    return _finish(target, state, outcomes, rows, picked, share, max(variance, 0))


def _learn_screen(
    target: Target, state: State, needed: float, rng: np.random.Generator, run: Runner
) -> tuple[list[Outcome], Screen]:
    """Evaluate ever fewer of the prior's draws, learning from them all which are worth it."""
    outcomes: list[Outcome] = []
    screen, share, learner = NO_SCREEN, 1.0, None
    for evaluations, steps in ROUNDS:
        # Levels admit everything here, so that every discrepancy is computed.
        seeds = walker_seeds(rng, evaluations)
        outcomes.append(
            run(Job("draw", target.prior_level(), seeds, target.width + 1, screen=screen))
        )
        haul, latest = _Haul(target, outcomes), _Haul(target, outcomes[-1:])
        if haul.effective >= needed:
            break
        learner = learner or Learner(target, haul.rows, rng)
        screen = learner.learn(np.vstack([state.rows, haul.rows]), steps)
        # Where the last screen hid many of the hits, the next is no stricter.
        if np.square(latest.hit_weights).sum() <= 3 * latest.hit_weights.sum():
            share = max(share / 2.5, LEAST_SHARE, 3 * haul.hit_weights.sum() / haul.tries)
        screen = _passing(screen, min(share, 0.9), target.positions(latest.rows), latest.weights)
    return outcomes, screen


def _passing(screen: Screen, share: float, positions: np.ndarray, weights: np.ndarray) -> Screen:
    """Set a screen to pass a share of the prior, of which these are weighted draws."""
    guesses, floor = np.maximum(screen.guesses(positions), -1e4), BLIND * share
    surplus = lambda cutoff: (
        np.average(chance_of_a_look(guesses, cutoff, floor), weights=weights) - share
    )
    return replace(screen, cutoff=brentq(surplus, -1e4, 100, xtol=0.01), floor=floor)
