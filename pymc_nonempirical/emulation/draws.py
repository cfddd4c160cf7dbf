"""Turning weighted calls into the states of finished chains."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from pymc_nonempirical.emulation.pool import spatial_order
from pymc_nonempirical.smc.attempt import Attempt
from pymc_nonempirical.smc.evidence import Estimate, RunningEvidence
from pymc_nonempirical.smc.jobs import Outcome
from pymc_nonempirical.smc.resampling import effective_size, relative_weights, resample
from pymc_nonempirical.smc.settings import Context
from pymc_nonempirical.smc.state import Learning, Phase, Population, State


def finished_chains(
    context: Context,
    chains: int,
    learning: Learning,
    counts: np.ndarray,
    prior: np.ndarray,
    particles: np.ndarray,
    log_weights: np.ndarray,
    variance: float,
) -> list[State]:
    """Resample some particles, and deal them out with the copies of each side by side.

    ``counts`` are those of the last round, ``prior`` holds any particles drawn from the prior, and
    ``variance`` is that of the log of the weights' scale.
    """
    target, settings, rng, _ = context
    weights = relative_weights(log_weights)
    order = spatial_order(particles["position"], weights)
    picked = order[resample(weights[order], chains * settings.draws, rng)]
    picked = picked[np.argsort(rng.permutation(len(weights))[picked], kind="stable")]
    variance += 1 / effective_size(weights) - 1 / len(weights)
    # `evidence` takes the chains for independent, and divides their variance by their number.
    evidence = RunningEvidence.of(Estimate(logsumexp(log_weights), chains * variance))

    states = []
    for index, own in enumerate(np.split(picked, chains)):
        state = State.initial(target)
        spent = lambda counts, index=index: [Outcome(own, counts, own)] * (index == 0)  # noqa: B023
        earlier = learning.counts - counts
        if len(prior):
            population = Population.unrelated(prior[:, None], state.level)
            state, earlier = state.after(target, spent(earlier), population=population), 0 * earlier
        population = Population(particles[own, None], target.final_level(), own, own)
        ends = {"phase": Phase.DONE, "population": population, "evidence": evidence}
        attempt = Attempt(is_prepared=True, is_final=True)
        states.append(state.after(target, spent(counts + earlier), attempt=attempt, **ends))
    return [replace(states[0], learning=learning), *states[1:]]
