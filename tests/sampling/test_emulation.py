"""Expensive models: few calls, and answers that do not rest on the emulator."""

import logging
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_nonempirical as pne
from pymc_nonempirical.emulation import archive
from pymc_nonempirical.emulation.fitting import fit_emulator
from pymc_nonempirical.emulation.prediction import predictions
from tests.expensive_problems import CALLS, EXPENSIVE, simulator
from tests.hard_problems import misses
from tests.model.test_program import python_model
from tests.sampling.test_long_runs import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::pymc_nonempirical.CalibrationWarning")
# Building a model may call its simulator once, for the shapes.
FOR_SHAPES = 1


def sample(seed, **options):
    CALLS.clear()
    return pne.sample(random_seed=seed, progressbar=False, **{"cores": 1} | options)


def calls_of(idata):
    return int(idata["sample_stats"]["evaluations"].sum())


def is_right(idata, name):
    return max(misses(idata, EXPENSIVE[name]()).values()) <= 1


@pytest.fixture(scope="module")
def coral(seed):
    return sample(seed, model=EXPENSIVE["coral"]().model()), CALLS["all"]


def test_coral_takes_few_calls_and_reports_them(coral):
    idata, calls = coral
    assert is_right(idata, "coral")
    assert calls - FOR_SHAPES == calls_of(idata) == idata["simulator_calls"].sizes["call"] < 4000
    assert all((margin >= 0).all() for margin in idata["constraint_margins"].values())
    distinct = len(idata["posterior"].to_dataset().to_dataframe().drop_duplicates())
    assert f"4,000 draws ({distinct:,} distinct)" in repr(pne.diagnose(idata))


def test_every_draw_was_called(coral):
    idata, _ = coral
    called = idata["simulator_calls"]["inputs"].values[:, 0]
    assert (
        np.abs(idata["posterior"]["r"].values[..., ::20, None] - called).min(axis=-1).max() < 1e-12
    )


@pytest.mark.parametrize("name", ["rough", "noisy"])
def test_steps_failures_and_noise(name, seed):
    idata = sample(seed, model=EXPENSIVE[name]().model())
    assert is_right(idata, name)
    assert calls_of(idata) <= 8000


def test_a_wrong_emulator_costs_calls_and_no_accuracy(coral, seed, monkeypatch):
    wrong = lambda inputs, outputs, failed: fit_emulator(inputs, 1.25 * outputs - 0.2, failed)
    monkeypatch.setattr(archive, "fit_emulator", wrong)
    idata = sample(seed, model=EXPENSIVE["coral"]().model())
    assert is_right(idata, "coral")
    assert calls_of(idata) > calls_of(coral[0])


def test_a_stored_result_teaches_the_emulator(coral, seed, tmp_path):
    coral[0].to_netcdf(tmp_path / "coral.nc")
    idata = sample(seed + 1, model=EXPENSIVE["coral"]().model(), start=tmp_path / "coral.nc")
    assert is_right(idata, "coral")
    assert idata["simulator_calls"].sizes["call"] == calls_of(coral[0]) + calls_of(idata)
    assert not np.isin(idata["posterior"]["r"], coral[0]["posterior"]["r"]).any()


@pytest.mark.slow
def test_calls_of_an_edited_simulator_do_no_harm(seed):
    before = sample(seed, model=python_model(lambda x: -x), draws=100)
    idata = sample(seed, model=python_model(), start=before)
    exact = stats.truncnorm(1.5 * 2**0.5, np.inf, 0.5, 0.5**0.5)
    assert idata["posterior"]["x"].mean() == pytest.approx(exact.mean(), abs=0.1 * exact.std())


def test_a_stopped_run_loses_no_call_and_any_executor_gives_the_same_draws(coral, seed, tmp_path):
    options = {"model": EXPENSIVE["coral"]().model(), "checkpoint": tmp_path / "run"}
    with pytest.raises(pne.CalibrationError, match="max_evaluations"):
        sample(seed, max_evaluations=1000, **options)
    with ThreadPoolExecutor(3) as executor:
        assert_same(sample(seed, executor=executor, **options), coral[0])
    # A checkpoint is matched to its model by a few calls.
    assert CALLS["all"] < coral[1] - 1000 + 20


