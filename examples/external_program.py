"""Calibrate an external program on a Dask cluster.

The program stands for anyone's existing code: it reads its parameters from the command line and
prints a reef's cover in five years. It crashes or hangs on some parameters, as such code does.
"""

import argparse
import subprocess
import sys

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from dask.distributed import Client, LocalCluster

import pymc_nonempirical as pne

PROGRAM = """
import sys, time
rate, capacity, cover = map(float, sys.argv[1:])
if rate > 0.49:
    sys.exit("the solver diverged")
if cover < 0.01:
    time.sleep(60)
for step in range(1, 501):
    cover += 0.1 * rate * cover * (1 - cover / capacity)
    if step in (10, 30, 50, 100, 500):
        print(cover)
"""
YEARS = 5
TIMEOUT = 2  # seconds


@pytensor.wrap_py([pt.dvector], [pt.dvector])
def run_program(parameters):
    """Return the cover after 1, 3, 5, 10 and 50 years, or NaN, which counts as a failure."""
    command = [sys.executable, "-S", "-c", PROGRAM, *map(str, parameters)]
    try:
        finished = subprocess.run(command, capture_output=True, check=True, timeout=TIMEOUT)
    except subprocess.CalledProcessError, subprocess.TimeoutExpired:
        return np.full(YEARS, np.nan)
    return np.array(finished.stdout.split(), float)


def build_model():
    with pm.Model() as model:
        r, K, y0 = pm.Uniform("r", 0, 0.5), pm.Uniform("K", 60, 80), pm.Uniform("y0", 0, 5)
        cover = run_program(pt.stack([r, K, y0]))
        pne.Constraint("slow_start", cover[2] <= 10)
        pne.Constraint("recovery", K - cover[4] <= 1)
        pm.Normal("survey", cover[[0, 1, 3]], pm.Uniform("sigma", 0, 20), observed=[4, 4, 10])
    return model


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small run, for testing")
    parser.add_argument("--checkpoint", help="a file that keeps every call")
    arguments = parser.parse_args(argv)
    cluster = LocalCluster(n_workers=1, threads_per_worker=4, dashboard_address=None)
    with cluster, Client(cluster) as client:
        idata = pne.sample(
            100 if arguments.quick else 1000,
            model=build_model(),
            executor=client.get_executor(),
            checkpoint=arguments.checkpoint,
            random_seed=1,
        )
    print(pne.diagnose(idata))
    return idata


if __name__ == "__main__":
    main()
