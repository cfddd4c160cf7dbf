"""Checkpoints, budgets and interruptions."""

import errno
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pymc as pm
import pytest

import pymc_nonempirical as pne
from pymc_nonempirical.errors import CheckpointError, UnfinishedError
from pymc_nonempirical.model.prior import Prior
from tests.model.test_program import SMALL, python_model
from tests.problems import PROBLEMS


def options_for(name, seed):
    problem = PROBLEMS[name]
    return {"model": problem.model(), "random_seed": seed, "progressbar": False} | problem.options


def assert_same(first, second):
    assert first["posterior"].equals(second["posterior"])
    assert first["smc"].equals(second["smc"])
    assert pne.evidence(first) == pne.evidence(second)


@pytest.fixture
def unfinished(tmp_path, seed):
    options = options_for("coral_both", seed) | {"checkpoint": tmp_path / "run.npz"}
    with pytest.raises(UnfinishedError):
        pne.sample(max_evaluations=30_000, **options)
    return options


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("stochastic_constraint", {}),
        ("coral_constraints", {"draws": 20_000}),
        ("coral_both", {"preset": "smc-features"}),
    ],
)
def test_a_run_in_pieces_equals_an_unbroken_one(
    name, settings, tmp_path, seed, nothing_left_behind
):
    options = options_for(name, seed) | settings | {"chains": 2}
    whole = pne.sample(**options)
    budget = int(whole["sample_stats"]["evaluations"].sum()) // 4
    for calls in range(1, 20):  # noqa: B007
        try:
            pieced = pne.sample(checkpoint=tmp_path / "run", max_evaluations=budget, **options)
            break
        except UnfinishedError as error:
            assert "posterior" not in error.partial.children
    assert 4 <= calls <= 7
    assert_same(pieced, whole)
    assert_same(pne.sample(checkpoint=tmp_path / "run", max_evaluations=1, **options), whole)


def test_an_unseeded_call_resumes(unfinished, seed):
    assert_same(
        pne.sample(**unfinished | {"random_seed": None}),
        pne.sample(**options_for("coral_both", seed)),
    )


def test_a_file_opens_after_the_prior_has_come_to_be_drawn_differently(unfinished, monkeypatch):
    usual = Prior.first_draws
    monkeypatch.setattr(Prior, "first_draws", lambda self, count: usual(self, 2 * count)[count:])
    assert_same(pne.sample(**unfinished), pne.sample(**unfinished | {"checkpoint": None}))


def test_max_evaluations_is_never_exceeded(seed):
    calls = []
    model = python_model(lambda x: calls.append(x) or x)
    with pytest.raises(UnfinishedError, match="max_evaluations") as caught:
        pne.sample(model=model, cores=1, random_seed=seed, max_evaluations=500, **SMALL)
    assert 400 < len(calls) <= 500
    assert caught.value.partial["unfinished"]["x"].notnull().any()
    with pytest.raises(ValueError, match="did not finish"):
        pne.evidence(caught.value.partial)


def slowly(x):
    time.sleep(0.05)
    return x


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("cores", [1, 2])
def test_max_time_stops_inside_a_stage(cores, nothing_left_behind):
    with pytest.raises(UnfinishedError, match=r"max_time.*each chain: 0"):
        pne.sample(model=python_model(slowly), chains=1, cores=cores, max_time=2, progressbar=False)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("compiled", [True, False])
def test_ctrl_c_keeps_the_work(compiled, tmp_path, nothing_left_behind):
    model = PROBLEMS["coral_both"].model() if compiled else python_model(slowly)

    def interrupt():
        while not any(thread.name.startswith("pne-chain") for thread in threading.enumerate()):
            time.sleep(0.01)
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGINT)

    # A shell makes the jobs that it starts in the background ignore this signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt, match="same call to resume") as caught:
        pne.sample(
            model=model, effort=1000, cores=2, checkpoint=tmp_path / "run", progressbar=False
        )
    assert isinstance(caught.value, pne.CalibrationError)
    assert "unfinished" in caught.value.partial.children


