"""Biochemical models beside libroadrunner, rebop and pyPESTO, and the published PEtab problems.

Give the names of parts to run only those. `solves`, `posterior` and `problems` need the folder of
third-party data.
"""

import time

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.pytensorf import join_nonshared_inputs

import pymc_nonempirical as pne
from pymc_nonempirical import biochem
from pymc_nonempirical.biochem.documents import read_document
from tests.benchmarks.harness import (
    SHARED,
    effective_per_chain,
    flat_draws,
    report,
    run_parts,
    timed,
)

DATA = SHARED / "data" / "biochem"
ACCURACY = 1e-5


def cascade(tiers):
    """Return Antimony for a chain of enzymes with feedback, of four species a tier."""
    rng, lines = np.random.default_rng(0), []
    for i in range(tiers):
        enzyme, inhibitor = f"P{i - 1}" if i else "signal", f"P{rng.integers(tiers)}"
        laws = {
            f"S{i} + {enzyme} => C{i}": f"S{i} * {enzyme}",
            f"C{i} => S{i} + {enzyme}": f"C{i}",
            f"C{i} => P{i} + {enzyme}": f"C{i}",
            f"P{i} => D{i}": f"P{i} * {inhibitor} / (1 + {inhibitor})",
            f"D{i} => S{i}": f"D{i}",
        }
        for j, (reaction, law) in enumerate(laws.items()):
            lines.append(f"{reaction}; k{i}_{j} * {law}; k{i}_{j} = {10 ** rng.uniform(-1, 3)}")
        lines.append(f"S{i} = 1; C{i} = 0; P{i} = 0.1; D{i} = 0")
    return "\n".join([*lines, "$signal = 1"])


def seconds_each(function, arguments):
    """Return the results, and the least mean time of three rounds."""
    rounds = []
    for _ in range(3):
        started = time.process_time()
        results = [np.array(function(argument)) for argument in arguments]
        rounds.append((time.process_time() - started) / len(arguments))
    return np.array(results), min(rounds)


def compare_solves(name, source, end, spread=0.3):
    """Time each solver, from Python, at its loosest tolerance that reaches `ACCURACY`."""
    import roadrunner

    started, model = time.process_time(), biochem.read_model(source)
    peer, times = roadrunner.RoadRunner(read_document(source).toSBML()), np.linspace(0, end, 51)
    ruled = {*peer.getAssignmentRuleIds(), *peer.getInitialAssignmentIds(), *peer.getRateRuleIds()}
    rates = [k for k in peer.model.getGlobalParameterIds() if k not in ruled and k[0] in "kK"]
    species = [s for s in peer.model.getFloatingSpeciesIds() if s not in ruled]
    peer.selections = [f"[{s}]" for s in species]
    nominal = np.array([peer[k] for k in rates])
    points = nominal * np.random.default_rng(0).lognormal(0, spread, (20, len(rates)))
    indices = np.array([peer.model.getGlobalParameterIds().index(k) for k in rates], np.int32)

    def ours(rtol):
        k = pt.vector(shape=(len(rates),))
        solved = model.solve(times, dict(zip(rates, k, strict=True)), rtol=rtol)
        return pytensor.function(
            [k], pt.stack([solved[s] for s in species], axis=1), trust_input=True
        )

    def theirs(rtol):
        peer.integrator.relative_tolerance, peer.integrator.absolute_tolerance = rtol, 1e-4 * rtol

        def solve(point):
            peer.reset()
            peer.model.setGlobalParameterValues(indices, point)
            return peer.simulate(0, end, len(times))

        return solve

    started = time.process_time()
    ours(1e-5)(points[0])
    row = {"model": name, "species": len(species), "compiling (s)": time.process_time() - started}
    exact = np.array([np.array(theirs(1e-11)(point)) for point in points])
    scale = np.maximum(abs(exact).max(axis=1, keepdims=True), 1e-6 * abs(exact).max())
    for label, solver in (("ours", ours), ("libroadrunner", theirs)):
        for rtol in 10 ** -np.arange(5, 10.5, 0.25):
            found, seconds = seconds_each(solver(rtol), points)
            if (error := np.median((abs(found - exact) / scale).max(axis=(1, 2)))) < ACCURACY:
                break
        row |= {f"{label} (us)": 1e6 * seconds, f"{label}: rtol": rtol, f"{label}: error": error}
    return row | {"ratio": row["libroadrunner (us)"] / row["ours (us)"]}


def solves():
    petab = lambda name: DATA / "petab" / name / f"model_{name}.xml"
    rows = [
        compare_solves("Boehm", petab("Boehm_JProteomeRes2014"), 240),
        compare_solves("Brannmark", petab("Brannmark_JBC2010"), 30),
        compare_solves("yeast", DATA / "pybnf" / "yeast_alpha.xml", 300, spread=0.01),
    ]
    report("solves", rows)


def large():
    report("100 species", [compare_solves("cascade", cascade(25), 100)])


# Each reaction is a rate constant, its reactants and its products.
# fmt: off
NETWORKS = {
    "epidemic": ({"S": 9990, "I": 10}, 250, [(1e-5, "S I", "I I"), (0.01, "I", "R")]),
    "oscillator": ({"Da": 1, "Dr": 1}, 200, [  # Vilar et al. (2002)
        (1, "Da A", "Dpa"), (1, "Dr A", "Dpr"), (50, "Dpa", "Da A"), (100, "Dpr", "Dr A"),
        (50, "Da", "Da Ma"), (0.01, "Dr", "Dr Mr"), (500, "Dpa", "Dpa Ma"), (50, "Dpr", "Dpr Mr"),
        (50, "Ma", "Ma A"), (5, "Mr", "Mr R"), (2, "A R", "C"), (1, "C", "R"),
        (10, "Ma", ""), (0.5, "Mr", ""), (1, "A", ""), (0.2, "R", ""),
    ]),
    "ring of 50": ({f"X{i}": 100 for i in range(50)}, 20, [
        (1, f"X{i}", f"X{(i + 1) % 50}") for i in range(50)
    ]),
}
# fmt: on


