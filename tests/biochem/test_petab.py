import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytest
import yaml
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad

import pymc_nonempirical as pne
from pymc_nonempirical import biochem
from pymc_nonempirical.biochem.documents import read_document
from tests.biochem.suites import at_point, log_likelihood
from tests.ode.evaluation import value

MODEL = "=> A; input; A => ; k * A; A = 0; input = 0; k = 1"
TABLES = {
    "parameters": """
        parameterId parameterScale lowerBound upperBound nominalValue estimate
        k log10 0.01 100 0.5 1
        gain lin 0 10 2 1
        sd lin . . 0.3 0""",
    "conditions": """
        conditionId input A
        low 1 .
        high 3 .
        emptied 5 0""",
    "observables": """
        observableId observableFormula noiseFormula observableTransformation noiseDistribution
        level observableParameter1_level*A sd . .
        shifted A+1 noiseParameter1_shifted log10 laplace""",
    "measurements": """
        observableId preequilibrationConditionId simulationConditionId time measurement \
            observableParameters noiseParameters
        level low high 2 9 gain .
        shifted low high 1 4 . 0.1
        level low high inf 6.2 1 .
        level low emptied 1 4 1 .
        shifted . low 1 2 . sd
        shifted high low 0 7.5 . sd""",
}


def write_problem(folder, change=("", ""), **tables):
    """Write the problem, with dots for empty cells and one piece of text replaced."""
    for name, text in (TABLES | tables).items():
        rows = [
            ["" if cell == "." else cell for cell in line.split()]
            for line in text.strip().splitlines()
        ]
        (folder / f"{name}.tsv").write_text("\n".join(map("\t".join, rows)).replace(*change))
    (folder / "model.xml").write_text(read_document(MODEL).toSBML())
    files = {f"{name[:-1]}_files": [f"{name}.tsv"] for name in TABLES if name != "parameters"}
    problem = {"sbml_files": ["model.xml"], **files}
    index = {"format_version": 1, "parameter_file": "parameters.tsv", "problems": [problem]}
    (path := folder / "problem.yaml").write_text(yaml.safe_dump(index))
    return path


def relaxing(start, inflow, t, k=0.5):
    return inflow / k + (start - inflow / k) * np.exp(-k * np.asarray(t))


def exact_log_likelihood(log_k, gain):
    k = 10**log_k
    levels = [gain * relaxing(1 / k, 3, 2, k), 3 / k, relaxing(0, 5, 1, k)]
    shifted = 1 + np.array([relaxing(1 / k, 3, 1, k), relaxing(0, 1, 1, k), 3 / k])
    seen = np.array([4, 2, 7.5])
    in_logs = stats.laplace.logpdf(np.log10(seen), np.log10(shifted), [0.1, 0.3, 0.3])
    return (
        stats.norm.logpdf([9, 6.2, 4], levels, 0.3).sum()
        + (in_logs - np.log(seen * np.log(10))).sum()
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return biochem.read_petab(write_problem(tmp_path_factory.mktemp("problem")))


def test_the_likelihood_and_its_gradient(model):
    assert model.nominal == pytest.approx({"k": np.log10(0.5), "gain": 2})
    model = cloudpickle.loads(cloudpickle.dumps(model))
    point, total = np.array([-0.2, 1.7]), log_likelihood(model)
    outputs = [total, *pytensor.grad(total, model.free_RVs)]
    found, *gradient = at_point(model, outputs, dict(zip(model.nominal, point, strict=True)))
    assert found == pytest.approx(exact_log_likelihood(*point), 1e-5)
    nudged = [exact_log_likelihood(*point + step) for step in 1e-7 * np.eye(2)]
    assert_allclose(gradient, (np.array(nudged) - exact_log_likelihood(*point)) / 1e-7, 1e-3)


def test_any_condition_and_a_knockout_can_be_simulated(model):
    times, knockout = [2, 0, np.inf, 2], {"k": model["gain"]}
    found = [
        model.solve(times, "high")["shifted"],
        model.solve(times, "high", {"input": 7})["A"],
        model.solve(times, "high", knockout, preequilibration=knockout)["A"],
        model.solve(3, "low", {"input": 0}, [pne.ode.Dose("A", 4, at=1)])["A"],
    ]
    expected = [
        1 + relaxing(2, 3, times),
        relaxing(2, 7, times),
        relaxing(0.5, 3, times, 2),
        4 / np.e,
    ]
    for ours, exact in zip(at_point(model, found, model.nominal), expected, strict=True):
        assert_allclose(ours, exact, 1e-5)
    with pytest.raises(ValueError, match="Did you mean high"):
        model.solve(1, "hihg")


def with_prior(folder, scale, kind, arguments):
    header = "parameterId parameterScale lowerBound upperBound estimate"
    header += " objectivePriorType objectivePriorParameters"
    rows = f"k {scale} 0.2 5 1 {kind} {arguments}\n gain lin 0 1 1 . .\n sd lin 0.1 1 1 . ."
    return biochem.read_petab(write_problem(folder, parameters=f"{header}\n{rows}"))


PRIORS = [
    ("log10", "uniform", "0;4", stats.uniform(0, 4).pdf),
    ("log", "normal", "1;2", stats.norm(1, 2).pdf),
    ("log10", "logNormal", "0.3;2", stats.lognorm(2, scale=np.exp(0.3)).pdf),
    ("lin", "logLaplace", "0.3;2", stats.loglaplace(0.5, scale=np.exp(0.3)).pdf),
    ("log10", "parameterScaleNormal", "0;1", stats.lognorm(np.log(10)).pdf),
]


@pytest.mark.parametrize(("scale", "kind", "arguments", "density"), PRIORS)
def test_a_prior_is_cut_to_its_bounds_and_put_on_its_scale(
    tmp_path, scale, kind, arguments, density
):
    k, base = 1.5, {"lin": 0, "log": 1, "log10": np.log(10)}[scale]
    point, jacobian = (np.log(k) / base, k * base) if base else (k, 1)
    found = value(pm.logp(with_prior(tmp_path, scale, kind, arguments)["k"], np.float64(point)))
    assert np.exp(found) == pytest.approx(
        density(k) * jacobian / quad(density, 0.2, 5, points=[4])[0]
    )


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "kind", "arguments", "density"), PRIORS)
def test_the_sampler_draws_each_prior(tmp_path, scale, kind, arguments, density, seed):
    model = with_prior(tmp_path, scale, kind, arguments)
    with model:
        pne.Constraint("low", model["gain"] < 0.9)
        found = pne.sample_constrained_prior(2000, random_seed=seed)
    draws = next(
        found[group]["k"] for group in ("prior", "posterior") if group in found
    ).values.ravel()
    k = {"lin": draws, "log": np.exp(draws), "log10": 10**draws}[scale]
    assert np.mean(k < 1) == pytest.approx(
        quad(density, 0.2, 1)[0] / quad(density, 0.2, 5)[0], abs=0.05
    )


