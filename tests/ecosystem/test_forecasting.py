import numpy as np
import pytest
import xarray as xr
from scipy.linalg import expm

import pymc_nonempirical as pne
from pymc_nonempirical import ecosystem as eco
from tests.ecosystem import webs

pytestmark = pytest.mark.filterwarnings("ignore:The solve failed")


@pytest.fixture(scope="module")
def few(small):
    model, idata = small
    idata = idata.isel(draw=slice(10), missing_dims="ignore")
    growth, links, start = (
        webs.flat(idata, k) for k in ("growth_rate", "interaction", "equilibrium")
    )
    return (
        model,
        idata,
        list(zip(growth, model.ecosystem.network.matrix(links), start, strict=True)),
    )


def test_combined_actions_match_scipy(few):
    model, idata, members = few
    scenario = [
        eco.Suppress("cat", 0.5, until=1),
        eco.Release("bird", 2, at=[0.5, 1.5]),
        eco.Cull("grass", 0.1, at=1),
        eco.Eradicate("rat", at=1.5),
        eco.Pulse(["cat", "bird"], 3, at=2),
    ]
    result = eco.forecast(idata, scenario, [0, 0.5, 1, 1.5, 2], model=model)
    steps = [
        ([0], lambda n: n + np.array([0, 0, 2, 0])),
        ([0], lambda n: np.maximum(n - [0, 0, 0, 0.1], 0)),
        ([], lambda n: n * [1, 0, 1, 1] + [0, 0, 2, 0]),
        ([], lambda n: n * [3, 1, 3, 1]),
    ]
    for (growth, matrix, start), path in zip(
        members, result.abundance.values.reshape(-1, 5, 4), strict=True
    ):
        expected = [start * [0.5, 1, 1, 1]]
        for held, change in steps:
            expected.append(change(webs.scipy_path(growth, matrix, expected[-1], [0.5], held)[0]))
        np.testing.assert_allclose(path, expected, rtol=2e-3, atol=1e-5)
    assert (result.baseline == idata.posterior["equilibrium"]).all()


def test_a_repeated_time_acts_twice_and_too_few_released_die_out(few):
    model, idata, _ = few
    scenario = [eco.Eradicate(["cat", "rat"]), eco.Release(["cat", "rat"], 1e-4, at=[1, 1])]
    floor = {"cat": 3e-4, "rat": 1.5e-4}
    result = eco.forecast(idata, scenario, [1], extinction_floor=floor, model=model)
    np.testing.assert_allclose(result.abundance[..., :2].values.reshape(-1, 2), [[0, 2e-4]] * 20)


