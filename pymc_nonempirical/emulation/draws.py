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

    states, earlier = [], learning.counts - counts
    for index, own in enumerate(np.split(picked, chains)):
        # The first chain is charged with every call.
        state, is_first = State.initial(target), index == 0
        if len(prior):
            population = Population.unrelated(prior[:, None], state.level)
            state = state.after(target, _outcomes(is_first * earlier), population=population)
        states.append(
            state.after(
                target,
                _outcomes(is_first * (counts if len(prior) else learning.counts)),
                phase=Phase.DONE,
                population=Population(particles[own, None], target.final_level(), own, own),
                evidence=evidence,
                attempt=Attempt(is_prepared=True, is_final=True),
            )
        )
    return [replace(states[0], learning=learning), *states[1:]]


def _outcomes(counts: np.ndarray) -> list[Outcome]:
    return [Outcome(np.empty(0), counts, np.empty(0, bool))]
