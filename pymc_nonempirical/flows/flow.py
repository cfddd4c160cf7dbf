"""Taking draws from the prior to the posterior: by gradients, or by a surrogate's gradients."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from pymc_nonempirical.errors import CalibrationError
from pymc_nonempirical.flows.affine import affine_steps
from pymc_nonempirical.flows.blob import blob_steps
from pymc_nonempirical.flows.cloud import Cloud, Field
from pymc_nonempirical.flows.surrogate import TRUSTED_ERROR, Surrogate
from pymc_nonempirical.flows.svgd import svgd_steps
from pymc_nonempirical.smc.schedule import raise_temperature

METHODS = {"svgd": svgd_steps, "blob": blob_steps}
# A change in the moments that counts as rest, per square root of the dimension.
TOLERANCE = 0.004
# The steps of a round whose target is about to change again.
ROUGH_STEPS = {"svgd": 60, "blob": 1}
AFFINE_STEPS = 200  # only a cap: Newton steps stop by themselves
# The penalty stops rising when this share of the particles is valid; exact moves do the rest.
ENOUGH_VALID, PENALTY_ROUNDS = 0.7, 6
SURROGATE_ROUNDS = 100  # a likelihood that is not reached by then is too rough to follow
ROUNDS_FITTED_ON = 4  # older points lie where the particles no longer are
REFITS = 3  # at full temperature, so that the last surrogate is fitted on the posterior
FEWEST_WORKING = 4  # particles; tempering keeps half of them, and a spread needs two
FALSE_PEAK = 3  # a surrogate whose error grows by this factor has invented a peak

#: Maps points and a weight per constraint to the penalised log density, its gradient and the
#: discrepancies. The penalty is the sum of (weight x discrepancy)^2.
Penalised = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
#: Maps points to their log likelihoods and discrepancies.
Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass
class Flow:
    """One run of a method, and what it has done so far."""

    method: str
    max_steps: int
    #: Called after every step.
    watch: Callable[[], None] = lambda: None
    steps: int = 0
    converged: bool = False
    temperature: float = 1.0
    surrogate_error: float = np.nan

    def follow_gradients(self, penalised: Penalised, points: np.ndarray, constraints: int) -> Cloud:
        """Flow to the posterior, under a rising penalty if there are constraints."""
        weights = np.zeros(constraints)

        def field(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return penalised(points, weights)[:2]

        if not constraints:
            return self._converge(field, self._fit_affine(field, points), self.max_steps)
        for index in range(PENALTY_ROUNDS):
            discrepancies = penalised(points, weights)[2]
            if index and _valid_share(discrepancies) >= ENOUGH_VALID:
                break
            weights[:] = tightened(weights, discrepancies)
            far = not (index and _valid_share(discrepancies))
            cloud = self._fit_affine(field, points) if far else Cloud.at(field, points)
            cloud = self._converge(field, cloud, 2 * ROUGH_STEPS[self.method])
            points = cloud.points
        return cloud

    def follow_surrogate(self, prior: Field, evaluate: Evaluate, points: np.ndarray) -> Cloud:
        """Flow on surrogates of a tempered likelihood, each fitted where the particles have been.

        Tempering keeps each target within the region that its surrogate has seen.
        """
        fit, discrepancies = evaluate(points)
        self.temperature, weights, refits = 0.0, np.zeros(discrepancies.shape[1]), 0
        seen = deque([(points, fit, discrepancies)], maxlen=ROUNDS_FITTED_ON)

        def tempered(fit: np.ndarray, discrepancies: np.ndarray) -> np.ndarray:
            return self.temperature * fit - np.square(discrepancies * weights).sum(axis=1)

        def field(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            (log_prior, slope), (value, gradient) = prior(points), surrogate(points)
            return log_prior + value, slope + gradient

        for _ in range(SURROGATE_ROUNDS):
            working = np.isfinite(fit) & np.isfinite(discrepancies).all(axis=1)
            if working.sum() < FEWEST_WORKING:
                break
            refits += self.temperature == 1
            if self.temperature < 1:
                self.temperature = raise_temperature(
                    fit[working], self.temperature, working.sum() / 2
                )
            valid = _valid_share(discrepancies) >= ENOUGH_VALID
            if not valid:
                weights = tightened(weights, discrepancies, growth=1)
            where, *found = map(np.concatenate, zip(*seen, strict=True))
            surrogate = Surrogate(where, tempered(*found), points)
            good = valid and self.surrogate_error < TRUSTED_ERROR
            last = refits >= (REFITS if good else 2 * REFITS)
            steps = self.max_steps if last else ROUGH_STEPS[self.method]
            trial = self._converge(field, Cloud.at(field, points), steps).points
            seen.append((trial, *evaluate(trial)))
            error = surrogate.error(trial, tempered(*seen[-1][1:]))
            # Learn from the points at a false peak, but do not move there.
            leapt = error > 1 and error > FALSE_PEAK * self.surrogate_error
            if not leapt or not refits:
                (points, fit, discrepancies), self.surrogate_error = seen[-1], error
            if last:
                return Cloud.at(field, points)
        raise CalibrationError(
            f"No surrogate could follow the likelihood beyond temperature {self.temperature:.3g}: "
            "it is too rough or too noisy, or fails too often. Use `pne.sample`."
        )

    def _fit_affine(self, field: Field, points: np.ndarray) -> Cloud:
        cloud = Cloud.at(field, points)
        return self._run(affine_steps(field, cloud), cloud, AFFINE_STEPS)

    def _converge(self, field: Field, cloud: Cloud, most: int) -> Cloud:
        tolerance = TOLERANCE * np.sqrt(cloud.points.shape[1])
        steps = METHODS[self.method](field, cloud, tolerance)
        return self._run(steps, cloud, min(most, self.max_steps))

    def _run(self, steps: Iterator[Cloud], cloud: Cloud, most: int) -> Cloud:
        before = self.steps
        for reached in islice(steps, most):
            cloud = reached
            self.steps += 1
            self.watch()
        self.converged = self.steps - before < most
        return cloud


def tightened(weights: np.ndarray, discrepancies: np.ndarray, growth: float = 2) -> np.ndarray:
    """Raise the weight of each constraint that is often broken, to suit its typical violation."""
    raised = weights.copy()
    for k, column in enumerate(discrepancies.T):
        gaps = column[np.isfinite(column) & (column > 1e-100)]
        if len(gaps) > (1 - ENOUGH_VALID) * len(column) / len(weights):
            overpowered = len(gaps) == len(column)
            raised[k] = max(growth ** (3 if overpowered else 1) * weights[k], 1 / np.median(gaps))
    return raised


def _valid_share(discrepancies: np.ndarray) -> float:
    return float((discrepancies == 0).all(axis=1).mean())
