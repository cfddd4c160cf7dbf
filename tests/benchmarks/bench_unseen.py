"""New models beside `pm.sample_smc`, and growth with size. Parts: ordinary, growth."""

import numpy as np
import pymc as pm

import pymc_nonempirical as pne
from tests.benchmarks.contest import against_first, measure, ours, stock
from tests.benchmarks.harness import report, run_parts
from tests.benchmarks.unseen import MODELS, regression


def built(build, *sizes):
    with pm.Model() as model:
        *moments, log_z = build(*sizes)
    return model, {"names": ["x"], "moments": moments, "log_z": log_z}


def ordinary():
    for build in MODELS:
        model, truth = built(build)
        rows = [measure(sampler, model, 1000, repeats=5, **truth) for sampler in (stock, ours)]
        report(f"{build.__name__}: {build.__doc__}", against_first(rows))


def with_constraints(count):
    """A 10-dimensional normal inside planes that face every way."""
    directions = np.random.default_rng(14).normal(size=(count, 10))
    with pm.Model() as model:
        x = pm.Normal("x", shape=10)
        for index, direction in enumerate(directions):
            pne.Constraint(f"plane{index}", (x * direction).sum() <= 1.5)
    return model, {}


def growth():
    cases = {
        "5 parameters, 100 rows": (built(regression, 5, 100), 1000),
        "10 x draws": (built(regression, 5, 100), 10_000),
        "10 x parameters": (built(regression, 50, 100), 1000),
        "10 x rows": (built(regression, 5, 1000), 1000),
        "3 constraints": (with_constraints(3), 1000),
        "10 x constraints": (with_constraints(30), 1000),
    }
    rows = [
        {"case": name} | measure(ours, model, draws, **truth)
        for name, ((model, truth), draws) in cases.items()
    ]
    report("Ten times the usual size", rows)


if __name__ == "__main__":
    run_parts(ordinary, growth)
