"""Recover the kinetics of a Turing system from its patterns.

A CIL on 50 patterns is sampled beside the condition for a Turing instability. Then an SCIL, with
only the first of those patterns as data, is scanned over one parameter while the other is known.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_nonempirical as pne
from pymc_nonempirical import cil

# A lattice of 32 nodes a side is the unit square; a smaller one is a corner of it.
SPACING = 1 / 31
# Runs solved side by side, which fills the processor's vector registers.
LANES = 8

compiled = numba.njit(fastmath={"contract"}, error_model="numpy")


@compiled
def fitzhugh_nagumo(u, v, mu, epsilon):
    return epsilon * (v - u), mu * v - v * v * v - u


@compiled
def gierer_meinhardt(u, v, a, b):
    return u * u / v - a * u, u * u - b * v


@compiled
def brusselator(u, v, a, b):
    return a - b * u - u + u * u * v, b * u - u * u * v


@compiled
def reflect(field):
    """Set the frame of ghost nodes so that nothing crosses the boundary."""
    last = len(field) - 1
    for i in range(1, last):
        for lane in range(LANES):
            field[0, i, lane], field[last, i, lane] = field[1, i, lane], field[last - 1, i, lane]
            field[i, 0, lane], field[i, last, lane] = field[i, 1, lane], field[i, last - 1, lane]


@numba.njit(inline="always")
def laplacian(field, k, row):
    """Five-point stencil on a flattened field; unsigned indices let the caller's loop vectorise."""
    lanes = np.uint64(LANES)
    across = field[k - lanes] + field[k + lanes]
    return across + field[k - row] + field[k + row] - np.float32(4) * field[k]


@compiled
def euler_step(reaction, u, v, new_u, new_v, row, first, second, u_rate, v_rate, dt):
    for k in range(row, np.uint64(len(u)) - row):
        f, g = reaction(u[k], v[k], first, second)
        new_u[k] = u[k] + dt * (u_rate * laplacian(u, k, row) + f)
        new_v[k] = v[k] + dt * (v_rate * laplacian(v, k, row) + g)


@compiled
def solve(reaction, state, constants, steps):
    """Advance a state of shape (component, y, x, lane), framed by ghost nodes."""
    first, second, u_rate, v_rate, dt = constants
    row, spare = np.uint64(state.shape[2] * LANES), state.copy()
    for _ in range(steps):
        reflect(state[0])
        reflect(state[1])
        old, new = state.reshape(2, -1), spare.reshape(2, -1)
        euler_step(reaction, old[0], old[1], new[0], new[1], row, first, second, u_rate, v_rate, dt)
        state, spare = spare, state
    return state


@dataclass(frozen=True)
class System:
    reaction: Callable
    steady_state: Callable
    diffusion: tuple[float, float]
    dt: float
    truth: dict[str, float]
    bounds: dict[str, tuple[float, float]]

    def simulator(self, nodes, duration=100):
        rates = np.divide(self.diffusion, SPACING**2)
        if self.dt * rates.max() >= 0.25:
            raise ValueError("Euler steps are unstable: lower dt.")

        def simulate(rng, first, second, size):
            constants = tuple(np.float32([first, second, *rates, self.dt]))
            rest = np.reshape(self.steady_state(first, second), (2, 1, 1, 1))
            batches = []
            for _ in range(0, size, LANES):
                start = rest + rng.uniform(0, 0.01, (2, nodes + 2, nodes + 2, LANES))
                end = solve(self.reaction, np.float32(start), constants, round(duration / self.dt))
                batches.append(np.moveaxis(end[:, 1:-1, 1:-1], -1, 0))
            return np.concatenate(batches)[:size]

        return simulate

    def instability(self, first, second):
        """The steady state is stable when stirred, and unstable to some wave under diffusion."""
        rest = pt.as_tensor(self.steady_state(first, second)).astype("float64")
        rates = self.reaction.py_func(rest[0], rest[1], first, second)
        f, g = (pt.grad(rate, rest) for rate in rates)
        determinant = f[0] * g[1] - f[1] * g[0]
        nu_u, nu_v = self.diffusion
        drive = (nu_v * f[0] + nu_u * g[1]) / (2 * np.sqrt(nu_u * nu_v))
        # FitzHugh-Nagumo's published mu = 1 lies on the edge, where the determinant is 0.
        return (f[0] + g[1] < 0) & (determinant >= 0) & (drive * abs(drive) > determinant)