@pytest.mark.slow
def test_a_constraint_joins_the_measurements(tmp_path, seed):
    with biochem.read_petab(write_problem(tmp_path)) as model:
        pne.Constraint("high", model.solve(3, "high")["A"] > 5.1)
        idata = pne.sample(500, chains=4, cores=1, random_seed=seed, progressbar=False)
    log_k, gain = np.meshgrid(np.linspace(-0.5, -0.1, 150), np.linspace(1.3, 2.5, 60))
    weights = np.exp(np.vectorize(exact_log_likelihood)(log_k, gain)) * (
        relaxing(10**-log_k, 3, 3, 10**log_k) > 5.1
    )
    found, draws = pne.evidence(idata), idata["posterior"]["k"].values
    assert found.log_z == pytest.approx(
        np.log(weights.mean() * 0.4 * 1.2 / 40), abs=0.1 + 4 * found.se
    )
    assert draws.mean() == pytest.approx(np.average(log_k, weights=weights), abs=0.25 * draws.std())


@pytest.mark.parametrize(
    "change", [("\n", "\t\r\n\t\t\r\n"), ("\t", " \t "), ("noiseDistribution", "NoiseDistribution")]
)
def test_tables_read_as_people_save_them(tmp_path, change):
    model = biochem.read_petab(write_problem(tmp_path, change))
    [found] = at_point(model, [log_likelihood(model)], model.nominal)
    assert found == pytest.approx(exact_log_likelihood(np.log10(0.5), 2), 1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("\t", ","), "with tabs"),
        (("6.2", "6,2"), "'6,2' is not a number"),
        (("6.2", ""), "Leave out missing rows"),
        (("7.5", "-7.5"), "positive"),
        (("A+1", "A+B"), "uses 'B'"),
        (("A+1", "__import__('os')"), "cannot be read"),
        (("9\tgain", "9\tgain;1"), "takes 1"),
        (("9\tgain", "9\tgian"), "Did you mean gain"),
        (("low\temptied", "low\tempty"), "Did you mean emptied"),
        (("input\tA", "input\tk"), "is estimated, but"),
        (("0.01\t100", "-2\t2"), "linear scale"),
        (("laplace", "student"), "must be one of"),
    ],
)
def test_a_fault_in_a_table_is_named(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        biochem.read_petab(write_problem(tmp_path, change))


def test_a_model_in_python_is_never_run(tmp_path):
    (tmp_path / "model.py").write_text("raise SystemExit")
    index = {f"{name}_files": [] for name in ("parameter", "measurement", "observable")}
    index |= {
        "format_version": "2.0.0",
        "model_files": {"m": {"location": "model.py", "language": "pysb"}},
    }
    (path := tmp_path / "problem.yaml").write_text(yaml.safe_dump(index))
    with pytest.raises(ValueError, match="Export it as SBML"):
        biochem.read_petab(path)