def with_other_data():
    with pm.Model() as model:
        x = pm.Normal("x")
        pne.Constraint("high", x >= 2)
        pm.Normal("y", x, 1, observed=1.0001)
    return model


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda: {"random_seed": 10**6}, "random seed"),
        (lambda: {"draws": 11}, r"draws \(10 then, 11 now\)"),
        (lambda: {"effort": 2}, "effort"),
        (lambda: {"constraints": []}, "constraints"),
        (lambda: {"model": with_other_data()}, "data or bounds"),
        (lambda: {"model": PROBLEMS["far_tail"].model()}, "its model"),
    ],
)
def test_another_run_is_refused(change, reason, tmp_path, seed):
    options = options_for("constraint_and_data", seed) | {
        "draws": 10,
        "checkpoint": tmp_path / "run",
    }
    pne.sample(**options)
    before = options["checkpoint"].read_bytes()
    with pytest.raises(CheckpointError, match=reason):
        pne.sample(**options | change())
    assert options["checkpoint"].read_bytes() == before


def test_a_changed_python_function_is_refused(tmp_path, seed):
    options = SMALL | {"cores": 1, "random_seed": seed, "checkpoint": tmp_path / "run"}
    pne.sample(model=python_model(lambda x: x), **options)
    with pytest.raises(CheckpointError, match="returned other values"):
        pne.sample(model=python_model(lambda x: 1.01 * x), **options)


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[: len(b) // 2],
        lambda b: b"",
        lambda b: b"year,count\n",
        lambda b: b[:20_000] + b"?" * 9 + b[20_009:],
    ],
)
def test_a_damaged_file_is_refused_and_kept(unfinished, damage):
    path = unfinished["checkpoint"]
    path.write_bytes(damaged := damage(path.read_bytes()))
    with pytest.raises(CheckpointError, match="truncated, damaged or not a checkpoint"):
        pne.sample(**unfinished)
    assert path.read_bytes() == damaged


def test_a_pickle_is_never_loaded(unfinished):
    np.savez(unfinished["checkpoint"], header=np.array([{}], object))
    with pytest.raises(CheckpointError, match="allow_pickle"):
        pne.sample(**unfinished)


def test_a_full_disk_keeps_the_last_checkpoint(unfinished, monkeypatch, seed, nothing_left_behind):
    writes, real = [], np.savez

    def savez(file, **arrays):
        writes.append(file)
        if len(writes) == 1:
            return real(file, **arrays)
        file.write(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", savez)
        with pytest.raises(CheckpointError, match="No space left") as caught:
            pne.sample(**unfinished)
    assert caught.value.partial is not None
    assert os.listdir(unfinished["checkpoint"].parent) == ["run.npz"]
    assert_same(pne.sample(**unfinished), pne.sample(**options_for("coral_both", seed)))


def test_an_unwritable_folder_fails_before_sampling(tmp_path):
    calls = []
    with pytest.raises(CheckpointError, match="Cannot write"):
        pne.sample(
            model=python_model(lambda x: calls.append(x) or x),
            checkpoint=tmp_path / "absent" / "run",
        )
    assert len(calls) < 10


KILLED_RUN = """
import os, sys, threading, time
import pymc_nonempirical as pne
from tests.problems import PROBLEMS

def kill():
    while not any(thread.name.startswith("pne-chain") for thread in threading.enumerate()):
        time.sleep(0.01)
    time.sleep(float(sys.argv[2]))
    os.kill(os.getpid(), 9)

threading.Thread(target=kill, daemon=True).start()
model = PROBLEMS["stochastic_constraint"].model()
options = {"effort": int(sys.argv[3]), "random_seed": 5, "progressbar": False}
pne.sample(model=model, checkpoint=sys.argv[1], **options)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("kills", "effort"), [(2, 8), (20, 30)])
def test_killed_at_random_moments(kills, effort, tmp_path, seed):
    options = options_for("stochastic_constraint", 5) | {"effort": effort}
    whole = pne.sample(**options)
    longest = whole["posterior"].attrs["sampling_time"] / kills
    for delay in np.random.default_rng(seed).uniform(0, longest / 1.5, kills):
        command = [sys.executable, "-c", KILLED_RUN, tmp_path / "run", str(delay), str(effort)]
        assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == -signal.SIGKILL
    assert_same(pne.sample(checkpoint=tmp_path / "run", **options), whole)
