"""Cheap simulators with known answers."""

import numpy as np
from scipy.ndimage import gaussian_filter


def cloud(rng, scale, size):
    """Points from a round Gaussian in three dimensions."""
    return scale * rng.normal(size=(size, 3))


def texture(rng, length, size, side=16):
    """Periodic random fields, smooth over `length` nodes, of about unit variance."""
    noise = rng.normal(size=(size, side, side))
    return gaussian_filter(noise, (0, length, length), mode="wrap") * np.sqrt(4 * np.pi) * length


def spots_or_stripes(rng, spot_share, size, side=16):
    """Noisy patterns of random phase, each of which is spots with probability `spot_share`."""
    phases = rng.uniform(0, 2 * np.pi, (2, size, 1))
    x, y = np.cos(2 * np.pi * np.arange(side) / 8 + phases)
    stripes = np.broadcast_to(x[:, None, :], (size, side, side))
    spots = 3 * np.maximum(x[:, None, :] + y[:, :, None] - 0.5, 0)
    is_spots = rng.random((size, 1, 1)) < spot_share
    return np.where(is_spots, spots, stripes) + 0.2 * rng.normal(size=(size, side, side))
