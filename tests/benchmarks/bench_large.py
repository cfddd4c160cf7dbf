"""Large models under constraints, beside nutpie on the same model without them.

Effective draws come from the spread between chains, of the means or of the squared deviations,
whichever is worse. Every time is of a second call, so both samplers find their code in the cache.
"""

import argparse
from contextlib import suppress

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import pymc_nonempirical as pne
from tests import large_problems
from tests.benchmarks.contest import ours
from tests.benchmarks.harness import effective_per_chain, flat_draws, report, timed

CASES = [
    *("population:300", "population:3000", "groups:1000", "radon:386", "autoregression:300"),
    *("ball:300", "monotone:200", "logistic:100000"),
    # For the growth with size.
    *("groups:100", "ball:3000", "monotone:2000", "logistic:10000"),
    *("autoregression:3000", "radon:39"),
]
pd.options.future.infer_string = False


def by_nutpie(model, draws, seed, **options):
    compiled = nutpie.compile_pymc_model(model)
    return nutpie.sample(
        compiled, draws=draws, chains=4, seed=seed, progress_bar=False, save_warmup=False, **options
    )


def as_potential(name, statement):
    pm.Potential(name, pt.switch(statement.all(), 0, -np.inf))


def row_of(label, timing, problem, is_constrained):
    draws = flat_draws(timing.result, problem.names)
    # Eight halves of chains give a steadier figure than four chains.
    halves = draws.reshape(2 * len(draws), -1, draws.shape[-1])
    squares = np.square(halves - draws.mean(axis=(0, 1)))
    effective = len(halves) * min(map(effective_per_chain, (halves, squares)))
    row = {"sampler": label, "seconds": timing.seconds, "effective": effective}
    row |= {"per second": effective / timing.seconds, "MB": timing.megabytes}
    if problem.answer and is_constrained:
        _, mean, sd = problem.answer
        row["mean off"] = np.abs((draws.mean(axis=(0, 1)) - mean) / sd).max()
        row["sd off"] = np.abs(draws.std(axis=(0, 1)) / sd - 1).max()
    return row


def compare(case, with_potential):
    name, size = case.split(":")
    problem = getattr(large_problems, name)(int(size))
    free, constrained = problem.model(lambda *_: None), problem.model(pne.Constraint)
    with suppress(pne.UnfinishedError):
        ours(constrained, 1000, 0, max_evaluations=1000)
    by_nutpie(free, 1, 0, tune=2, maxdepth=2)
    rows = [row_of("nutpie, unconstrained", timed(by_nutpie, free, 1000, 1), problem, False)]
    run = timed(ours, constrained, 1000, 1)
    rows.append(row_of("pne.sample", run, problem, True))
    rows[-1]["ratio"] = rows[-1]["per second"] / rows[0]["per second"]
    if problem.answer:
        rows[-1]["log Z off"] = pne.evidence(run.result).log_z - problem.answer[0]
    if with_potential:
        # NUTS must be told where the wall's inside is.
        walled = problem.model(as_potential)
        point = {rv.name: run.result.posterior[rv.name].values[0, -1] for rv in walled.free_RVs}
        compiled = nutpie.compile_pymc_model(walled, initial_points=point, jitter_rvs=set())
        run = timed(nutpie.sample, compiled, chains=4, seed=1, progress_bar=False)
        rows.append(row_of("nutpie, -inf Potential", run, problem, True))
        rows[-1]["divergent"] = float(run.result.sample_stats["diverging"].mean())
    report(case, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help="each as model:size")
    parser.add_argument("--no-potential", action="store_true")
    arguments = parser.parse_args()
    # These compile the sampler itself, for flat and for curved walls.
    for small in (large_problems.signed_means, large_problems.capped_scales):
        ours(small(60).model(pne.Constraint), 100, 0)
    for case in arguments.cases:
        compare(case, not arguments.no_potential)
