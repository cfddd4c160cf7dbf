"""The hard models beside nautilus and dynesty, each sampler on one core.

Only right runs add effective draws, but every run adds its time. No time includes compiling.
Effective draws are each sampler's own estimate, since a few runs cannot measure them.
"""

import argparse
import time
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import dynesty
import nautilus
import numpy as np
import xarray as xr
from numba import njit
from pymc.model.transform.conditioning import remove_value_transforms
from threadpoolctl import threadpool_limits

import pymc_nonempirical as pne
from tests.benchmarks import cube_models
from tests.benchmarks.contest import ours
from tests.benchmarks.harness import SHARED, report, timed
from tests.hard_problems import HARD, misses
from tests.posteriordb import POSTERIORS

LIVE_POINTS = 2000  # nautilus's default; dynesty's 500 would often miss the limit on log Z
RESAMPLED = 50_000  # equally weighted draws for `misses`: enough to add little noise


class Nested(NamedTuple):
    points: np.ndarray
    log_weights: np.ndarray
    log_z: float


def by_rows(function, *shape):
    @njit
    def each(points):
        values = np.empty((len(points), *shape))
        for i in range(len(points)):
            values[i] = function(points[i])
        return values

    return each


def prepare_nautilus(cube, live, networks):
    """Return a function of a seed and a cap in seconds, which gives None if it runs out of time."""
    transform, fit = by_rows(cube.transform, cube.dimension), by_rows(cube.log_likelihood)
    # nautilus needs two dimensions, so it may get one that nothing uses.
    prior = lambda u: transform(np.ascontiguousarray(u[:, : cube.dimension]))
    fit(prior(np.full((2, cube.dimension), 0.5)))

    def run(seed, cap):
        options = {"n_dim": max(cube.dimension, 2), "n_live": live, "vectorized": True}
        # Its networks and small batches save calls, which cost next to nothing here.
        options |= {"n_networks": networks, "n_batch": 1000}
        sampler = nautilus.Sampler(prior, fit, seed=seed, **options)
        # The points of the exploration would bias the result.
        if sampler.run(n_eff=4000, discard_exploration=True, timeout=cap):
            return Nested(*sampler.posterior()[:2], sampler.log_z)

    return run


def prepare_dynesty(cube, live):
    """As `prepare_nautilus`. dynesty chooses its own kind of move from the dimension."""

    def run(seed, cap):
        deadline = time.perf_counter() + cap
        # Bootstrapping the bounds saves calls, but costs more than these likelihoods do.
        options = {"nlive": live, "bootstrap": 0, "rstate": np.random.default_rng(seed)}
        functions = cube.log_likelihood, cube.transform
        sampler = dynesty.NestedSampler(*functions, cube.dimension, **options)
        for _ in sampler.sample(dlogz=0.01, save_bounds=False):
            if time.perf_counter() > deadline:
                return None
        sampler.add_final_live(print_progress=False)
        results = sampler.results
        return Nested(results.samples, results.logwt, results.logz[-1])

    return run


def check_same_model(cube, model):
    """Compare the prior and the likelihood with PyMC's, at points from the prior to a peak."""
    plain, rng = remove_value_transforms(model), np.random.default_rng(0)
    densities = plain.compile_fn([plain.varlogp, plain.datalogp], inputs=plain.value_vars)
    height = lambda u: cube.log_likelihood(cube.transform(u))
    u, admitted = rng.random(cube.dimension), 0
    for tries in (0, 10, 100, 1000, 10_000):
        for _ in range(tries):
            # Near 0 and 1 the quantile functions are steep, so step in log odds.
            change = rng.normal(size=len(u)) * rng.choice([0.01, 0.1, 1])
            trial = np.clip(1 / (1 + (1 / u - 1) * np.exp(change)), 1e-10, 1 - 1e-10)
            u = max(u, trial, key=height)
        named = cube.named(cube.transform(u)[None])
        log_prior, log_likelihood = densities({name: value[0] for name, value in named.items()})
        if log_likelihood == -np.inf:
            assert height(u) <= cube_models.BROKEN
        else:
            admitted += 1
            np.testing.assert_allclose(height(u), log_likelihood, rtol=1e-4, atol=1e-4)
        # Every transform is triangular, so its diagonal slopes give the density that it implies.
        steps = np.diag(1e-3 * np.minimum(u, 1 - u))
        slopes = [(cube.transform(u + h) - cube.transform(u - h)) / (2 * h.sum()) for h in steps]
        np.testing.assert_allclose(-np.log(np.diag(slopes)).sum(), log_prior, atol=1e-2)
    assert admitted, "No point met the constraints."