def compare_simulations(name, start, end, reactions):
    import rebop

    peer, lines = rebop.Gillespie(), [f"{species} = {count}" for species, count in start.items()]
    for rate, reactants, products in reactions:
        peer.add_reaction(rate, reactants.split(), products.split())
        equation = " => ".join(" + ".join(side.split()) for side in (reactants, products))
        lines.append(f"{equation}; {' * '.join([str(rate), *reactants.split()])}")
    watched = reactions[1][2].split()[0]
    paths = biochem.read_model("\n".join(lines)).simulate(np.linspace(0, end, 101))
    ours, row = pm.compile([], paths[watched], random_seed=1), {"model": name}
    theirs = lambda seed: peer.run(start, end, 100, rng=seed, var_names=[watched])[watched]
    for label, simulate in (("ours", lambda _: ours()), ("rebop", theirs)):
        found, seconds = seconds_each(simulate, range(20))
        row |= {f"{label} (ms)": 1e3 * seconds, f"{label}: mean": found.mean()}
    return row | {"ratio": row["rebop (ms)"] / row["ours (ms)"]}


def gillespie():
    report("one path", [compare_simulations(name, *given) for name, given in NETWORKS.items()])


def read_problem(name):
    return biochem.read_petab(next(DATA.glob(f"petab/{name}_*/{name}_*.yaml")))


def by_pypesto(model, sampler, steps, seed):
    """Run one chain on this package's compiled density. It is given the published optimum free."""
    import pypesto.sample

    plain = remove_value_transforms(model)
    # The copy lists its variables in another order.
    values = [plain.rvs_to_values[plain[rv.name]] for rv in model.free_RVs]
    [log_density], position = join_nonshared_inputs(
        {v.name: np.zeros(()) for v in values}, [plain.logp()], values
    )
    density = pm.compile([position], log_density, trust_input=True)
    bounds = np.transpose(
        [[float(b.eval()) for b in rv.owner.inputs[-2:]] for rv in model.free_RVs]
    )
    cost = lambda x: np.nan_to_num(-density(np.array(x, float)), nan=1e100, posinf=1e100)
    problem = pypesto.Problem(pypesto.Objective(fun=cost), *bounds)
    cost(bounds.mean(axis=0))
    np.random.seed(seed)  # noqa: NPY002
    started = time.perf_counter()
    best = np.array([model.nominal[rv.name] for rv in model.free_RVs])
    found = pypesto.sample.sample(problem, steps, sampler, x0=best).sample_result
    return found.trace_x[0, steps // 5 :], time.perf_counter() - started


def posterior(chains=4):
    """Boehm beside pyPESTO's samplers, on one core each."""
    import pypesto.sample as samplers

    model, quiet = read_problem("Boehm"), {"show_progress": False}
    options = {"model": model, "cores": 1, "progressbar": False, "random_seed": 1}
    pne.sample(**options | {"random_seed": 0})  # to fill the cache of compiled code
    run = timed(pne.sample, **options)
    draws = flat_draws(run.result, [rv.name for rv in model.free_RVs])
    effective, sd = len(draws) * effective_per_chain(draws), draws.std(axis=(0, 1))
    rows = [{"sampler": "pne.sample", "seconds": run.seconds, "effective": effective}]
    metropolis = lambda: samplers.AdaptiveMetropolisSampler(quiet)
    tempering = lambda: samplers.AdaptiveParallelTemperingSampler(
        metropolis(), n_chains=4, options=quiet
    )
    for label, sampler, steps in [
        ("adaptive Metropolis", metropolis, 20_000),
        ("parallel tempering", tempering, 5000),
    ]:
        traces, seconds = zip(
            *(by_pypesto(model, sampler(), steps, k) for k in range(chains)), strict=True
        )
        effective = chains * effective_per_chain(np.array(traces), sd=sd)
        rows.append(
            {"sampler": f"pyPESTO, {label}", "seconds": sum(seconds), "effective": effective}
        )
    report("Boehm", [row | {"per second": row["effective"] / row["seconds"]} for row in rows])


def sample_problem(name, seed, is_started=False, seconds=1800):
    """Report on one run, and say whether it gave no warning but of failed solves."""
    model, row = read_problem(name), {"seed": seed, "from nominal": str(is_started)}
    options = {"start": model.nominal if is_started else None, "max_time": seconds}
    try:
        run = timed(pne.sample, model=model, random_seed=seed, progressbar=False, **options)
    except pne.CalibrationError as error:
        report(name, [row | {"outcome": str(error)[:100]}])
        return False
    found = pne.diagnose(run.result)
    kinds = sorted({each.kind for each in found.problems})
    row |= {
        "seconds": run.seconds,
        "evaluations": found.chains["evaluations"].sum(),
        "evidence": str(found.evidence),
        "effective": found.variables["effective_draws"].min(),
        "best log likelihood": float(run.result["sample_stats"]["data_logp"].max()),
    }
    report(name, [row | {"warns of": ", ".join(kinds)}])
    return set(kinds) <= {"failures"}


def problems(names=("Boehm", "Crauste", "Brannmark", "Elowitz")):
    """Sample each published problem from its prior, and again with another seed if it converged."""
    for name in names:
        if sample_problem(name, 1):
            sample_problem(name, 2)
    if "Crauste" in names:
        sample_problem("Crauste", 1, is_started=True)


if __name__ == "__main__":
    run_parts(large, gillespie, *[solves, posterior, problems] * SHARED.is_dir())
