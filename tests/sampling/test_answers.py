"""Default settings against answers obtained without SMC."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_nonempirical as pne
from tests.benchmarks.harness import effective_per_chain, flat_draws
from tests.networks import plain_model, read_signs, reference_moments
from tests.problems import PROBLEMS, assert_matches, standard_errors

pytestmark = pytest.mark.filterwarnings("ignore:.*(data conflict|evaluations failed)")


def run(name, seed, **options):
    problem = PROBLEMS[name]
    options = {"model": problem.model(), "progressbar": False} | problem.options | options
    return pne.sample(random_seed=seed, **options)


# These take longest, and each has a quicker one of its kind.
SLOW = {"sorted_half_normals", "sorted_in_mixed_units", "thirty_tails", "simplex", "coral_data"}
SLOW |= {"coral_slow_start", "coral_recovery", "two_tails"}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW)) for n in PROBLEMS]
)
def test_moments_and_evidence(name, seed):
    idata = run(name, seed)
    assert_matches(idata, PROBLEMS[name])
    for constraint, margin in idata["constraint_margins"].data_vars.items():
        assert name == "doubted_statement" or (margin >= 0).all(), constraint
    assert not {problem.kind for problem in pne.diagnose(idata).problems} - {"conflict", "failures"}


def test_data_do_not_drive_out_the_few_values_that_meet_a_constraint(seed):
    with pm.Model():
        count = pm.Categorical("count", [0.7, 0.3])
        pne.Constraint("some", count >= 1)
        pm.Normal("seen", count, 0.1, observed=0)
        idata = pne.sample(random_seed=seed, progressbar=False)
    assert pne.evidence(idata).log_z == pytest.approx(
        np.log(0.3) + stats.norm.logpdf(0, 1, 0.1), abs=0.1
    )


@pytest.mark.filterwarnings("ignore::pymc_nonempirical.CalibrationWarning")
def test_data_do_not_lead_into_where_a_constraint_fails(seed):
    with pm.Model():
        x = pm.Normal("x", shape=2)
        pne.Constraint("far", x[1] > 3)
        pne.Constraint("works", pm.math.sqrt(x[0] - 1.5) < 10)
        pm.Normal("seen", x[0], 0.2, observed=0)
        idata = pne.sample(random_seed=seed, progressbar=False)
    given = stats.norm.logpdf(0, 0, 1.04**0.5) + stats.norm.logsf(1.5 * 26**0.5)
    assert pne.evidence(idata).log_z == pytest.approx(given + stats.norm.logsf(3), abs=0.25)


def test_evidence_given_the_constraints(seed):
    knowledge = run("constraint_and_data", seed, likelihood=False)
    both = run("constraint_and_data", seed)
    assert pne.evidence(knowledge).log_z == pytest.approx(-3.783, abs=0.1)
    assert pne.evidence(both, given=knowledge).log_z == pytest.approx(-1.810, abs=0.1)
    with pytest.raises(ValueError, match="likelihood=False"):
        pne.evidence(both, given=both)


@pytest.mark.parametrize(
    ("preset", "name"),
    [("smc-features", "coral_both"), ("smc-features", "far_tail"), ("smc-eem", "thin_band")],
)
def test_published_algorithms(preset, name, seed):
    idata = run(name, seed, draws=4000, preset=preset)
    assert_matches(idata, PROBLEMS[name])
    kept = {"smc-features": 0.6, "smc-eem": 0.4}[preset]
    if name != "coral_both":
        assert idata["smc"]["log_z"][:, 1].values == pytest.approx(np.log(kept), abs=0.01)


@pytest.mark.parametrize(
    ("name", "cores"), [("coral_both", 2), ("poisson_tail", 1), ("ordered_pair", 1)]
)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_under_sample_smc(name, cores, seed):
    model = PROBLEMS[name].model()
    options = {"chains": 4, "cores": cores, "random_seed": seed, "progressbar": False}
    idata = pm.sample_smc(1000, pne.SMCFeatures, model=model, **options)
    assert_matches(idata, PROBLEMS[name])
    assert pne.diagnose(idata).ok


def test_likely_constraints_cost_what_rejection_does(seed):
    idata = run("coral_constraints", seed, draws=20_000)
    assert idata["sample_stats"]["evaluations"].sum() < 1.06 * 80_000 / np.exp(-1.0927)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PROBLEMS if name != "simulator"])
def test_calibration_over_many_seeds(name, seed):
    problem, errors, scores, reported = PROBLEMS[name], [], [], []
    for offset in range(30):
        idata = run(name, 1000 * seed + offset)
        errors.append(standard_errors(idata, problem.moments)[0])
        estimate = pne.evidence(idata)
        scores.append((estimate.log_z - (problem.log_z or 0)) / np.hypot(estimate.se, 0.001))
        effective = pne.diagnose(idata).variables["effective_draws"]
        sizes = [idata["posterior"][v][0, 0].size for v in problem.moments]
        reported.append(1 / np.average(1 / effective[list(problem.moments)], weights=sizes))
    effective = 1 / np.mean(np.square(errors))
    covered = int(np.sum(np.abs(scores) < 2))
    print(
        f"{name}: effective {effective:.0f}, reported {np.median(reported):.0f}, covered {covered}"
    )
    assert effective >= 1000
    assert 0.5 < np.median(reported) / min(effective, 4000) < 2
    if problem.log_z is not None:
        # Each bound fails a well calibrated error once in a thousand times.
        assert covered >= stats.binom.ppf(0.001, 30, 0.95)
        assert np.sqrt(np.mean(np.square(scores))) > 0.4


@pytest.mark.slow
def test_phillip_island_with_the_general_moves(shared, seed):
    model = plain_model(read_signs(shared, "phillip_island"))
    idata = pne.sample(model=model, random_seed=seed, progressbar=False)
    mean, sd = reference_moments(shared, "phillip_island")
    draws = flat_draws(idata, ["growth", "strength"])
    print(pne.diagnose(idata), idata["posterior"].attrs, 4 * effective_per_chain(draws))
    assert np.exp(pne.evidence(idata).log_z) == pytest.approx(1.72e-6, rel=0.2)
    assert np.abs((draws.mean(axis=(0, 1)) - mean) / sd).max() < 0.1
    assert np.abs(draws.std(axis=(0, 1)) / sd - 1).max() < 0.1
    assert effective_per_chain(draws) > 250
