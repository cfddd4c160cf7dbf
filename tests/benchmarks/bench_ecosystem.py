"""Food webs from file to forecast, beside the published algorithm, rejection, NumPy and SciPy.

Name any of the parts as arguments; the default is all of them. Without the third-party data, the
parts on published networks are left out.
"""

import io
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numba
import numpy as np
import pandas as pd
import pymc as pm

import pymc_nonempirical as pne
from pymc_nonempirical import ecosystem as eco
from tests.benchmarks.harness import (
    SHARED,
    effective_per_chain,
    flat_draws,
    report,
    run_parts,
    timed,
)
from tests.ecosystem import webs

NAMES = ["growth_rate", "interaction"]
HAVE_DATA = SHARED.is_dir()
TIMES = np.linspace(0, 10, 41)
# Loops in Python are timed on this many members, and scaled up.
LOOPED = 100


@cache
def published(name):
    path = SHARED / "data" / "networks" / f"{name}.csv"
    return eco.read_network(path, orientation="column-affects-row")


def timed_sample(model, members, chains=4, **settings):
    """Time a whole call, after a small, hasty one has filled the cache of compiled code."""
    options = {"model": model, "progressbar": False, "random_seed": 1} | settings
    haste = {} if "preset" in settings else {"particles": 64, "max_steps": 1}
    with suppress(pne.CalibrationError), warnings.catch_warnings(action="ignore"):
        pne.sample(10, chains=1, max_evaluations=5000, **haste, **options)
    return timed(pne.sample, members // chains, chains=chains, **options)


@cache
def default_run(network, members):
    return timed_sample(eco.build_model(network), members)


def row_of(label, run, truth=()):
    draws = flat_draws(run.result, NAMES)
    chains, members = len(draws), draws[..., 0].size
    effective = min(members, chains * effective_per_chain(draws, *truth))
    return {
        "run": label,
        "members": members,
        "seconds": run.seconds,
        "effective": effective,
        "per second": effective / run.seconds,
        "added MB": run.megabytes,
        "probability": f"{np.exp(pne.evidence(run.result).log_z):.3g}",
    }


def ensemble(label, network, members):
    """Sample the default model, check it, and work out what rejection in NumPy would yield."""
    run, tries = default_run(network, members), 5000
    prior = webs.prior_draws(network.signs.to_numpy(), tries, np.random.default_rng(1))
    rate = tries / timed(webs.coexists, *prior).seconds * np.exp(pne.evidence(run.result).log_z)
    checked = run.result.isel(draw=slice(None, None, 1 + members // 10_000), missing_dims="ignore")
    return row_of(label, run) | {
        "NumPy rejection, per second": rate,
        "NumPy agrees": str(webs.all_coexist(checked, network)),
    }


def phillip_island(members=100_000, preset_members=5000):
    network = published("phillip_island")
    moments = pd.read_csv(SHARED / "reference" / "phillip_island_moments.csv")
    preset = timed_sample(eco.build_model(network), preset_members, 1, preset="smc-eem")
    rows = [
        ensemble("default", network, members),
        row_of("smc-eem", preset, (moments["mean"].to_numpy(), moments["sd"].to_numpy())),
    ]
    ratio = lambda row: row["per second"] / rows[1]["per second"]
    report("Phillip Island", [row | {"ratio": ratio(row)} for row in rows])


def reef(members=40_000):
    report("Great Barrier Reef", [ensemble("default", published("great_barrier_reef"), members)])


@numba.njit(nogil=True)
def reject(signs, count, rng):
    size = len(signs)
    rows, columns = np.nonzero(signs)
    kept, matrix, growth = (
        np.empty((count, size + len(rows))),
        np.zeros(signs.shape),
        np.empty(size),
    )
    for member in kept:
        while True:
            for i in range(size):
                member[i] = growth[i] = 5 * rng.random()
            for k in range(len(rows)):
                value = signs[rows[k], columns[k]] * rng.random()
                member[size + k] = matrix[rows[k], columns[k]] = value
            state = -np.linalg.solve(matrix, growth)
            if state.min() > 0:
                jacobian = (state.reshape(-1, 1) * matrix).astype(np.complex128)
                if np.linalg.eigvals(jacobian).real.max() < 0:
                    break
    return kept


def semiarid(members=400_000):
    network = published("semiarid")
    signs = np.ascontiguousarray(network.signs)
    run = lambda rng, count=members // 2: reject(signs, count, rng)
    run(np.random.default_rng(0), 1)
    with ThreadPoolExecutor(2) as pool:
        _, seconds, megabytes = timed(
            lambda: list(pool.map(run, np.random.default_rng(1).spawn(2)))
        )
    peer = {"run": "numba rejection", "members": members, "seconds": seconds}
    peer |= {"effective": members, "per second": members / seconds, "added MB": megabytes}
    report("Semiarid", [ensemble("default", network, members), peer])


def sizes(species=(10, 20, 30, 50), members=1000):
    rows = [ensemble(f"{size} species", webs.cascade(size), members) for size in species]
    report("Generated webs", rows)


def options(members=2000):
    """Time each option on Phillip Island, as a slowdown against the default model."""
    network = published("phillip_island")
    between = [link for link in network.labels if len(set(link.split(" -> "))) == 2]

    def with_an_intervention():
        with eco.build_model(network) as model:
            eco.observe_intervention(
                eco.Eradicate("Feral cat"), {network.species[3]: (1.05, None)}, within=5
            )
        return model

    skewed = {"growth_rate": pm.LogNormal.dist(0.5, 0.7), "interaction": pm.LogNormal.dist(-1, 0.7)}
    bounded = eco.Trajectory(5, abundance=(0.1, 20))
    builders = {
        "log-normal priors": lambda: eco.build_model(network, **skewed),
        "uncertain links": lambda: eco.build_model(network.with_uncertain(between[::6])),
        "bimler-baker": lambda: eco.build_model(network, "bimler-baker"),
        "an intervention": with_an_intervention,
        "a trajectory": lambda: eco.build_model(network, trajectory=bounded, abundance_scale=1),
    }
    default = row_of("default", timed_sample(eco.build_model(network), members))
    report("Phillip Island", [default])
    for label, build in builders.items():
        row = row_of(label, timed_sample(build(), members))
        report(label, [row | {"slowdown": default["per second"] / row["per second"]}])


def hundred_species(members=2000):
    report(
        "A generated web",
        [row_of("100 species", timed_sample(eco.build_model(webs.cascade(100)), members))],
    )


def kinds(counts=(400, 4000)):
    network = webs.small_web()
    with eco.build_model(network.with_uncertain("cat -> bird")) as pressed:
        eco.observe_press("cat", rises="rat", direction=-1)
    bounded = eco.Trajectory(2, (0.1, 20), checks=11)
    with eco.build_model(network, trajectory=bounded, abundance_scale=1) as surveyed:
        # This calls `simulate`.
        eco.observe_series(pd.DataFrame({"rat": [3.0, 4.1, 3.6]}), noise=0.5)
    models = {
        name: eco.build_model(network, name)
        for name in ("lotka-volterra", "gompertz", "bimler-baker")
    }
    models |= {"an uncertain link, a press": pressed, "a trajectory, surveys": surveyed}
    rows = [row_of(k, timed_sample(model, n)) for k, model in models.items() for n in counts]
    report("Other models of four species, beside Lotka-Volterra", rows)


@cache
def ensembles(members=10_000):
    """Return a small and a large web, each with its pest and its members."""
    cases = [("four species", webs.small_web(), "cat", members)]
    if HAVE_DATA:
        # Some of the run that `phillip_island` has made already.
        cases.append(("Phillip Island", published("phillip_island"), "Feral cat", 10 * members))
    else:
        cases.append(("20 species", webs.cascade(20), "species 1", members))
    some = lambda run: run.result.isel(draw=slice(members // 4), missing_dims="ignore")
    return [(label, web, pest, some(default_run(web, drawn))) for label, web, pest, drawn in cases]


def members_of(idata, network):
    """Return how many members there are, and the arrays of a few that are evenly spread."""
    growth, links, state = (webs.flat(idata, name) for name in [*NAMES, "equilibrium"])
    picked = np.arange(LOOPED) * len(growth) // LOOPED
    return len(growth), picked, (growth[picked], network.matrix(links[picked]), state[picked])


def scipy_forecast(method, held, growth, matrices, starts):
    members = zip(growth, matrices, starts, strict=True)
    return [webs.scipy_path(*m, TIMES, held, method=method, rtol=1e-6, atol=1e-10) for m in members]


def forecasts():
    rows = []
    for label, network, pest, idata in ensembles():
        count, picked, (growth, matrices, starts) = members_of(idata, network)
        held, model = network.species.index(pest), eco.build_model(network)
        starts[:, held] *= 0.2
        owl = eco.Network([(pest, "owl", 1), ("owl", pest, -1), ("owl", "owl", -1)])
        scenarios = {
            "suppress": eco.Suppress(pest, 0.2),
            "introduce": eco.Introduce("owl", 1, network=owl),
            "four actions": [
                eco.Pulse(pest, 0.8),
                eco.Cull(pest, 0.1, at=2),
                eco.Release(pest, 0.1, at=4),
                eco.Eradicate(pest, at=6),
            ],
        }
        for name, scenario in scenarios.items():
            eco.forecast(idata.isel(draw=slice(2), missing_dims="ignore"), scenario, model=model)
            result, seconds, megabytes = timed(eco.forecast, idata, scenario, TIMES, model=model)
            row = {"web": label, "scenario": name, "members": count, "seconds": seconds}
            row |= {"added MB": megabytes, "failed": int(result.failed.sum())}
            if name == "suppress":
                peers = [
                    timed(scipy_forecast, m, held, growth, matrices, starts)
                    for m in ("RK45", "LSODA")
                ]
                row["solve_ivp"] = min(peer.seconds for peer in peers) * count / LOOPED
                row["ratio"] = row["solve_ivp"] / seconds
                paths = result.abundance.values.reshape(count, len(TIMES), -1)[picked]
                error = abs(paths - peers[1].result) / starts[:, None]
                row["median difference"] = np.nanmedian(error.max(axis=(1, 2)))
            rows.append(row)
    report("Ten-year forecasts, beside the faster of RK45 and LSODA", rows)


def rendered(plot):
    plot().savefig(io.BytesIO(), format="png", dpi=60)
    plt.close("all")


def analyses():
    rows = []
    for label, network, pest, idata in ensembles():
        growth, links = (webs.flat(idata, name) for name in NAMES)
        with eco.build_model(network):
            result = eco.forecast(idata, eco.Pulse(pest, 0.99), 1)
            calls = {
                "press_responses": (eco.press_responses, idata),
                "baseline: np.linalg.inv": (np.linalg.inv, network.matrix(links)),
                "sloppiness": (eco.sloppiness, idata),
                "baseline: np.cov of the logs": (
                    lambda values: np.cov(np.log(abs(values)).T),
                    np.hstack([growth, links]),
                ),
                "Forecast.outcomes": (result.outcomes,),
                "Forecast.plot": (rendered, result.plot),
                "baseline: np.quantile over time": (
                    np.quantile,
                    result.abundance.values,
                    [0.025, 0.5, 0.975],
                    (0, 1),
                ),
                "Network.plot": (rendered, network.plot),
            }
            for name, call in calls.items():
                _, seconds, megabytes = timed(*call)
                rows.append({"web": label, "call": name, "seconds": seconds, "added MB": megabytes})
    report("Analyses of 10,000 members, each above the bare arithmetic that it needs", rows)


def reading(species=(10, 300)):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for size in species:
            network = webs.cascade(size)
            matrix, book, table = (Path(folder, name) for name in ("a.csv", "a.xlsx", "b.csv"))
            network.signs.to_csv(matrix)
            network.signs.to_excel(book)
            pd.DataFrame({"low": 1.0, "high": 9.5}, network.species).to_csv(table)
            for name, ours, peer, given in [
                ("read_network, CSV", eco.read_network, pd.read_csv, matrix),
                ("read_network, xlsx", eco.read_network, pd.read_excel, book),
                ("read_species_table", eco.read_species_table, pd.read_csv, table),
                ("build_model", eco.build_model, None, network),
            ]:
                _, seconds, megabytes = timed(ours, given)
                row = {"species": size, "call": name, "seconds": seconds, "added MB": megabytes}
                rows.append(row | ({"pandas": timed(peer, given).seconds} if peer else {}))
    report("Reading, beside pandas, which checks nothing", rows)


if __name__ == "__main__":
    on_published_networks = [phillip_island, options, reef, semiarid] if HAVE_DATA else []
    run_parts(*on_published_networks, sizes, hundred_species, kinds, forecasts, analyses, reading)
