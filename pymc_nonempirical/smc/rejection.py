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
from pymc_nonempirical.smc.evaluation import EVALUATED, PROPOSED
from pymc_nonempirical.smc.evidence import Estimate, RunningEvidence
from pymc_nonempirical.smc.jobs import Job, Outcome, walker_seeds
from pymc_nonempirical.smc.mutation import ANNEALING_SPACING, DRAW_SPACING, RECORDS
from pymc_nonempirical.smc.particles import meet_constraints
from pymc_nonempirical.smc.resampling import effective_size, resample
from pymc_nonempirical.smc.screen import (
    GUESS_COST,
    NO_SCREEN,
    TRAINING_COST,
    Learner,
    Screen,
    chance_of_evaluation,
)
from pymc_nonempirical.smc.settings import ENDLESS, Context
from pymc_nonempirical.smc.state import Phase, Population, State

# Fewer hits than this say too little about the probability.
FEWEST_HITS = 5
# Moves get slower as the thresholds fall.
SLOWING = 2
# Plain rejection is always used if it needs no more tries per draw than this.
ALWAYS_AFFORDABLE = 1.2
# Hits are shared among at most this many walkers, since each costs a seed.
MOST_WALKERS = 4000
# Beyond this, the network learns too slowly.
MOST_SCREENED_DIMENSIONS = 40
# Evaluations in each round of learning, and the steps of training after it.
ROUNDS = ((3000, 600), (3000, 800), (4000, 1000), (5000, 1500), (8000, 2000), (12_000, 3000))
# The least share of prior draws that is evaluated, and the part of it that is picked blindly.
LEAST_SHARE, BLIND = 0.03, 0.4
# Each round may cut that share by this factor, to no less than 3 times the share of hits.
TIGHTENING, ROOM_FOR_MISSES = 2.5, 3
# A screen has hidden many hits if their weighted mean weight is above this.
HEAVY = 3
# The effective share of the draws at which to stop.
ENOUGH = 0.8


