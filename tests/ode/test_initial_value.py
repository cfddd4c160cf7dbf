import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import applys_between
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from pymc_nonempirical import ode
from pymc_nonempirical.ode.ops import Solve
from tests.ode.evaluation import function, value

TIGHT = {"rtol": 1e-10, "atol": 1e-14}


def decay(t, y, rate):
    return -rate[0] * y


def robertson(t, y):
    slow, fast, fastest = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return [fast - slow, slow - fast - fastest, fastest]


def van_der_pol(t, y, mu):
    return np.array([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])


def test_stiff_kinetics_agree_with_scipy():
    times = np.geomspace(1e-5, 1e7, 25)
    expected = solve_ivp(robertson, (0, 1e7), [1, 0, 0], "Radau", times, **TIGHT).y.T
    assert_allclose(value(ode.solve(robertson, [1, 0, 0], times, **TIGHT)), expected, 1e-6, 1e-12)


@pytest.mark.parametrize(("mu", "end"), [(0.5, 1), (2, 30), (1000, 500)])
def test_one_call_solves_stiff_and_non_stiff_oscillators(mu, end):
    times = np.linspace(0, end, 7)
    expected = solve_ivp(
        van_der_pol, (0, end), [2, 0], "LSODA", times, args=(mu,), rtol=1e-12, atol=1e-14
    )
    states = ode.solve(van_der_pol, [2, 0], times, (pytensor.shared(float(mu)),), **TIGHT)
    assert_allclose(value(states), expected.y.T, 1e-6, 1e-8)


@pytest.fixture(scope="module")
def decayed():
    y0, times, t0, rate = pt.vector(shape=(2,)), pt.vector(), pt.scalar(), pt.vector(shape=(1,))
    return function([y0, times, t0, rate], ode.solve(decay, y0, times, (rate,), t0=t0))


@pytest.mark.parametrize(
    "times", [[], [3], [3, 3], [3, 3, 4, 4, 4, 6], [3.5, 5, 5], [3 + 1e-15, 4]]
)
def test_outputs_at_t0_and_repeated_times(decayed, times):
    expected = np.exp(-0.5 * (np.array(times)[:, None] - 3)) * [1, 2]
    assert_allclose(decayed([1, 2], times, 3, [0.5]), expected, 1e-5)


@pytest.mark.parametrize(
    "inputs",
    [
        ([1, 2], [2, 1], 0, [1]),
        ([1, 2], [1, 2], 1.5, [1]),
        ([1, 2], [1, np.nan], 0, [1]),
        ([1, 2], [1, np.inf], 0, [1]),
        ([1, np.nan], [0, 1], 0, [1]),
        ([1, 2], [0, 1], 0, [np.nan]),
        ([1, 2], [0, 1], 0, [np.inf]),
        ([1, 2], [0, 1], 0, [-1e4]),
    ],
)
def test_bad_values_at_run_time_give_nan(decayed, inputs):
    assert np.isnan(decayed(*inputs)).all()


def test_threads_do_not_share_state(decayed):
    rates = np.geomspace(0.01, 1e4, 200)
    solve = lambda f: [f([1, 2], [0.1, 9], 0, [rate]) for rate in rates]
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(solve, [decayed.copy(), decayed.copy()]):
            assert np.array_equal(result, solve(decayed.copy()))


def test_blow_up_gives_nan():
    y0 = pt.vector(shape=(1,))
    solve = function([y0], ode.solve(lambda t, y: y * y, y0, [0.5, 2]))
    assert np.isnan(solve([1.0])).all()
    assert_allclose(solve([0.25])[:, 0], 1 / (4 - np.array([0.5, 2])), 1e-5)


def test_exhausted_budget_gives_nan():
    assert np.isnan(value(ode.solve(van_der_pol, [2, 0], [100], (1.0,), max_steps=50))).all()


def test_chain_perturbs_and_holds_a_state():
    chase = lambda t, y: [-y[0], y[0] - y[1]]
    before = ode.solve(chase, [1, 0], 1.0)
    after = ode.solve(chase, before * [0.2, 1], [1, 3], t0=1, hold=0)
    held = 0.2 / np.e
    expected = [[held, 1 / np.e], [held, held + (1 / np.e - held) * np.exp(-2)]]
    assert_allclose(value(after), expected, 1e-5)


def test_max_step_finds_a_brief_pulse_that_the_state_triggers():
    pulse = lambda t, y: [100.0 * ((y[1] > 7) & (y[1] < 7.01)), 1]
    assert_allclose(value(ode.solve(pulse, [0, 0], 10, max_step=0.005))[0], 1, 1e-4)


def test_steady_state_keeps_totals_and_is_nan_without_rest():
    matrix = pt.matrix(shape=(2, 2))
    rest = function([matrix], ode.steady_state(lambda t, y: matrix @ y, [4, 0]))
    for speed in (1e-5, 1, 1e4):
        assert_allclose(rest(speed * np.array([[-1, 3], [1, -3]])), [3, 1], 1e-5)
    assert np.isnan(rest([[0, 1], [-1, 0]])).all()
    assert np.isnan(rest([[0, 0], [1, 0]])).all()


