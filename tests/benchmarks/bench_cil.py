"""Correlation-integral likelihoods: speed, the simulator's share of a run, and the defaults.

Run as ``python -m tests.benchmarks.bench_cil [speed] [share] [defaults]``.
"""

import sys
import timeit
from functools import partial
from time import perf_counter
from unittest.mock import patch

import numpy as np
from ecdf_estimator.objective_function import standard
from scipy.special import logsumexp, softmax

import pymc_nonempirical as pne
from examples import automaton, cahn_hilliard, lorenz, turing
from pymc_nonempirical import cil
from tests.benchmarks.harness import report
from tests.cil.simulators import cloud, texture


def best_time(function, repeat):
    return min(timeit.repeat(function, number=1, repeat=repeat))


def against_peer(shape, blocks, size):
    rng = np.random.default_rng(0)
    data, fresh = rng.normal(size=(blocks * size, *shape)), rng.normal(size=(size, *shape))
    build = lambda: cil.Statistic(data, block_size=size)
    ours, start = build(), perf_counter()
    distance = lambda a, b: np.linalg.norm(a - b)
    peer = standard(list(data), ours.radii[0], distance, [size] * blocks)
    theirs = perf_counter() - start, best_time(lambda: peer.evaluate(list(fresh)), 10)
    mine = best_time(build, 5), best_time(lambda: ours.cost(fresh, rng), 50)
    row = {"data": f"{blocks} blocks of {size}, shape {shape}"}
    for step, a, b in zip(["build", "evaluate"], mine, theirs, strict=True):
        row |= {f"{step} ms": 1e3 * a, f"peer {step} ms": 1e3 * b, f"{step} ratio": b / a}
    return row


def speed():
    """Print the time of the statistic beside that of ecdf_estimator."""
    cases = [
        ((3,), 20, 10),
        ((3,), 40, 25),
        ((3,), 20, 200),
        ((32, 32), 20, 25),
        ((64, 64), 20, 50),
    ]
    report("The statistic and ecdf_estimator", [against_peer(*case) for case in cases])
    data = cloud(np.random.default_rng(0), 1, 20_000)
    print(f"Building on 20,000 points: {best_time(lambda: cil.Statistic(data), 2):.2f} s")


class Stopwatch:
    """A simulator that adds up its own time."""

    def __init__(self, simulate):
        self.simulate, self.seconds = simulate, 0.0

    def __call__(self, *args, **keywords):
        start = perf_counter()
        samples = self.simulate(*args, **keywords)
        self.seconds += perf_counter() - start
        return samples

    def report(self, name, run):
        """Time a run, training included, after a smaller one has compiled everything."""
        run(small=True)
        self.seconds, start = 0.0, perf_counter()
        run(small=False)
        elapsed = perf_counter() - start
        print(f"{name:14} {elapsed:5.1f} s, {self.seconds / elapsed:.0%} simulating", flush=True)


def share():
    """Print the simulator's share of a shortened run of each example, on one core."""
    rng = np.random.default_rng(0)

    def sample(model, particles, steps):
        pne.sample(
            particles,
            particles=particles,
            max_steps=steps,
            model=model,
            chains=1,
            cores=1,
            random_seed=0,
            progressbar=False,
        )

    points = lorenz.simulate(rng, *lorenz.TRUTH.values(), size=8000)
    with patch.object(lorenz, "simulate", Stopwatch(lorenz.simulate)) as watch:
        run = lambda small: sample(
            lorenz.build_model(points, 200), 64 if small else 128, 2 if small else 15
        )
        watch.report("Lorenz", run)

    system = turing.SYSTEMS["brusselator"]
    watch = Stopwatch(system.simulator(nodes=16, duration=50))
    patterns = watch(rng, *system.truth.values(), size=50)
    run = lambda small: sample(
        turing.build_model(system, watch, patterns, 8 if small else 16), 64, 2 if small else 3
    )
    watch.report("Turing", run)

    lattices = automaton.simulate(rng, automaton.TRUTH, 7600)
    with patch.object(automaton, "simulate", Stopwatch(automaton.simulate)) as watch:

        def run(small):
            size, repeats = (10, 1) if small else (100, automaton.REPEATS)
            likelihood = automaton.build_likelihood(lattices[: 76 * size], size, repeats=repeats)
            cil.scan(likelihood, {"jump": automaton.JUMPS})

        watch.report("automaton", run)

    [image] = cahn_hilliard.simulate(rng, cahn_hilliard.TRUTH, 1)
    with patch.object(cahn_hilliard, "simulate", Stopwatch(cahn_hilliard.simulate)) as watch:
        run = lambda small: cahn_hilliard.build_likelihood(image, 32 if small else 160).cost(rng, 1)
        watch.report("Cahn-Hilliard", run)