@pytest.mark.slow
def test_five_bounds_share_their_calls(seed):
    bounds = np.array([0.6, 0.7, 0.8, 0.9, 1.0])
    with pm.Model():
        pne.Constraint("high", simulator(lambda x: x**3)(pm.Normal("x", shape=1))[0], lower=0.8)
        once = calls_of(sample(seed))
        CALLS.clear()
        found = pne.sensitivity("high", lower=bounds, random_seed=seed, cores=1)
    assert CALLS["all"] < 2 * once
    limits, exact = np.cbrt(bounds), stats.truncnorm(np.cbrt(bounds), np.inf)
    assert found["evidence"]["log_z"].values == pytest.approx(stats.norm.logsf(limits), abs=0.1)
    means = found["summary"]["x"].sel(statistic="mean").values[:, 0]
    assert (np.abs(means - exact.mean()) < 0.1 * exact.std()).all()


@pytest.mark.slow
def test_a_cheap_constraint_guards_the_simulator(seed):
    seen = []
    with pm.Model():
        x = pm.Uniform("x", -4, 4, shape=1)
        pne.Constraint("expensive", simulator(lambda x: seen.append(x[0]) or x)(x) >= 3.99)
        pne.Constraint("cheap", x >= 3.9)
        idata = sample(seed, draws=100)
    assert min(seen[FOR_SHAPES:]) >= 3.9
    assert pne.evidence(idata).log_z == pytest.approx(np.log(0.01 / 8), abs=0.25)


def test_a_quick_function_gets_a_hint_and_cost_turns_emulation_off(seed, caplog, monkeypatch):
    # However busy the machine is, a call takes less than this.
    monkeypatch.setattr(import_module("pymc_nonempirical.sampling.sample"), "EXPENSIVE", 1e7)
    with caplog.at_level(logging.INFO, "pymc"):
        sample(seed, model=python_model(), draws=100)
    assert "cost=" in caplog.text
    assert "simulator_calls" not in sample(seed, model=python_model(), draws=100, cost=1e-5)


def test_the_progress_bar_counts_calls(seed, capsys):
    idata = pne.sample(100, model=python_model(), random_seed=seed, cores=1)
    assert f"{calls_of(idata):,}" in capsys.readouterr().out


def test_long_outputs_of_any_scale_are_learned(seed):
    rng, times = np.random.default_rng(seed), np.linspace(0, 3, 500)
    inputs = 10 ** rng.uniform([-13, -1], [-11, 0], (400, 2))
    outputs = inputs[:, :1] * np.exp(-inputs[:, 1:] * times)
    table = fit_emulator(inputs[:300], outputs[:300], np.zeros(300, bool))
    assert np.median(np.abs(predictions(table, inputs[300:])[:, :-1] / outputs[300:] - 1)) < 0.01


@pytest.mark.slow
def test_what_cannot_be_learned_falls_back(seed):
    with pm.Model():
        stripes = simulator(lambda x: (1e4 * x.sum()) % 1)(pm.Uniform("x", shape=2))
        pne.Constraint("inside", stripes <= 0.01)
        idata = sample(seed, draws=200, chains=2)
    assert "distinct_draws" not in idata["sample_stats"]
    assert calls_of(idata) == CALLS["all"] - FOR_SHAPES
    assert pne.evidence(idata).log_z == pytest.approx(np.log(0.01), abs=0.25)


@pytest.mark.slow
def test_a_region_that_the_emulator_rules_out_keeps_its_mass(seed):
    model = EXPENSIVE["pocket"]().model()
    runs = [sample(100 * seed + each, model=model)["posterior"]["x"] for each in range(20)]
    shares, pocket = [float((x < 0.3).all("x_dim_0").mean()) for x in runs], np.pi * 0.04**2
    print(np.round(shares, 3))
    exact = pocket / (pocket + 0.45**2 / 2)
    assert np.mean(shares) == pytest.approx(exact, abs=4 * stats.sem(shares))
    assert stats.sem(shares) < 0.1 * exact


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in EXPENSIVE if name != "pocket"])
def test_right_in_several_seeds(name, seed):
    model = EXPENSIVE[name]().model()
    assert all(is_right(sample(100 * seed + each, model=model), name) for each in range(3))
