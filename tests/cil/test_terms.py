import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy.special import softmax

import pymc_nonempirical as pne
from pymc_nonempirical import cil
from pymc_nonempirical.cil.evolution import generation, select_best
from tests.cil.simulators import cloud, texture

SMALL = {"chains": 2, "cores": 1, "max_steps": 10, "progressbar": False}


def draw(term, **keywords):
    return pm.draw(term, mode="FAST_COMPILE", **keywords)


@pytest.fixture
def data(seed):
    return cloud(np.random.default_rng(seed), 1, 2000)


def scale_model(data, simulate=cloud):
    with pm.Model() as model:
        scale = pm.Uniform("scale", 0.3, 3)
        pne.Constraint("large", scale > 0.9)
        cil.CIL("points", simulate, scale, observed=data)
    return model


def test_other_samplers_are_refused(data):
    with pytest.raises(ValueError, match="'points' holds a stochastic simulation"):
        scale_model(data).compile_logp(mode="FAST_COMPILE")({"scale_interval__": 0.0})


def guarded_cloud(rng, scale, size):
    assert scale > 0.9, "simulated where the constraint fails"
    return cloud(rng, scale, size)


def test_sampling_matches_quadrature_of_the_mean_likelihood(seed, data):
    model = scale_model(data)
    idata = pne.sample(1000, particles=500, model=model, random_seed=seed, **SMALL)
    likelihood, rng = cil.likelihood_of(model["points"]), np.random.default_rng(seed)
    grid = np.arange(0.91, 1.8, 0.02)
    means = np.exp([[likelihood.log_likelihood(rng, s) for _ in range(400)] for s in grid]).mean(1)
    weights = softmax(np.log(means))
    mean = weights @ grid
    sd = np.sqrt(weights @ (grid - mean) ** 2)
    draws = idata.posterior["scale"].values
    assert draws.min() > 0.9
    assert draws.mean() == pytest.approx(mean, abs=0.25 * sd)
    assert draws.std() == pytest.approx(sd, rel=0.2)
    assert pne.evidence(idata).log_z == pytest.approx(np.log(means.sum() * 0.02 / 2.7), abs=0.4)


@pytest.mark.slow
def test_a_seed_fixes_the_result_on_any_number_of_processes(seed, data):
    first, second = (
        pne.sample(
            64, particles=64, model=scale_model(data), random_seed=seed, **SMALL | {"cores": n}
        )
        for n in (1, 2)
    )
    np.testing.assert_array_equal(first.posterior["scale"], second.posterior["scale"])


@pytest.mark.slow
def test_scil_samples_from_one_image(seed):
    with pm.Model():
        length = pm.Uniform("length", 0.4, 4)
        image = texture(np.random.default_rng(seed), 1.2, 1)
        norms = cil.PatternNorms(rescale=True)
        cil.SCIL(
            "image",
            texture,
            length,
            observed=image,
            distance=norms,
            n_radii=5,
            pool_size=64,
            resamples=200,
        )
        draws = pne.sample(64, particles=64, random_seed=seed, **SMALL).posterior["length"].values
    assert np.sqrt(np.mean((draws - 1.2) ** 2)) < 0.5  # 1.44 under the prior


def test_a_wrong_shape_reaches_the_user_of_the_sampler(seed, data):
    model = scale_model(data, lambda rng, scale, size: np.ones((size, 2)))
    with pytest.raises(ValueError, match=r"shape \(50, 3\), but got shape \(50, 2\)"):
        pne.sample(64, particles=64, model=model, random_seed=seed, **SMALL)


def test_parameters_arrive_as_numbers_and_arrays(seed, data):
    seen = []

    def simulate(rng, *params, size):
        seen.append(params)
        return cloud(rng, 1, size)

    with pm.Model():
        params = pm.Normal("x"), pm.Poisson("n", 3), pm.Normal("m", shape=(2, 3)), 0.1, [1, 2]
        term = cil.CIL("points", simulate, *params, observed=data)
    assert -100 < draw(term, random_seed=seed) < 0
    [(x, n, m, constant, pair)] = seen
    assert (type(x), type(n), m.shape, constant, list(pair)) == (float, int, (2, 3), 0.1, [1, 2])


