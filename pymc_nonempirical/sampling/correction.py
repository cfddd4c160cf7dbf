"""Exact Metropolis moves after a flow, which test its particles and can replace them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pymc_nonempirical.sampling.chains import Chain
from pymc_nonempirical.sampling.dispatch import Dispatcher
from pymc_nonempirical.smc.failures import cannot_finish
from pymc_nonempirical.smc.settings import ENDLESS, Settings
from pymc_nonempirical.smc.state import ANNEALING, COLLECTING
from pymc_nonempirical.smc.target import Target

# Moves end once they amount to this many times the walkers' measured memory.
MEMORIES, MOST_ROUNDS = 3.0, 12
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
    target, flowed = dispatcher.workers.model.target, chain.state.rows
    settings = Settings(draws=ENDLESS, particles=4 * len(flowed), effort=0.6)
    if target.cost >= CHEAP:
        # Short rounds, so as not to overshoot what is needed.
        settings = replace(settings, max_steps=6 + 2 * target.dimension)

    def advance(phase: int) -> None:
        chain.state = replace(chain.state, phase=phase)
        chain.advance(settings, dispatcher)
        watch()

    def keep_ends() -> None:
        chain.state = replace(chain.state, particles=chain.state.particles[:, -1:])

    _keep_nearest(target, chain)
    if not chain.state.level.is_final:
        advance(COLLECTING)
        keep_ends()
        while not chain.state.level.is_final:
            advance(ANNEALING)
    memories, settled = 0.0, False
    for _ in range(MOST_ROUNDS):
        keep_ends()
        advance(COLLECTING)
        memories += chain.state.last.steps / chain.state.memory
        moments = _moments(target, chain.state.particles, chain.state.rows)
        if settled := memories >= MEMORIES and not _differ(moments[:, -1] - moments[:, 0]):
            break
    if compare_closely and target.cost < CHEAP:
        advance(COLLECTING)

    later = chain.state.particles[:, chain.state.particles.shape[1] // 4 + 1 :]
    valid = flowed[np.isfinite(log_density(target, flowed))]
    changes = _moments(target, later, later).mean(axis=1)
    changes -= _moments(target, valid, later).mean(axis=0)
    keep_ends()
    return Correction(float(np.abs(changes.mean(axis=0)).max()), _differ(changes), settled)


def log_density(target: Target, rows: np.ndarray) -> np.ndarray:
    """Return the log of prior times likelihood, without the constraints."""
    return target.log_prior(rows) + target.log_likelihood(rows)


def _keep_nearest(target: Target, chain: Chain) -> None:
    """Start an even number of walkers from the valid particles, or else from the nearest quarter.

    The thresholds of the constraints are then as low as those particles allow.
    """
    state = chain.state
    rows = state.rows[np.isfinite(log_density(target, state.rows))]
    rows = rows[np.isfinite(target.discrepancies(rows)).all(axis=1)]
    if len(rows) < 8:
        unmet = replace(state, thresholds=np.full_like(state.thresholds, np.inf))
        raise cannot_finish(target, unmet, "The flow ended where the model cannot be evaluated")
    gaps = target.discrepancies(rows)
    distance = (gaps / np.maximum(gaps.mean(axis=0), 1e-300)).sum(axis=1)
    rows = rows[distance <= np.quantile(distance, 0.25, method="higher")]
    walkers = len(state.rows) + len(state.rows) % 2
    picked = np.arange(walkers) * len(rows) // walkers
    chain.state = replace(
        state,
        thresholds=target.discrepancies(rows).max(axis=0),
        particles=rows[picked, None],
        ancestors=picked,
        parents=np.arange(walkers),
        influence=np.zeros(walkers),
        log_z=np.zeros(2),
    )


def _moments(target: Target, rows: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return each coordinate, its square and the log density, standardised by a reference."""

    def standard(values: np.ndarray, like: np.ndarray) -> np.ndarray:
        return (values - like.mean(axis=0)) / np.maximum(like.std(axis=0), 1e-300)

    reference = reference.reshape(-1, target.width)
    scores = standard(target.positions(rows), target.positions(reference))
    heights = standard(log_density(target, rows), log_density(target, reference))[..., None]
    # Half a change in variance is the change in standard deviation.
    return np.concatenate([scores, scores**2 / 2, heights], axis=-1)


def _differ(changes: np.ndarray) -> bool:
    """Say whether any column of changes, which has a row per walker, is clearly not zero."""
    errors = changes.std(axis=0) / np.sqrt(len(changes))
    return bool((abs(changes.mean(axis=0)) > np.maximum(NOTICEABLE, SIGNIFICANT * errors)).any())
