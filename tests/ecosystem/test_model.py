"""Ensembles of small webs against rejection sampling in NumPy."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_nonempirical as pne
from pymc_nonempirical import ecosystem as eco
from tests.ecosystem import webs
from tests.ecosystem.webs import SIGNS, SPECIES

slow = pytest.mark.slow
PAIR = np.array([[-1, 1], [-1, -1]])


def sample(model, seed, **options):
    return pne.sample(2000, chains=2, model=model, random_seed=seed, progressbar=False, **options)


def assert_matches(idata, growth, matrices, weights, signs=SIGNS):
    """Compare the evidence, means and spreads with those of weighted prior draws."""
    truth, drawn = np.hstack([growth, matrices[:, signs != 0]]), webs.parameters(idata)
    effective = weights.sum() ** 2 / np.square(weights, dtype=float).sum()
    estimate = pne.evidence(idata)
    assert estimate.se < 0.1
    assert estimate.log_z == pytest.approx(
        np.log(weights.mean()), abs=4 * np.hypot(estimate.se, effective**-0.5)
    )
    mean = np.average(truth, 0, weights)
    sd = np.sqrt(np.average((truth - mean) ** 2, 0, weights))
    # At least half of the members must be effective.
    error = np.sqrt(2 / len(drawn) + 1 / effective)
    assert (abs(drawn.mean(axis=0) - mean) < 4.5 * error * sd).all()
    assert (abs(drawn.std(axis=0) - sd) < 4.5 * error * sd).all()


@pytest.fixture
def prior(seed):
    return webs.prior_draws(SIGNS, 150_000, np.random.default_rng(seed))


def test_lotka_volterra(small, prior):
    model, idata = small
    assert_matches(idata, *prior, webs.coexists(*prior))
    network, posterior = model.ecosystem.network, idata.posterior
    assert webs.all_coexist(idata, network)
    state = webs.root(posterior["growth_rate"].values, network.matrix(posterior["interaction"]))
    np.testing.assert_allclose(posterior["equilibrium"], state, rtol=1e-7)
    assert posterior["species"].values.tolist() == SPECIES
    assert posterior["link"].values[:2].tolist() == ["cat -> cat", "rat -> cat"]
    assert set(idata.constraints) == {"feasible", "stable"}


@slow
def test_gompertz(prior, seed):
    idata = sample(eco.build_model(webs.small_web(), "gompertz"), seed)
    assert_matches(idata, *prior, webs.is_stable(prior[1]))


@slow
@pytest.mark.filterwarnings("ignore::pymc_nonempirical.CalibrationWarning")
def test_bimler_baker(seed):
    rng = np.random.default_rng(seed)
    growth, matrices = webs.prior_draws(PAIR, 100_000, rng)
    baseline = rng.random(growth.shape)
    (own, benefit), (harm, limit) = abs(matrices).transpose(1, 2, 0)
    # The predator rises with the prey, so the prey's rate falls, and bisection finds the one root.
    predator = lambda prey: growth[:, 0] * (1 - np.exp(-baseline[:, 0] - benefit * prey)) / own
    rate = lambda prey: (
        growth[:, 1] * -np.expm1(-baseline[:, 1]) - harm * predator(prey) - limit * prey
    )
    model = eco.build_model(PAIR, "bimler-baker")
    idata = sample(model, seed)
    # With these signs the trace is negative and the determinant positive: any root is stable.
    assert_matches(idata, growth, matrices, rate(0.0) > 0, PAIR)

    r, p, n = (webs.flat(idata, k) for k in ("growth_rate", "baseline_benefit", "equilibrium"))
    a = model.ecosystem.network.matrix(webs.flat(idata, "interaction"))
    effect = lambda part: np.einsum("mij,mj->mi", part, n)
    unmet = np.exp(-p - effect(a.clip(0)))
    np.testing.assert_allclose(r * (1 - unmet), -effect(a.clip(max=0)), rtol=1e-6)
    jacobians = n[..., None] * ((r * unmet)[..., None] * a.clip(0) + a.clip(max=0))
    abscissa = np.linalg.eigvals(jacobians).real.max(axis=1)
    np.testing.assert_allclose(idata.constraints["stable"].values.ravel(), abscissa, rtol=1e-4)


@slow
def test_own_dynamics_with_a_parameter_of_their_own(prior, seed):
    harvested = lambda n, r, a, harvest: r - harvest + a @ n
    model = eco.build_model(webs.small_web(), harvested, parameters={"harvest": (0, 1)})
    harvest = np.random.default_rng(seed + 1).random(prior[0].shape)
    idata = sample(model, seed)
    assert_matches(idata, *prior, webs.coexists(prior[0] - harvest, prior[1]))
    result = eco.forecast(idata, (), 5, model=model)
    np.testing.assert_allclose(result.ratio, 1, rtol=1e-3)


@slow
@pytest.mark.parametrize("uniform", [True, False])
def test_uncertain_links_and_unknown_signs(uniform, prior, seed):
    rng, (growth, matrices) = np.random.default_rng(seed + 1), prior
    signs = pd.DataFrame(SIGNS, SPECIES, SPECIES, dtype=object)
    signs.loc["grass", "bird"] = "+/-"
    network = eco.Network(signs).with_uncertain(["cat -> bird", "bird -> cat"], 0.3, together=True)
    if not uniform:
        matrices = SIGNS * rng.beta(2, 3, matrices.shape)
    matrices[:, [0, 2], [2, 0]] *= rng.random((len(growth), 1)) < 0.3
    matrices[:, 1, 3] *= rng.random(len(growth)) < 0.5
    matrices[:, 3, 2] *= rng.choice([-1, 1], len(growth))
    strength = None if uniform else pm.Beta.dist(2, 3)
    model = eco.build_model(network.with_uncertain("grass -> rat"), interaction=strength)
    assert_matches(sample(model, seed), growth, matrices, webs.coexists(growth, matrices))


@slow
def test_added_knowledge_and_data(prior, seed):
    with eco.build_model(webs.small_web()) as model:
        eco.observe_press("cat", rises="bird", direction=-1)
        pm.Normal("survey", pt.log(abs(model["equilibrium"][3])), 1, observed=1.0)
    responds = np.linalg.inv(prior[1])[:, 2, 0] > 0
    likelihood = np.exp(-((np.log(abs(webs.root(*prior)[:, 3])) - 1) ** 2) / 2) / np.sqrt(2 * np.pi)
    assert_matches(sample(model, seed), *prior, webs.coexists(*prior) * responds * likelihood)


def rk4_paths(growth, matrices, start, times, substeps=40):
    """Return abundances and per-capita rates (time, member, species)."""
    rates = lambda y: growth + np.einsum("mij,mj->mi", matrices, np.exp(y))
    logs, step = [np.log(start)], (times[1] - times[0]) / substeps
    for _ in times[1:]:
        y = logs[-1]
        for _ in range(substeps):
            k2 = rates(y + step / 2 * (k1 := rates(y)))
            k4 = rates(y + step * (k3 := rates(y + step / 2 * k2)))
            y = y + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        logs.append(y)
    return np.exp(logs), np.array([rates(y) for y in logs])


@slow
def test_trajectories(seed):
    rng = np.random.default_rng(seed)
    growth, matrices = webs.prior_draws(PAIR, 100_000, rng)
    start, times = rng.uniform(1, 6, growth.shape), np.linspace(0, 2, 11)
    paths, rates = rk4_paths(growth, matrices, start, times, 10)
    kept = ((paths >= 1) & (paths <= 6) & (abs(rates) <= 1.5)).all(axis=(0, 2))
    trajectory = eco.Trajectory(2, (1, 6), (-1.5, 1.5), checks=11)
    model = eco.build_model(PAIR, trajectory=trajectory, abundance_scale=1)
    idata = sample(model, seed)
    assert_matches(idata, growth, matrices, kept, PAIR)
    result = eco.forecast(idata, eco.Pulse("species 1", 0.5, at=1), times, model=model)
    np.testing.assert_allclose(result.baseline, np.exp(idata.constraints["bounded"]), rtol=1e-3)


@slow
def test_time_series(seed):
    rng = np.random.default_rng(seed)
    growth, matrices = webs.prior_draws(PAIR, 150_000, rng)
    counts = pd.DataFrame({"species 2": [2, np.nan], "species 1": [4.0, 6.0]}, [0.5, 1.0])
    paths = rk4_paths(growth, matrices, rng.uniform(1, 6, growth.shape), [0, 0.5, 1])[0]
    seen = np.array([[2], [4], [6]])
    errors = np.log(paths[[1, 1, 2], :, [1, 0, 0]] / seen) / 0.5
    likelihood = (np.exp(-(errors**2) / 2) / (0.5 * seen * np.sqrt(2 * np.pi))).prod(axis=0)
    with eco.build_model(PAIR) as model:
        eco.observe_series(counts, noise=0.5, initial=(1, 6))
    weights = likelihood * webs.coexists(growth, matrices)
    assert_matches(sample(model, seed), growth, matrices, weights, PAIR)


def test_noise_goes_by_species():
    counts = pd.DataFrame({"grass": [1.0, 2.0], "rat": [3.0, 4.0]}, [0, 1])
    with eco.build_model(webs.small_web()):
        observe = lambda noise, **more: eco.observe_series(counts, noise=noise, **more)
        in_order = observe(pm.Data("sd", [1.0, 2.0, 3.0, 4.0]), initial=(1, 6))
        by_name = observe({"rat": 2, "grass": 4}, name="again")
        for noise in ([1, 2], {"rat": 2}):
            with pytest.raises(ValueError, match="`noise`"):
                observe(noise, name="wrong")
    for surveys in (in_order, by_name):
        assert surveys.owner.inputs[-1].eval(mode="FAST_COMPILE").tolist() == [4, 2, 4, 2]


@slow
def test_the_other_entry_point(seed):
    model = eco.build_model(network := webs.cascade(10))
    options = {"chains": 1, "model": model, "random_seed": seed, "progressbar": False}
    theirs = pm.sample_smc(2000, kernel=pne.SMCFeatures, cores=1, **options)
    prior = webs.prior_draws(
        signs := network.signs.to_numpy(), 400_000, np.random.default_rng(seed)
    )
    assert_matches(theirs, *prior, webs.coexists(*prior), signs)


def test_priors_by_name_and_in_real_units():
    model = eco.build_model(
        webs.small_web(),
        growth_rate=(0, pd.Series({"Rat": 2.0, "bird": np.nan})),
        interaction={("rat", "cat"): (0.2, 0.4)},
        abundance=([1, 100, 10, 10], [3, 300, 30, 30]),
        abundance_scale="midpoint",
    )
    growth, links = model.ecosystem.priors.values()
    assert growth.upper.tolist() == [5, 2, 5, 5]
    np.testing.assert_allclose(np.array(links)[:, :2], [[-0.5, 0.001], [0, 0.002]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamics": "logistic"}, "one of"),
        ({"dynamics": lambda n, r, a: r[0]}, "vector of length 4"),
        ({"growth_rate": 5}, r"\(0, values\)"),
        ({"growth_rate": {"cats": (0, 1)}}, "Did you mean 'cat'"),
        ({"growth_rate": (0, [1, 2, 3])}, "each of the 4 species"),
        ({"growth_rate": {"rat": (2, 1)}}, "2 for 'rat', above"),
        ({"growth_rate": (0, np.inf)}, "finite"),
        ({"interaction": (-1, 0)}, "sign comes from the network"),
        ({"interaction": {"grass -> cat": (0, 1)}}, "no effect of 'grass' on 'cat'"),
        ({"parameters": {"handling": (0, 1)}}, "no parameter"),
        ({"abundance": (10, 20)}, "abundance_scale"),
        ({"abundance": {"cat": (1, 2)}, "abundance_scale": "midpoint"}, "'rat'.*upper bound"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        eco.build_model(webs.small_web(), **options)


@pytest.mark.parametrize(
    ("signs", "message"),
    [
        ([[0, 1], [-1, 0]], "none limits itself"),
        ([[0, 1, 0], [-1, -1, -1], [0, 1, 0]], "more species lack"),
        ([[0, -1], [-1, -1]], "feedback is positive"),
        ([[0, 1], [-1, -1]], "nothing harms 'species 1'"),
    ],
)
def test_signs_that_can_never_coexist(signs, message):
    with pytest.raises(pne.CalibrationError, match=f"never be .*stable.*{message}"):
        eco.build_model(signs)


@slow
def test_strengths_that_can_never_be_stable(seed):
    strong = {f"species {i} -> species {3 - i}": (2, 3) for i in (1, 2)}
    with pytest.raises(pne.CalibrationError, match="'stable'"):
        sample(eco.build_model(-np.ones((2, 2)), interaction=strong), seed)