def test_a_species_that_dips_below_the_floor_stays_extinct(few):
    model, idata, members = few
    fine, scenario = np.linspace(0, 5, 2001), eco.Pulse("cat", 5)
    paths = np.array([webs.scipy_path(r, a, n * [5, 1, 1, 1], fine)[:, 1] for r, a, n in members])
    floor = 1.01 * np.sort(paths.min(axis=1))[len(paths) // 2]
    result = eco.forecast(idata, scenario, [5], extinction_floor={"rat": floor}, model=model)
    extinct = result.abundance.sel(species="rat").values.ravel() == 0
    assert extinct.tolist() == (paths.min(axis=1) < floor).tolist()
    assert (paths[extinct, -1] > floor).any()


def test_an_introduced_species(few, seed):
    model, idata, members = few
    links = eco.Network("rat *-> owl\nowl -* owl")
    fixed = {"rat -> owl": (0.3, 0.3), "owl -> rat": (0.2, 0.2), "owl -> owl": (0.5, 0.5)}
    action = eco.Introduce("owl", 2, 1, network=links, growth_rate=(1, 1), interaction=fixed)
    result = eco.forecast(idata, action, [0, 2], model=model)
    for (growth, matrix, start), path in zip(
        members, result.abundance.values.reshape(-1, 2, 5), strict=True
    ):
        wider = np.pad(matrix, (0, 1))
        wider[[4, 1, 4], [1, 4, 4]] = 0.3, -0.2, -0.5
        after = webs.scipy_path(np.append(growth, 1), wider, np.append(start, 2), [1])[0]
        np.testing.assert_allclose(path, [np.append(start, 0), after], rtol=2e-3)
    assert result.outcomes().loc["owl", "increase"] == 1
    assert result.plot().axes[0].get_ylabel() == "abundance"


@pytest.mark.parametrize(
    ("growth", "column", "absent"), [(-3, "decrease", 1), (-0.3, "decrease", 0), (2, "increase", 0)]
)
def test_a_newcomer_is_compared_with_the_number_released(few, growth, column, absent):
    model, idata, _ = few
    wider = eco.Network(
        np.pad(webs.SIGNS, (0, 1)) - np.diag([0, 0, 0, 0, 1]), [*webs.SPECIES, "owl"]
    )
    priors = {"growth_rate": (growth, growth), "interaction": (0.5, 0.5)}
    action = eco.Introduce("owl", 2, at=1, network=wider, **priors)
    result = eco.forecast(idata, action, [0, 11], model=model)
    before, after = (result.outcomes(time).loc["owl"] for time in (0, 11))
    logistic = growth / (0.5 + (growth / 2 - 0.5) * np.exp(-10 * growth))
    assert (before["unchanged"], before["absent"]) == (1, 1)
    assert (after[column], after["absent"]) == (1, absent)
    assert after["ratio"] == pytest.approx(logistic / 2, rel=1e-3, abs=0)
    assert "number released instead: owl" in repr(result)


@pytest.mark.parametrize(
    ("links", "message"),
    [
        ("cat *-> rat", "'rat -> cat'.*opposite sign"),
        ("cat -> cat", "'cat -> cat'.*opposite sign"),
        ("grass -> cat", "'grass -> cat'.*no counterpart"),
    ],
)
def test_a_wider_web_must_agree_with_the_ensemble(few, links, message):
    model, idata, _ = few
    wider = eco.Network(f"{links}\nrat *-> owl", self_limitation=True)
    with pytest.raises(ValueError, match=message):
        eco.forecast(idata, eco.Introduce("owl", 1, network=wider), model=model)


@pytest.mark.slow
def test_two_newcomers_that_meet(few):
    model, idata, members = few
    links = eco.Network("rat -> owl\nowl *-> hawk", self_limitation=True)
    fixed = {"network": links, "growth_rate": (1, 1), "interaction": (0.5, 0.5)}
    scenario = [eco.Introduce(name, 2, **fixed) for name in ("owl", "hawk")]
    ends = eco.forecast(idata, scenario, [1], model=model).abundance.values.reshape(-1, 6)
    for (growth, matrix, start), end in zip(members, ends, strict=True):
        wider = np.pad(matrix, (0, 2))
        wider[[4, 4, 4, 5, 5], [1, 4, 5, 4, 5]] = 0.5, -0.5, -0.5, 0.5, -0.5
        expected = webs.scipy_path(np.r_[growth, 1, 1], wider, np.r_[start, 2, 2], [1])[0]
        np.testing.assert_allclose(end, expected, rtol=2e-3)


@pytest.mark.parametrize("unit", [1, 1e9])
def test_the_solver_alone_changes_nothing(small, unit):
    model, idata = small
    posterior = idata.posterior.to_dataset()
    posterior = posterior.assign(
        interaction=posterior["interaction"] / unit, equilibrium=posterior["equilibrium"] * unit
    )
    rescaled = xr.DataTree.from_dict({"posterior": posterior})
    table = eco.forecast(rescaled, eco.Pulse("cat", 1), model=model).outcomes()
    assert (table["unchanged"] == 1).all()


def test_an_action_shows_at_a_last_time_that_rounds_below_it(few):
    model, idata, _ = few
    result = eco.forecast(idata, eco.Eradicate("cat", at=0.1 + 0.2), [0.3], model=model)
    assert result.outcomes().loc["cat", "absent"] == 1


def test_explosions_are_reported_and_not_dropped(few):
    model, idata, _ = few
    posterior = idata.posterior.to_dataset().copy(deep=True)
    # In three members, cats breed ever faster once they are disturbed.
    posterior["interaction"][0, :3, 0] = 1
    with pytest.warns(pne.CalibrationWarning, match="3 of 20 members"):
        result = eco.forecast(
            xr.DataTree.from_dict({"posterior": posterior}), eco.Pulse("cat", 2), model=model
        )
    table = result.outcomes()
    assert result.failed[0, :3].all()
    assert result.abundance.isel(time=0).notnull().all()
    np.testing.assert_allclose(table["failed"], 0.15)
    np.testing.assert_allclose(table.iloc[:, :4].sum(axis=1), 1)
    # They count as having the most cats, and the fewest birds.
    ranked = np.sort(np.nan_to_num(result.ratio.values[:, :, -1, 0], nan=np.inf), axis=None)
    assert table.loc["cat", "ratio"] == ranked[9]
    assert table.loc["cat", "ratio_high"] > 1e4
    assert table.loc["bird", "ratio_low"] < 0.01
    assert result.filled.abundance.notnull().all()
    assert "3 members failed" in repr(result)
    figure = result.plot("cat")
    assert "3 of 20" in figure.get_suptitle()
    assert "pulse cat" in [text.get_text() for text in figure.legends[0].get_texts()]
    every = np.nan_to_num(result.ratio.sel(species="cat").values.reshape(20, -1), nan=np.inf)
    np.testing.assert_allclose(figure.axes[0].lines[0].get_ydata()[-1], np.median(every[:, -1]))


def test_outcomes_compare_each_member_with_itself(few):
    model, idata, members = few
    table = eco.forecast(idata, eco.Eradicate("cat"), 2, model=model).outcomes(1)
    ratios = np.array([webs.scipy_path(r, a, n * [0, 1, 1, 1], [1])[0] / n for r, a, n in members])
    np.testing.assert_allclose(table["increase"], (ratios > 1).mean(axis=0))
    np.testing.assert_allclose(table["ratio"], np.sort(ratios, axis=0)[9], rtol=1e-3)
    assert table["absent"].tolist() == [1, 0, 0, 0]


def test_every_column_of_the_outcomes(few):
    model, idata, members = few
    table = eco.forecast(idata, eco.Pulse("rat", 0.5), [1], model=model).outcomes(prob=0.8)
    ends = np.array([webs.scipy_path(r, a, n * [1, 0.5, 1, 1], [1])[0] for r, a, n in members])
    ratios = ends / [start for _, _, start in members]
    expected = {
        "increase": (ratios > 1.0001).mean(axis=0),
        "decrease": (ratios < 0.9999).mean(axis=0),
        "unchanged": (abs(ratios - 1) <= 0.0001).mean(axis=0),
        "failed": 0,
        "absent": 0,
    }
    for name, values in [("ratio", ratios), ("abundance", ends)]:
        # An 80% band leaves out two of the 20 members at each end.
        ranked = np.sort(values, axis=0)
        expected |= {name: ranked[9], f"{name}_low": ranked[2], f"{name}_high": ranked[17]}
    assert list(table) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(table[name], values, rtol=1e-4, err_msg=name)


def test_gompertz_members_beyond_the_range_of_a_float():
    network = eco.Network("a -* a\nb -* b\na -* b")
    model = eco.build_model(network, "gompertz")
    # At equilibrium, log b is about -4,000, 5,000 and 0.
    growth = np.array([[4, 1], [0.01, 5], [1, 1]])
    links = np.array([[-0.05, -0.5, -0.01], [-0.5, -0.1, -0.001], [-1, -1, -1]])
    with np.errstate(over="ignore"):
        state = np.exp(webs.root(growth, network.matrix(links)))
    assert state[:2, 1].tolist() == [0, np.inf]
    variables = {
        "growth_rate": (("chain", "draw", "species"), growth[None]),
        "interaction": (("chain", "draw", "link"), links[None]),
        "equilibrium": (("chain", "draw", "species"), state[None]),
    }
    posterior = xr.Dataset(variables, {"species": ["a", "b"], "link": network.labels})
    idata = xr.DataTree.from_dict({"posterior": posterior})

    result = eco.forecast(idata, eco.Suppress("a", 0.2), [0, 10], model=model)
    held = network.matrix(links) * [[0], [1]]
    expected = np.exp(expm(10 * held) @ np.log([0.2, 1]))
    np.testing.assert_allclose(result.ratio.values[0, :, -1], expected, rtol=1e-4)
    assert result.outcomes().loc["b"].iloc[:5].tolist() == [1, 0, 0, 0, 0]
    assert np.isfinite(result.plot(relative=False).axes[1].get_ylim()).all()
    with pytest.raises(ValueError, match="no 'b' in 2 of 3 members"):
        eco.forecast(idata, eco.Cull("b", 5), model=model)


@pytest.mark.slow
def test_gompertz_follows_its_closed_form(seed):
    model = eco.build_model([[-1]], "gompertz", interaction=(0.5, 1), abundance_scale=100)
    idata = pne.sample(20, chains=1, model=model, random_seed=seed, progressbar=False)
    result = eco.forecast(idata, eco.Pulse("species 1", 0.1), [1], model=model)
    expected = 0.1 ** np.exp(webs.flat(idata, "interaction"))
    np.testing.assert_allclose(result.ratio.values.ravel(), expected.ravel(), rtol=1e-4)
    with pytest.raises(ValueError, match="no species can be absent"):
        eco.forecast(idata, eco.Eradicate("species 1"), model=model)


def test_bad_requests(few):
    model, idata, _ = few
    for call, message in [
        (lambda: eco.Pulse("cat", -1), "not negative"),
        (lambda: eco.Suppress("cat", 0.5, at=2, until=1), "after `at`"),
        (lambda: eco.forecast(idata, eco.Eradicate("cats"), model=model), "Did you mean 'cat'"),
        (lambda: eco.Suppress("cat", 80), "not a percentage"),
        (lambda: eco.Suppress(["cat", "rat"], 5, until=2), "not a percentage"),
        (lambda: eco.forecast(idata, eco.Eradicate("cat", at=2030), model=model), "ends at 10"),
        (lambda: eco.forecast(idata, eco.Cull("cat", 1, [1, 3]), [2], model=model), "at time 3"),
        (lambda: eco.forecast(idata, (), [2, 1], model=model), "increasing"),
        (lambda: eco.forecast(idata, (), model=eco.build_model([[-1]])), "does not belong"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="model="):
        eco.forecast(idata)
