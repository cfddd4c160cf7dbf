"""Recover the interface parameter of the Cahn-Hilliard equation from one uncalibrated image.

The image is rescaled to [0, 1], as a micrograph would be, and an SCIL is scanned over a uniform
prior. A snapshot fixes only the product of mobility and time, which is taken as known.
"""

import argparse
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numba
import numpy as np
from scipy import fft

from pymc_nonempirical import cil

TRUTH = 1.0
BOUNDS = (0.4, 2.0)
DT = 0.1
# Runs transformed together: few enough to stay in the processor's cache.
BATCH = 16


@numba.vectorize
def bulk_potential(c):
    return c * c * c - c


@numba.njit
def relax(spectrum, forcing, kept, driven):
    """Take one stabilised semi-implicit step of every Fourier mode, in place."""
    for run in range(len(spectrum)):
        for k in range(len(kept)):
            spectrum[run, k] = kept[k] * spectrum[run, k] - driven[k] * forcing[run, k]


def evolve(c, gamma, duration):
    """Solve c_t = Laplacian(c^3 - c - gamma Laplacian(c)) on periodic lattices of spacing 1."""
    nodes = c.shape[-1]
    q = (2 * np.pi) ** 2 * (fft.fftfreq(nodes)[:, None] ** 2 + fft.rfftfreq(nodes) ** 2)
    implicit = 1 + DT * (2 * q + gamma * q**2)
    # Each factor is repeated, for the real and imaginary parts of its mode.
    kept, driven = (np.repeat(x / implicit, 2).astype(c.dtype) for x in (1 + 2 * DT * q, DT * q))
    parts = lambda modes: modes.view(c.dtype).reshape(len(c), -1)
    spectrum = fft.rfft2(c)
    for _ in range(round(duration / DT)):
        relax(parts(spectrum), parts(fft.rfft2(bulk_potential(c))), kept, driven)
        c = fft.irfft2(spectrum, s=(nodes, nodes))
    return c


def simulate(rng, gamma, size, nodes=64, duration=100):
    starts = rng.uniform(-0.05, 0.05, (size, nodes, nodes)).astype(np.float32)
    batches = np.split(starts, range(BATCH, size, BATCH))
    return np.concatenate([evolve(batch, gamma, duration) for batch in batches])


def build_likelihood(image, pool_size=120, duration=100):
    return cil.SyntheticLikelihood(
        partial(simulate, nodes=len(image), duration=duration),
        image[None],
        pool_size=pool_size,
        distance=cil.PatternNorms(rescale=True),
        n_radii=5,
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small, early image, for testing")
    parser.add_argument("--output", type=Path, default=Path("figures"), help="where to draw")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args(argv)
    nodes, duration, pool_size, points = (32, 25, 48, 9) if args.quick else (64, 100, 160, 25)

    rng = np.random.default_rng(args.seed)
    [image] = simulate(rng, TRUTH, 1, nodes, duration)
    likelihood = build_likelihood(image, pool_size, duration)
    result = cil.scan(likelihood, {"gamma": np.linspace(*BOUNDS, points)}, random_seed=rng)
    gamma = result.gamma.weighted(result.posterior)
    print(f"gamma = {gamma.mean():.2f} +- {gamma.std():.2f} (truth {TRUTH}, prior {BOUNDS})")

    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.4), layout="constrained")
    left.imshow(image, cmap="gray")
    left.set(title="the only data", xticks=[], yticks=[])
    result.posterior.plot(ax=right, marker="o")
    right.axvline(TRUTH, color="black", label="truth")
    right.legend()
    args.output.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.output / "cahn_hilliard.png")
    plt.close(figure)
    return result


if __name__ == "__main__":
    main()
