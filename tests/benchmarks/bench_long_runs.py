"""What checkpoints and executors cost. Parts: checkpoints, dask, python_ops."""

import tempfile
import time
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster

from tests.benchmarks.contest import ours
from tests.benchmarks.harness import report, run_parts, timed
from tests.model.test_program import python_model
from tests.problems import PROBLEMS

# The cost to state so that the ordinary engine is timed, and no emulator.
QUICK = 2e-5
SLEEP = 0.02


def checkpoints():
    rows = []
    for name, draws in [
        ("coral_both", 1000),
        ("coral_both", 150_000),
        ("sorted_half_normals", 5000),
    ]:
        model, pairs = PROBLEMS[name].model(), []
        ours(model, 10, 0, chains=1)
        for _ in range(3):
            with tempfile.TemporaryDirectory() as folder:
                paths = (None, Path(folder) / "run.npz")
                pairs.append(
                    [timed(ours, model, draws, 1, checkpoint=path).seconds for path in paths]
                )
        without, with_file = np.min(pairs, axis=0)
        rows.append(
            {
                "model": name,
                "draws": 4 * draws,
                "without": without,
                "with": with_file,
                "added %": 100 * (with_file / without - 1),
            }
        )
    report("Seconds with and without a checkpoint, best of 3", rows)


def sleepy(x):
    time.sleep(SLEEP)
    return x


def dask():
    rows = []
    options = {
        "n_workers": 2,
        "threads_per_worker": 16,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        executor = client.get_executor()
        ours(python_model(), 10, 0, chains=1, executor=executor, cost=QUICK)
        for particles in (1000, 4000):
            sizes = {"chains": 1, "particles": particles, "cost": QUICK}
            run = timed(ours, python_model(sleepy), 2 * particles, 1, executor=executor, **sizes)
            evaluations = run.result["sample_stats"]["evaluations"].item()
            ideal = evaluations * SLEEP / 32
            rows.append(
                {
                    "particles": particles,
                    "evaluations": evaluations,
                    "seconds": run.seconds,
                    "% of ideal": 100 * ideal / run.seconds,
                }
            )
        empty = timed(lambda: [f.result() for f in [executor.submit(abs, i) for i in range(1000)]])
    rows.append({"ms per empty task": empty.seconds})
    report("One chain, a 20 ms simulator, 32 Dask threads", rows)


def python_ops():
    rows = []
    for name, model in [
        ("wrap_py", python_model()),
        ("pm.Simulator", PROBLEMS["simulator"].model()),
    ]:
        ours(model, 10, 0, chains=1, cores=1, particles=64, cost=QUICK)
        for cores in (1, 2):
            run = timed(ours, model, 1000, 1, cores=cores, cost=QUICK)
            count = run.result["sample_stats"]["evaluations"].sum().item()
            rows.append(
                {
                    "model": name,
                    "cores": cores,
                    "seconds": run.seconds,
                    "µs per evaluation": 1e6 * run.seconds / count,
                }
            )
    report("The Python path with a simulator that does next to nothing", rows)


if __name__ == "__main__":
    run_parts(checkpoints, dask, python_ops)