@pytest.mark.parametrize("mode", ["FAST_COMPILE", pytest.param("NUMBA", marks=pytest.mark.slow)])
def test_vectorises_over_members(mode, seed):
    matrices = np.random.default_rng(seed).normal(size=(5, 3, 3))
    matrix, batch = pt.matrix(shape=(3, 3)), pt.tensor(shape=(None, 3, 3))
    end = ode.solve(lambda t, y, a: a @ y, np.ones(3), 1.0, (matrix,), **TIGHT)
    ends = vectorize_graph(end, {matrix: batch}).eval({batch: matrices}, mode=mode)
    assert_allclose(ends, expm(matrices).sum(axis=-1), 1e-7, 1e-9)


def test_model_variables_dims_and_data_in_forward_sampling(seed):
    with pm.Model(coords={"pool": ["a", "b"]}) as model:
        rate = pm.Uniform("rate", dims="pool")
        times, inflow = pm.Data("times", [1.0, 2.0]), pm.Data("inflow", 1.0)
        level = pm.Deterministic("level", ode.solve(lambda t, y: inflow - rate * y, [0, 0], times))
        pm.Normal("seen", level, 1e-9)
    with cloudpickle.loads(cloudpickle.dumps(model)):
        pm.set_data({"times": [0.0, 3.0, 4.0], "inflow": 2.0})
        prior = pm.sample_prior_predictive(4, random_seed=seed).prior
    rates = prior["rate"].values[0, :, None]
    expected = 2 / rates * -np.expm1(-rates * np.array([0, 3, 4])[:, None])
    assert_allclose(prior["level"][0], expected, 1e-5)
    assert_allclose(prior["seen"][0], expected, 1e-5, 1e-7)


def test_a_table_may_be_resized_and_a_bad_index_gives_nan():
    table = pytensor.shared(np.array([1.0, 2.0, 3.0]))
    total = function([], ode.solve(lambda t, y: table[t.astype(int)], 0, 2.5, max_step=0.1))
    assert_allclose(total(), 4.5, 1e-4)
    table.set_value(np.array([2.0, 2.0, 4.0, 9.0]))
    assert_allclose(total(), 6, 1e-4)
    table.set_value(np.array([2.0, 2.0]))
    assert np.isnan(total()).all()


def test_equal_solves_are_merged():
    rate = pt.vector(shape=(1,))
    twice = [ode.solve(decay, [1, 2], [1], (rate,)) for _ in range(2)]
    graph = function([rate], twice).maker.fgraph
    assert sum(isinstance(n.op, Solve) for n in applys_between(graph.inputs, graph.outputs)) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"times": [0, 2, 1]}, "sorted"),
        ({"times": pytensor.shared(np.array([2.0, 1.0]))}, "sorted"),
        ({"times": [1, np.inf]}, "finite"),
        ({"times": [[1, 2]]}, "vector"),
        ({"t0": 1.5}, "before t0"),
        ({"y0": np.ones((2, 2))}, "must be a vector"),
        ({"rhs": lambda t, y: [y[0]]}, "one slope for each state"),
        ({"rhs": lambda t, y: y.sum()}, "one slope for each state"),
        ({"rhs": lambda t, y: pt.outer(y, y)}, "one slope for each state"),
        ({"rhs": lambda t, y: pt.concatenate([y, y])}, "one slope for each state"),
        ({"rhs": lambda t, y: t * pytensor.shared(np.ones(3))}, "one slope for each state"),
        ({"rhs": lambda t, y: [y, y]}, "pt.concatenate"),
        ({"rhs": lambda t, y: None}, "must return"),
        ({"rhs": lambda t, y: pm.Normal.dist(y)}, "random"),
        ({"args": 3.0}, "tuple"),
        ({"hold": 0.5}, "indices"),
        ({"rtol": 0}, "rtol"),
        ({"atol": [1e-9] * 3}, "atol"),
        ({"max_steps": 0}, "max_steps"),
        ({"max_step": 1e-5}, "cannot reach time 2"),
    ],
)
def test_mistakes_are_caught_when_the_model_is_built(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ode.solve(**{"rhs": lambda t, y: -y, "y0": [1, 2], "times": [1, 2]} | changes)


@pytest.mark.slow
def test_a_new_process_loads_the_solver_from_the_disk_cache():
    script = (
        "import pytensor.tensor as pt, pymc_nonempirical as pne; k = pt.scalar();"
        "print(pne.ode.solve(lambda t, y: -k * pt.exp(y), [0], 1).eval({k: 1}).round(4))"
    )
    command, environment = [sys.executable, "-c", script], os.environ | {"NUMBA_DEBUG_CACHE": "1"}
    _, warm = (subprocess.check_output(command, env=environment, text=True) for _ in range(2))
    assert "data loaded" in warm
    assert "data saved" not in warm
    assert "[-0.6931]" in warm
