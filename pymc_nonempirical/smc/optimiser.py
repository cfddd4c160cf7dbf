"""Local optimisation of a model's density, by SciPy's L-BFGS-B."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy.optimize import minimize

from pymc_nonempirical.smc.particles import log_posterior, meet_constraints

# The step of a finite difference, in units of the scale. It is far above a solver's noise.
STEP = 1e-4
# A gain in the log density below this is of no use to a sampler.
NEGLIGIBLE_GAIN = 0.02
# A point without density counts as this much worse than the start, so line searches back off.
SETBACK = 10.0

Evaluate = Callable[[np.ndarray], np.ndarray]


class _OutOfStepsError(Exception):
    pass


def log_target(particles: np.ndarray) -> np.ndarray:
    """Return the log of prior times likelihood, or minus infinity where a constraint is broken."""
    return np.where(meet_constraints(particles), log_posterior(particles), -np.inf)


def climb(
    evaluate: Evaluate,
    start: np.ndarray,
    scale: np.ndarray,
    steps: int,
    gradient: Callable[[np.ndarray], np.ndarray] | None = None,
) -> np.ndarray:
    """Return the best particle found from a start, in at most ``steps`` evaluations of the slope.

    ``evaluate`` turns positions into particles. Without a ``gradient``, each step takes an
    evaluation for each coordinate.
    """
    offsets = np.zeros((1, len(start)))
    if gradient is None:
        offsets = np.vstack([offsets, np.diag(STEP * scale)])
    visited: list[tuple[float, np.ndarray]] = []
    reached = [-np.inf]

    def cost(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        if len(visited) == steps:
            raise _OutOfStepsError
        position = start + scale * scaled
        particles = evaluate(position + offsets)
        values = log_target(particles)
        visited.append((values[0], particles[:1]))
        if values[0] == -np.inf:
            return SETBACK - visited[0][0], np.zeros(len(start))
        slope = gradient(position) * scale if gradient else (values[1:] - values[0]) / STEP
        return -values[0], -np.where(np.isfinite(slope), slope, 0)

    def stop_when_level(_: np.ndarray) -> None:
        reached.append(max(value for value, _ in visited))
        if len(reached) > 3 and reached[-1] - reached[-3] < NEGLIGIBLE_GAIN:
            raise StopIteration

    with suppress(_OutOfStepsError), np.errstate(all="ignore"):
        minimize(cost, np.zeros(len(start)), jac=True, method="L-BFGS-B", callback=stop_when_level)
    return max(visited, key=lambda pair: pair[0])[1]