SYSTEMS = {
    "fitzhugh-nagumo": System(
        fitzhugh_nagumo,
        lambda mu, epsilon: (0 * mu, 0 * mu),
        diffusion=(0.05, 2.8e-4),
        dt=0.004,
        truth={"mu": 1.0, "epsilon": 10.0},
        bounds={"mu": (0.5, 1.5), "epsilon": (5.0, 20.0)},
    ),
    "gierer-meinhardt": System(
        gierer_meinhardt,
        lambda a, b: (b / a, b / a**2),
        diffusion=(2.5e-4, 0.01),
        dt=0.01,
        truth={"a": 0.5, "b": 1.0},
        bounds={"a": (0.3, 0.8), "b": (0.6, 1.6)},
    ),
    "brusselator": System(
        brusselator,
        lambda a, b: (a, b / a),
        diffusion=(2 / 35**2, 16 / 35**2),
        dt=0.01,
        truth={"A": 4.5, "B": 8.72},
        bounds={"A": (3.5, 5.5), "B": (6.0, 11.0)},
    ),
}


def build_model(system, simulate, observed):
    with pm.Model() as model:
        params = [pm.Uniform(name, *bounds) for name, bounds in system.bounds.items()]
        pne.Constraint("turing_instability", system.instability(*params))
        cil.CIL(
            "patterns",
            simulate,
            *params,
            observed=observed,
            block_size=16,
            distance=cil.PatternNorms(),
            n_radii=5,
        )
    return model


def scan_one_pattern(system, simulate, pattern, pool_size, points, rng):
    likelihood = cil.SyntheticLikelihood(
        simulate, pattern[None], pool_size=pool_size, distance=cil.PatternNorms(), n_radii=5
    )
    name, bounds = next(iter(system.bounds.items()))
    grid = system.truth | {name: np.linspace(*bounds, points)}
    return cil.scan(likelihood, grid, random_seed=rng)


def draw(system, pattern, posterior, scanned):
    figure, (data, many, one) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
    data.imshow(pattern[0])
    data.set(title="the first pattern", xticks=[], yticks=[])
    (x, x_bounds), (y, y_bounds) = system.bounds.items()
    many.plot(posterior[x].values.ravel(), posterior[y].values.ravel(), ".", alpha=0.4)
    many.plot(*system.truth.values(), "x", color="black", label="truth")
    many.set(title="CIL, 50 patterns", xlabel=x, ylabel=y, xlim=x_bounds, ylim=y_bounds)
    scanned.posterior.plot(ax=one, marker=".")
    one.axvline(system.truth[x], color="black")
    one.set(title=f"SCIL, the first pattern, {y} known")
    many.legend()
    return figure


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--system", choices=SYSTEMS, default="gierer-meinhardt")
    parser.add_argument("--output", type=Path, default=Path("figures"))
    parser.add_argument("--quick", action="store_true", help="young patterns and few moves")
    parser.add_argument("--nodes", type=int, default=16, help="nodes a side")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args(argv)
    system, rng = SYSTEMS[args.system], np.random.default_rng(args.seed)
    duration, pool_size, points = (25, 128, 30) if args.quick else (50, 256, 80)
    chains, particles, max_steps = (1, 64, 3) if args.quick else (2, 128, None)

    simulate = system.simulator(args.nodes, duration)
    observed = simulate(rng, *system.truth.values(), size=50)
    with build_model(system, simulate, observed):
        idata = pne.sample(
            particles,
            chains=chains,
            particles=particles,
            max_steps=max_steps,
            random_seed=rng,
            progressbar=not args.quick,
        )
    print("CIL, 50 patterns")
    print(az.summary(idata, kind="stats", round_to=3).assign(truth=system.truth.values()))

    scanned = scan_one_pattern(system, simulate, observed[0], pool_size, points, rng)
    [name] = scanned.dims
    values = scanned[name].weighted(scanned.posterior)
    print(f"SCIL, one pattern: {name} = {values.mean():.3f} +- {values.std():.3f}")

    args.output.mkdir(parents=True, exist_ok=True)
    figure = draw(system, observed[0], idata.posterior, scanned)
    figure.savefig(args.output / f"turing_{args.system}.png")
    plt.close(figure)
    return idata, scanned


if __name__ == "__main__":
    main()
