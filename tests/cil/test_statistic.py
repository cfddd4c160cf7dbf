import tracemalloc
from itertools import product

import numpy as np
import pytest
from ecdf_estimator.objective_function import standard
from numpy.lib.stride_tricks import sliding_window_view
from scipy.io import loadmat
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from scipy.stats import chi

from pymc_nonempirical import cil
from pymc_nonempirical.errors import CalibrationWarning
from tests.cil.simulators import cloud, texture


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


@pytest.mark.parametrize("shape", [(3,), (5, 5)])
def test_the_statistic_equals_that_of_ecdf_estimator(rng, shape):
    data, fresh = np.split(rng.normal(size=(13 * 20, *shape)), [12 * 20])
    ours = cil.Statistic(data, block_size=20, n_radii=4)
    peer = standard(list(data), ours.radii[0], lambda a, b: np.linalg.norm(a - b), [20] * 12)
    np.testing.assert_allclose(ours.vectors, peer.ecdf_list.T, rtol=1e-14)
    np.testing.assert_allclose(ours.mean, peer.mean_vector, rtol=1e-14)
    np.testing.assert_allclose(ours.covariance, peer.covar_matrix, rtol=1e-10)
    # Each picks one of the 12 blocks at random, so compare the sets of possible costs.
    costs = np.unique([ours.cost(fresh, rng) for _ in range(400)])
    assert len(costs) == 12
    np.testing.assert_allclose(np.sort(ours.costs(fresh, 99, rng)), costs)
    for _ in range(10):
        assert np.isclose(costs, peer.evaluate(list(fresh)), rtol=1e-9).any()


def mean_ratio(rng, simulate, size, **settings):
    likelihoods = (
        cil.CorrelationLikelihood(simulate, simulate(rng, 1, size), **settings) for _ in range(12)
    )
    return np.mean([cil.check_calibration(each, 1, random_seed=rng).ratio for each in likelihoods])


def test_forty_blocks_are_calibrated(rng):
    assert 0.85 < mean_ratio(rng, cloud, 1000, block_size=25) < 1.3


def test_the_bootstrap_errs_on_the_wide_side(rng):
    # Resampling without replacement would give about 9.
    assert 0.4 < mean_ratio(rng, cloud, 50) < 1


def test_the_bootstrap_matches_one_written_out(rng):
    data = cloud(rng, 1, 50)
    statistic = cil.Statistic(data, n_radii=5, resamples=4000)
    within = cdist(data, data)[..., None] < statistic.radii[0]
    draws = (
        [rng.choice(half, 25) for half in np.split(rng.permutation(50), 2)] for _ in range(4000)
    )
    vectors = np.array([within[np.ix_(*pair)].mean(axis=(0, 1)) for pair in draws])
    np.testing.assert_allclose(statistic.mean, vectors.mean(axis=0), atol=0.007)
    ratios = np.linalg.eigvals(np.linalg.solve(statistic.covariance, np.cov(vectors.T)))
    np.testing.assert_allclose(ratios, 1, atol=0.2)


@pytest.mark.parametrize(
    ("size", "block_size", "expected"),
    [
        (50, None, (True, 25)),
        (50, 10, (True, 10)),
        (800, 20, (False, 20)),
        (2019, None, (False, 50)),
    ],
)
def test_the_training_scheme_suits_the_data(rng, size, block_size, expected):
    statistic = cil.Statistic(cloud(rng, 1, size), block_size=block_size)
    assert (statistic.bootstrap, statistic.block_size) == expected


def test_stretches_calibrate_a_correlated_series(rng):
    def series(rng, scale, size):
        return lfilter([1], [1, -0.9], cloud(rng, scale, size + 100), axis=0)[100:]

    assert mean_ratio(rng, series, 800, block_size=200, bootstrap=True, resamples=200) > 2
    assert (
        0.5
        < mean_ratio(rng, series, 800, block_size=200, bootstrap=True, resamples=200, stretch=20)
        < 1.5
    )


def test_default_radii_are_the_quantiles_of_the_distance(rng):
    [radii] = cil.Statistic(cloud(rng, 1, 4000)).radii
    np.testing.assert_allclose(chi.cdf(radii / 2**0.5, 3), np.arange(0.05, 1, 0.1), atol=0.03)


@pytest.mark.parametrize(("spacing", "straighten"), [("geometric", np.log), ("linear", np.array)])
def test_other_spacings_are_even_and_pruned(rng, spacing, straighten):
    statistic = cil.Statistic(cloud(rng, 1, 1000), radii=spacing)
    steps = np.diff(straighten(statistic.radii[0]))
    np.testing.assert_allclose(steps, steps[0])
    assert 0 < statistic.vectors.min() < statistic.vectors.max() < 1


def test_tied_and_repeated_radii_are_merged(rng):
    bits = rng.integers(2, size=(2000, 5))
    statistic = cil.Statistic(bits, block_size=50, distance=["hamming", "euclidean"])
    assert 2 <= len(statistic.radii[0]) <= 4
    assert len(statistic.radii[1]) == 0
    assert not np.isin(statistic.radii[0], cdist(bits[:99], bits[:99], "hamming")).any()


