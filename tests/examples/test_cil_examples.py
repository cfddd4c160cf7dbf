import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import ndimage
from scipy.integrate import solve_ivp

from examples import automaton, cahn_hilliard, lorenz, turing

MODES = [["--quick"], pytest.param([], marks=pytest.mark.slow)]


@pytest.fixture
def run(seed, tmp_path):
    def run_example(example, arguments):
        result = example.main([*arguments, "--output", str(tmp_path), "--seed", str(seed)])
        assert list(tmp_path.glob("*.png"))
        return result

    return run_example


def error_ratio(values, truth, bounds, weights=None):
    """The posterior's root-mean-square error over that of the uniform prior."""
    prior = np.mean((np.linspace(*bounds, 1001) - truth) ** 2)
    return np.sqrt(np.average((np.ravel(values) - truth) ** 2, weights=weights) / prior)


@pytest.mark.parametrize("mode", MODES)
def test_lorenz_is_recovered(run, mode):
    posterior = run(lorenz, mode).posterior
    for name, truth in lorenz.TRUTH.items():
        assert error_ratio(posterior[name], truth, lorenz.BOUNDS[name]) < 0.6


@pytest.mark.parametrize(
    ("name", "mode"), [("gierer-meinhardt", ["--quick"]), *((name, []) for name in turing.SYSTEMS)]
)
@pytest.mark.slow
def test_turing_is_recovered(run, name, mode):
    idata, scanned = run(turing, [*mode, "--system", name])
    system = turing.SYSTEMS[name]
    for key, truth in system.truth.items():
        assert error_ratio(idata.posterior[key], truth, system.bounds[key]) < 0.6
    [key] = scanned.dims
    assert error_ratio(scanned[key], system.truth[key], system.bounds[key], scanned.posterior) < 0.5


@pytest.mark.parametrize("mode", MODES)
def test_cahn_hilliard_is_recovered_from_one_image(run, mode):
    result = run(cahn_hilliard, mode)
    assert error_ratio(result.gamma, 1, cahn_hilliard.BOUNDS, result.posterior) < 0.5


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.slow
def test_the_automaton_is_recovered(run, mode):
    result = run(automaton, mode)
    assert error_ratio(result.jump, 5, (0, 10), result.posterior) < 0.5
    assert mode or result.posterior.idxmax() == 5


def test_lorenz_steps_match_scipy():
    rates = lambda t, s: [10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]]
    expected = solve_ivp(rates, (0, 1), lorenz.START, rtol=1e-10, atol=1e-10).y[:, -1]
    found = lorenz.advance(tuple(lorenz.START), 100, 10.0, 28.0, 8 / 3)
    np.testing.assert_allclose(found, expected, atol=5e-3)


@pytest.mark.parametrize("system", turing.SYSTEMS.values(), ids=turing.SYSTEMS)
def test_the_turing_solver_matches_plain_euler_steps(seed, system):
    params = list(system.truth.values())
    rest = system.steady_state(*params)
    np.testing.assert_allclose(system.reaction.py_func(*rest, *params), 0, atol=1e-12)
    simulate = lambda duration: system.simulator(9, duration)(
        np.random.default_rng(seed), *params, 3
    )
    u, v = simulate(0).astype(float).swapaxes(0, 1)
    diffuse = lambda x: 31**2 * ndimage.laplace(x, mode="nearest", axes=(1, 2))
    for _ in range(round(2 / system.dt)):
        f, g = system.reaction.py_func(u, v, *params)
        u = u + system.dt * (system.diffusion[0] * diffuse(u) + f)
        v = v + system.dt * (system.diffusion[1] * diffuse(v) + g)
    np.testing.assert_allclose(simulate(2), np.stack([u, v], axis=1), atol=2e-4)


def test_the_instability_condition_is_the_brusselators_known_threshold():
    b = pt.dscalar("b")
    unstable = turing.SYSTEMS["brusselator"].instability(pt.constant(4.5), b)
    threshold = (1 + 4.5 / np.sqrt(8)) ** 2
    values = [threshold - 0.01, threshold + 0.01, 1 + 4.5**2 + 0.01]
    assert [unstable.eval({b: x}, mode="FAST_COMPILE") for x in values] == [False, True, False]


def test_cahn_hilliard_conserves_mass_and_loses_energy(seed):
    states = [np.random.default_rng(seed).uniform(-0.05, 0.05, (1, 32, 32))]
    for _ in range(10):
        states.append(cahn_hilliard.evolve(states[-1], 1.0, 10))
    c = np.concatenate(states)
    slopes = sum((np.roll(c, 1, axis) - c) ** 2 for axis in (1, 2))
    assert (np.diff(((c**2 - 1) ** 2 / 4 + slopes / 2).sum((1, 2))) < 0).all()
    np.testing.assert_allclose(c.mean((1, 2)), c[0].mean(), atol=1e-13)
    assert abs(c[-1]).max() == pytest.approx(1, abs=0.1)


def test_the_automaton_conserves_solids_and_jumps_of_0_and_1_agree(seed):
    zero, one, five = (automaton.simulate(np.random.default_rng(seed), s, 5) for s in (0, 1, 5))
    np.testing.assert_array_equal(zero, one)
    assert set(one.sum((1, 2))) == set(five.sum((1, 2))) == {750}
    contacts = lambda x: sum((x & np.roll(x, 1, axis)).sum((1, 2)) for axis in (1, 2))
    # A random lattice has about 450 contacts, and longer jumps find more.
    assert 900 < contacts(one).min() <= contacts(one).max() < contacts(five).min()


def test_cluster_sizes_match_scipy_and_wrap_around(seed):
    image = np.pad(np.random.default_rng(seed).random((20, 20)) < 0.4, 1)
    expected = np.bincount(ndimage.label(image)[0].ravel())[1:]
    assert sorted(automaton.cluster_sizes(np.roll(image, (9, 5), (0, 1)))) == sorted(expected)
