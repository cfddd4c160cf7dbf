import math

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytensor.compile.mode import get_mode
from pytensor.tensor.subtensor import AdvancedSubtensor
from scipy.linalg import expm

from pymc_nonempirical import biochem
from pymc_nonempirical.biochem.documents import read_document
from pymc_nonempirical.ode import Dose, Event
from tests.ode.evaluation import function, value
from tests.ode.test_solver_error import judge

TIMES = np.linspace(0, 6, 13)
DRUG = """
compartment body = 10; substanceOnly species gut in body; species blood in body
uptake: gut => blood; ka * gut
removal: blood => ; clearance * blood
gut = 100; blood = 0; ka = 2; clearance = 5; excess := blood - 1
"""


def blood(ka=2, clearance=5, body=10, gut=100, times=TIMES):
    k, since = clearance / body, np.maximum(times, 0)
    return gut / body * ka / (ka - k) * (np.exp(-k * since) - np.exp(-ka * since))


@pytest.fixture(scope="module")
def drug():
    return biochem.read_model(DRUG)


def test_each_id_has_its_value_in_its_own_units(drug):
    solved = drug.solve(TIMES, {"body": 4, "gut": 20})
    found = dict(zip(solved, value(list(solved.values())), strict=True))
    assert_allclose(found["blood"], blood(body=4, gut=20), 1e-5)
    assert_allclose(found["uptake"], 40 * np.exp(-2 * TIMES), 1e-4)
    assert_allclose(found["excess"], found["blood"] - 1)
    assert found["body"].tolist() == [4] * len(TIMES)
    assert value(drug.solve(1.0)["blood"]) == pytest.approx(blood(times=1.0), 1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_stack_of_species_is_one_look_up(drug, axis):
    rate = pt.dscalar()
    solved = drug.solve(TIMES, {"ka": rate})
    parts = [solved[name] for name in ("excess", "blood", "gut", "blood")]
    mode = get_mode("FAST_COMPILE").including("stack_nonempirical_trajectories")
    stacked = pytensor.function([rate], pt.stack(parts, axis=axis), mode=mode)
    assert_allclose(stacked(3), np.stack(function([rate], parts)(3), axis=axis))
    assert any(isinstance(node.op, AdvancedSubtensor) for node in stacked.maker.fgraph.apply_nodes)


def test_vectors_of_parameters_make_a_batch_with_a_gradient(drug):
    rates, given = pt.vector(shape=(3,)), np.array([1.0, 3, 4])
    level = drug.solve(TIMES, {"ka": rates, "clearance": [5, 6, 7]})["excess"]
    found, gradient = function([rates], [level, pytensor.grad(level.sum(), rates)])(given)
    exact = lambda ka: blood(ka[:, None], np.array([[5], [6], [7]])) - 1
    assert_allclose(found, exact(given), 1e-4, 1e-5)
    assert_allclose(gradient, (exact(given + 1e-6) - exact(given)).sum(axis=1) / 1e-6, 1e-3, 1e-4)


def test_doses_and_events_name_ids(drug):
    events = [Dose("gut", 50, at=2), Event(lambda t, y: t - 4, lambda t, y: {**y, "clearance": 0})]
    level, rate = value([drug.solve(TIMES, events=events)[name] for name in ("blood", "removal")])
    assert_allclose(level[:9], (blood() + blood(gut=50, times=TIMES - 2))[:9], 1e-5)
    assert not rate[8:].any()
    capped = Event(lambda t, y: y["excess"] - 2, lambda t, y: {"gut": 0, "clearance": 0})
    assert value(drug.steady_state(events=[capped])["blood"]) == pytest.approx(3)


def test_a_constraint_is_allowed_the_solvers_error():
    rise = biochem.read_model("=> A; k * (1 - A); gap := 1 - A")
    assert judge(lambda rate, _: rise.solve(10 * TIMES, {"k": rate})["gap"] >= 0).all()


@given(
    st.lists(
        st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(-2, 5)), min_size=1, max_size=5
    )
)
@pytest.mark.slow
def test_any_linear_network_follows_its_matrix_exponential(links):
    volumes, matrix = np.array([1, 2, 0.5, 2]), np.zeros((4, 4))
    lines = [f"compartment c{i} = {v}; species x{i} in c{i} = 1" for i, v in enumerate(volumes)]
    for source, target, power in links:
        lines.append(f"x{source} => x{target}; 1e{power} * x{source}")
        matrix[source, source] -= 10.0**power / volumes[source]
        matrix[target, source] += 10.0**power / volumes[target]
    solved = biochem.read_model("\n".join(lines)).solve(3.0)
    assert_allclose(value([solved[f"x{i}"] for i in range(4)]), expm(3 * matrix).sum(1), 1e-4, 1e-8)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at time > 1: x = 1", [0, 0, 1]),
        ("at time >= 1: x = 1", [0, 1, 1]),
        ("at time == 1.5: x = time", [0, 0, 1.5]),
        ("at time >= 0: x = 1", [0, 0, 0]),
        ("at time >= 0, t0=false: x = 1", [1, 1, 1]),
        ("y' = 1; y = 0; at y > 1.4 && y < 1.4001: x = y", [0, 0, 1.4]),
        ("y = 1; at time >= 1: y = 5; at time >= 1: x = y", [0, 1, 1]),
        ("y = 1; at time >= 1: y = 5; at time >= 1, fromTrigger=false: x = y", [0, 5, 5]),
        ("y = 1; at time >= 1: y = 5; at y > 2: x = x + 1, y = 0; at x > 0: x = 7", [0, 7, 7]),
        ("y = 0; at time >= y + 0.3: y = time, x = x + 1", [0, 3, 6]),
        ("at sin(200 * time) > 0.99: x = x + 1", [0, 32, 64]),
    ],
)
def test_a_models_own_events(text, expected):
    assert_allclose(value(biochem.read_model(f"x = 0; {text}").solve([0, 1, 2])["x"]), expected)


