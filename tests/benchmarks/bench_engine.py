"""The sampler beside `pm.sample_smc` with a -inf Potential; cores; memory.

Name parts to run only those: coral, semiarid, cores, memory.
"""

import subprocess
import sys

import numpy as np
import pymc as pm

from tests.benchmarks.contest import against_first, kernel, measure, ours, stock
from tests.benchmarks.harness import SHARED, report, run_parts, timed
from tests.networks import plain_model, read_signs, reference_moments
from tests.problems import PROBLEMS


def coral_with_a_wall():
    with pm.Model() as model:
        r, K, y0 = pm.Uniform("r", 0, 0.5), pm.Uniform("K", 60, 80), pm.Uniform("y0", 0, 5)
        cover = lambda t: K * y0 / (y0 + (K - y0) * pm.math.exp(-r * t))
        pm.Potential("wall", pm.math.switch((cover(5) <= 10) & (K - cover(50) <= 1), 0, -np.inf))
        noise = pm.Uniform("sigma", 0, 20)
        pm.Normal("survey", cover(np.array([1, 3, 10])), noise, observed=[4, 4, 10])
    return model


def coral():
    problem = PROBLEMS["coral_both"]
    truth = {
        "names": list(problem.moments),
        "moments": np.transpose([*problem.moments.values()]),
        "log_z": problem.log_z,
    }
    for draws, repeats in [(1000, 5), (25_000, 1)]:
        rows = [
            measure(stock, coral_with_a_wall(), draws, repeats=repeats, **truth),
            measure(kernel, problem.model(), draws, repeats=repeats, **truth),
            measure(ours, problem.model(), draws, repeats=5, **truth),
        ]
        report("Coral with data", against_first(rows))


def semiarid():
    if SHARED.is_dir():
        signs = read_signs(SHARED, "semiarid")
        truth = {
            "names": ["growth", "strength"],
            "moments": reference_moments(SHARED, "semiarid"),
            "log_z": np.log(0.1164),
        }
        rows = [
            measure(stock, plain_model(signs, walls=True), 25_000, **truth),
            measure(ours, plain_model(signs), 25_000, **truth),
        ]
        report("The semiarid network as a plain model", against_first(rows))


def cores():
    rows = []
    for name, draws in [("coral_both", 1_000_000), ("sorted_half_normals", 100_000)]:
        model = PROBLEMS[name].model()
        ours(model, 10, 0, chains=1)
        for chains in (1, 4):
            one, two = (
                timed(ours, model, draws // chains, 1, chains=chains, cores=c).seconds
                for c in (1, 2)
            )
            rows.append(
                {
                    "model": name,
                    "draws": draws,
                    "chains": chains,
                    "1 core": one,
                    "2 cores": two,
                    "gain": one / two,
                }
            )
    report("Seconds on one core and on two", rows)


PEAK = """
import sys
from tests.benchmarks.contest import ours
from tests.benchmarks.harness import timed
from tests.problems import PROBLEMS
problem, draws, chains = PROBLEMS[sys.argv[1]], int(sys.argv[2]), int(sys.argv[3])
ours(problem.model(), 10, 1, **problem.options)
run = timed(ours, problem.model(), draws // chains, 1, chains=chains, **problem.options)
print(run.result.nbytes / 1e6, run.megabytes)
"""


def memory():
    rows = []
    for name, chains in [("coral_both", 4), ("coral_both", 1), ("coral_constraints", 1)]:
        command = [sys.executable, "-c", PEAK, name, "1600000", str(chains)]
        size, peak = map(float, subprocess.check_output(command).split())
        rows.append(
            {
                "model": name,
                "chains": chains,
                "result MB": size,
                "peak MB": peak,
                "ratio": peak / size,
            }
        )
    report("Peak memory above that of a tiny run", rows)


if __name__ == "__main__":
    run_parts(coral, semiarid, cores, memory)
