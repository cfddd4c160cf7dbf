"""The sampler on the two ODE case studies, beside pyABC and `pm.sample_smc`.

Each takes minutes. Give the names of runs (adaptation, pyabc, four_species, sample_smc) to run
only those. Effective draws come from the error of each chain's means.
"""

import logging
import sys
import tempfile
from contextlib import suppress

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

import pymc_nonempirical as pne
from examples import adaptation as biochemistry
from examples import ecosystem
from tests.benchmarks import scipy_simulators
from tests.benchmarks.contest import ours
from tests.benchmarks.harness import SHARED, effective_per_chain, flat_draws, report, timed
from tests.examples.case_studies import reference

FOUR_SPECIES = ["growth", "strength", "start", "noise"]


def warm_run(model, draws, **options):
    """Time a whole call, after a short one has filled the cache of compiled code."""
    with suppress(pne.UnfinishedError):
        ours(model, draws, 0, max_evaluations=10_000, **options)
    return timed(ours, model, draws, 1, **options)


def adaptation_row(effective, evaluations, seconds, megabytes):
    return {
        "effective draws": effective,
        "evaluations": evaluations,
        "evaluations per effective draw": evaluations / effective,
        "seconds": seconds,
        "MB": megabytes,
    }


def adaptation():
    """The reference has only 984 draws, and the chains share their calls, so `diagnose` counts."""
    idata, seconds, megabytes = warm_run(biochemistry.build_model(), 1000)
    draws, answer = flat_draws(idata), reference(SHARED, "adaptation")
    pooled = draws.reshape(1, -1, draws.shape[-1])
    evaluations = int(idata.sample_stats["evaluations"].sum())
    effective = pne.diagnose(idata).variables["effective_draws"].min()
    return adaptation_row(effective, evaluations, seconds, megabytes) | {
        "probability": np.exp(pne.evidence(idata).log_z),
        "against the reference": effective_per_chain(pooled, answer["mean"], answer["sd"]),
    }


def pyabc(population=1000):
    """pyABC's defaults on the same compiled simulator, with the paper's discrepancy."""
    import pyabc

    logging.getLogger("ABC").setLevel(logging.ERROR)
    log_rates = pt.vector(shape=(12,))
    output = biochemistry.simulate(log_rates)
    shortfalls = (
        1 - pne.features.sensitivity(output, 1, 2),
        10 - pne.features.precision(output, 1, 2),
    )
    discrepancy = pytensor.function([log_rates], sum(pt.maximum(x, 0) for x in shortfalls))
    names = biochemistry.RATES
    simulate = lambda p: {"rho": np.nan_to_num(discrepancy([p[name] for name in names]), nan=11)}

    class Box(pyabc.Distribution):
        def pdf(self, x):
            # SciPy takes a millisecond over this, for each of millions of proposals.
            return 7.0**-12 * all(-3 <= x[name] <= 4 for name in names)

    prior = Box(**{name: pyabc.RV("uniform", -3, 7) for name in names})
    sampler = pyabc.sampler.SingleCoreSampler()
    abc = pyabc.ABCSMC(simulate, prior, lambda x, _: float(x["rho"]), population, sampler=sampler)
    np.random.seed(1)  # noqa: NPY002  pyABC draws from the global generator.
    with tempfile.TemporaryDirectory() as folder:
        abc.new(f"sqlite:///{folder}/run.db", {"rho": 0})
        history, seconds, megabytes = timed(abc.run, minimum_epsilon=0, max_nr_populations=40)
        table, weights = history.get_distribution()
        evaluations, last = history.total_nr_simulations, history.get_all_populations().iloc[-1]
    answer, mean = reference(SHARED, "adaptation"), weights @ table[names].to_numpy()
    effective = effective_per_chain(mean[None, None], answer["mean"], answer["sd"])
    return adaptation_row(effective, evaluations, seconds, megabytes) | {
        "last threshold": last["epsilon"],
        "by its weights": 1 / np.square(weights).sum(),
    }


def four_species_row(run):
    idata, seconds, megabytes = run
    draws, answer = flat_draws(idata, FOUR_SPECIES), reference(SHARED, "four_species")["data"]
    effective = len(draws) * effective_per_chain(draws, answer["mean"], answer["sd"])
    return {
        "draws": draws[..., 0].size,
        "effective draws": effective,
        "seconds": seconds,
        "effective draws per second": effective / seconds,
        "MB": megabytes,
        "log Z (true 6.22)": pne.evidence(idata).log_z,
    }


def four_species():
    run = warm_run(ecosystem.build_model(), 1000, constraints=[])
    return four_species_row(run)


def sample_smc():
    model = ecosystem.build_model(
        lambda rhs, y0, times, args: scipy_simulators.four_species(y0, *args)
    )
    model.potentials.clear()
    options = {"chains": 2, "cores": 2, "random_seed": 1, "progressbar": False}
    return four_species_row(timed(pm.sample_smc, model=model, **options))


def main(names):
    for title, runs in {
        "Biochemical adaptation": (adaptation, pyabc),
        "Four species, data alone": (four_species, sample_smc),
    }.items():
        chosen = [run for run in runs if not names or run.__name__ in names]
        if chosen:
            report(title, [{"run": run.__name__} | run() for run in chosen])


if __name__ == "__main__":
    main(sys.argv[1:])
