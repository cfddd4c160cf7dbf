"""Recover the three parameters of the chaotic Lorenz-63 system with a CIL.

Nearby starts diverge within a few time units, so no run can be fitted point by point. The shape of
the attractor and the speeds on it are compared instead.
"""

import argparse
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numba
import numpy as np
import pymc as pm

import pymc_nonempirical as pne
from pymc_nonempirical import cil

TRUTH = {"sigma": 10.0, "r": 28.0, "beta": 8 / 3}
BOUNDS = {"sigma": (5.0, 20.0), "r": (15.0, 45.0), "beta": (1.0, 5.0)}
START = np.array([12.0, 19.0, 23.0])
DT, DISCARDED_STEPS, STEPS_PER_SAMPLE = 0.01, 1000, 100
BLOCK_SIZE = 200


@numba.njit(inline="always")
def velocity(state, sigma, r, beta):
    x, y, z = state
    return sigma * (y - x), x * (r - z) - y, x * y - beta * z


@numba.njit(inline="always")
def moved(state, rate, dt):
    return state[0] + dt * rate[0], state[1] + dt * rate[1], state[2] + dt * rate[2]


@numba.njit
def advance(state, steps, sigma, r, beta):
    """Take classical Runge-Kutta steps."""
    for _ in range(steps):
        k1 = velocity(state, sigma, r, beta)
        k2 = velocity(moved(state, k1, DT / 2), sigma, r, beta)
        k3 = velocity(moved(state, k2, DT / 2), sigma, r, beta)
        k4 = velocity(moved(state, k3, DT), sigma, r, beta)
        state = moved(moved(moved(moved(state, k1, DT / 6), k2, DT / 3), k3, DT / 3), k4, DT / 6)
    return state


@numba.njit
def trajectory(start, sigma, r, beta, size):
    samples = np.empty((size, 2, 3))
    state = advance((start[0], start[1], start[2]), DISCARDED_STEPS, sigma, r, beta)
    for i in range(size):
        later = advance(state, 1, sigma, r, beta)
        for k in range(3):
            samples[i, 0, k], samples[i, 1, k] = state[k], later[k]
        state = advance(later, STEPS_PER_SAMPLE - 1, sigma, r, beta)
    return samples


def simulate(rng, sigma, r, beta, size):
    """Measure one run every time unit; a sample is two states one step apart."""
    return trajectory(START * (1 + 0.01 * rng.normal(size=3)), sigma, r, beta, size)


def build_model(observed, n_radii=5, **settings):
    """Each radius adds noise: five for each distance sample faster than ten."""
    scaled = cil.Euclidean(scale="range")
    position = cil.Feature(lambda samples: samples[:, 0], scaled)
    speed = cil.time_derivative(DT, axis=1, distance=scaled)
    with pm.Model() as model:
        sigma, r, beta = (pm.Uniform(name, *bounds) for name, bounds in BOUNDS.items())
        # The data never settle, so the two fixed points off the origin must be unstable.
        pne.Constraint("no_rest", r * (sigma - beta - 1) > sigma * (sigma + beta + 3))
        cil.CIL(
            "attractor",
            simulate,
            *(sigma, r, beta),
            observed=observed,
            block_size=BLOCK_SIZE,
            distance=[position, speed],
            n_radii=n_radii,
            **settings,
        )
    return model


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small run, for testing")
    parser.add_argument("--output", type=Path, default=Path("figures"))
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args(argv)
    args.output.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(args.seed)

    small = {"draws": 128, "particles": 128, "chains": 1, "progressbar": False}
    observed = simulate(rng, *TRUTH.values(), size=40 * BLOCK_SIZE)
    with build_model(observed) as model:
        best = cil.optimize(generations=20 if args.quick else 100, random_seed=rng)
        print("Best fit:", {name: round(float(value), 2) for name, value in best.point.items()})
        idata = pne.sample(random_seed=rng, **small if args.quick else {})
    print(az.summary(idata, kind="stats", round_to=3).assign(truth=TRUTH.values()))

    calibration = cil.check_calibration(model["attractor"], *TRUTH.values(), random_seed=rng)
    print("At the truth:", calibration)
    overview, (attractor, costs) = plt.subplots(1, 2, figsize=(8, 3.4), layout="constrained")
    attractor.plot(*observed[:, 0, ::2].T, ".", markersize=1)
    attractor.set(xlabel="x", ylabel="z", title="data")
    calibration.plot(costs)
    for name, figure in {"data": overview, "posterior": pne.plots.pairs(idata)}.items():
        figure.savefig(args.output / f"lorenz_{name}.png")
        plt.close(figure)
    return idata


if __name__ == "__main__":
    main()
