import numpy as np
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pymc_nonempirical as pne
from pymc_nonempirical.diagnostics.precision import precision_of
from tests.problems import PROBLEMS

pytestmark = pytest.mark.filterwarnings("ignore::pymc_nonempirical.CalibrationWarning")


def run(name, seed, **options):
    return pne.sample(model=PROBLEMS[name].model(), random_seed=seed, progressbar=False, **options)


def kinds(idata):
    return {problem.kind for problem in pne.diagnose(idata).problems}


@given(st.sampled_from([1, 2, 5, 10, 25]))
def test_copies_do_not_count_as_draws(copies):
    draws = (
        np.random.default_rng(copies).normal(size=(4, 2000 // copies, 20)).repeat(copies, axis=1)
    )
    assert precision_of(draws).effective_draws == pytest.approx(8000 / copies, rel=0.25)


def test_a_good_run_reads_well(seed):
    report = pne.diagnose(run("coral_both", seed))
    assert report.ok
    assert report.constraints["prior_removed"].to_dict() == pytest.approx(
        {"slow_start": 0.3515, "recovery": 0.3132}, abs=0.03
    )
    assert report.constraints.loc["recovery", "binds"]
    assert (report.chains["ancestors"] > 10).all()
    for text in (repr(report), report._repr_html_()):
        assert all(word in text for word in ("effective draws", "recovery", "No problems found"))


def vague_data(limit, seed):
    """The limit is data, so that every call runs the same compiled code."""
    with pm.Model():
        x = pm.Normal("x")
        pne.Constraint("<b>far", x >= pm.Data("limit", limit))
        pm.Normal("y", x, 10, observed=0.0)
        return pne.sample(random_seed=seed, progressbar=False)


def test_a_slack_constraint_does_not_bind_and_names_stay_text(seed):
    report = pne.diagnose(vague_data(-9.0, seed))
    assert not report.constraints.loc["<b>far", "binds"]
    assert "&lt;b&gt;far" in report._repr_html_()


@pytest.mark.parametrize("options", [{"max_steps": 1}, {"effort": 0.02}])
def test_an_under_mixed_run_is_flagged_by_default(options, seed):
    with pytest.warns(pne.CalibrationWarning, match="under-mixed"):
        run("sorted_half_normals", seed, **options)


@pytest.mark.parametrize("chains", [1, 4])
def test_a_lost_mode_is_flagged(chains, seed):
    idata = run("two_tails", seed, chains=chains)
    assert not kinds(idata)
    x = idata["posterior"]["x"].values
    x[0, :500] = np.resize(x[0][x[0] < 0], 500)
    assert "lost mode" in kinds(idata)


def test_modes_that_a_small_population_loses_are_flagged(seed, monkeypatch):
    monkeypatch.setattr("pymc_nonempirical.sampling.review.MOST_ATTEMPTS", 1)
    with pm.Model():
        pne.Constraint("far", pm.Normal("x", shape=10).sum() ** 2 >= 20**2)
        idata = pne.sample(particles=64, max_steps=3, random_seed=seed, progressbar=False)
    assert "lost mode" in kinds(idata)


@pytest.mark.parametrize(
    ("name", "conflict"), [("data_against_constraint", True), ("constraint_and_data", False)]
)
def test_conflict_between_data_and_constraints(name, conflict, seed):
    problems = pne.diagnose(run(name, seed)).problems
    assert ["'high'" in problem.finding for problem in problems] == [True] * conflict


def test_a_rare_constraint_is_no_conflict_with_vague_data(seed):
    assert not kinds(vague_data(5.0, seed))


@pytest.mark.parametrize("function", [pne.diagnose, pne.evidence])
def test_a_foreign_result_is_told_how_to_get_the_group(function):
    idata = xr.DataTree.from_dict(
        {"posterior": xr.Dataset({"x": (("chain", "draw"), np.ones((2, 9)))})}
    )
    with pytest.raises(ValueError, match=r"no 'sample_stats' group.*pne\.sample"):
        function(idata)
