"""One solve beside SciPy, stability beside LAPACK, and what an ODE adds to a warm start.

Give the names of tables (solves, sampler, stability, start) to run only those.
"""

import subprocess
import sys
from functools import partial

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from threadpoolctl import threadpool_limits

import pymc_nonempirical as pne
from examples import adaptation, ecosystem
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.smc.jobs import Job, walker_seeds
from tests.benchmarks import scipy_simulators
from tests.benchmarks.harness import report, timed
from tests.features.food_webs import random_jacobians

START = """
import pymc as pm, pymc_nonempirical as pne
with pm.Model():
    rate = pm.Uniform("rate")
    pne.Constraint("low", {} < 0.5)
    pne.sample(100, chains=1, progressbar=False, random_seed=1)
"""
CLOSED_FORM = "pm.math.exp(-3 * rate)"
SOLVED = "pne.ode.solve(lambda t, y: -rate * y, 1, 3)[0]"


def fastest(function, *args, repeats=3):
    """Return the result and the least time taken."""
    return min((timed(function, *args)[:2] for _ in range(repeats)), key=lambda run: run[1])


def compiled_loop(simulate, arrays):
    """Loop over the first axis in compiled code, as the sampler does."""
    single = [pt.tensor(shape=array.shape[1:]) for array in arrays]
    stacked = [pt.tensor(shape=(None, *array.shape[1:])) for array in arrays]
    outputs = vectorize_graph(simulate(*single), dict(zip(single, stacked, strict=True)))
    function = pytensor.function(stacked, outputs)
    function(*(array[:1] for array in arrays))
    return function


def compare_solves(name, simulate, peers, arrays, peer_count=100):
    ours, seconds = fastest(compiled_loop(simulate, arrays), *arrays)
    members = list(zip(*arrays, strict=True))[:peer_count]
    runs = [
        fastest(lambda f: [f(*member) for member in members], peer, repeats=2) for peer in peers
    ]
    theirs, peer_seconds = min(runs, key=lambda run: run[1])
    each, peer_each = 1e6 * seconds / len(ours), 1e6 * peer_seconds / peer_count
    return {
        "problem": name,
        "ours (us)": each,
        "solve_ivp (us)": peer_each,
        "ratio": peer_each / each,
        "largest difference": np.abs(ours[:peer_count] - theirs).max(),
    }


def solves(rng):
    rhs = ecosystem.lotka_volterra

    def food_web(name, times, *arrays):
        ours = lambda y0, *args: pne.ode.solve(rhs, y0, times, args)
        peer = lambda method, y0, *args: scipy_simulators.integrate(rhs, y0, times, args, method)
        peers = [partial(peer, method) for method in ("LSODA", "RK45", "DOP853")]
        return compare_solves(name, ours, peers, arrays)

    count = 2000
    yield food_web(
        "four species",
        ecosystem.YEARS,
        rng.uniform([0.25, 0.5, 0, 0.25], 1, (count, 4)),
        rng.uniform(-1, 1, (count, 4)),
        ecosystem.SIGNS * rng.random((count, 4, 4)),
    )
    links = np.triu(rng.random((count, 22, 22)) < 0.2, 1) * rng.random((count, 22, 22))
    web = 0.5 * links - links.mT - np.eye(22) * rng.uniform(0.1, 1, (count, 22, 1))
    rest = rng.uniform(0.5, 2, (count, 22))
    growth = -np.einsum("mij,mj->mi", web, rest)
    yield food_web("22 species", np.arange(11), rest * rng.uniform(0.2, 1, rest.shape), growth, web)
    peers, log_rates = [scipy_simulators.adaptation_output], rng.uniform(-3, 4, (300, 12))
    yield compare_solves("adaptation (two solves)", adaptation.simulate, peers, [log_rates], 300)


def sampler(rng):
    """Time the sampler's own loop on prior draws: the solves, and all that goes with them."""

    def four_species(growth, strength, start, noise):
        interaction = np.zeros((4, 4))
        interaction[ecosystem.LINKS] = ecosystem.SIGNS[ecosystem.LINKS] * strength
        rhs, args = ecosystem.lotka_volterra, (growth, interaction)
        return scipy_simulators.integrate(rhs, start, ecosystem.YEARS, args)

    output = scipy_simulators.adaptation_output
    for name, model, options, peer in [
        ("four species", ecosystem.build_model(), {"constraints": []}, four_species),
        ("adaptation", adaptation.build_model(), {}, output),
        ("adaptation, tuned peer", adaptation.build_model(), {}, partial(output, tuned=True)),
    ]:
        compiled = CompiledModel(model, var_names=[], **options)
        target, count = compiled.target, 300
        job = Job("draw", target.prior_level(), walker_seeds(rng, count), target.particle)
        outcome, seconds = fastest(compiled.run, job)
        draws = compiled.parameters(outcome.results["position"][:, 0])
        peer_seconds = timed(list, map(peer, *draws.values(), strict=False)).seconds
        yield {
            "problem": name,
            "ours (us)": 1e6 * seconds / count,
            "solve_ivp (us)": 1e6 * peer_seconds / count,
            "ratio": peer_seconds / seconds,
        }


def stability(rng):
    stack = pt.tensor3()
    abscissa = pytensor.function([stack], pne.features.spectral_abscissa(stack))
    for size in (4, 22, 50):
        matrices = random_jacobians(rng, 1000, size, decades=2)
        ours, seconds = fastest(abscissa, matrices)
        theirs, peer_seconds = fastest(lambda m: np.linalg.eigvals(m).real.max(axis=-1), matrices)
        yield {
            "species": size,
            "ours (us)": 1e3 * seconds,
            "eigvals (us)": 1e3 * peer_seconds,
            "ratio": peer_seconds / seconds,
            "largest relative difference": np.abs(ours / theirs - 1).max(),
        }


def start(rng):
    for name, expression in (("closed form", CLOSED_FORM), ("ODE", SOLVED)):
        command = [sys.executable, "-c", START.format(expression)]
        yield {
            "model": name,
            "new process, warm cache (s)": fastest(subprocess.check_call, command)[1],
        }


def main(names):
    for table in (solves, sampler, stability, start):
        if not names or table.__name__ in names:
            with threadpool_limits(1):
                report(table.__name__, list(table(np.random.default_rng(1))))


if __name__ == "__main__":
    main(sys.argv[1:])
