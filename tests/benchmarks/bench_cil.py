"""Correlation-integral likelihoods, beside ecdf_estimator and other baselines.

Run as ``python -m tests.benchmarks.bench_cil [speed] [tools] [noise] [share] [defaults]``.
The last compares how well settings recover parameters, and runs only when it is named.
"""

import sys
import timeit
import tracemalloc
from functools import partial
from time import perf_counter
from unittest.mock import patch

import numpy as np
import pymc as pm
from ecdf_estimator.objective_function import standard
from scipy.optimize import differential_evolution
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

import pymc_nonempirical as pne
from examples import automaton, cahn_hilliard, lorenz, turing
from pymc_nonempirical import cil
from tests.benchmarks.harness import report, run_parts, timed
from tests.cil.simulators import cloud, texture


def best_times(functions, rounds, calls):
    """Take turns, so that a slow spell of the machine falls on all alike."""
    turn = lambda: [min(timeit.repeat(f, number=1, repeat=calls)) for f in functions]
    return np.min([turn() for _ in range(rounds)], axis=0)


def peak_megabytes(function):
    """Trace one more call: resident memory misses what the allocator already holds."""
    tracemalloc.start()
    function()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def peer_of(statistic, data):
    blocks = [statistic.block_size] * statistic.n_blocks
    return standard(list(data), statistic.radii[0], lambda a, b: np.linalg.norm(a - b), blocks)


def against_peer(shape, blocks, size):
    rng = np.random.default_rng(0)
    data, fresh = rng.normal(size=(blocks * size, *shape)), rng.normal(size=(size, *shape))
    build = partial(cil.Statistic, data, block_size=size)
    ours = build()
    peer = peer_of(ours, data)
    evaluations = [lambda: ours.cost(fresh, rng), lambda: peer.evaluate(list(fresh))]
    times = {
        "build": best_times([build, partial(peer_of, ours, data)], 2, 1),
        "evaluate": best_times(evaluations, 3, 10),
    }
    row = {"data": f"{blocks} blocks of {size}, shape {shape}"}
    for step, (a, b) in times.items():
        row |= {f"{step} ms": 1e3 * a, f"peer {step} ms": 1e3 * b, f"{step} ratio": b / a}
    return row | {"MB": peak_megabytes(build)}


def speed():
    """Time the statistic beside that of ecdf_estimator."""
    cases = [((3,), 20, 10), ((3,), 20, 100), ((32, 32), 20, 25), ((64, 64), 20, 50)]
    report("The statistic and ecdf_estimator", [against_peer(*case) for case in cases])
    build = partial(cil.Statistic, cloud(np.random.default_rng(0), 1, 20_000))
    print(
        f"Building on 20,000 points: {timed(build).seconds:.2f} s, {peak_megabytes(build):.1f} MB"
    )


def noise_image(rng, scale, size):
    return scale * rng.normal(size=(size, 32, 32))


def plain_cost(vectors, vector):
    gap = vector - np.mean(vectors, axis=0)
    return gap @ np.linalg.solve(np.cov(vectors, rowvar=False), gap)


def plain_distances(pool, observed, anchors=None):
    pool, observed = (each.reshape(len(each), -1) for each in (pool, observed))
    return cdist(pool[:anchors], pool), cdist(observed, pool)


def plain_scil(rng, pool, observed):
    """The published recipe in NumPy and SciPy, without the pruning."""
    within, to_data = plain_distances(pool, observed)
    radii = np.quantile(within[within > 0], np.arange(0.05, 1, 0.1))
    ecdf = lambda distances: np.searchsorted(np.sort(distances, None), radii) / distances.size
    splits = (np.split(rng.permutation(len(pool)), [len(observed)]) for _ in range(1000))
    vectors = [ecdf(within[np.ix_(own, rng.choice(rest, len(pool)))]) for own, rest in splits]
    return plain_cost(vectors, ecdf(to_data))