def judge_ours(idata, problem):
    """Return a run's misses, and its effective draws."""
    effective = pne.diagnose(idata).variables["effective_draws"][list(problem.moments)]
    return misses(idata, problem), effective.mean()


def judge_nested(result, cube, problem):
    """As `judge_ours`, with Kish's effective size."""
    weights = np.exp(result.log_weights - result.log_weights.max())
    kept = weights > 0
    weights, draws = weights[kept] / weights.sum(), cube.named(result.points[kept])
    draws |= cube.derive(draws)
    chosen = np.searchsorted(weights.cumsum(), (np.arange(RESAMPLED) + 0.5) / RESAMPLED)
    dims = lambda name: ("chain", "draw", f"{name}_element")[: draws[name].ndim + 1]
    posterior = xr.Dataset({name: (dims(name), draws[name][None, chosen]) for name in draws})
    idata = xr.DataTree.from_dict({"posterior": posterior})
    return misses(idata, problem, result.log_z), 1 / np.square(weights).sum()


def measure(label, run, judge, seeds):
    """Return a table row. A run that fails or runs out of time is unfinished."""

    def attempt(seed):
        try:
            return run(seed)
        except (RuntimeError, np.linalg.LinAlgError) as error:
            print(f"{label}, seed {seed}: {error!r:.200}")

    runs = [timed(attempt, seed) for seed in range(1, seeds + 1)]
    judged = [judge(each.result) for each in runs if each.result is not None]
    right = [effective for missed, effective in judged if max(missed.values()) <= 1]
    effective = np.mean(right) if right else 0
    return {
        "sampler": label,
        "right": f"{len(right)} of {seeds}",
        "unfinished": seeds - len(judged),
        "worst miss": max((max(missed.values()) for missed, _ in judged), default=""),
        "seconds": np.median([each.seconds for each in runs]),
        "effective": effective,
        "per second": effective * len(right) / sum(each.seconds for each in runs),
    }


PEERS = {
    "nautilus-0": partial(prepare_nautilus, networks=0),
    "nautilus-1": partial(prepare_nautilus, networks=1),
    "dynesty": prepare_dynesty,
}


def compare(name, seeds, cap, live, peers):
    problem, cube = HARD[name], getattr(cube_models, name)()
    model = problem.model()
    check_same_model(cube, model)
    # So short a run may collapse, having compiled.
    with suppress(pne.CalibrationError, ValueError, np.linalg.LinAlgError):
        ours(model, 50, 0, chains=1, max_steps=1, cores=1)
    run = lambda seed: ours(model, 1000, seed, cores=1)
    rows = [measure("pne.sample", run, lambda idata: judge_ours(idata, problem), seeds)]
    judge = lambda result: judge_nested(result, cube, problem)
    for label in peers:
        run = partial(PEERS[label](cube, live), cap=cap)
        rows.append(measure(label, run, judge, seeds))
    best = max(row["per second"] for row in rows[1:])
    rows[0]["over the better peer"] = rows[0]["per second"] / best if best else "no peer is right"
    report(name, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"by default all: {', '.join(HARD)}")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cap", type=float, default=300, help="seconds for each run of a peer")
    parser.add_argument("--live", type=int, default=LIVE_POINTS, help="each peer's live points")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(HARD):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    available = [name for name in HARD if SHARED.is_dir() or name not in POSTERIORS]
    with threadpool_limits(1):
        for name in arguments.models or available:
            compare(name, arguments.seeds, arguments.cap, arguments.live, arguments.peers)