class Problem:
    """A grid of one parameter, with simulations stored so that every setting sees the same ones."""

    def __init__(self, simulate, grid, truth, distance, few, stored=1000):
        self.rng = np.random.default_rng(0)
        self.fresh = partial(simulate, self.rng, grid[truth])
        self.grid, self.truth, self.distance, self.few = grid, truth, distance, few
        self.bank = {value: simulate(self.rng, value, stored) for value in grid}
        self.small_sets = self.fresh(48 * few).reshape(48, few, *self.bank[grid[0]].shape[1:])
        self.large_sets = [self.fresh(50) for _ in range(12)]

    def simulate(self, rng, value, size):
        return self.bank[value][rng.permutation(len(self.bank[value]))[:size]]

    def recovery(self, log_likelihoods):
        """The posterior's root-mean-square error over the prior's, and its 90% coverage."""
        weights = softmax(np.nan_to_num(log_likelihoods), axis=1)
        squares = (self.grid - self.grid[self.truth]) ** 2
        below, up_to = weights[:, : self.truth].sum(1), weights[:, : self.truth + 1].sum(1)
        covered = np.mean((up_to > 0.05) & (below < 0.95))
        return f"{np.sqrt((weights @ squares).mean() / squares.mean()):.2f} ({covered:.0%})"

    def with_cil(self, **settings):
        rows = []
        for observed in self.large_sets:
            likelihood = cil.CorrelationLikelihood(
                self.simulate, observed, distance=self.distance, repeats=10, **settings
            )
            rows.append([likelihood.log_likelihood(self.rng, value) for value in self.grid])
        return self.recovery(np.array(rows))

    def with_scil(self, pilot=None, **settings):
        if pilot is not None:
            settings["pilot"] = (self.grid[self.truth + pilot],)
        likelihood = cil.SyntheticLikelihood(
            self.simulate, self.small_sets[0], pool_size=200, distance=self.distance, **settings
        )
        scorers = (likelihood.scorer(self.rng, value) for value in np.repeat(self.grid, 4))
        logs = [[score(data).log_likelihood for data in self.small_sets] for score in scorers]
        return self.recovery(logsumexp(np.reshape(logs, (len(self.grid), 4, -1)), axis=1).T)

    def with_mixed_mode(self, scales):
        likelihood = cil.MixedModeLikelihood(
            self.simulate,
            self.small_sets[0],
            pool_size=400,
            anchors=50,
            distance=self.distance,
            cost_scale=1,
        )
        scorers = (likelihood.scorer(self.rng, value) for value in np.repeat(self.grid, 2))
        costs = [[score(data).cost for data in self.small_sets] for score in scorers]
        costs = np.reshape(costs, (len(self.grid), 2, -1))
        return {scale: self.recovery(logsumexp(-scale * costs / 2, axis=1).T) for scale in scales}


def two_textures(rng, length, size):
    fields = texture(rng, length, size)
    return np.where(rng.random((size, 1, 1)) < 0.15, 2 * np.maximum(fields, 0), fields)


def defaults():
    """Print how well each setting recovers a parameter."""
    solve = turing.SYSTEMS["brusselator"].simulator(nodes=16, duration=30)
    brusselator = lambda rng, b, size: solve(rng, 4.5, b, size)
    images, fields = cil.PatternNorms(rescale=True), cil.PatternNorms()
    problems = {
        "points": Problem(cloud, np.linspace(0.5, 2, 16), 5, "euclidean", few=10),
        "texture": Problem(texture, np.linspace(0.5, 2.75, 16), 6, images, few=1),
        "Brusselator": Problem(brusselator, np.linspace(8.3, 9.05, 16), 8, fields, few=1),
    }
    spacings = {
        "5 quantiles": {"n_radii": 5},
        "10 quantiles": {"n_radii": 10},
        "13 geometric": {"radii": "geometric"},
        "13 linear": {"radii": "linear"},
    }
    synthetic = spacings | {
        "saturation=0": {"saturation": 0},
        "saturation=0.5": {"saturation": 0.5},
        "radii fixed at the truth": {"pilot": 0},
        "the same, log-determinant": {"pilot": 0, "log_determinant": True},
        "pilot 3 steps off, log-determinant": {"pilot": 3, "log_determinant": True},
    }
    for method, variants in [(Problem.with_cil, spacings), (Problem.with_scil, synthetic)]:
        rows = [
            {"setting": label} | {name: method(p, **settings) for name, p in problems.items()}
            for label, settings in variants.items()
        ]
        report(f"{method.__name__}: posterior error / prior error (90% coverage)", rows)
    mixed = Problem(two_textures, problems["texture"].grid, 6, images, few=1)
    print("\ncost_scale:", mixed.with_mixed_mode([1, 0.1, 1 / 50, 1 / 250]))


if __name__ == "__main__":
    for section in sys.argv[1:] or ["speed", "share"]:
        {"speed": speed, "share": share, "defaults": defaults}[section]()