def by_rejection(context: Context, state: State) -> State | None:
    """Return the next state, or None if annealing is expected to cost less."""
    target, settings = context[:2]
    if target.has_likelihood or settings.draws == ENDLESS or len(state.attempt.reference):
        return None
    count = max(settings.draws, settings.population(target) // RECORDS)
    if tries := _tries_if_plain_wins(context, state):
        return _plain(context, state, count, tries)
    if annealing_cost := _annealing_cost_if_screening_wins(context, state, count):
        return _screened(context, state, count, annealing_cost)
    return None


def _tries_if_plain_wins(context: Context, state: State) -> int:
    """Return the prior draws needed per exact draw, or else 0."""
    (target, settings), tuning = context[:2], state.tuning
    if state.phase == Phase.PRIOR:
        log_weights = schedule.log_weights(state.particles, state.level, target.final_level())
        if (hits := np.isfinite(log_weights).sum()) < FEWEST_HITS:
            return 0
        # No move has been measured yet, so these are the costs typical of easy models.
        log_tries = np.log(len(log_weights) / hits)
        annealed = (1 + log_tries) * settings.population(target) / settings.draws
        per_draw = (6 + target.dimension) * (1 + annealed / RECORDS)
    elif state.level.is_final:
        log_tries = -state.history.last.log_z
        per_draw = 2 * DRAW_SPACING * tuning.autocorrelation_time * tuning.cost_of_a_move(target)
    else:
        return 0
    affordable = max(per_draw / (1 + target.prior_cost / target.cost), ALWAYS_AFFORDABLE)
    return ceil(np.exp(log_tries)) if log_tries <= np.log(affordable) else 0


def _annealing_cost_if_screening_wins(context: Context, state: State, count: int) -> float:
    """Return what annealing would still cost, in evaluations, or else 0."""
    (target, settings), tuning, last = context[:2], state.tuning, state.history.last
    suits = state.phase == Phase.ANNEALING and target.dimension <= MOST_SCREENED_DIMENSIONS
    if not suits or tuning.screening_failed or last.constraints_met * last.particles < FEWEST_HITS:
        return 0
    stages = np.log(last.constraints_met) / np.log(settings.share_kept)
    time = min(SLOWING * settings.effort * tuning.autocorrelation_time, settings.most_steps(target))
    spacings = ANNEALING_SPACING * stages * last.particles + DRAW_SPACING * count
    annealing = spacings * time * tuning.cost_of_a_move(target)

    evaluations, steps = np.sum(ROUNDS, axis=0)
    learning = evaluations / 2 + steps * TRAINING_COST / target.cost
    per_try = 1.5 * LEAST_SHARE + (target.prior_cost + GUESS_COST) / target.cost
    affordable = (annealing - learning) / (count * per_try)
    return annealing if affordable > 0 and np.log(affordable) > -last.log_z_constraints else 0


def _hits(context: Context, count: int, tries: int, screen: Screen | None = None) -> Outcome:
    target, _, rng, run = context
    records, level = ceil(count / MOST_WALKERS), target.final_level()
    seeds = walker_seeds(rng, ceil(count / records))
    returns = _with_chance(target.particle) if screen else target.particle
    return run(Job("reject", level, seeds, returns, records=records, steps=tries, screen=screen))


def _with_chance(particle: np.dtype) -> np.dtype:
    return np.dtype([("particle", particle), ("chance", float)])


def _finish(
    context: Context,
    state: State,
    outcomes: list[Outcome],
    draws: np.ndarray,
    ancestors: np.ndarray,
    estimate: Estimate,
) -> State:
    population = Population(draws[:, None], context.target.final_level(), ancestors, ancestors)
    evidence = RunningEvidence.of(estimate)
    return state.after(
        context.target, outcomes, phase=Phase.DONE, population=population, evidence=evidence
    )


def _plain(context: Context, state: State, count: int, tries: int) -> State:
    """Finish with exact, independent draws."""
    outcome = _hits(context, count, tries)
    hits = outcome.results.reshape(-1)
    share = (len(hits) - 1) / (outcome.count(PROPOSED) - 1)
    estimate = Estimate(np.log(share), (1 - share) / len(hits))
    return _finish(context, state, [outcome], hits, np.arange(len(hits)), estimate)


class _ScreenedSample:
    """The prior draws that screened jobs evaluated, each weighted by the inverse of its chance."""

    def __init__(self, outcomes: list[Outcome]) -> None:
        results = np.concatenate([outcome.results.reshape(-1) for outcome in outcomes])
        results = results[results["particle"]["log_prior"] > -np.inf]
        self.particles, self.weights = results["particle"], 1 / results["chance"]
        self.is_hit = meet_constraints(self.particles)
        self.hit_weights = self.weights[self.is_hit]
        self.effective = effective_size(self.hit_weights)
        self.tries = sum(outcome.count(PROPOSED) for outcome in outcomes)
        self.evaluations = sum(outcome.count(EVALUATED) for outcome in outcomes)


def _screened(context: Context, state: State, count: int, annealing_cost: float) -> State:
    """Finish with weighted draws, resampled; or give up, if annealing would cost far less."""
    needed = ENOUGH * count
    outcomes, screen = _learn_screen(context, state, needed)
    while (sample := _ScreenedSample(outcomes)).effective < needed:
        recent = _ScreenedSample(outcomes[-2:])
        each = recent.evaluations / (recent.effective + 1)
        if each * (needed - sample.effective) > SLOWING * annealing_cost:
            tuning = replace(state.tuning, screening_failed=True)
            return state.after(context.target, outcomes, tuning=tuning)
        # The forecast is renewed whenever the hits have tripled.
        wanted = len(sample.hit_weights) * min(needed / (sample.effective + 1) - 1, 2) + count / 30
        outcomes.append(_hits(context, ceil(wanted), ceil(each), screen))
    picked = resample(sample.hit_weights, count, context.rng)
    variance = max(1 / sample.effective - 1 / sample.tries, 0)
    estimate = Estimate(np.log(sample.hit_weights.sum() / sample.tries), variance)
    return _finish(
        context, state, outcomes, sample.particles[sample.is_hit][picked], picked, estimate
    )


def _learn_screen(context: Context, state: State, needed: float) -> tuple[list[Outcome], Screen]:
    """Evaluate ever fewer of the prior's draws, learning from them all which are likely to hit."""
    target, _, rng, run = context
    outcomes: list[Outcome] = []
    screen, share, learner = NO_SCREEN, 1.0, None
    for evaluations, steps in ROUNDS:
        # The prior's level admits everything, so that every discrepancy is computed.
        seeds, returns = walker_seeds(rng, evaluations), _with_chance(target.particle)
        outcomes.append(run(Job("draw", target.prior_level(), seeds, returns, screen=screen)))
        sample, latest = _ScreenedSample(outcomes), _ScreenedSample(outcomes[-1:])
        if sample.effective >= needed:
            break
        learner = learner or Learner(target, sample.particles, rng)
        screen = learner.learn(np.concatenate([state.particles, sample.particles]), steps)
        if np.square(latest.hit_weights).sum() <= HEAVY * latest.hit_weights.sum():
            hit_share = sample.hit_weights.sum() / sample.tries
            share = max(share / TIGHTENING, LEAST_SHARE, ROOM_FOR_MISSES * hit_share)
        screen = _passing(screen, min(share, 0.9), latest.particles["position"], latest.weights)
    return outcomes, screen


def _passing(screen: Screen, share: float, positions: np.ndarray, weights: np.ndarray) -> Screen:
    """Set a screen to pass a share of the prior, of which these are weighted draws."""
    guesses, floor = np.maximum(screen.guesses(positions), -1e4), BLIND * share
    surplus = lambda cutoff: (
        np.average(chance_of_evaluation(guesses, cutoff, floor), weights=weights) - share
    )
    return replace(screen, cutoff=brentq(surplus, -1e4, 100, xtol=0.01), floor=floor)
