"""The search, and the further attempts that it starts."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_nonempirical as pne
from pymc_nonempirical.model.choices import choices_in
from pymc_nonempirical.model.constraint import constraints_of
from pymc_nonempirical.model.graphs import Densities
from pymc_nonempirical.model.posterior import Posterior
from pymc_nonempirical.model.statement import Grader
from pymc_nonempirical.sampling import review
from tests.hard_problems import HARD, misses
from tests.sampling.test_long_runs import assert_same

QUIET = {"progressbar": False}


@pytest.fixture(scope="module")
def spike():
    return HARD["spike"].model()


def test_a_spike_that_annealing_misses_is_found_and_weighed(spike, seed):
    idata = pne.sample(model=spike, random_seed=seed, **QUIET)
    assert max(misses(idata, HARD["spike"]).values()) <= 1
    assert (idata.sample_stats["attempts"] == 2).all()
    assert idata.smc["log_z"].where(idata.smc["attempt"] == 0).max() < 1


def test_a_lost_region_that_remains_is_in_the_error_and_a_warning(spike, seed, monkeypatch):
    monkeypatch.setattr(review, "MOST_ATTEMPTS", 1)
    with pytest.warns(pne.CalibrationWarning, match=r"regions that the draws lack, with about 9"):
        log_z, se = pne.evidence(pne.sample(model=spike, random_seed=seed, **QUIET))
    assert log_z < 1 and abs(log_z - HARD["spike"].log_z) < 2 * se


def test_a_run_resumes_within_a_review_and_a_second_attempt(spike, seed, tmp_path):
    options = {"model": spike, "random_seed": seed, "chains": 2, "particles": 400, **QUIET}
    unbroken, pieces = pne.sample(200, cores=2, **options), 0
    while pieces := pieces + 1:
        try:
            resumed = pne.sample(200, checkpoint=tmp_path / "run", max_evaluations=4000, **options)
            break
        except pne.UnfinishedError:
            assert pieces < 100
    assert (unbroken.sample_stats["attempts"] > 1).all()
    assert_same(resumed, unbroken)


def test_sample_smc_is_reviewed_too(spike, seed):
    options = {"model": spike, "random_seed": seed, "chains": 4, "cores": 1, **QUIET}
    idata = pm.sample_smc(1000, kernel=pne.SMCFeatures, compute_convergence_checks=False, **options)
    assert max(misses(idata, HARD["spike"]).values()) <= 1


def test_the_evidence_is_right_under_a_prior_that_lacks_its_constant(seed):
    with pm.Model():
        random = lambda rng, size: rng.normal(size=size)
        x = pm.CustomDist("x", logp=lambda x: 3 - x**2 / 2, random=random, shape=6)
        pm.Potential("fit", pt.logaddexp(0, pm.logp(pm.Normal.dist(0, 0.05), x).sum() + 5))
        idata = pne.sample(300, particles=600, cores=1, random_seed=seed, **QUIET)
    exact = np.log1p(np.exp(5) * stats.norm.pdf(0, 0, np.hypot(1, 0.05)) ** 6)
    assert (idata.sample_stats["attempts"] > 1).all()
    assert pne.evidence(idata).log_z == pytest.approx(exact, abs=0.08)


@pytest.mark.parametrize("name", ["favoured_branch", "nested_doubts"])
def test_a_rare_branch_keeps_its_particles(name, seed):
    idata = pne.sample(model=HARD[name].model(), random_seed=seed, **QUIET)
    assert max(misses(idata, HARD[name]).values()) <= 1


@pytest.mark.parametrize(
    ("state", "branches"),
    [
        (lambda x: x.max() > 1, 3),
        (lambda x: ~(x.min() >= -1), 3),
        (lambda x: pt.minimum(x[0], x[1]) < 0, 2),
        (lambda x: abs(x[0]) >= 1, 2),
        (lambda x: x.max() < 1, 0),
        (lambda x: abs(x[0]) < 1, 0),
    ],
)
def test_an_extreme_beyond_a_limit_is_a_choice(state, branches, seed):
    with pm.Model() as model:
        statement = state(x := pm.Normal("x", shape=3))
        pne.Constraint("c", statement)
    posterior = Posterior(graphs := Densities(model, {x: (3,)}), constraints_of(model))
    found = choices_in(posterior.statements["c"], Grader())
    assert len(found) == bool(branches)
    for point in np.random.default_rng(seed).normal(size=(20 * len(found), 3)):
        gaps, holds = (
            v.eval({graphs.inputs[x]: point}, mode="FAST_COMPILE")
            for v in (found[0], posterior.statements["c"])
        )
        assert gaps.size == branches and (gaps.min() <= 0) == holds
