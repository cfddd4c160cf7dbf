import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.stats import multivariate_normal

from pymc_nonempirical import cil
from pymc_nonempirical.cil.gaussian import Gaussian
from pymc_nonempirical.errors import CalibrationError
from tests.cil.simulators import cloud, spots_or_stripes, texture

KINDS = [
    lambda simulate, rng, **kw: cil.CorrelationLikelihood(simulate, cloud(rng, 1, 50), **kw),
    lambda simulate, rng, **kw: cil.SyntheticLikelihood(
        simulate, cloud(rng, 1, 5), pool_size=60, **kw
    ),
    lambda simulate, rng, **kw: cil.MixedModeLikelihood(
        simulate, cloud(rng, 1, 2), pool_size=60, anchors=5, **kw
    ),
]


@pytest.mark.parametrize("kind", KINDS)
def test_the_log_likelihood_averages_exp_of_minus_half_the_cost(seed, kind):
    likelihood = kind(cloud, np.random.default_rng(seed), repeats=3)
    rng = np.random.default_rng(seed)
    costs = np.array([likelihood.cost(rng, 1.1) for _ in range(3)])
    found = likelihood.log_likelihood(np.random.default_rng(seed), 1.1)
    assert found == pytest.approx(np.log(np.exp(-costs / 2).mean()))


@pytest.mark.parametrize(("size", "stretch"), [(2000, 1), (60, 1), (120, 3)])
def test_comparing_more_blocks_keeps_the_mean_likelihood_and_quiets_it(seed, size, stretch):
    rng = np.random.default_rng(seed)
    data = cloud(rng, 1, size)
    one, many = (
        cil.CorrelationLikelihood(cloud, data, n_radii=6, stretch=stretch, compared_blocks=n)
        for n in (1, 16)
    )
    noisy, quiet = np.exp(
        [[each.log_likelihood(rng, 1) for _ in range(2000)] for each in (one, many)]
    )
    assert quiet.mean() == pytest.approx(noisy.mean(), abs=4 * np.sqrt(2 * noisy.var() / 2000))
    assert quiet.std() < 0.85 * noisy.std()


def test_more_radii_are_compared_with_more_blocks(seed):
    data = cloud(np.random.default_rng(seed), 1, 8000)
    chosen = [
        cil.CorrelationLikelihood(cloud, data, n_radii=n).compared_blocks for n in (10, 20, 30)
    ]
    assert chosen == [1, 6, 16]


@pytest.mark.parametrize("kind", KINDS)
def test_flat_and_failed_simulations_have_zero_likelihood(seed, kind):
    rng = np.random.default_rng(seed)
    likelihood = kind(lambda rng, x, size: cloud(rng, 1 / x, size), rng)
    for x in (0.0, np.nan, np.inf):
        assert likelihood.log_likelihood(rng, x) == -np.inf


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("simulate", "message"),
    [
        (lambda rng, x, size: cloud(rng, x, size).T, r"shape \(\d+, 3\), but got shape \(3,"),
        (lambda rng, x, size: cloud(rng, x, 7), "must return size="),
        (lambda rng, x, size: None, "Expected simulated samples"),
        (lambda rng, x, size: int("a bug"), "a bug"),
    ],
)
def test_a_faulty_simulator_is_an_error(seed, kind, simulate, message):
    rng = np.random.default_rng(seed)
    with pytest.raises(ValueError, match=message):
        kind(simulate, rng).log_likelihood(rng, 1.0)


def test_the_gaussian_matches_scipy(seed):
    vectors = np.random.default_rng(seed).normal(size=(30, 4)).cumsum(axis=1) * [1, 0.01, 5, 2]
    gaussian, point = Gaussian(vectors), np.array([1, 0.02, 3, 4])
    expected = multivariate_normal(vectors.mean(0), np.cov(vectors.T)).logpdf(point)
    total = gaussian.costs(point[None])[0] + gaussian.log_determinant + 4 * np.log(2 * np.pi)
    assert -total / 2 == pytest.approx(expected)


@pytest.mark.parametrize("observed", [1, 10])
def test_scil_is_about_calibrated(seed, observed):
    rng = np.random.default_rng(seed)
    likelihood = cil.SyntheticLikelihood(cloud, cloud(rng, 1, observed), pool_size=300)
    assert 0.5 < cil.check_calibration(likelihood, 1, draws=400, random_seed=rng).ratio < 1.1


def test_scil_recovers_a_length_scale_from_one_image(seed):
    rng = np.random.default_rng(seed)
    likelihood = cil.SyntheticLikelihood(
        texture, texture(rng, 1.2, 1), pool_size=150, distance=cil.PatternNorms(rescale=True)
    )
    result = cil.scan(likelihood, {"length": np.linspace(0.4, 4, 19)}, random_seed=rng)
    assert result.posterior.sel(length=slice(0.7, 1.9)).sum() > 0.9


