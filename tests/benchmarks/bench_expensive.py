"""Calls of an expensive simulator for each effective draw, beside nautilus, and use of workers."""

import os
import time

import nautilus
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from threadpoolctl import threadpool_limits

import pymc_nonempirical as pne
from pymc_nonempirical import cil
from tests import expensive_problems as problems
from tests.benchmarks.harness import report, run_parts, timed
from tests.expensive_problems import CALLS, EXPENSIVE
from tests.hard_problems import DRUG_BOUNDS, DRUG_LOG_LEVELS, misses
from tests.problems import standard_errors

SEEDS = int(os.environ.get("PNE_SEEDS", "10"))
NAMES = os.environ.get("PNE_MODELS", "coral drug log_gamma epidemic borehole rough").split()
DRAWS = list(map(int, os.environ.get("PNE_DRAWS", "1000 250").split()))
LIVE_POINTS = (100, 300, 1000, 2000)
# A setting of the peer counts if this share of its runs is right.
RIGHT_SHARE = 0.8


def _coral(x):
    covers = problems.cover(x[:3])
    holds = covers[3] <= 10 and x[1] - covers[4] <= 1
    return stats.norm.logpdf([4, 4, 10], covers[:3], x[3]).sum() if holds else -np.inf


def _drug(x):
    return stats.norm.logpdf(
        DRUG_LOG_LEVELS, np.log(problems.drug_levels(x[:5])), np.exp(x[5])
    ).sum()


# The bounds of each uniform prior, and the log likelihood.
BOXES = {
    "coral": ([[0, 60, 0, 0], [0.5, 80, 5, 20]], _coral),
    "drug": (DRUG_BOUNDS, _drug),
    "log_gamma": ([[0] * 10, [1] * 10], problems.log_gamma_density),
    "epidemic": ([[0] * 3, [1] * 3], lambda x: problems.epidemic_fit(x[None])[0]),
    "borehole": (
        [[0] * 8, [1] * 8],
        lambda x: stats.norm.logpdf(150, problems.borehole_flow(x), 5),
    ),
    "rough": ([[0] * 3, [1] * 3], lambda x: problems.rough_fit(x[None])[0]),
}


def row_of(label, calls, errors, right, **more):
    effective = 1 / np.mean(np.square(errors))
    row = {"sampler": label, "calls": np.mean(calls), "effective": effective}
    row["calls for 1,000"] = np.mean(calls) * max(1, 1000 / effective)
    return (
        row
        | {"calls each": np.mean(calls) / effective, "right": f"{sum(right)} of {len(right)}"}
        | more
    )


def by_us(name, draws):
    problem, runs, calls = EXPENSIVE[name](), [], []
    for seed in range(SEEDS):
        CALLS.clear()
        options = {"model": problem.model(), "random_seed": seed, "cores": 1, "progressbar": False}
        runs.append(timed(pne.sample, draws, **options))
        # The rough model calls two simulators at each point.
        calls.append(CALLS["all"] / (1 + (name == "rough")))
    errors = [standard_errors(run.result, problem.moments)[0] for run in runs]
    right = [max(misses(run.result, problem).values()) <= 1 for run in runs]
    own = {"own ms a call": 1e3 * np.median([run.seconds for run in runs]) / np.mean(calls)}
    return row_of(f"pne.sample({draws})", calls, errors, right, **own)


def by_nautilus(name, live):
    problem, ((low, high), fit), calls, errors, right = EXPENSIVE[name](), BOXES[name], [], [], []
    mean, sd = (np.hstack([pair[k] for pair in problem.moments.values()]) for k in (0, 1))
    prior = lambda u: low + np.subtract(high, low) * u
    for seed in range(SEEDS):
        sampler = nautilus.Sampler(
            prior, lambda x: np.fmax(fit(x), -np.inf), len(low), live, seed=seed
        )
        # Its exploration's points are kept, which saves calls and is counted only if it is right.
        sampler.run(n_eff=1000)
        points, log_weights, _ = sampler.posterior()
        weights = np.exp(log_weights) / np.exp(log_weights).sum()
        calls.append(sampler.n_like)
        errors.append((weights @ points - mean) / sd)
        width = np.sqrt(weights @ np.square(points - weights @ points)) / sd
        off = [abs(errors[-1]).max() / 0.1, abs(width - 1).max() / 0.08]
        right.append(max(*off, abs(sampler.log_z - problem.log_z) / 0.25) <= 1)
        if right.count(False) > (1 - RIGHT_SHARE) * SEEDS + 1e-9:
            break
    return row_of(f"nautilus, {live} live", calls, errors, right)


def calls():
    for name in NAMES:
        report(name, [by_us(name, draws) for draws in DRAWS])


def peer():
    for name in NAMES:
        rows = []
        for live in LIVE_POINTS:
            with threadpool_limits(1), np.errstate(all="ignore"):
                rows.append(by_nautilus(name, live))
            if int(rows[-1]["right"].split()[0]) >= RIGHT_SHARE * SEEDS:
                break
        report(name, rows)


def scil():
    def simulate(rng, *parameters, size):
        spreads = np.resize(parameters, 3)
        return np.cumsum(spreads * rng.normal(size=(size, 3)), axis=1) * [1, 3, 0.5]

    # A quarter of the default pool is far quicker to score, and no less noisy.
    rows, rng, small = [], np.random.default_rng(0), {"pool_size": 250, "resamples": 250}
    for count in (1, 2, 3):
        with pm.Model():
            spreads = [pm.Uniform(f"spread{k}", 0.2, 3) for k in range(count)]
            cil.SCIL("fit", simulate, *spreads, observed=simulate(rng, 1, size=20), **small)
            run = timed(pne.sample, random_seed=1, progressbar=False)
        diagnosis = pne.diagnose(run.result)
        row = {"parameters": count, "evaluations": diagnosis.chains["evaluations"].sum()}
        rows.append(
            row
            | {"effective": diagnosis.variables["effective_draws"].min(), "seconds": run.seconds}
        )
    report("SCIL under the sampler's default settings", rows)


def workers():
    from distributed import Client, LocalCluster

    rows = []
    cluster = LocalCluster(
        n_workers=1, threads_per_worker=32, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        for label, pause in [
            ("warming up", lambda x: 0),
            ("1 s", lambda x: 1),
            ("0.18 to 1.8 s", lambda x: 0.18 + 1.64 * (1e3 * x[1] % 1)),
        ]:
            with pm.Model():
                r, K, y0 = pm.Uniform("r", 0, 0.5), pm.Uniform("K", 60, 80), pm.Uniform("y0", 0, 5)
                slow = problems.simulator(
                    lambda x, pause=pause: time.sleep(pause(x)) or problems.cover(x)
                )
                covers = slow(pt.stack([r, K, y0]))
                pne.Constraint("slow_start", covers[3] <= 10)
                pm.Normal("survey", covers[:3], pm.Uniform("sigma", 0, 20), observed=[4, 4, 10])
                options = {
                    "executor": client.get_executor(),
                    "random_seed": 1,
                    "progressbar": False,
                }
                run = timed(pne.sample, **options)
            made = int(run.result["sample_stats"]["evaluations"].sum())
            rows.append(
                {
                    "a call takes": label,
                    "calls": made,
                    "seconds": run.seconds,
                    "share of ideal": made / 32 / run.seconds,
                }
            )
    report("32 Dask threads", rows[1:])


if __name__ == "__main__":
    run_parts(calls, peer, scil, workers)
