"""Exact Metropolis moves after a flow, which test its particles and can replace them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pymc_nonempirical.sampling.chains import Chain
from pymc_nonempirical.sampling.dispatch import Dispatcher
from pymc_nonempirical.smc.evidence import RunningEvidence
from pymc_nonempirical.smc.failures import cannot_finish
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.particles import log_posterior
from pymc_nonempirical.smc.settings import ENDLESS, Settings
from pymc_nonempirical.smc.state import Phase, Population
from pymc_nonempirical.smc.target import Target

# Moves end once they amount to this many autocorrelation times, or after this many rounds.
TIMES_NEEDED, MOST_ROUNDS = 3.0, 12
# A moment differs if it is off by this many standard deviations, and this many standard errors.
NOTICEABLE, SIGNIFICANT = 0.1, 3.5
# Below this many microseconds an evaluation, more moves are made for a sharper comparison.
CHEAP = 100


@dataclass
class Correction:
    """What the exact moves found."""

    #: The largest change that they made to a moment, in standard deviations.
    shift: float
    #: Whether that is beyond chance, and large enough to matter.
    disagrees: bool
    #: Whether they forgot their start and came to rest.
    settled: bool


def correct(
    chain: Chain, dispatcher: Dispatcher, compare_closely: bool, watch: Callable[[], None]
) -> Correction:
    """Move a chain's particles, one to a walker, by the stages of the SMC engine."""
    target, flowed = dispatcher.workers.model.target, chain.state.particles
    settings = Settings(draws=ENDLESS, particles=4 * len(flowed), effort=0.6)
    if target.cost >= CHEAP:
        # Short rounds, so as not to overshoot what is needed.
        settings = replace(settings, max_steps=6 + 2 * target.dimension)

    def advance(phase: Phase) -> np.ndarray:
        chain.state = replace(chain.state, phase=phase)
        chain.advance(settings, dispatcher)
        watch()
        return chain.state.population.walks

    def keep_ends() -> None:
        population = chain.state.population
        ends = replace(population, walks=population.walks[:, -1:])
        chain.state = replace(chain.state, population=ends)

    _keep_nearest(target, chain)
    if not chain.state.level.is_final:
        advance(Phase.COLLECTING)
        keep_ends()
        while not chain.state.level.is_final:
            advance(Phase.ANNEALING)
    times, settled = 0.0, False
    for _ in range(MOST_ROUNDS):
        keep_ends()
        walks = advance(Phase.COLLECTING)
        times += chain.state.history.last.steps / chain.state.tuning.autocorrelation_time
        moments = _moments(walks, walks)
        if settled := times >= TIMES_NEEDED and not _differ(moments[:, -1] - moments[:, 0]):
            break
    if compare_closely and target.cost < CHEAP:
        walks = advance(Phase.COLLECTING)

    later, valid = walks[:, walks.shape[1] // 4 + 1 :], flowed[np.isfinite(log_posterior(flowed))]
    changes = _moments(later, later).mean(axis=1) - _moments(valid, later).mean(axis=0)
    keep_ends()
    return Correction(float(np.abs(changes.mean(axis=0)).max()), _differ(changes), settled)


def _keep_nearest(target: Target, chain: Chain) -> None:
    """Start an even number of walkers from the valid particles, or else from the nearest quarter.

    The thresholds of the constraints are then as low as those particles allow.
    """
    state, flowed = chain.state, chain.state.particles
    works = np.isfinite(log_posterior(flowed)) & np.isfinite(flowed["discrepancies"]).all(axis=1)
    if works.sum() < 8:
        reason = "The flow ended where the model cannot be evaluated"
        raise cannot_finish(target, state.population, reason)
    gaps = flowed["discrepancies"][works]
    distance = (gaps / np.maximum(gaps.mean(axis=0), 1e-300)).sum(axis=1)
    nearest = flowed[works][distance <= np.quantile(distance, 0.25, method="higher")]
    walkers = len(flowed) + len(flowed) % 2
    picked = np.arange(walkers) * len(nearest) // walkers
    level = Level(1.0, nearest["discrepancies"].max(axis=0))
    population = Population(nearest[picked, None], level, picked, np.arange(walkers))
    chain.state = replace(state, population=population, evidence=RunningEvidence.initial(walkers))


def _moments(particles: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return each coordinate, its square and the log density, standardised by a reference."""

    def standard(values: np.ndarray, like: np.ndarray) -> np.ndarray:
        return (values - like.mean(axis=0)) / np.maximum(like.std(axis=0), 1e-300)

    reference = reference.reshape(-1)
    scores = standard(particles["position"], reference["position"])
    heights = standard(log_posterior(particles), log_posterior(reference))[..., None]
    # Half a change in variance is the change in standard deviation.
    return np.concatenate([scores, scores**2 / 2, heights], axis=-1)


def _differ(changes: np.ndarray) -> bool:
    """Say whether any column of changes, which has a row per walker, is clearly not zero."""
    errors = changes.std(axis=0) / np.sqrt(len(changes))
    return bool((abs(changes.mean(axis=0)) > np.maximum(NOTICEABLE, SIGNIFICANT * errors)).any())