def test_the_log_determinant_needs_fixed_radii(seed):
    rng = np.random.default_rng(seed)
    build = lambda **kw: cil.SyntheticLikelihood(cloud, data, pool_size=200, **kw)
    data = cloud(rng, 1, 10)
    with pytest.raises(ValueError, match="pilot"):
        build(log_determinant=True)
    with pytest.raises(ValueError, match="another pilot"):
        build(pilot=(0,))
    assert build(pilot=(1,), log_determinant=True).log_likelihood(rng, 100) == -np.inf

    score = build(radii=[1.5, 3], log_determinant=True).score(rng, 1)
    pairs = (cloud(rng, 1, 10)[:, None] - cloud(rng, 1, 200) for _ in range(500))
    vectors = [(np.linalg.norm(p, axis=2)[..., None] < [1.5, 3]).mean((0, 1)) for p in pairs]
    assert score.log_determinant == pytest.approx(
        np.linalg.slogdet(np.cov(vectors, rowvar=False))[1], abs=1.5
    )
    assert score.log_likelihood == -(score.cost + score.log_determinant) / 2


def test_a_small_pool_is_refused(seed):
    image = texture(np.random.default_rng(seed), 1, 1)
    with pytest.raises(ValueError, match=r"Too few samples.*at least 120"):
        cil.SyntheticLikelihood(texture, image, pool_size=50, distance=cil.PatternNorms())


def test_mixed_mode_accepts_a_rare_pattern_only_where_it_occurs(seed):
    rng = np.random.default_rng(seed)
    spots = spots_or_stripes(rng, 1, 1)
    likelihood = cil.MixedModeLikelihood(spots_or_stripes, spots, distance=cil.PatternNorms("L2"))
    typical = cil.check_calibration(likelihood, 0.1, draws=100, random_seed=rng).costs
    rare, absent = (
        np.median([likelihood.cost(rng, share) for _ in range(5)]) for share in (0.1, 0)
    )
    assert rare < 3 * typical.max()
    assert absent > 20 * rare
    assert np.exp((rare - absent) / 2) < 0.01


def test_mixed_mode_matches_an_explicit_bootstrap(seed):
    rng = np.random.default_rng(seed)
    pool, snapshot = cloud(rng, 1, 60), cloud(rng, 1, 1)
    likelihood = cil.MixedModeLikelihood(
        lambda rng, size: pool, snapshot, pool_size=60, n_radii=3, cost_scale=2
    )
    costs = []
    for j, anchor in enumerate(pool):
        distances = np.linalg.norm(np.delete(pool, j, axis=0) - anchor, axis=1)
        radii = np.quantile(distances, [1 / 6, 3 / 6, 5 / 6])
        vectors = (rng.choice(distances, (4000, 59, 1)) < radii).mean(axis=1)
        y = (np.linalg.norm(pool - snapshot, axis=1)[:, None] < radii).mean(axis=0)
        gap = y - (distances[:, None] < radii).mean(axis=0)
        costs.append(gap @ np.linalg.solve(np.cov(vectors.T), gap))
    assert likelihood.cost(rng) == pytest.approx(2 * min(costs), rel=0.15)


def test_the_calibration_check_shows_a_misfit_and_counts_failures(seed):
    rng = np.random.default_rng(seed)
    fragile = lambda rng, scale, size: cloud(rng, scale * (rng.random() < 0.5), size)
    likelihood = cil.CorrelationLikelihood(fragile, cloud(rng, 1, 4000))
    check = cil.check_calibration(likelihood, 1.5, random_seed=rng)
    assert check.ratio > 3
    assert check.tail > 0.9
    assert 60 < check.failures == 200 - len(check.costs) < 140
    ax = check.plot()
    x, density = ax.lines[0].get_data()
    assert np.trapezoid(x * density, x) == pytest.approx(10, rel=0.02)
    plt.close(ax.figure)
    with pytest.raises(CalibrationError, match="flat or failed"):
        cil.check_calibration(likelihood, 0)


def test_a_scan_keeps_its_axes_in_order(seed):
    rng = np.random.default_rng(seed)
    simulate = lambda rng, scale, unit, shift, size: cloud(rng, scale * unit, size) + shift
    likelihood = cil.CorrelationLikelihood(simulate, simulate(rng, 1, 2, 3, 4000))
    grid = {"scale": [0.3, 1, 3], "unit": 2, "shift": [3, 6]}
    posterior = cil.scan(likelihood, grid, random_seed=rng).posterior
    assert posterior.sel(scale=1, shift=3) == pytest.approx(1)
    with pytest.raises(CalibrationError, match="Move the grid"):
        cil.scan(likelihood, grid | {"unit": 0})
    with pytest.raises(ValueError, match="simulator's order"):
        cil.scan(likelihood, dict(reversed(grid.items())))
