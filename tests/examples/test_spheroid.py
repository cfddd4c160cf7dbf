import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from examples import spheroid

# By cell line: the published best (alpha, sigma_k, sigma_s), the first and last radius there, and
# the posterior medians of alpha sigma_k and alpha, all from an independent solver.
REFERENCE = {
    "L-5178Y": ((1.7264, 0.0806, 0.2469), (0.249, 1.668), 0.135, 1.7),
    "V-79": ((0.3603, 0.0479, 0.3744), (0.378, 1.921), 0.0173, 0.37),
    "B-16": ((0.3616, 0.0342, 0.7518), (0.755, 1.197), 0.0129, 0.21),
}


@pytest.fixture(scope="module")
def radius():
    inputs = [*pt.dscalars(3), pt.dvector()]
    return pm.compile(inputs, spheroid.radius(*inputs), mode="FAST_COMPILE")


def measured(shared, line):
    return spheroid.read_radii(shared / "data/spheroids/folkman_hochberg_1973.csv", line)


def test_the_convolution_is_the_integral_over_shells():
    r = (np.arange(160) + 0.5) / spheroid.CELLS_PER_UNIT
    overlap = np.minimum(np.add.outer(r, r) ** 2, 1) - np.minimum(np.subtract.outer(r, r) ** 2, 1)
    weights = 3 * overlap / (16 * np.pi * np.outer(r, r)) * 4 * np.pi * r**2 * (r[1] - r[0])
    density = np.exp(-r)
    np.testing.assert_allclose(spheroid.neighbourhood(density, r), weights @ density, rtol=2e-3)
    np.testing.assert_allclose(spheroid.neighbourhood(np.ones(160), r)[:140], 1)


@pytest.mark.parametrize(("extent", "duration"), [(1.3, 30), (9.1, 250), (47, 60), (200, 40)])
def test_the_series_follows_the_solver(radius, extent, duration):
    ages, radii = spheroid.solve(extent, duration)
    np.testing.assert_allclose(radius(2.0, 0.1, 0.1 * extent, ages / 2), 0.1 * radii, rtol=0.01)


@pytest.mark.parametrize("line", REFERENCE)
def test_the_radii_at_the_published_fit(radius, shared, line):
    (alpha, sigma_k, sigma_s), ends, *_ = REFERENCE[line]
    days, extent = measured(shared, line)[0], spheroid.CELL_LINES[line][1] * sigma_s
    np.testing.assert_allclose(radius(alpha, sigma_k, extent, days - days[0])[[0, -1]], ends, 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("line", REFERENCE)
def test_every_sampler_finds_the_reference_posterior(shared, line, seed):
    *_, product, alpha = REFERENCE[line]
    with spheroid.build_model(*measured(shared, line), line):
        for name, sample in spheroid.samplers(1000, random_seed=seed).items():
            medians = sample().posterior.to_dataset().median()
            assert float(medians["alpha_sigma_k"]) == pytest.approx(product, rel=0.1), name
            assert float(medians["alpha"]) == pytest.approx(alpha, rel=0.3), name


def test_a_file_without_radii_is_refused(tmp_path):
    (tmp_path / "radii.csv").write_text("day,diameter\n1,2\n", encoding="utf-8")
    with pytest.raises(ValueError, match="radius_mm"):
        spheroid.main([str(tmp_path / "radii.csv")])


@pytest.mark.slow
def test_the_example_recovers_the_speed(tmp_path, seed):
    runs = spheroid.main(["--quick", "--output", str(tmp_path), "--seed", str(seed)])
    truth = spheroid.TRUTH["alpha"] * spheroid.TRUTH["sigma_k"]
    for run in runs.values():
        assert float(run.posterior["alpha_sigma_k"].median()) == pytest.approx(truth, rel=0.25)
    assert len(list(tmp_path.glob("spheroid_*.png"))) == 2
