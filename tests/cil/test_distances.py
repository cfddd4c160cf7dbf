import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from pymc_nonempirical import cil
from pymc_nonempirical.cil.comparison import Comparison


def matrices(distance, a, b):
    comparison = Comparison(a, distance)
    other = comparison.data if b is a else comparison.prepare(b, len(b))
    return np.array([table.distances for table in comparison.tables(comparison.data, other)])


@given(st.integers(0, 99), st.integers(1, 40), st.sampled_from([0, 1e3, 1e9]))
def test_euclidean_is_accurate_however_far_from_the_origin(key, width, offset):
    a, b = offset + np.random.default_rng(key).normal(size=(2, 7, width))
    b[0] = a[0]
    np.testing.assert_allclose(matrices("euclidean", a, b)[0], cdist(a, b), rtol=1e-9)


def assert_counts_are_exact(a, b, radii, block):
    comparison = Comparison(a, "euclidean")
    found = comparison.vectors(comparison.data, comparison.prepare(b, len(b)), [radii], block)
    blocks = cdist(a, b).reshape(-1, block * len(b), 1)
    np.testing.assert_allclose(found, (blocks < radii).mean(axis=1), rtol=1e-12)


@given(st.integers(0, 99), st.integers(1, 20), st.sampled_from([(3, 1), (600, 200), (600, 600)]))
def test_a_pair_exactly_on_a_radius_is_outside_it(key, width, sizes):
    size, block = sizes
    a, b = np.random.default_rng(key).integers(4, size=(2, size, width)).astype(float)
    b[:2, 0] = 0, 1  # or it might be flat
    assert_counts_are_exact(a, b, np.unique(cdist(a[:30], b))[:8], block)


@given(
    st.integers(0, 99),
    st.sampled_from([13, 513, 3000]),
    st.sampled_from([1e-30, 1e-21, 1, 1e19, 1e45]),
    st.sampled_from([0, 1e4]),
)
def test_single_precision_never_changes_a_count(key, width, unit, offset):
    rng = np.random.default_rng(key)
    a, b = unit * (offset * rng.integers(2, size=(2, 12, 1)) + rng.normal(size=(2, 12, width)))
    near = rng.choice(cdist(a, b).ravel(), 10)
    assert_counts_are_exact(a, b, np.sort(np.outer(near, [1 - 1e-10, 1 + 1e-10]).ravel()), 4)


@given(st.integers(0, 99), st.integers(1, 130), st.integers(2, 3), st.integers(2, 3))
def test_hamming_matches_scipy_on_bits_and_on_other_values(key, width, a_levels, b_levels):
    rng = np.random.default_rng(key)
    a, b = (rng.integers(levels, size=(5, width)) for levels in (a_levels, b_levels))
    b[:2, 0] = 0, 1  # or it might be flat
    np.testing.assert_array_equal(matrices("hamming", a, b)[0], cdist(a, b, "hamming"))


def six_norms(difference, h):
    squares, largest = [], []
    for e in difference:
        parts = [e, np.diff(e, axis=1, append=e[:, -1:]) / h, np.diff(e, axis=0, append=e[-1:]) / h]
        squares.append([np.trapezoid(np.trapezoid(part**2, dx=h), dx=h) for part in parts])
        largest.append([abs(part).max() for part in parts])
    roots, largest = np.sqrt(squares), np.array(largest)
    sums = [roots[:, 0], largest[:, 0], roots, largest, np.sqrt(np.sum(squares)), largest.max(1)]
    return [np.sum(each) for each in sums]


@pytest.mark.parametrize("same", [False, True])
@pytest.mark.parametrize(("spacing", "h"), [(None, 1 / 8), (0.3, 0.3)])
def test_pattern_norms_match_their_definitions(seed, spacing, h, same):
    a, b = np.random.default_rng(seed).normal(size=(2, 3, 2, 6, 9))
    b = a if same else b
    expected = np.moveaxis([[six_norms(x - y, h) for y in b] for x in a], -1, 0)
    np.testing.assert_allclose(matrices(cil.PatternNorms(spacing=spacing), a, b), expected)


