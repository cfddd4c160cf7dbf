"""What release 0.2.0 stored still works."""

import shutil

import numpy as np
import pytest
import xarray as xr

import pymc_nonempirical as pne
from pymc_nonempirical import ecosystem as eco
from tests.problems import PROBLEMS, assert_matches, by_quadrature, normal
from tests.stored.models import CHECKPOINTS, FOLDER, OPTIONS, tail, web

EITHER = by_quadrature(
    lambda x: normal.pdf(x) * ((x <= -3) | (x >= 3.2)) * np.where(x > 0, 0.8, 0.2), -9, 9
)


def resume(name, folder, model=None, **options):
    build, draws, _ = CHECKPOINTS[name]
    path = shutil.copy(FOLDER / f"{name}.npz", folder)
    return pne.sample(draws, model=model or build(), checkpoint=path, **OPTIONS | options)


def stored(name):
    with xr.open_datatree(FOLDER / f"{name}.nc") as tree:
        return tree.load()


@pytest.mark.parametrize("name", ["in_the_prior", "annealing", "collecting"])
def test_an_unfinished_checkpoint_resumes(name, tmp_path):
    idata = resume(name, tmp_path)
    assert_matches(idata, PROBLEMS["constraint_and_data"])
    with np.load(FOLDER / f"{name}.npz") as file:
        before = file["0/history"][:, 0]
    assert (idata["smc"]["temperature"][0, : len(before)] == before).all()


def test_an_unfinished_checkpoint_with_alternatives_resumes(tmp_path):
    found = pne.evidence(resume("either_annealing", tmp_path))
    assert found.log_z == pytest.approx(EITHER["log_z"], abs=min(4 * found.se, 0.5))


def test_the_first_evaluations_are_kept(tmp_path):
    with np.load(FOLDER / "in_the_prior.npz") as file:
        done = file["0/pending/0/done"].sum()
    with pytest.raises(pne.UnfinishedError, match="each chain: 1, 0"):
        resume("in_the_prior", tmp_path, max_evaluations=int(OPTIONS["particles"] - done))


@pytest.mark.parametrize("name", ["finished", "either_finished", "ode_finished"])
def test_a_finished_checkpoint_returns_the_same_draws(name, tmp_path):
    then = stored(name)
    for _ in range(2):
        now = resume(name, tmp_path, max_evaluations=1)
        xr.testing.assert_allclose(now["posterior"].dataset, then["posterior"].dataset, rtol=1e-12)
        assert pne.evidence(now) == pytest.approx(pne.evidence(then))
    build, draws, _ = CHECKPOINTS[name]
    again = pne.sample(draws, model=build(), checkpoint=tmp_path / f"{name}.npz", **OPTIONS)
    assert again["posterior"].equals(now["posterior"])


def test_an_old_checkpoint_of_another_model_is_refused(tmp_path):
    with pytest.raises(pne.CheckpointError, match="returned other values"):
        resume("finished", tmp_path, model=tail(2.1))


def test_old_results_are_read():
    idata, prior = stored("finished"), stored("prior")
    assert pne.diagnose(idata).constraints.loc["high", "binds"]
    assert pne.diagnose(prior).draws == 40
    assert pne.evidence(idata, given=prior).log_z == pytest.approx(-1.810, abs=0.3)
    other = pne.sample(40, model=tail(1.0), likelihood=False, **OPTIONS)
    with pytest.raises(ValueError, match="another model"):
        pne.evidence(idata, given=other)
    idata.update(prior)
    with pytest.raises(ValueError, match="another run"):
        pne.evidence(idata)


def test_an_old_ensemble_forecasts_under_its_own_model_alone():
    action = eco.Suppress("cat", 0.8)
    outcomes = eco.forecast(stored("web"), action, model=web()).outcomes()
    assert outcomes.loc["cat", "ratio"] == pytest.approx(0.8)
    with pytest.raises(ValueError, match="does not belong"):
        eco.forecast(stored("web"), action, model=web("gompertz"))
