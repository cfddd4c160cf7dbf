"""Stein variational gradient descent (Liu and Wang 2016), with kernels of few features.

Plain SVGD moves a particle x by the mean over particles y of ``k(x, y) score(y) + grad_y k(x, y)``.
For a kernel with features f, that is f(x) times the mean of ``f score + grad f``, which is zero
under the target. Here that mean is first divided by the features' Gram matrix. This keeps the
flow's resting points, and lets fine detail of the cloud converge as fast as its outline.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from pymc_nonempirical.flows.cloud import Cloud, Field, Frame, moment_change, squared_distances

RIDGE = 0.01  # on the Gaussian features, which are nearly collinear
LOW_DIMENSION, MANY_LANDMARKS, FEW_LANDMARKS = 5, 30, 12  # see `landmarks_for`
# The step starts small and grows slowly, up to a share of the longest that would be stable.
FIRST_STEP, STEP_GROWTH, STABLE_SHARE = 0.1, 1.1, 0.7
LONGEST_MOVE = 0.5  # in standard deviations of the cloud, over which a score can be trusted
# Convergence is judged on the change over this many steps.
WINDOW = 25


def landmarks_for(count: int, dimension: int) -> np.ndarray:
    """Return the points that span the Gaussian kernel.

    They are not particles: in many dimensions a particle's kernel with itself outweighs all others
    and drags it to the mode. They are few, as a cloud can meet many conditions only by outliers.
    """
    number = min(MANY_LANDMARKS if dimension <= LOW_DIMENSION else FEW_LANDMARKS, count // 4)
    return np.random.default_rng(0).normal(size=(number, dimension))


def joint_velocity(white: np.ndarray, scores: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Return the velocity of white particles under a linear plus a Gaussian kernel.

    The linear part has no ridge, so at rest mean(score) = 0 and mean(x score') = -I. That makes a
    Gaussian's moments exact in any dimension, where a Gaussian kernel alone shrinks them.
    """
    count, dimension = white.shape
    # The mean squared distance between white particles.
    bandwidth = 2.0 * dimension
    kernel = np.exp(squared_distances(white, landmarks) / -bandwidth)
    features = np.column_stack([np.ones(count), white, kernel])
    repulsion = 2 / bandwidth * (kernel.sum(axis=0)[:, None] * landmarks - kernel.T @ white)
    stein = features.T @ scores
    stein[1:] += np.vstack([count * np.eye(dimension), repulsion])
    gram, curved = features.T @ features, slice(1 + dimension, None)
    roughness = np.exp(squared_distances(landmarks, landmarks) / -bandwidth)
    gram[curved, curved] += count * RIDGE * (roughness + 1e-6 * np.eye(len(landmarks)))
    return features @ cho_solve(cho_factor(gram, check_finite=False), stein, check_finite=False)


def marginal_velocity(white: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the velocity under a cubic kernel in each coordinate, which shapes skew and tails."""
    z = white.T
    features = np.stack([np.ones_like(z), z, z * z, z * z * z], axis=1)
    slopes = len(white) * np.array([[0], [1], [0], [3]])
    gram = features @ features.transpose(0, 2, 1) + 1e-9 * np.eye(4)
    weights = np.linalg.solve(gram, features @ scores.T[..., None] + slopes)
    return (features * weights).sum(axis=1).T


def svgd_steps(field: Field, cloud: Cloud, tolerance: float) -> Iterator[Cloud]:
    """Follow the flow with Nesterov's momentum until the cloud's moments stop changing.

    The step is the inverse of the stiffness seen along the last move, and the momentum is dropped
    whenever it opposes the flow.
    """
    step, age, landmarks = FIRST_STEP, 0, landmarks_for(*cloud.points.shape)
    momentum = last_move = last_velocity = np.zeros_like(cloud.points)
    recent: deque[np.ndarray] = deque(maxlen=WINDOW)
    while True:
        frame = Frame.of(cloud.points)
        white, scores = frame.whiten(cloud.points), frame.whiten_scores(cloud.scores)
        velocity = (joint_velocity(white, scores, landmarks) + marginal_velocity(white, scores)) / 2
        if recent:
            change = float(np.linalg.norm(velocity - last_velocity)) + 1e-100
            stable = STABLE_SHARE * float(np.linalg.norm(last_move)) / change + 1e-12
            step = min(STEP_GROWTH * step, stable, 1.0)
        age = age + 1 if np.vdot(velocity, momentum) > 0 else 0
        inertia = age / (age + 3)
        momentum = _shortened(inertia * momentum + step * velocity)
        last_move, last_velocity = _shortened(inertia * momentum + step * velocity), velocity
        cloud = cloud.moved(field, cloud.points + last_move @ frame.root)
        yield cloud
        if len(recent) == WINDOW and moment_change(frame, recent[0], cloud.points) < tolerance:
            return
        recent.append(cloud.points)


def _shortened(moves: np.ndarray) -> np.ndarray:
    longest = np.sqrt(np.square(moves).mean(axis=1).max())
    return moves * (LONGEST_MOVE / max(longest, LONGEST_MOVE))
