"""Published networks against long runs of rejection sampling."""

import numpy as np
import pandas as pd
import pytest

import pymc_nonempirical as pne
from pymc_nonempirical import ecosystem as eco
from tests.benchmarks.harness import effective_per_chain
from tests.ecosystem import webs

pytestmark = pytest.mark.slow
MEMBERS = 8000


def run(model, seed, members=MEMBERS):
    idata = pne.sample(members // 4, model=model, random_seed=seed, progressbar=False)
    assert webs.all_coexist(idata, model.ecosystem.network)
    assert effective_per_chain(webs.parameters(idata).reshape(4, members // 4, -1)) > members / 8
    return idata


def probability(idata):
    return np.exp(pne.evidence(idata).log_z)


@pytest.fixture
def read(shared):
    folder = shared / "data" / "networks"
    return lambda name: eco.read_network(folder / f"{name}.csv", orientation="column-affects-row")


@pytest.mark.parametrize(
    ("name", "chance", "accepted"),
    [("semiarid", 0.1164, 465_612), ("phillip_island", 1.72e-6, 3434)],
)
def test_probability_and_moments(name, chance, accepted, read, shared, seed):
    idata = run(eco.build_model(read(name)), seed)
    assert probability(idata) == pytest.approx(chance, rel=0.2)
    truth, drawn = pd.read_csv(shared / "reference" / f"{name}_moments.csv"), webs.parameters(idata)
    error = truth["sd"] * np.sqrt(2 / MEMBERS + 1 / accepted)
    assert (abs(drawn.mean(axis=0) - truth["mean"]) < 4.5 * error).all()
    assert (abs(drawn.std(axis=0) - truth["sd"]) < 4.5 * error).all()


def test_great_barrier_reef(read, seed):
    idata = run(eco.build_model(read("great_barrier_reef")), seed)
    # The reference has an error of 11%.
    assert probability(idata) == pytest.approx(4.1e-9, rel=0.33)


def test_macquarie(read, seed):
    with eco.build_model(read("macquarie"), growth_rate=(-1, 1)) as model:
        assert probability(run(model, seed)) == pytest.approx(1.28e-6, rel=0.2)
        eco.observe_press("rabbits", rises="rabbits", falls="tussock")
        idata = run(model, seed)
        table = eco.press_responses(idata, "rabbits")
    assert probability(idata) == pytest.approx(8.5e-7, rel=0.2)
    # Kristensen, Chisholm and McDonald-Madden (2019), from 500 members.
    shares = pd.Series(
        [0.30, 0.14, 0.72, 0.38, 0.64, 0.70],
        ["prions", "petrels", "macroInverts", "mice", "penguins", "skuas"],
    )
    assert (
        abs(table["rises"][shares.index] - shares) < 3.5 * np.sqrt(shares * (1 - shares) / 500)
    ).all()
    assert table.loc["grassland", "unchanged"] == 1


@pytest.mark.filterwarnings("ignore:The solve failed")
def test_palmyra_and_the_sihek(read, shared, seed):
    known = eco.read_species_table(shared / "data" / "networks" / "palmyra_8_bounds.csv")
    growth, bounds = (0, known["r_upper"]), known.iloc[:, 1:]
    with eco.build_model(
        read("palmyra_8"), growth_rate=growth, abundance=bounds, abundance_scale="midpoint"
    ) as model:
        idata = run(model, seed)
        action = eco.Introduce(
            "sihek", 0.1, network=read("palmyra_9_sihek"), growth_rate=(0, 1.1), abundance_scale=1
        )
        table = eco.forecast(idata, action, random_seed=seed).outcomes()
    matrices = model.ecosystem.network.matrix(webs.flat(idata, "interaction"))
    state = webs.root(webs.flat(idata, "growth_rate"), matrices)
    assert ((state >= bounds.to_numpy()[:, 0]) & (state <= bounds.to_numpy()[:, 1])).all()
    assert table.loc["sihek", "increase"] > 0.9
    assert table.loc["geckos", "decrease"] > 0.5
