"""The order in which a proposal is tested: prior, cheap constraints, expensive ones, likelihood."""

from collections.abc import Sequence

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_nonempirical.model.costs import total_cost
from pymc_nonempirical.model.program import Gate
from pymc_nonempirical.native.abi import CONSTRAINT_REJECTED, PRIOR_REJECTED
from pymc_nonempirical.smc.particles import DISCREPANCIES, LOG_LIKELIHOOD, LOG_PRIOR

# Work below this many microseconds is not worth a gate of its own.
NEGLIGIBLE = 1.0


def plan_gates(
    log_prior: Variable,
    discrepancies: Sequence[Variable],
    log_likelihood: Variable,
    gaps: Sequence[tuple[int, Variable]],
    *,
    prior_alone: bool,
    cheap_first: bool,
) -> tuple[list[Gate], list[int]]:
    """Plan a program that writes log prior, log likelihood, discrepancies and gaps, in that order.

    Each vector of gaps comes with the discrepancy of its index, or for -1 with the likelihood.

    Its limits are a floor for the log prior, then the thresholds. With ``prior_alone``, nothing
    else is computed before the prior has passed. With ``cheap_first``, expensive constraints
    are left at infinity until the cheaper ones hold, so they are annealed after them. Also return
    the tier in which each is annealed.
    """
    tiers: list[list[int]] = [[]]
    known = set(ancestors([log_prior]))
    waiting = list(range(len(discrepancies)))
    costs = {k: total_cost([discrepancies[k]], known) for k in waiting}
    while waiting:
        cheapest = min(waiting, key=costs.__getitem__)
        if costs[cheapest] >= NEGLIGIBLE or (prior_alone and len(tiers) == 1):
            tiers.append([])
        tiers[-1].append(cheapest)
        waiting.remove(cheapest)
        known.update(ancestors([discrepancies[cheapest]], blockers=known))
        if costs[cheapest]:
            costs = {k: total_cost([discrepancies[k]], known) for k in waiting}

    ends = np.cumsum([DISCREPANCIES + len(discrepancies), *(gap.type.shape[0] for _, gap in gaps)])
    placed = list(zip(ends.tolist(), gaps, strict=False))
    gaps_of = lambda owners: {start: gap for start, (owner, gap) in placed if owner in owners}
    last = {LOG_LIKELIHOOD: log_likelihood}
    gates, is_constant = [], log_likelihood.owner is None
    for index, tier in enumerate(tiers):
        results = {DISCREPANCIES + k: discrepancies[k] for k in tier} | gaps_of(tier)
        exits, excuses = [], []
        if index == 0:
            results |= {LOG_PRIOR: log_prior} | (last if is_constant else {})
            excuses.append((f"not out[{LOG_PRIOR}] > limits[0]", PRIOR_REJECTED))
        for k in tier:
            # NaN is beyond every threshold but infinity.
            gap, threshold = f"out[{DISCREPANCIES + k}]", f"limits[{1 + k}]"
            beyond = f"not ({gap} <= {threshold} or {threshold} == np.inf)"
            if cheap_first and index < len(tiers) - 1:
                beyond = f"not {gap} <= 0"
            exits.append((beyond, CONSTRAINT_REJECTED))
        gates.append(Gate(results, exits, excuses))
    ranks = {k: rank for rank, tier in enumerate(filter(None, tiers)) for k in tier}
    return [*gates, Gate(({} if is_constant else last) | gaps_of([-1]))], [
        cheap_first * ranks[k] for k in sorted(ranks)
    ]
