"""Import, and the first call in a new process with a cold and a warm compile cache."""

import os
import subprocess
import sys
import tempfile

from tests.benchmarks.harness import report

SCRIPT = """
import sys, time
started = time.perf_counter()
import pymc as pm
pymc_imported = time.perf_counter()
import pymc_nonempirical
imported = time.perf_counter()
from tests.benchmarks import bench_engine, contest
from tests.problems import PROBLEMS
name = sys.argv[2]
model = bench_engine.coral_with_a_wall() if name == "coral_wall" else PROBLEMS[name].model()
called = time.perf_counter()
getattr(contest, sys.argv[1])(model, 1000, 1)
print(pymc_imported - started, imported - pymc_imported, time.perf_counter() - called)
"""
STEPS = [
    ("ours", "coral_both", "pne.sample, first ever"),
    ("ours", "coral_both", "pne.sample, same model again"),
    ("ours", "centred_hierarchy", "pne.sample, a new model"),
    ("stock", "coral_wall", "pm.sample_smc, a new model"),
    ("stock", "coral_wall", "pm.sample_smc, same model again"),
]


def main():
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {
            "NUMBA_CACHE_DIR": cache,
            "PYTENSOR_FLAGS": f"base_compiledir={cache}",
        }
        for sampler, name, label in STEPS:
            printed = subprocess.check_output(
                [sys.executable, "-c", SCRIPT, sampler, name], env=environment
            )
            columns = ("import pymc", "import pne", "call")
            rows.append(
                {"in a new process": label}
                | dict(zip(columns, map(float, printed.split()), strict=True))
            )
    report("Seconds to a first result", rows)


if __name__ == "__main__":
    main()
