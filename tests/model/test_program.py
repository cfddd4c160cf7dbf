"""What is evaluated, when, and what happens when it fails."""

import multiprocessing
import subprocess
import sys

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_nonempirical as pne
from tests.problems import PROBLEMS, assert_matches

SMALL = {"draws": 100, "chains": 1, "particles": 200, "progressbar": False, "cost": 2e-5}


def python_op(function):
    return pytensor.wrap_py([pt.dscalar], [pt.dscalar])(
        lambda x: np.asarray(function(float(x)), float)
    )


def python_model(function=lambda x: x):
    with pm.Model() as model:
        simulated = python_op(function)(pm.Normal("x"))
        pne.Constraint("high", simulated >= 2)
        pm.Normal("y", simulated, 1, observed=1.0)
    return model


def test_one_simulation_feeds_everything(seed):
    calls = []
    with (model := python_model(lambda x: calls.append(x) or x)):
        simulated = model["y"].owner.inputs[2]
        pm.Deterministic("twice", 2 * simulated)
        pm.CustomDist(
            "z",
            simulated * 3 / 3,
            dist=lambda mu, size: pm.Normal.dist(mu, 1, size=size).exp(),
            observed=9.0,
        )
    idata = pne.sample(model=model, cores=1, random_seed=seed, **SMALL)
    assert len(calls) == idata["sample_stats"]["evaluations"].sum()
    np.testing.assert_allclose(idata["posterior"]["twice"], 2 * idata["posterior"]["x"])


def test_nothing_is_simulated_past_the_prior_or_a_cheaper_constraint(seed):
    calls = []
    with pm.Model():
        x = pm.Uniform("x", -4, 4, default_transform=None)
        pne.Constraint("expensive", python_op(lambda x: calls.append(x) or x)(x) >= 3.99)
        pne.Constraint("cheap", x >= 3.5)
        idata = pne.sample(cores=1, random_seed=seed, **SMALL)
    assert 3.5 <= min(calls) <= max(calls) <= 4
    assert idata["posterior"]["x"].min() >= 3.99


def test_the_outcome_of_an_unseeded_simulator_stays_with_its_particle(seed):
    model = python_model(lambda x: x + np.random.default_rng().normal())
    assert pne.sample(model=model, cores=1, **SMALL)["constraints"]["high"].min() >= 2


@pytest.mark.parametrize("source", [lambda rng: rng, lambda rng: rng.spawn(1)[0]])
def test_no_two_simulations_share_their_noise(source, seed):
    noises = []

    def simulate(rng, x, size=None):
        noises.append(source(rng).normal())
        return x + noises[-1]

    with pm.Model():
        pm.Simulator("y", simulate, pm.Normal("x"), observed=1.0)
        pne.sample(cores=1, random_seed=seed, **SMALL)
    # The first few probe the model's shapes, with a seed of their own.
    assert len(set(noises[10:])) == len(noises[10:]) > 500


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_python_ops_run_on_processes(method, seed):
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method(method, force=True)
    try:
        runs = [
            pne.sample(model=python_model(), cores=c, random_seed=seed, **SMALL) for c in (1, 2)
        ]
    finally:
        multiprocessing.set_start_method(before, force=True)
    assert runs[0]["posterior"].equals(runs[1]["posterior"])


def test_a_python_op_gives_the_right_answer(seed):
    idata = pne.sample(model=python_model(), cost=2e-5, random_seed=seed, progressbar=False)
    assert_matches(idata, PROBLEMS["constraint_and_data"])


@pytest.mark.parametrize("cores", [1, 2])
def test_a_bug_reaches_the_user_with_its_parameters(cores, seed):
    def buggy(x):
        return {}["oops"] if x > 2.5 else x

    with pytest.raises(KeyError, match="oops") as caught:
        pne.sample(model=python_model(buggy), cores=cores, random_seed=seed, **SMALL)
    assert float(caught.value.__notes__[0].rpartition("x=")[2]) > 2.5
    assert "in buggy" in str(caught.getrepr(style="native")) + str(caught.value.__cause__)


def test_numerical_failures_have_zero_weight_and_are_reported(seed):
    def singular(x):
        return np.linalg.inv([[0.0]]) if x > 2.3 else x

    with pytest.warns(pne.CalibrationWarning, match="evaluations failed"):
        idata = pne.sample(model=python_model(singular), cores=1, random_seed=seed, **SMALL)
    assert idata["posterior"]["x"].max() <= 2.3
    assert idata["sample_stats"]["failures"].sum() > 0


@pytest.mark.filterwarnings("ignore::pymc_nonempirical.CalibrationWarning")
def test_a_singular_matrix_in_compiled_code_has_zero_weight(seed):
    with pm.Model():
        x = pm.Normal("x")
        matrix = pt.as_tensor([[1.0, 0.5], [0.3, 1.0]]) * pt.maximum(x, 0)
        rates = pt.real(pt.linalg.eig(pt.linalg.inv(matrix))[0])
        pne.Constraint("slow", rates.max(), upper=1)
        idata = pne.sample(random_seed=seed, progressbar=False)
    least = 1 / (1 - 0.15**0.5)
    np.testing.assert_allclose(idata["constraints"]["slow"], least / idata["posterior"]["x"])
    assert pne.evidence(idata).log_z == pytest.approx(stats.norm.logsf(least), abs=0.1)


def test_data_changed_in_place_is_not_mistaken_for_the_old(seed):
    observed, means = np.array([-3.0, 3.0]), []
    for _ in range(2):
        with pm.Model():
            pm.Normal("y", pm.Normal("x", shape=2), 1, observed=observed)
            means.append(
                float(pne.sample(random_seed=seed, **SMALL)["posterior"]["x"][..., 0].mean())
            )
        observed *= -1
    assert means == pytest.approx([-1.5, 1.5], abs=0.4)


def test_a_failing_deterministic_leaves_the_parameters(seed):
    with pm.Model():
        x = pm.Normal("x")
        pm.Deterministic("inverse", python_op(lambda x: 1 / max(x, 0))(x))
        posterior = pne.sample(random_seed=seed, **SMALL)["posterior"]
    assert posterior["x"].notnull().all()
    assert (posterior["inverse"].isnull() == (posterior["x"] < 0)).all()


def test_importing_loads_nothing_optional():
    code = "import sys, pymc; before = set(sys.modules); import pymc_nonempirical; "
    code += "print(*set(sys.modules) - before)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    packages = {module.partition(".")[0] for module in loaded.stdout.split()}
    assert "pymc_nonempirical" in packages
    assert not packages & {"matplotlib", "CyRK", "dask", "distributed", "openpyxl", "arviz_plots"}


@pytest.mark.slow
def test_more_inputs_than_python_passes_directly(seed):
    with pm.Model():
        parts = [pm.Normal(f"x{i}") for i in range(35)]
        pne.Constraint("high", pt.add(*parts) >= 3 * np.sqrt(35))
        idata = pne.sample(random_seed=seed, progressbar=False)
    assert len(idata["posterior"].data_vars) == 35
    assert pne.evidence(idata).log_z == pytest.approx(stats.norm.logsf(3), abs=0.15)