def plain_mixed_mode(rng, pool, observed):
    """The same for mixed mode."""
    within, to_data = plain_distances(pool, observed, anchors=100)
    costs = []
    for anchor, row in enumerate(within):
        others = np.delete(row, anchor)
        radii = np.quantile(others, (np.arange(13) + 0.5) / 13)
        resampled = rng.choice(others, (1000, len(others)))
        vectors = np.column_stack([(resampled < radius).mean(axis=1) for radius in radii])
        costs.append(plain_cost(vectors, (to_data[0, :, None] < radii).mean(axis=0)))
    return min(costs)


def contest(task, ours, name, baseline, error=None):
    """Time a call, once it is compiled, beside its baseline."""
    ours()
    mine, theirs = timed(ours), timed(baseline)
    row = {"task": task, "ms": 1e3 * mine.seconds, "MB": peak_megabytes(ours), "baseline": name}
    row |= {"its ms": 1e3 * theirs.seconds, "ratio": theirs.seconds / mine.seconds}
    return row | ({"error": error(mine.result), "its error": error(theirs.result)} if error else {})


def likelihood_tools(rng, label, simulate, points, pool_size):
    data = simulate(rng, 1, 500)
    likelihood = cil.CorrelationLikelihood(simulate, data, block_size=25)
    peer, grid = peer_of(likelihood.statistic, data), np.linspace(0.9, 1.1, points)
    loop = lambda scales: [peer.evaluate(list(simulate(rng, scale, 25))) for scale in scales]
    yield contest(
        f"scan, {points} values, {label}",
        partial(cil.scan, likelihood, {"scale": grid}),
        "ecdf_estimator",
        partial(loop, grid),
    )
    yield contest(
        f"check_calibration, {points} draws, {label}",
        partial(cil.check_calibration, likelihood, 1, draws=points),
        "ecdf_estimator",
        partial(loop, np.ones(points)),
    )
    for name, kind, plain in [
        ("SCIL", cil.SyntheticLikelihood, plain_scil),
        ("mixed mode", cil.MixedModeLikelihood, plain_mixed_mode),
    ]:
        yield contest(
            f"{name}, pool of {pool_size}, {label}",
            partial(kind(simulate, data[:1], pool_size=pool_size).cost, rng, 1),
            "NumPy and SciPy",
            lambda plain=plain: plain(rng, simulate(rng, 1, pool_size), data[:1]),
        )


def optimisers(rng, label, model, truth, bounds, generations):
    """Give both as many evaluations. The error is the root mean square, in prior widths."""
    likelihood = cil.likelihood_of(model.potentials[-1])
    fit = partial(cil.optimize, model=model, generations=generations, random_seed=rng)
    baseline = partial(
        differential_evolution,
        lambda point: min(likelihood.cost(rng, *point), 1e300),
        bounds,
        popsize=39 // len(bounds),
        maxiter=2 * generations,
        tol=0,
        polish=False,
        rng=rng,
    )
    error = lambda point: np.sqrt(np.mean((np.subtract(point, truth) / np.ptp(bounds, 1)) ** 2))
    ours = lambda: list(fit().point.values())
    return contest(f"optimize, {label}", ours, "SciPy's evolution", lambda: baseline().x, error)


def lorenz_data(rng):
    return lorenz.simulate(rng, *lorenz.TRUTH.values(), size=40 * lorenz.BLOCK_SIZE)


def tools():
    """Time each other entry point on a small and a large input, simulation included."""
    rng = np.random.default_rng(0)
    rows = [
        *likelihood_tools(rng, "points", cloud, 20, 200),
        *likelihood_tools(rng, "32 x 32 images", noise_image, 400, 1000),
    ]
    with pm.Model() as small:
        cil.CIL("points", cloud, pm.Uniform("scale", 0.3, 3), observed=cloud(rng, 1, 2000))
    large = (
        lorenz.build_model(lorenz_data(rng)),
        *([*d.values()] for d in (lorenz.TRUTH, lorenz.BOUNDS)),
    )
    rows.append(optimisers(rng, "one parameter", small, [1], [(0.3, 3)], 30))
    rows.append(optimisers(rng, "Lorenz", *large, 60))
    report("Each tool and its baseline", rows)


