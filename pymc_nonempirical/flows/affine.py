"""Shifting and stretching a whole cloud onto its target, which is where every flow starts."""

from collections.abc import Iterator

import numpy as np

from pymc_nonempirical.flows.cloud import Cloud, Field, Frame

# The most that one step may widen or narrow the cloud along any direction.
WIDEST, NARROWEST = 2.0, 0.05
# Damping recovers slowly after a gain and falls fast after a loss, until steps no longer matter.
RECOVERY, BACKTRACKING, LEAST_DAMPING = 1.5, 3, 1e-6


def affine_steps(field: Field, cloud: Cloud, tolerance: float = 1e-3) -> Iterator[Cloud]:
    """Lower the divergence from the target by damped Newton steps, until they gain little.

    An affine map changes the entropy by its log determinant, so each step's gain is known exactly.
    """
    frame, damping = Frame.of(cloud.points), 1.0
    while damping > LEAST_DAMPING:
        white, scores = frame.whiten(cloud.points), frame.whiten_scores(cloud.scores)
        slopes = white.T @ scores / len(white)
        curvatures, axes = np.linalg.eigh(-(slopes + slopes.T) / 2)
        stretch = np.clip(curvatures, WIDEST**-2, NARROWEST**-2) ** (-damping / 2)
        shift = damping * scores.mean(axis=0) @ axes / np.maximum(abs(curvatures), WIDEST**-2)
        trial = cloud.moved(field, frame.unwhiten((white @ axes * stretch + shift) @ axes.T))
        trial_frame = Frame.of(trial.points)
        gain = np.mean(trial.log_density - cloud.log_density)
        gain += trial_frame.log_volume - frame.log_volume
        if gain > 0:
            cloud, frame = trial, trial_frame
        yield cloud
        if abs(gain) < tolerance * damping:
            return
        damping = min(RECOVERY * damping, 1.0) if gain > 0 else damping / BACKTRACKING
