"""Finishing a chain without a likelihood by exact draws from the prior, where that costs less."""

from math import ceil

import numpy as np

from pymc_nonempirical.smc import schedule
from pymc_nonempirical.smc.evaluation import PROPOSED
from pymc_nonempirical.smc.evidence import Estimate, RunningEvidence
from pymc_nonempirical.smc.jobs import Job, walker_seeds
from pymc_nonempirical.smc.mutation import DRAW_SPACING, RECORDS
from pymc_nonempirical.smc.settings import ENDLESS, Context
from pymc_nonempirical.smc.state import Phase, Population, State

# Fewer hits than this say too little about the probability.
FEWEST_HITS = 5
# Rejection is always used if it needs no more tries per draw than this.
ALWAYS_AFFORDABLE = 1.2
# Hits are shared among at most this many walkers, since each costs a seed.
MOST_WALKERS = 4000


def by_rejection(context: Context, state: State) -> State | None:
    """Return the next state, or None if annealing is expected to cost less."""
    target, settings = context[:2]
    if target.has_likelihood or settings.draws == ENDLESS or len(state.attempt.reference):
        return None
    count = max(settings.draws, settings.population(target) // RECORDS)
    tries = _tries_if_cheaper(context, state)
    return _reject(context, state, count, tries) if tries else None


def _tries_if_cheaper(context: Context, state: State) -> int:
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


def _reject(context: Context, state: State, count: int, tries: int) -> State:
    target, _, rng, run = context
    records, level = ceil(count / MOST_WALKERS), target.final_level()
    seeds = walker_seeds(rng, ceil(count / records))
    outcome = run(Job("reject", level, seeds, target.particle, records=records, steps=tries))
    hits = outcome.results.reshape(-1, 1)
    share = (len(hits) - 1) / (outcome.count(PROPOSED) - 1)
    evidence = RunningEvidence.of(Estimate(np.log(share), (1 - share) / len(hits)))
    population = Population.unrelated(hits, level)
    return state.after(
        target, [outcome], phase=Phase.DONE, population=population, evidence=evidence
    )
