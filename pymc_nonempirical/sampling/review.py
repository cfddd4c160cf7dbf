"""Reviewing finished chains together, and starting them again if the signs say they are wrong."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp

from pymc_nonempirical.diagnostics.precision import evidence_is_spread, precision_of
from pymc_nonempirical.smc.attempt import Attempt, Region, fitted_parts, mixed_reference
from pymc_nonempirical.smc.autocorrelation import scores_of
from pymc_nonempirical.smc.bridging import prior_mass
from pymc_nonempirical.smc.evaluation import EVALUATED
from pymc_nonempirical.smc.evidence import log_mean_exp
from pymc_nonempirical.smc.improper import check_tails
from pymc_nonempirical.smc.jobs import Outcome
from pymc_nonempirical.smc.moves.generic import spaces_for
from pymc_nonempirical.smc.moves.interface import TrainingSet
from pymc_nonempirical.smc.mutation import ANNEALING_SPACING
from pymc_nonempirical.smc.particles import positions_of
from pymc_nonempirical.smc.search import Known, Search
from pymc_nonempirical.smc.settings import Context
from pymc_nonempirical.smc.state import State

# A run makes at most this many attempts, and starts none after this multiple of the first's work.
MOST_ATTEMPTS, MOST_WORK = 5, 8
# The search may take this many microseconds, but between these shares of the first attempt's work.
SEARCH_TIME, LEAST_SEARCH, MOST_SEARCH = 30_000, 0.08, 0.3
# The search fits dense densities, so it stops at this dimension.
MOST_SEARCHED = 120
# Beyond this one, a density is so much higher on its own draws that all else would seem lost.
MOST_SELF_FITTED = 20
# The review looks at about this many draws, which have this share as their effective size.
MOST_DRAWS, EFFICIENCY = 8000, 0.5
# The microseconds that a fit may take in a review that may find nothing.
QUICK_FIT = 3000
# Two estimates of the log evidence clash if they differ by this much and this many standard errors.
LEAST_CLASH, CLASH_ERRORS = 0.2, 3.5
# Islands differ if their means are this many standard deviations apart, beyond doubt.
ISLANDS_APART = 0.1
# Draws that are this correlated have hardly moved.
HARDLY_MOVED = 0.8
# The evidence has settled if an attempt changes its logarithm by less than this.
SETTLED = 0.04


class Signs(NamedTuple):
    """What suggests that an attempt is wrong."""

    regions: list[Region]
    #: By how much the annealed and the bridged evidence differ, if beyond chance, or else 0.
    clash: float
    chains_disagree: bool
    is_unsettled: bool
    is_provisional: bool


def review(context: Context, states: Sequence[State], hints: np.ndarray) -> list[State]:
    """Return the same chains with their attempt marked as final, or else ready for another."""
    target, settings = context[:2]
    if settings.preset or all(state.ended_by_rejection for state in states):
        # Rejection is exact, and the presets are as published.
        return [_ended(state) for state in states]
    thinned = [s.particles[:: 1 + len(states) * len(s.particles) // MOST_DRAWS] for s in states]
    draws = np.stack([part[: min(map(len, thinned))] for part in thinned])
    points, level = positions_of(draws.reshape(-1)), target.final_level()
    training = TrainingSet(points, EFFICIENCY * len(points), level, QUICK_FIT, target.bounded)
    estimates = np.array([state.evidence.estimate for state in states])

    log_z = log_mean_exp(estimates[:, 0])
    outcomes: list[Outcome] = []
    if target.improper:
        outcomes.append(check_tails(context, draws.reshape(-1)))
    log_mass = prior_mass(context, outcomes).log_z
    regions: list[Region] = []
    is_searchable = target.has_likelihood and not target.is_noisy and np.isfinite(log_mass)
    if is_searchable and target.dimension <= MOST_SEARCHED:
        known = _known(context, draws.reshape(-1), training, log_z + log_mass)
        work = sum(_work(states, 0))
        budget = work * np.clip(SEARCH_TIME / target.cost / work, LEAST_SEARCH, MOST_SEARCH)
        search = Search(context, known, budget)
        regions = search.lost_regions(hints, search.prior_positions())
        outcomes += search.outcomes

    gaps = np.array([(state.attempt.gap, state.attempt.gap_variance) for state in states])
    disagree = precision_of(scores_of(draws, True, target.order)).island_spread > ISLANDS_APART
    disagree |= evidence_is_spread(estimates[:, 0], np.sqrt(estimates[:, 1]))
    signs = Signs(
        regions,
        _clash(gaps[~np.isnan(gaps[:, 0])]),
        disagree,
        _is_unsettled(context, states, log_z),
        states[0].attempt.is_provisional,
    )
    index, log_excess = (
        states[0].attempt.index,
        logsumexp([-np.inf, *(r.log_excess for r in regions)]),
    )
    log_lost = float(np.logaddexp(0, log_excess))
    spent = sum(state.history.total("evaluations") for state in states)
    may_go_on = index + 1 < MOST_ATTEMPTS and spent < MOST_WORK * sum(_work(states, 0))
    if any(signs) and may_go_on and not _is_out_of_reach(states) and np.isfinite(log_mass):
        parts = fitted_parts(target, replace(training, budget=np.inf))
        attempt = Attempt(
            index=index + 1,
            reference=mixed_reference(parts, regions, log_mass),
            dynamics=states[0].attempt.dynamics,
            shapes=states[0].attempt.shapes,
            misfit=states[0].attempt.misfit,
            expected=log_z + log_lost,
            is_prepared=True,
            is_provisional=bool(disagree),
        )
        states = [state.restarted(target, attempt) for state in states]
    else:
        change = log_z - states[0].attempt.expected if index and signs.is_unsettled else 0
        error = float(np.linalg.norm([signs.clash, log_lost, change]))
        states = [_ended(state, float(expit(log_excess)), error) for state in states]
    history = states[0].history.charged(sum(outcome.count(EVALUATED) for outcome in outcomes))
    return [replace(states[0], history=history), *states[1:]]


def _known(context: Context, draws: np.ndarray, training: TrainingSet, log_z: float) -> Known:
    """Return some draws with a density that fits them no better than it would fresh ones."""
    if context.target.dimension > MOST_SELF_FITTED and len(draws) > 3:
        half = len(draws) // 2
        training = replace(
            training, points=training.points[:half], effective=training.effective / 2
        )
        draws = draws[half:]
    return Known(draws, training.best_density(spaces_for(context.target), training.points), log_z)


def _is_out_of_reach(states: Sequence[State]) -> bool:
    """Say whether moves that were fitted beforehand still left the draws nearly where they were.

    Another fit would be no better, so the next attempt would take dozens of times as long.
    """
    correlation = np.mean([state.history.last.correlation for state in states])
    return bool(len(states[0].attempt.shapes) and correlation > HARDLY_MOVED)


def _work(states: Sequence[State], attempt: int) -> list[float]:
    return [state.history.total("evaluations", attempt) for state in states]


def _clash(gaps: np.ndarray) -> float:
    """Return the mean of some (gap, variance) if it is beyond chance, or else 0."""
    if not len(gaps):
        return 0.0
    # Annealing is unbiased for the evidence, and not for its logarithm.
    gap, error = -log_mean_exp(-gaps[:, 0]), np.sqrt(gaps[:, 1].mean() / len(gaps))
    return abs(gap) if abs(gap) > max(LEAST_CLASH, CLASH_ERRORS * error) else 0.0


def _is_unsettled(context: Context, states: Sequence[State], log_z: float) -> bool:
    """Say whether an attempt with proposals fitted on these draws might end elsewhere."""
    (target, settings), attempt = context[:2], states[0].attempt
    if attempt.index:
        errors = [state.evidence.estimate.variance for state in states]
        return abs(log_z - attempt.expected) > max(SETTLED, CLASH_ERRORS * np.sqrt(np.mean(errors)))
    time = np.mean([state.tuning.longest_time for state in states])
    is_slow = settings.effort * ANNEALING_SPACING * time > settings.rough_steps(target) / 2
    return bool(is_slow) or any(state.capped_stages for state in states)


def _ended(state: State, lost_share: float = 0.0, shared_error: float = 0.0) -> State:
    attempt = replace(
        state.attempt, is_final=True, lost_share=lost_share, shared_error=shared_error
    )
    return replace(state, attempt=attempt)
