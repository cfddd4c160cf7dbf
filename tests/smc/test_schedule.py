import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from pymc_nonempirical.smc import evidence, schedule
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.resampling import effective_size, relative_weights, resample

with_ties = st.sampled_from([0.0, 1e-300, 1.0, np.inf]) | st.floats(0, 1e9)
OPEN = np.full(3, np.inf)


@given(arrays(float, (50, 3), elements=with_ties))
def test_thresholds_always_make_progress(discrepancies):
    thresholds = schedule.lower_thresholds(discrepancies, OPEN, 0.4)
    assert (thresholds >= 0).all()
    if discrepancies.any():
        assert not Level(0, thresholds).admits(discrepancies).all()
    else:
        assert not thresholds.any()


def test_thresholds_ignore_units(seed):
    discrepancies = np.random.default_rng(seed).exponential(size=(1000, 3))
    kept = [
        Level(0, schedule.lower_thresholds(scaled, OPEN, 0.4)).admits(scaled)
        for scaled in (discrepancies, discrepancies * [1, 1e6, 1e-6])
    ]
    assert (kept[0] == kept[1]).all()
    assert kept[0].mean() == pytest.approx(0.4, abs=0.005)


def test_a_cut_gives_an_unbiased_share(seed):
    rng = np.random.default_rng(seed)
    masses = [schedule.lower_thresholds(rng.random((20, 1)), OPEN[:1], 0.4)[0] for _ in range(4000)]
    assert np.mean(0.4 / np.array(masses)) == pytest.approx(1, abs=0.025)


@given(st.floats(1, 200))
def test_temperature_keeps_the_wanted_sample_size(log10_scale):
    log_likelihood = -(10**log10_scale) * np.linspace(0, 1, 500)
    temperature = schedule.raise_temperature(log_likelihood, 0.0, 200)
    weights = relative_weights(temperature * log_likelihood)
    assert effective_size(weights) == pytest.approx(200, rel=0.01)


@given(arrays(float, 30, elements=st.just(0.0) | st.floats(1e-6, 1)).filter(np.any))
def test_resampling_gives_each_particle_its_due(weights):
    counts = np.bincount(resample(weights, 100, np.random.default_rng(0)), minlength=30)
    assert (np.abs(counts - 100 * weights / weights.sum()) < 2).all()
    assert not counts[weights == 0].any()


def test_bridge_sampling_finds_a_known_constant_with_an_honest_error(seed):
    rng, proposal = np.random.default_rng(seed), stats.norm(1, 2)
    ratio = lambda x: np.where(x > 0, -(x**2) / 2, -np.inf) - proposal.logpdf(x)
    scores = []
    for _ in range(200):
        found = evidence.bridge(
            ratio(np.abs(rng.normal(size=300))), ratio(rng.normal(1, 2, 500)), 300
        )
        scores.append((found.log_z - np.log(np.pi / 2) / 2) / found.variance**0.5)
    assert np.sqrt(np.mean(np.square(scores))) == pytest.approx(1, abs=0.2)


def test_a_constraint_that_is_nearly_met_is_not_taken_for_an_equality():
    # In mixed units the threshold falls by many decades, and zeros are all one value.
    path = np.r_[5e5, np.linspace(6, 0.03, 30), 1e-5][:, None]
    nearly_met = np.r_[np.zeros(1998), 2e-6, 8e-6][:, None]
    assert schedule.why_out_of_reach(path, nearly_met) is None
    down_to_rounding = (np.arange(2000) % 50 * 2e-7)[:, None]
    assert "no volume" in schedule.why_out_of_reach(path, down_to_rounding)


def test_thresholds_keep_in_step_within_their_leeway():
    before, leeway = Level(1.0, np.array([0.9, 9.0, 5.0])), np.array([0.4, 8.0, 0.0])
    held = lambda *cut: schedule.in_step(Level(1.0, np.array(cut)), before, leeway).thresholds
    assert held(0.8, 0, 0).tolist() == [0.8, 8, 0]
    assert held(0.1, 0, 0).tolist() == [0.1, 2, 0]
    assert not held(0, 0, 0).any()
