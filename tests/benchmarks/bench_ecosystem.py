"""Ensembles and forecasts of food webs, beside the published algorithm, rejection and SciPy.

Name any of the parts as arguments; the default is all of them.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numba
import numpy as np
import pandas as pd

import pymc_nonempirical as pne
from pymc_nonempirical import ecosystem as eco
from tests.benchmarks.harness import SHARED, effective_per_chain, flat_draws, report, timed
from tests.ecosystem import webs

NAMES = ["growth_rate", "interaction"]


def published(name):
    return eco.read_network(SHARED / "data" / "networks" / f"{name}.csv")


def ensemble(label, network, members, chains=4, truth=(), **settings):
    """Time a whole call, after a small one has filled the cache of compiled code."""
    model = eco.build_model(network)
    options = {"model": model, "progressbar": False, "random_seed": 1} | settings
    with suppress(pne.CalibrationError):
        pne.sample(10, chains=1, max_evaluations=5000, **options)
    idata, seconds, megabytes = timed(pne.sample, members // chains, chains=chains, **options)
    effective = min(members, chains * effective_per_chain(flat_draws(idata, NAMES), *truth))
    checked = idata.isel(draw=slice(None, None, 1 + members // 10_000), missing_dims="ignore")
    return {
        "run": label,
        "members": members,
        "seconds": seconds,
        "effective": effective,
        "per second": effective / seconds,
        "added MB": megabytes,
        "probability": f"{np.exp(pne.evidence(idata).log_z):.3g}",
        "NumPy agrees": str(webs.all_coexist(checked, network)),
    }


def phillip_island():
    return [ensemble("Phillip Island", published("phillip_island"), 100_000)]


def preset():
    moments = pd.read_csv(SHARED / "reference" / "phillip_island_moments.csv")
    truth = moments["mean"].to_numpy(), moments["sd"].to_numpy()
    network = published("phillip_island")
    return [ensemble("Phillip Island, smc-eem", network, 5000, 1, truth, preset="smc-eem")]


def reef():
    return [ensemble("Great Barrier Reef", published("great_barrier_reef"), 40_000)]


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
        seconds = timed(lambda: list(pool.map(run, np.random.default_rng(1).spawn(2)))).seconds
    peer = {"run": "Semiarid, numba rejection", "members": members, "seconds": seconds}
    peer |= {"effective": members, "per second": members / seconds}
    return [ensemble("Semiarid", network, members), peer]


def sizes():
    return [ensemble(f"{size} species", webs.cascade(size), 1000) for size in (10, 20, 30, 50)]


def forecasts():
    rows = []
    for name, pest in [("semiarid", "Dingo"), ("phillip_island", "Feral cat")]:
        network, times = published(name), np.linspace(0, 10, 41)
        with eco.build_model(network):
            idata = pne.sample(10_000, chains=1, progressbar=False, random_seed=1)
            action = eco.Suppress(pest, 0.2)
            eco.forecast(idata.isel(draw=slice(2), missing_dims="ignore"), action)
            result, seconds, _ = timed(eco.forecast, idata, action, times)

        picked, held = slice(None, None, 50), network.species.index(pest)
        growth, links, start = (webs.flat(idata, n)[picked].copy() for n in [*NAMES, "equilibrium"])
        start[:, held] *= 0.2
        members = list(zip(growth, network.matrix(links), start, strict=True))
        loop = lambda method, members=members, times=times, held=held: [
            webs.scipy_path(*member, times, held, method=method, rtol=1e-6, atol=1e-10)
            for member in members
        ]
        peers = {method: timed(loop, method) for method in ("RK45", "LSODA")}
        error = abs(result.abundance.values[0, picked] - peers["LSODA"].result) / start[:, None]
        row = {"run": f"{name}: ten years", "members": 10_000, "seconds": seconds}
        row |= {f"solve_ivp {method}": 50 * peer.seconds for method, peer in peers.items()}
        row["ratio"] = 50 * min(peer.seconds for peer in peers.values()) / seconds
        row["median difference"] = np.nanmedian(error.max(axis=(1, 2)))
        rows.append(row | {"failed": int(result.failed.sum())})
    return rows


PARTS = [phillip_island, preset, reef, semiarid, sizes, forecasts]

if __name__ == "__main__":
    for part in PARTS:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            report(part.__name__, part())