def sample(model, particles, max_steps=None):
    sizes = {"particles": particles, "max_steps": max_steps, "chains": 1, "cores": 1}
    return pne.sample(particles, model=model, random_seed=0, progressbar=False, **sizes)


def noise():
    """Sample Lorenz, beside the published likelihood, which compares with one block."""
    points, rows = lorenz_data(np.random.default_rng(0)), []
    for n_radii, blocks in [(5, None), (5, 4), (10, None), (10, 1)]:
        model = lorenz.build_model(points, n_radii, compared_blocks=blocks)
        sample(model, 64, max_steps=1)
        run = timed(sample, model, 128)
        stages = run.result.smc.isel(chain=0)
        rows.append(
            {
                "radii": 2 * n_radii,
                "compared_blocks": cil.likelihood_of(model["attractor"]).compared_blocks,
                "last acceptance": float(stages["acceptance"][-1]),
                "correlation left": float(stages["correlation"][-1]),
                "evaluations": float(stages["evaluations"].sum()),
                "seconds": run.seconds,
                "MB": run.megabytes,
            }
        )
    report("CIL and pne.sample on Lorenz: one chain of 128 particles, one core", rows)


class Stopwatch:
    """A simulator that adds up its own time."""

    def __init__(self, simulate):
        self.simulate, self.seconds = simulate, 0.0

    def __call__(self, *args, **keywords):
        start = perf_counter()
        samples = self.simulate(*args, **keywords)
        self.seconds += perf_counter() - start
        return samples

    def row(self, name, warm_up, run):
        """Time a run, training included, after a smaller one has compiled everything."""
        warm_up()
        self.seconds = 0.0
        _, seconds, megabytes = timed(run)
        share = f"{self.seconds / seconds:.0%}"
        return {"example": name, "seconds": seconds, "MB": megabytes, "simulating": share}


def share():
    """Measure the simulator's share of a shortened run of each example."""
    rng, rows = np.random.default_rng(0), []

    points = lorenz_data(rng)
    with patch.object(lorenz, "simulate", Stopwatch(lorenz.simulate)) as watch:
        run = lambda *sizes: sample(lorenz.build_model(points), *sizes)
        rows.append(watch.row("Lorenz", partial(run, 64, 1), partial(run, 1000)))

    system = turing.SYSTEMS["brusselator"]
    watch = Stopwatch(system.simulator(nodes=16, duration=50))
    patterns = watch(rng, *system.truth.values(), size=50)
    run = lambda simulate: sample(turing.build_model(system, simulate, patterns), 64, 1)
    replay = lambda rng, *params, size: rng.permutation(patterns)[:size]
    rows.append(watch.row("Turing", partial(run, replay), partial(run, watch)))

    lattices = automaton.simulate(rng, automaton.TRUTH, 7600)
    with patch.object(automaton, "simulate", Stopwatch(automaton.simulate)) as watch:
        run = lambda size, repeats: cil.scan(
            automaton.build_likelihood(lattices[: 76 * size], size, repeats=repeats),
            {"jump": automaton.JUMPS},
        )
        rows.append(
            watch.row("automaton", partial(run, 10, 1), partial(run, 100, automaton.REPEATS))
        )

    [image] = cahn_hilliard.simulate(rng, cahn_hilliard.TRUTH, 1)
    with patch.object(cahn_hilliard, "simulate", Stopwatch(cahn_hilliard.simulate)) as watch:
        run = lambda pool_size: cahn_hilliard.build_likelihood(image, pool_size).cost(rng, 1)
        rows.append(watch.row("Cahn-Hilliard", partial(run, 32), partial(run, 160)))
    report("The simulator's share of a run, on one core", rows)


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
    on_request = [defaults] if sys.argv[1:] else []
    run_parts(speed, tools, noise, share, *on_request)
