"""Large models, improper priors and starts, against answers obtained without SMC."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_nonempirical as pne
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.sampling import progress
from tests import large_problems
from tests.benchmarks.harness import flat_draws
from tests.problems import PROBLEMS, assert_matches

pytestmark = pytest.mark.filterwarnings("ignore:.*data conflict")


def assert_right(idata, names, log_z, mean, sd):
    draws = flat_draws(idata, names)
    assert np.abs((draws.mean(axis=(0, 1)) - mean) / sd).max() < 0.1
    assert np.abs(draws.std(axis=(0, 1)) / sd - 1).max() < 0.08
    assert pne.evidence(idata).log_z == pytest.approx(log_z, abs=0.5, nan_ok=True)


def sample(seed, **options):
    return pne.sample(random_seed=seed, progressbar=False, **options)


def check(name, size, seed):
    problem = getattr(large_problems, name)(size)
    assert_right(sample(seed, model=problem.model(pne.Constraint)), problem.names, *problem.answer)


@pytest.mark.parametrize(
    ("name", "size"), [("signed_means", 100), ("capped_scales", 60), ("ball", 60)]
)
def test_flat_and_curved_walls(name, size, seed):
    check(name, size, seed)


@pytest.mark.slow
@pytest.mark.parametrize("size", [20, 100, 500])
def test_the_neck_of_a_centred_hierarchy(size, seed):
    check("weak_groups", size, seed)


@pytest.mark.parametrize(
    ("is_stated", "jumps"),
    [(True, 1), *(pytest.param(*case, marks=pytest.mark.slow) for case in [(True, 6), (False, 1)])],
)
def test_jumps_in_the_density_leave_the_step_long(is_stated, jumps, seed):
    size, confidence = 80, 0.9
    is_doubted = np.arange(size) < jumps
    with pm.Model():
        is_high = pm.Normal("x", shape=size)[:jumps] > 1
        if is_stated:
            pne.Constraint("high", is_high, confidence=np.full(jumps, confidence))
        else:
            pm.Potential("high", pt.log(pt.switch(is_high, confidence, 1 - confidence)))
        idata = sample(seed)
    mass = confidence * stats.norm.sf(1) + (1 - confidence) * stats.norm.cdf(1)
    mean = is_doubted * (2 * confidence - 1) * stats.norm.pdf(1) / mass
    assert_right(idata, ["x"], jumps * np.log(mass), mean, np.sqrt(1 + mean - mean**2))
    assert idata["sample_stats"]["evaluations"].sum() < 3_000_000


def test_a_short_rising_curve_takes_few_evaluations(seed):
    size = 20
    with pm.Model():
        pne.Constraint("rising", pt.diff(pm.Normal("x", shape=size)) >= 0)
        idata = sample(seed)
    ordered = np.sort(np.random.default_rng(0).normal(size=(200_000, size)))
    assert_right(idata, ["x"], -special.gammaln(size + 1), ordered.mean(0), ordered.std(0))
    assert idata["sample_stats"]["evaluations"].sum() < 500_000


@pytest.mark.slow
def test_a_long_series_may_have_a_prior_that_explodes():
    model = large_problems.autoregression(3000).model(pne.Constraint)
    assert CompiledModel(model, hamiltonian=True).prior.overflow
    with pytest.raises(ValueError, match="beyond the range of floats"):
        CompiledModel(model, hamiltonian=True, likelihood=False)


def test_few_draws_of_a_large_model_lose_no_mode(seed):
    model = large_problems.signed_means(100).model(lambda *_: None)
    idata = sample(seed, model=model, draws=300, chains=2)
    assert (idata["sample_stats"]["lost_share"] == 0).all()


def test_a_large_model_without_walls(seed):
    y = np.linspace(-1, 2, 100)
    idata = sample(seed, model=large_problems.signed_means(100).model(lambda *_: None))
    assert_right(idata, ["x"], stats.norm.logpdf(y, 0, 2**0.5).sum(), y / 2, 0.5**0.5)


@pytest.mark.slow
@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize(
    ("name", "size"),
    [("population", 300), ("monotone", 100), ("groups", 400), ("non_centred_groups", 100)],
)
def test_against_quadrature(name, size, seed):
    check(name, size, seed)


@pytest.mark.slow
def test_discrete_variables_move_beside_the_trajectories(seed):
    y = np.linspace(0, 3, 70)
    with pm.Model():
        shift = pm.Poisson("shift", 1.5)
        x = pm.Normal("x", shape=70)
        pm.Normal("y", x + 0.1 * shift, observed=y)
        pne.Constraint("positive", x > 0)
        idata = sample(seed)
    counts = np.arange(20)
    left = y - 0.1 * counts[:, None]
    terms = stats.norm.logpdf(left, 0, 2**0.5) + stats.norm.logcdf(left / 2**0.5)
    masses = stats.poisson.pmf(counts, 1.5) * np.exp(terms.sum(axis=1))
    mean = np.average(counts, weights=masses)
    sd = np.sqrt(np.average((counts - mean) ** 2, weights=masses))
    assert_right(idata, ["shift"], np.log(masses.sum()), mean, sd)


def test_flat_priors_have_a_posterior_and_no_evidence(seed):
    with pm.Model():
        pm.Normal("y", pm.Flat("mean"), observed=[1000.0])
        pm.Normal("z", pm.HalfFlat("rate"), observed=[0.0])
        idata = sample(seed)
    assert_right(
        idata, ["mean", "rate"], np.nan, [1000, stats.halfnorm.mean()], [1, stats.halfnorm.std()]
    )
    assert "undefined" in str(pne.evidence(idata))


@pytest.mark.parametrize("seen", [lambda a, b: a, lambda a, b: a + b])
def test_an_improper_posterior_is_an_error(seen, seed):
    with pm.Model():
        pm.Normal("y", seen(pm.Flat("a"), pm.Flat("b")), observed=[0.0])
        with pytest.raises(pne.CalibrationError, match="improper"):
            sample(seed)


@pytest.mark.slow
def test_an_intrinsic_autoregression(seed):
    neighbours, y = np.eye(5, k=1, dtype=int) + np.eye(5, k=-1, dtype=int), np.arange(5.0)
    with pm.Model():
        pm.Normal("y", pm.ICAR("x", W=neighbours, zero_sum_stdev=0.1), observed=y)
        idata = sample(seed)
    precision = np.diag(neighbours.sum(axis=0) + 1) - neighbours + 1 / (0.1 * 5) ** 2
    covariance = np.linalg.inv(precision)
    assert_right(idata, ["x"], np.nan, covariance @ y, np.sqrt(np.diag(covariance)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*impute")
def test_imputed_values(seed):
    with pm.Model():
        pm.Normal("y", pm.Normal("mean"), observed=[2.0, np.nan])
        idata = sample(seed)
    log_z = stats.norm.logpdf(2, 0, 2**0.5)
    assert_right(idata, ["mean", "y_unobserved"], log_z, 1, np.sqrt([0.5, 1.5]))


def test_a_start_finds_what_the_prior_hides(seed):
    with pm.Model():
        x = pm.Normal("x", shape=2)
        spike = pm.logp(pm.Normal.dist(2.5, 1e-3), x).sum() - stats.norm.logpdf([2.5] * 2).sum()
        pm.Potential("fit", pt.logaddexp(0, spike))
        idata = sample(seed, start={"x": [2.5, 2.5]})
    assert_right(idata, ["x"], np.log(2), 1.25, np.sqrt(0.5 + 1.25**2))


@pytest.mark.slow
def test_a_wrong_start_costs_no_accuracy(seed):
    problem = PROBLEMS["coral_both"]
    wrong = [{"r": 0.49, "K": 61, "y0": 4.9}, {"r": 7.0}]
    assert_matches(sample(seed, model=problem.model(), start=wrong), problem)


@pytest.mark.parametrize(
    ("start", "message"), [({"q": 1}, "none of the model's"), ({"r": [1, 2]}, "shape"), (3, "dict")]
)
def test_a_start_that_cannot_be_read(start, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pne.sample(model=PROBLEMS["coral_both"].model(), start=start)


def test_a_long_run_says_so(seed, monkeypatch):
    for name in ("SPELL", "FIRST_WARNING", "TOO_LONG"):
        monkeypatch.setattr(progress, name, 0)
    with pytest.warns(pne.CalibrationWarning, match="At this pace.*checkpoint"):
        sample(seed, model=PROBLEMS["coral_both"].model(), draws=20_000)


def test_a_large_run_resumes(seed, tmp_path):
    options = {"model": large_problems.signed_means(100).model(pne.Constraint), "draws": 100}
    options |= {"chains": 2}
    for budget in (5000, 30_000):
        with pytest.raises(pne.CalibrationError, match="max_evaluations"):
            sample(seed, checkpoint=tmp_path / "run", max_evaluations=budget, **options)
    resumed = sample(seed, checkpoint=tmp_path / "run", **options)
    assert resumed["posterior"].equals(sample(seed, **options)["posterior"])