def test_a_growing_compartment_dilutes():
    model = biochem.read_model("compartment c = 1; c' = 1; species A in c = 3; => A; 2")
    assert_allclose(value(model.solve(TIMES)["A"]), (3 + 2 * TIMES) / (1 + TIMES), 1e-6)


def test_a_fractional_power_survives_a_decay_to_nothing():
    model = biochem.read_model("A => ; 1e3 * A; => B; A^1.5 / (1 + A^1.5); A = 1")
    assert value(model.solve(100)["B"]) == pytest.approx(math.log(2) / 1500, 1e-4)


def test_functions_have_their_mathematical_values():
    expected = {
        "rem(-7, x * 6)": -1,
        "quotient(-7, x * 6)": -2,
        "log(x, 8)": -3,
        "root(3, x * 16)": 2,
        "factorial(8 * x)": 24,
        "arccot(x)": math.atan(2),
        "arcsech(x)": math.acosh(2),
        "csch(x)": 1 / math.sinh(0.5),
        "ceil(-x) + floor(-x) + max(x, 2, 1)": 1,
        "(x > 0) + (0 < x < 1) + xor(x > 0, true, true)": 3,
        "piecewise(1, x > 1, 2, x > 0, 3)": 2,
        "square(x + 1) * rateOf(x)": 9,
        " + ".join(["x"] * 1200): 600,
    }
    rules = "\n".join(f"f{i} := {formula}" for i, formula in enumerate(expected))
    solved = biochem.read_model(f"function square(a) a * a end\nx = 0.5; x' = 4\n{rules}").solve(0)
    found = value([solved[f"f{i}"] for i in range(len(expected))])
    assert_allclose(found, list(expected.values()))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
@pytest.mark.parametrize("language", ["Antimony", "SBML"])
def test_files_read_as_people_save_them(tmp_path, language, encoding):
    text = DRUG + 'blood is "µg per litre"'
    text = text if language == "Antimony" else "\n" + read_document(text).toSBML()
    (path := tmp_path / "a=1; model.txt").write_text(text, encoding, newline="\r\n")
    assert_allclose(value(biochem.read_model(str(path)).solve(TIMES)["blood"]), blood(), 1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 0; at 1 after time > 1: x = 1", "delay"),
        ("x' = delay(x, 1); x = 1", "delay"),
        ("x = 1; var y; 0 = x - y", "algebraic rule"),
        ("x = 0; at time > 1, priority=1: x = 1; at time > 1, priority=2: x = 2", "priority"),
        ("x = normal(0, 1)", "normal"),
        ("A => B;", "no kinetic law"),
        ("A => B; k * A", "k but gives no value"),
        ("A => => B", "neither SBML nor Antimony"),
        ("<sbml><model>", "not valid SBML"),
        ("__import__('os').system('true');", "neither SBML nor Antimony"),
        ("\n", "empty"),
    ],
)
def test_what_cannot_be_simulated_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        biochem.read_model(text).solve(1)


def test_faults_that_only_sbml_can_hold_are_named():
    text = read_document("a := b; b := c; c = 1").toSBML()
    for wrong, message in (("a", "circle"), ("cc", "Did you mean c")):
        with pytest.raises(ValueError, match=message):
            biochem.read_model(text.replace("<ci> c </ci>", f"<ci> {wrong} </ci>"))


def test_a_file_that_is_missing_or_too_large_is_refused_at_once(tmp_path):
    with pytest.raises(FileNotFoundError):
        biochem.read_model("model.xml")
    with (path := tmp_path / "huge.xml").open("wb") as file:
        file.truncate(10**9)
    with pytest.raises(ValueError, match="at most"):
        biochem.read_model(path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"parameters": {"Clearence": 1}}, "Did you mean clearance"),
        ({"parameters": {"excess": 1}}, "by a rule"),
        ({"parameters": {"ka": [1, 2], "gut": [1, 2, 3]}}, "unlike shapes"),
        ({"events": [Dose(0, 1, 1)]}, "not an id"),
        ({"events": [Event(lambda t, y: t, lambda t, y: [1, 2])]}, "must return the changes"),
        ({"times": [2, 1]}, "sorted"),
    ],
)
def test_mistakes_are_caught_when_the_model_is_built(drug, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        drug.solve(**{"times": TIMES} | arguments)