def test_the_bootstrap_keeps_the_covariance_between_distances(rng):
    statistic = cil.Statistic(cloud(rng, 1, 50), distance=["euclidean", "cityblock"], n_radii=1)
    assert np.corrcoef(statistic.vectors.T)[0, 1] > 0.9


@pytest.mark.parametrize("settings", [{}, {"block_size": 5000, "n_radii": 2}])
@pytest.mark.parametrize("width", [3, pytest.param(20, marks=pytest.mark.slow)])
def test_twenty_thousand_points_need_little_memory(rng, settings, width):
    data = rng.normal(size=(20_000, width))
    cil.Statistic(data[:1000])  # compiling allocates too
    tracemalloc.start()
    cil.Statistic(data, **settings)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # the full matrix takes 3.2e9


def test_very_many_blocks_are_paired_at_random(rng):
    statistic = cil.Statistic(cloud(rng, 1, 20_000), block_size=20, n_radii=4)
    assert len(statistic.vectors) == 20_000
    costs = [statistic.cost(cloud(rng, 1, 20), rng) for _ in range(2000)]
    assert 0.85 < np.mean(costs) / statistic.size < 1.3


def test_the_two_cima_snapshots_are_told_apart(rng, shared):
    halves = {}
    for name in ("spot", "stripe"):
        image = loadmat(shared / f"data/patterns/cima_{name}.mat")["image_data"].reshape(128, 128)
        # Training and test patches come from opposite halves, and so share no pixel.
        windows = [sliding_window_view(half, (24, 24))[::8, ::8] for half in np.split(image, 2)]
        halves[name] = [each.reshape(-1, 24, 24) for each in windows]
    for trained, half in product(halves, (0, 1)):
        statistic = cil.Statistic(
            halves[trained][half], block_size=25, distance=cil.PatternNorms(rescale=True)
        )
        costs = {
            name: [statistic.cost(rng.permutation(each[1 - half])[:25], rng) for _ in range(30)]
            for name, each in halves.items()
        }
        own = costs.pop(trained)
        [other] = costs.values()
        assert max(own) < min(other)


@pytest.mark.parametrize(
    "spoil",
    [
        np.zeros_like,
        lambda x: 3 + 1e-6 * x,
        lambda x: np.where(x == x.max(), np.nan, x),
        lambda x: np.where(x == x.max(), np.inf, x),
    ],
)
@pytest.mark.parametrize("distance", ["euclidean", cil.PatternNorms(rescale=True)])
def test_flat_or_failed_samples_cost_infinity(rng, spoil, distance):
    statistic = cil.Statistic(texture(rng, 1, 50), distance=distance)
    samples = texture(rng, 1, 25)
    assert statistic.cost(samples, rng) < np.inf
    assert statistic.cost(spoil(samples), rng) == np.inf


@pytest.mark.parametrize(
    ("size", "settings", "message"),
    [
        (10, {}, "Too few samples.*SCIL"),
        (50, {"block_size": 30}, "Too few samples.*block_size"),
        (100, {"block_size": 25, "bootstrap": False}, "singular.*bootstrap=True"),
        (100, {"radii": [100, 200]}, "singular"),
        (100, {"radii": [2, 1]}, "increasing"),
        (100, {"radii": 10}, "n_radii"),
        (100, {"radii": "log"}, "geometric"),
        (100, {"n_radii": [3, 3]}, "each distance"),
        (100, {"n_radii": 10**9}, "limit"),
        (100, {"block_size": 2.5}, "whole number"),
        (100, {"block_size": 25, "stretch": 2}, "multiple"),
        (20_000, {"bootstrap": True}, "limit"),
    ],
)
def test_bad_settings_are_explained(rng, size, settings, message):
    with pytest.raises(ValueError, match=message):
        cil.Statistic(cloud(rng, 1, size), **settings)


def test_bad_data_are_explained(rng):
    data = cloud(rng, 1, 60)
    with pytest.raises(ValueError, match="masked"):
        cil.Statistic(np.ma.masked_greater(data, 1))
    with pytest.raises(ValueError, match="singular"):
        cil.Statistic(np.ones_like(data))
    with pytest.raises(TypeError, match="one shape"):
        cil.Statistic([[1, 2], [3]])
    data[7, 1] = np.nan
    with pytest.raises(ValueError, match=r"NaN.*observed\[7\]"):
        cil.Statistic(data)


@pytest.mark.parametrize(
    ("size", "block_size", "message"), [(500, 50, "10 blocks"), (36, 18, "SCIL")]
)
def test_thin_training_warns(rng, size, block_size, message):
    with pytest.warns(CalibrationWarning, match=message) as caught:
        cil.CorrelationLikelihood(cloud, cloud(rng, 1, size), block_size=block_size)
    assert caught[0].filename == __file__