def test_pattern_norms_of_a_profile_approach_the_integrals():
    x = np.linspace(0, 1, 2001)
    profiles = np.array([np.sin(np.pi * x), 2 * np.sin(np.pi * x)])
    found = matrices(cil.PatternNorms(["L2", "H1", "C1"]), profiles, profiles)[:, 0, 1]
    np.testing.assert_allclose(found, [0.5**0.5, (0.5 + np.pi**2 / 2) ** 0.5, np.pi], rtol=1e-3)


def test_rescaling_ignores_the_brightness_and_contrast_of_each_component(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, 4, 2, 8, 8))
    gain, offset = rng.uniform(1, 9, (2, 4, 2, 1, 1))
    unit = lambda x: (x - x.min((2, 3), keepdims=True)) / np.ptp(x, (2, 3), keepdims=True)
    np.testing.assert_allclose(
        matrices(cil.PatternNorms(rescale=True), a, gain * b + offset),
        matrices(cil.PatternNorms(), unit(a), unit(b))[[0, 2, 4]],
    )


def test_named_metrics_functions_and_features_work_together(seed):
    a, b = np.random.default_rng(seed).normal(size=(2, 5, 2, 3))
    distances = ["cityblock", lambda x, y: abs(x - y).sum(), cil.Feature(lambda x: x.max((1, 2)))]
    for other in (a, b):
        named, own, feature = matrices(distances, a, other)
        np.testing.assert_allclose(named, abs(a[:, None] - other).sum((2, 3)))
        np.testing.assert_allclose(own, named)
        np.testing.assert_allclose(feature, abs(a.max((1, 2))[:, None] - other.max((1, 2))))


def test_the_range_scale_comes_from_the_data_alone():
    data, other = np.array([[0.0, 0], [2, 200]]), np.array([[3.0, 400], [9, 9]])
    assert matrices(cil.Euclidean("range"), data, other)[0, 0, 0] == pytest.approx(5)


def test_time_derivatives_of_a_series_and_of_bursts():
    t = np.arange(50) * 0.01
    expected = abs(np.cos(t)[:, None] - np.cos(t))
    series, bursts = np.sin(t), np.sin(t[:, None] + [-0.005, 0.005])
    for samples, axis in [(series, 0), (bursts, 1)]:
        [found] = matrices(cil.time_derivative(0.01, axis=axis), samples, samples)
        np.testing.assert_allclose(found, expected, atol=3e-3)


def test_pooled_values_give_the_ecdf_of_each_pair(seed):
    a, b = np.random.default_rng(seed).normal(size=(2, 6, 40))
    positives, radii = lambda x: x[x > 0], np.array([0.3, 1.0])
    comparison = Comparison(a, cil.Pooled(positives))
    pairs = [positives(np.append(x, y)) for x in a for y in b]
    np.testing.assert_allclose(
        comparison.vectors(comparison.data, comparison.prepare(b, 6), [radii], 3),
        np.reshape([(pair[:, None] < radii).mean(axis=0) for pair in pairs], (2, 18, 2)).mean(1),
    )


@pytest.mark.parametrize(
    ("distance", "message"),
    [
        (lambda: cil.PatternNorms("L3"), "chosen from"),
        (lambda: cil.PatternNorms, "instance"),
        (lambda: cil.PatternNorms(flat=100), "flat"),
        (lambda: cil.Euclidean(scale=0), "positive"),
        (lambda: cil.Feature(np.mean), "first axis"),
        (lambda: cil.time_derivative(0), "dt"),
        (lambda: cil.Pooled(lambda x: []), "no values"),
        (lambda: lambda a, b: np.nan, "NaN"),
        (lambda: lambda a, b: -1, "negative"),
        (lambda: "mahalanobis", "Euclidean"),
        (lambda: [], "at least one"),
    ],
)
def test_a_bad_distance_is_explained(seed, distance, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cil.Statistic(np.random.default_rng(seed).normal(size=(50, 4, 4)), distance=distance())
