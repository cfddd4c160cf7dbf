"""Plans compared, against SciPy and closed forms."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from pymc_nonempirical import ecosystem as eco
from pymc_nonempirical.ecosystem.decisions import information
from pymc_nonempirical.ecosystem.decisions.averages import mean_and_error
from tests.ecosystem import webs

PLANS = {"nothing": [], "cats": eco.Pulse("cat", 0.3), "$rats$": eco.Pulse("rat", 0.2)}
STARTS = np.array([[1, 1, 1, 1], [0.3, 1, 1, 1], [1, 0.2, 1, 1]])
TIMES = [0.5, 1.0]


@pytest.fixture(scope="module")
def few(small):
    """Some members, with their abundances (member, plan, time, species) by SciPy."""
    model, idata = small
    idata = idata.isel(draw=slice(30), missing_dims="ignore")
    growth, links, rest = (
        webs.flat(idata, k) for k in ("growth_rate", "interaction", "equilibrium")
    )
    members = zip(growth, model.ecosystem.network.matrix(links), rest, strict=True)
    paths = [[webs.scipy_path(r, a, n * start, TIMES) for start in STARTS] for r, a, n in members]
    return model, idata, np.array(paths)


@pytest.fixture(scope="module")
def many(small):
    model, idata = small
    return eco.compare(idata, PLANS, "bird", TIMES, model=model)


def test_the_table_and_the_risks(few):
    model, idata, paths = few
    comparison = eco.compare(idata, PLANS, goal="Bird", times=TIMES, model=model)
    ends, table = paths[:, :, -1, 2], comparison.table
    assert table.index.tolist() == list(PLANS)
    np.testing.assert_allclose(
        table["best"], np.bincount(ends.argmax(1), minlength=3) / 60, atol=0.02
    )
    np.testing.assert_allclose(table["expected"], ends.mean(0), rtol=1e-4)
    np.testing.assert_allclose(table["median"], np.sort(ends, 0)[29], rtol=1e-4)
    np.testing.assert_allclose(table["regret"], 1 - (ends.T / ends.max(1)).mean(1), atol=1e-4)
    fallen = (paths < 0.7 * paths[:, :1]).any(axis=2).mean(axis=0)
    np.testing.assert_allclose(comparison.risks(0.7)["risk"], fallen.ravel())
    scarce = comparison.risks({"rat": 1.5}, relative=False)["risk"]
    np.testing.assert_allclose(scarce, (paths[..., 1] < 1.5).any(axis=2).mean(axis=0))
    rises = (paths[:, 1, -1] > 1.0001 * paths[:, 0, -1]).mean(axis=0)
    np.testing.assert_allclose(comparison.outcomes.loc["cats", "increase"], rises)


def test_a_goal_as_a_function_and_a_tie(few):
    model, idata, paths = few
    rarest = lambda forecast: forecast.abundance.min(["time", "species"])
    table = eco.compare(idata, PLANS | {"again": PLANS["cats"]}, rarest, TIMES, model=model).table
    scores = paths.min(axis=(2, 3))
    np.testing.assert_allclose(table["regret"][:3], (scores.max(1) - scores.T).mean(1), atol=1e-4)
    assert table["best"].sum() == pytest.approx(1)
    assert table.loc["again", "best"] == table.loc["cats", "best"] > 0


def test_a_sweep(few):
    model, idata, paths = few
    over = {"factor": [0.3, 1], "at": [0, 1]}
    swept = eco.sweep(idata, eco.Pulse("cat", 0.5), over, "bird", TIMES, model=model)
    birds = paths[:, [1, 0, 0, 0], -1, 2].mean(axis=0)
    np.testing.assert_allclose(swept.table["expected"], birds, rtol=1e-4)
    assert swept.risks().index.names == ["factor", "at", "species"]
    assert swept.plot().axes[0].get_xlabel() == "factor"


def test_a_newcomer_is_the_same_in_every_plan(few):
    model, idata, _ = few
    owls = eco.Introduce("owl", 1, network=eco.Network("rat *-> owl\nowl -* owl"))
    plans = {"owls": owls, "nothing": [], "again": [owls]}
    comparison = eco.compare(idata, plans, "owl", TIMES, model=model)
    assert comparison.table["best"].tolist() == [0.5, 0, 0.5]
    assert comparison.risks().loc[("nothing", "owl"), "risk"] == 0
    comparison.plot_outcomes()


def test_members_that_explode_count(few):
    model, idata, _ = few
    posterior = idata.posterior.to_dataset().copy(deep=True)
    # In 40 of the 60 members, cats breed ever faster once there are more of them.
    posterior["interaction"][:, :20, 0] = 50
    plans = {"nothing": [], "feed": eco.Pulse("cat", 2)}
    tree = xr.DataTree.from_dict({"posterior": posterior})
    comparison = eco.compare(tree, plans, "cat", [0, 10], model=model)
    row, risks = comparison.table.loc["feed"], comparison.risks()
    assert min(row["failed"], row["best"]) >= 2 / 3
    assert row["median"] > 1e5 > 100 * row["expected"]
    assert risks.loc[("feed", "cat"), "at_most"] >= 2 / 3 > risks.loc[("feed", "cat"), "risk"]


def test_errors_allow_for_correlated_members(seed):
    rng = np.random.default_rng(seed)
    repeated = np.repeat(rng.normal(size=(4, 250, 30)), 8, axis=1)
    assert mean_and_error(repeated)[1].mean() == pytest.approx(1000**-0.5, rel=0.1)


def test_the_value_of_information_has_its_closed_form(seed):
    x, y, *idle = np.random.default_rng(seed).normal(size=(22, 40_000))
    gain = 2 * x + y
    regret = np.stack([gain.clip(0), (-gain).clip(0)], -1).reshape(4, -1, 2)
    known = {"x": x, "y": y, "sign of x": x > 0} | dict(enumerate(idle))
    table = information.value_of({("a", k): v for k, v in known.items()}, regret, ["stay", "go"])
    table = table.loc["a"]
    # The mean of max(0, Z) is 1 / sqrt(2 pi) standard deviations.
    for name, sd in [("x", 2), ("sign of x", 2), ("y", 1)]:
        row = table.loc[name]
        assert row["value"] == pytest.approx(sd / np.sqrt(2 * np.pi), abs=4 * row["value_se"])
        assert (row["value_se"] < 0.01, row["if_low"], row["if_high"]) == (True, "stay", "go")
    useless = table["value"][3:]
    assert 0.5 * table["noise"].iloc[0] < useless.max() < 1.5 * table["noise"].iloc[0]


@given(st.integers(0, 2**32), st.integers(2, 5))
def test_no_quantity_is_worth_more_than_knowing_everything(key, plans):
    rng = np.random.default_rng(key)
    outcomes = rng.standard_cauchy((2, 60, plans)).round()
    regret = outcomes.max(axis=-1, keepdims=True) - outcomes
    known = {("a", "best"): outcomes.argmax(-1).ravel(), ("a", "b"): outcomes[..., 0].ravel()}
    shares = information.value_of(known, regret, list(range(plans)))["share"]
    assert shares.between(0, 1 + 1e-12).all()


def test_what_to_find_out_and_what_drives_an_outcome(many, small):
    best = many.members["outcome"].argmax("plan")
    table = many.value_of_information({"an oracle": best})
    assert table.index[0] == ("observation", "an oracle")
    assert table["share"].iloc[0] == pytest.approx(1, abs=0.01)
    assert set(table.index.unique("kind")) >= {"link", "growth rate", "survey", "trial"}
    assert ("trial", "bird under a cull of cat") in table.index

    harm = -small[1].posterior["interaction"].sel(link="cat -> bird")
    drivers = many.drivers("cats", harm > harm.median())
    assert drivers.index[0] == ("link", "cat -> bird")
    assert drivers.iloc[0][["weak", "strong"]].tolist() == [0, 1]
    birds = many.members["ratio"].sel(plan="cats", species="bird").values.ravel()
    is_bad = (birds <= np.quantile(birds, 0.25))[harm.values.argsort(axis=None)]
    row = many.drivers("cats").loc[("link", "cat -> bird"), ["weak", "strong"]]
    assert row.tolist() == pytest.approx([is_bad[:1333].mean(), is_bad[-1333:].mean()], abs=2e-3)


def test_figures(many, small, tmp_path):
    model, idata = small
    tables = [many.value_of_information(), many.drivers("$rats$", "rat")]
    figures = [many.plot(), many.plot_outcomes(), *map(eco.plot_ranking, tables)]
    figures.append(eco.plot_press_responses(idata, model=model))
    bars = figures[1].axes[1].containers[0].datavalues
    np.testing.assert_allclose(bars, many.outcomes.loc["cats", "decrease"])
    assert figures[1].axes[2].get_title() == r"\$rats\$"
    cells = figures[4].axes[0].images[0].get_array()
    np.testing.assert_allclose(cells, eco.press_responses(idata, model=model))
    figures[0].savefig(tmp_path / "a.png", dpi=30)
    plt.close("all")


def test_bad_requests(few, many):
    model, idata, _ = few
    compare = lambda plans, goal="bird": eco.compare(idata, plans, goal, TIMES, model=model)
    for call, message in [
        (lambda: compare([PLANS["cats"]]), "dict of scenarios"),
        (lambda: compare({"one": []}), "Compare 2 to"),
        (lambda: compare(PLANS | {"x": eco.Eradicate("cats")}), "In the plan 'x'.*Did you mean"),
        (lambda: compare(PLANS, "birds"), "Did you mean 'bird'"),
        (lambda: compare(PLANS, lambda f: f.ratio), "one number for each member"),
        (lambda: compare(PLANS, lambda f: np.nan * f.failed), "NaN or infinite for 60"),
        (lambda: compare(PLANS).value_of_information(), "at least 100 members"),
        (lambda: eco.sweep(idata, PLANS["cats"], {"until": [1]}, "bird"), "no setting 'until'"),
        (lambda: many.risks(50), "relative=False"),
        (lambda: many.drivers("nothing"), "bad in no member"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
