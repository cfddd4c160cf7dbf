"""Machines with a CPU quota, with many cores, or with no home folder to write in."""

import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pymc as pm
import pytest
from joblib.externals.loky.backend import context

import pymc_nonempirical as pne
from pymc_nonempirical.sampling import workers

IMPORTS = "import pymc as pm, pytensor, pymc_nonempirical as pne"
COMPILES = """
from pymc_nonempirical.native.streams import reseed, reseedable_generator
reseed(*[reseedable_generator()[1]] * 2)
"""
SAMPLES = """
with pm.Model():
    pne.Constraint("far", pm.Normal("x") > 3)
    assert pne.sample(progressbar=False, random_seed=1)["posterior"]["x"].min() > 3
"""
REPORTS = """
folder = pytensor.config.base_compiledir
print(folder, folder.stat().st_mode & 0o777, len(list(folder.rglob("*.nbi"))), sep="\\n")
"""


@pytest.mark.skipif(os.name != "posix", reason="sets HOME and reads permissions")
@pytest.mark.parametrize(
    "work",
    [pytest.param(COMPILES, id="kernel"), pytest.param(SAMPLES, id="run", marks=pytest.mark.slow)],
)
def test_a_home_folder_that_cannot_be_written(work, tmp_path):
    # Not even root can make a folder inside a file.
    (home := tmp_path / "home").touch()
    unset = ("PYTENSOR", "XDG_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(unset)}
    run = subprocess.run(
        [sys.executable, "-c", IMPORTS + work + REPORTS],
        env=environment | {"HOME": str(home)},
        cwd=Path(pne.__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    assert "PYTENSOR_FLAGS=base_compiledir" in run.stderr
    folder, permissions, kernels = run.stdout.splitlines()
    assert int(permissions) == 0o700 and int(kernels) > 0
    assert not Path(folder).exists()


V1, V2 = "/sys/fs/cgroup/cpu/cpu.cfs_", "/sys/fs/cgroup/cpu.max"


@pytest.mark.parametrize(
    ("platform", "files", "cores"),
    [
        ("linux", {V2: "max 100000"}, 128),
        ("linux", {V2: "300000 100000"}, 3),
        ("linux", {f"{V1}quota_us": "500000", f"{V1}period_us": "100000"}, 5),
        ("win32", {}, 61),
    ],
    ids=["no quota", "cgroup 2", "cgroup 1", "windows"],
)
def test_the_default_cores_of_a_large_machine(platform, files, cores, monkeypatch, seed):
    """Only what joblib sees of the system is replaced, so its own count is what is tested."""
    system = {"cpu_count": lambda: 128, "sched_getaffinity": lambda _: range(128), "environ": {}}
    system["path"] = SimpleNamespace(exists=files.__contains__)
    monkeypatch.setattr(context, "os", SimpleNamespace(**vars(os) | system))
    monkeypatch.setattr(context, "sys", SimpleNamespace(**vars(sys) | {"platform": platform}))
    monkeypatch.setattr(context, "open", lambda name: io.StringIO(files[name]), raising=False)
    monkeypatch.setattr(workers, "ThreadPoolExecutor", pool := Mock(wraps=ThreadPoolExecutor))
    with pm.Model():
        pne.Constraint("positive", pm.Normal("x") > 0)
        pne.sample(100, chains=1, progressbar=False, random_seed=seed)
    assert pool.call_args.args == (cores,)
