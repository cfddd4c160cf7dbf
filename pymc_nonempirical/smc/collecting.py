"""Extending the walks at the last level until there are enough draws."""

from dataclasses import replace
from math import ceil

import numpy as np

from pymc_nonempirical.smc.bridging import bridge_islands, prior_mass
from pymc_nonempirical.smc.evidence import Estimate, RunningEvidence, combine
from pymc_nonempirical.smc.history import Mixing
from pymc_nonempirical.smc.mutation import DRAW_SPACING, RECORDS, Plan, move_islands
from pymc_nonempirical.smc.settings import Context
from pymc_nonempirical.smc.state import Phase, State

# The proposals are fitted again whenever the walks have grown by this factor, but a last round
# may make them 6 times as long.
GROWTH, LAST_GROWTH = 4, 6
# The effective sample size, as a share of their number, of annealed particles and of draws.
ANNEALED_EFFICIENCY, DRAW_EFFICIENCY = 0.4, 0.7
# Bridge sampling may add one part in this many to a chain's evaluations.
BRIDGE_THRIFT = 20


def collect(context: Context, state: State) -> State:
    """Add a round of draws to each walk; after the last, estimate the evidence a second way."""
    walks = state.population.walks
    have = walks.shape[1] if state.phase == Phase.COLLECTING else 0
    wanted = max(ceil(context.settings.draws / len(walks)), 2)
    is_last = wanted <= LAST_GROWTH * max(have, 1)
    records = wanted - have if is_last else max((GROWTH - 1) * have, RECORDS)
    weights = np.ones((2, walks.size // 2))
    efficiency = DRAW_EFFICIENCY if have else ANNEALED_EFFICIENCY
    plan = Plan(state.level, walks[:, -1], records, DRAW_SPACING, weights, efficiency)
    moved = move_islands(context, state, plan)
    walks = np.concatenate([walks, moved.walks], axis=1) if have else moved.walks

    outcomes, evidence, attempt = moved.outcomes, state.evidence, state.attempt
    correlation = moved.autocorrelation.between_records
    if is_last:
        estimate = evidence.estimate
        mass = None if context.target.relies_on_gradient else prior_mass(context, outcomes)
        if mass and np.isfinite(mass.log_z):
            budget = state.history.total("evaluations", attempt.index) / BRIDGE_THRIFT
            efficiency = (1 - correlation) / (1 + correlation)
            bridged, evaluated = bridge_islands(context, walks, efficiency, budget)
            outcomes.append(evaluated)
            if bridged:
                bridged = Estimate(bridged.log_z - mass.log_z, bridged.variance + mass.variance)
                gap, variance = bridged.log_z - estimate.log_z, bridged.variance + estimate.variance
                attempt = replace(attempt, gap=gap, gap_variance=variance)
                estimate = combine(estimate, bridged)
        evidence = RunningEvidence.of(estimate)
    return state.after(
        context.target,
        outcomes,
        Mixing(moved.steps, correlation, moved.capped),
        phase=Phase.DONE if is_last else Phase.COLLECTING,
        population=replace(state.population, walks=walks),
        tuning=moved.tuning,
        evidence=evidence,
        attempt=attempt,
    )
