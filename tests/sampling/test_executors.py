import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
from distributed import Client, LocalCluster

import pymc_nonempirical as pne
from tests.model.test_program import SMALL, python_model
from tests.problems import PROBLEMS
from tests.sampling.test_long_runs import assert_same


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 2,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


def compiled_model():
    """No other test uses it: two processes that compile one model at once may round differently."""
    with pm.Model() as model:
        level = pm.Uniform("start", 0, 5) * pm.math.exp(pm.Normal("rate") * np.arange(4))
        pne.Constraint("falls", level[3] < 0.2 * level[0])
        pm.StudentT("survey", 5, mu=level, observed=[3, 2, 2, 1])
    return model


@pytest.mark.parametrize("build", [compiled_model, PROBLEMS["simulator"].model])
def test_a_dask_cluster_gives_the_local_draws(client, build, seed):
    options = SMALL | {"model": build(), "random_seed": seed, "chains": 2}
    assert_same(
        pne.sample(executor=client.get_executor(), **options), pne.sample(cores=1, **options)
    )


@pytest.mark.slow
def test_a_worker_may_be_killed_midway(client, seed, tmp_path):
    def simulate(x):
        with open(tmp_path / "calls", "a") as log:
            log.write(f"{os.getpid()}\n")
        time.sleep(0.003)
        return x

    def kill_a_worker():
        while (
            not (tmp_path / "calls").exists()
            or len(pids := (tmp_path / "calls").read_text().split()) < 400
        ):
            time.sleep(0.01)
        killed.append(int(pids[-2]))
        os.kill(killed[0], signal.SIGKILL)

    killed = []
    threading.Thread(target=kill_a_worker, daemon=True).start()
    options = SMALL | {"random_seed": seed}
    remote = pne.sample(model=python_model(simulate), executor=client.get_executor(), **options)
    assert killed
    assert_same(remote, pne.sample(model=python_model(), cores=1, **options))


def test_the_model_is_sent_only_when_a_worker_asks(seed):
    class Counting(ThreadPoolExecutor):
        def submit(self, function, *arguments):
            payloads.append(arguments[-1] is not None)
            return super().submit(function, *arguments)

    payloads = []
    with Counting(3) as executor:
        pne.sample(
            model=python_model(), executor=executor, random_seed=seed, **SMALL | {"chains": 3}
        )
    assert sum(payloads) == 1 < len(payloads)