def test_terms_keep_their_own_data_through_copies(seed, data):
    with pm.Model() as model:
        scale = pm.Uniform("scale", 0.99, 1.01)
        cil.CIL("near", cloud, scale, observed=data)
        cil.CIL("far", cloud, scale, observed=data / 5)
        cil.SCIL("few", cloud, scale, observed=data[:1], mixed_mode=True, pool_size=40)
    for each in (model.copy(), cloudpickle.loads(cloudpickle.dumps(model))):
        near, far = draw([each["near"], each["far"]], draws=5, random_seed=seed)
        assert far.max() < near.min() < near.max()
        assert isinstance(cil.likelihood_of(each["few"]), cil.MixedModeLikelihood)


def test_misuse_is_explained(data):
    with pm.Model():
        scale = pm.Uniform("scale", 0.3, 3)
        with pytest.raises(TypeError, match=r"pm\.Data"):
            cil.CIL("a", cloud, scale, observed=pm.Data("data", data))
        with pytest.raises(TypeError, match="simulate must be a function"):
            cil.CIL("b", scale, cloud, observed=data)
        with pytest.raises(ValueError, match="parameters"):
            cil.SCIL("c", cloud, observed=data[:1])
        with pytest.raises(TypeError, match="made by CIL"):
            cil.check_calibration(scale, 1)


def test_evolution_finds_a_constrained_minimum_through_noise(seed):
    rng = np.random.default_rng(seed)

    def objective(x):
        violations = np.maximum(0, 1 - x[:, 0])
        costs = np.where(violations, np.inf, rng.normal(100 * (x**2).sum(axis=1)))
        return np.column_stack([violations, costs])

    positions = rng.uniform(-9, 0, (30, 3)) * [0.5, 1, 1]
    for _ in range(80):
        positions = generation(objective, positions, rng).positions
    best, cost = select_best(objective, positions, positions.mean(axis=0))
    np.testing.assert_allclose(best, [1, 0, 0], atol=0.1)
    assert cost == pytest.approx(100 * best @ best, abs=1.5)


def test_the_centre_is_chosen_only_when_it_is_no_worse(seed):
    rng, members, centre = np.random.default_rng(seed), np.array([[-1.0], [1.0]]), np.zeros(1)
    bowl = lambda x: rng.normal(2 * x**2)
    two_wells = lambda x: rng.normal(5 * (x**2 - 1) ** 2)
    assert select_best(bowl, members, centre)[0] == 0
    assert abs(select_best(two_wells, members, centre)[0]) == 1


def test_optimize_fits_without_simulating_outside_the_constraints(seed, data):
    fit = cil.optimize(model=scale_model(data, guarded_cloud), generations=30, random_seed=seed)
    assert fit.point["scale"] == pytest.approx(1, abs=0.15)
    assert fit.population["scale"].min() > 0.9
    assert fit.history[-1] < fit.history[0]


def test_optimize_reports_a_model_that_always_fails(seed, data):
    model = scale_model(data, lambda rng, scale, size: np.zeros((size, 3)))
    with pytest.raises(pne.errors.CalibrationError, match="flat nor failed"):
        cil.optimize(model=model, generations=2, random_seed=seed)


@pytest.mark.slow
def test_optimize_finds_the_mode_in_the_variables_own_units(seed):
    with pm.Model():
        pm.Gamma("x", 3, [1, 2])
        pm.Poisson("n", 4.5)
        point = cil.optimize(random_seed=seed).point
    np.testing.assert_allclose(point["x"], [2, 1], atol=1e-3)
    assert point["n"] == 4


@pytest.mark.slow
def test_optimize_meets_a_cheap_constraint_and_then_an_expensive_one(seed):
    with pm.Model():
        x, y = pm.Normal("x"), pm.Normal("y")
        expensive = pytensor.wrap_py([pt.dscalar], [pt.dscalar])(lambda y: 1000 * y)
        pne.Constraint("cheap", x >= 4)
        pne.Constraint("expensive", expensive(y) >= 5000)
        point = cil.optimize(generations=200, random_seed=seed).point
        assert (point["x"], point["y"]) == pytest.approx((4, 5), abs=0.01)
        pne.Constraint("never", x**2 <= -1)
        with pytest.raises(pne.CalibrationError, match="met the constraints"):
            cil.optimize(generations=2, random_seed=seed)
