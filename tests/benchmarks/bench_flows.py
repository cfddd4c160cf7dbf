"""The flows and the MCMC steps beside PyMC's own, and all five samplers on two studies.

Name any of the parts as arguments; the default is all of them.
"""

import time

import arviz as az
import numpy as np
import pymc as pm

import pymc_nonempirical as pne
from examples import lorenz, spheroid
from tests.benchmarks.harness import flat_draws, report, run_parts, timed
from tests.flows.models import banana

QUIET = {"cores": 1, "quiet": True, "compute_convergence_checks": False, "random_seed": 1}
FLOW = {"cores": 1, "progressbar": False, "random_seed": 1}
# The error in the moments to reach, and the most that pm.SVGD may take, in times ours.
WANTED_ERROR, PATIENCE = 0.1, 10
OPTIMISERS = {"pm.SVGD": {}, "with Adam at 0.1": {"obj_optimizer": pm.adam(learning_rate=0.1)}}


def moment_error(points, mean, sd):
    """Return the largest error of a mean or a standard deviation, in standard deviations."""
    errors = [points.mean(axis=0) - mean, points.std(axis=0) - sd]
    return np.abs(np.array(errors) / sd).max()


def regression():
    """A linear model with five correlated predictors, whose posterior is a known Gaussian."""
    rng = np.random.default_rng(0)
    design = rng.normal(size=(20, 5)).cumsum(axis=1)
    observed = design @ rng.normal(size=5) + rng.normal(size=20)
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Normal("x", shape=5), 1, observed=observed)
    covariance = np.linalg.inv(np.eye(5) + design.T @ design)
    return model, covariance @ design.T @ observed, np.sqrt(np.diag(covariance))


def stock_svgd(model, particles, mean, sd, seconds, **options):
    """Return the seconds until pm.SVGD first reaches the error, or is stopped, and its error."""
    started, errors = time.perf_counter(), [np.inf]

    def watch(approximation, _, step):
        errors.append(moment_error(approximation.histogram.get_value(), mean, sd))
        if errors[-1] < WANTED_ERROR or time.perf_counter() - started > seconds:
            raise StopIteration

    with model:
        inference = pm.SVGD(particles, random_seed=1)
        inference.fit(10**6, callbacks=[watch], progressbar=False, **options)
    return time.perf_counter() - started, min(errors)


def svgd():
    rows = []
    for name, (model, mean, sd) in {"banana": banana(), "regression": regression()}.items():
        pne.sample_flow(100, model=model, **FLOW)
        for options in OPTIMISERS.values():
            stock_svgd(model, 100, mean, sd, 0, **options)
        for particles in (100, 1000):
            ours = timed(pne.sample_flow, particles, model=model, **FLOW)
            alone = timed(pne.sample_flow, particles, model=model, correct=False, **FLOW)
            row = {"model": name, "particles": particles, "pne": ours.seconds}
            row["MB"] = ours.megabytes
            row["error"] = moment_error(flat_draws(ours.result)[0], mean, sd)
            row["correct=False"] = alone.seconds
            for label, options in OPTIMISERS.items():
                patience = PATIENCE * ours.seconds
                seconds, error = stock_svgd(model, particles, mean, sd, patience, **options)
                unfinished = f"over {seconds:.1f} (error {error:.2f})"
                row[label] = seconds if error < WANTED_ERROR else unfinished
            rows.append(row)
    report(f"Seconds to an error of {WANTED_ERROR} in the moments, whole call, warm cache", rows)


def other_flows():
    rows, (model, mean, sd) = [], banana()
    flows = {"SVGD": {}, "blob": {"method": "blob"}, "SVGD on a surrogate": {"surrogate": True}}
    for name, options in flows.items():
        pne.sample_flow(32, model=model, **options, **FLOW)
        for particles in (100, 1000):
            idata, seconds, megabytes = timed(
                pne.sample_flow, particles, model=model, **options, **FLOW
            )
            row = {"flow": name, "particles": particles, "seconds": seconds, "MB": megabytes}
            rows.append(row | {"error": moment_error(flat_draws(idata)[0], mean, sd)})
    report("The banana: the other flows beside SVGD, whole call, warm cache", rows)


def spheroid_model():
    return spheroid.build_model(*spheroid.synthetic(np.random.default_rng(1)))


def metropolis():
    rows, names = [], list(spheroid.TRUTH)
    with spheroid_model():
        for kind in (pm.Metropolis, pne.AdaptiveMetropolis, pne.Langevin):
            sample = lambda draws, kind=kind, **more: pm.sample(draws, step=kind(), **QUIET, **more)
            sample(1, tune=1, chains=1)
            for draws in (1000, 10_000):
                idata, seconds, megabytes = timed(sample, draws, chains=2)
                effective = min(float(ess) for ess in az.ess(idata, var_names=names).values())
                row = {"step": kind.__name__, "draws a chain": draws, "seconds": seconds}
                row |= {"effective": effective, "per second": effective / seconds}
                rows.append(row | {"MB": megabytes})
    report("The spheroid posterior: the least bulk effective sample size, whole call", rows)


def compare(title, samplers, transform):
    """Run each sampler once, and measure its moments against those of the first."""
    rows, moments = [], None
    for name, sample in samplers.items():
        idata, seconds, megabytes = timed(sample)
        draws, stats = flat_draws(idata, sorted(idata.posterior.data_vars)), idata.sample_stats
        points = transform(draws.reshape(-1, draws.shape[-1]))
        mean, sd = moments = moments or (points.mean(axis=0), points.std(axis=0))
        row = {"sampler": name, "draws": len(points), "seconds": seconds, "MB": megabytes}
        row["means"] = np.abs((points.mean(axis=0) - mean) / sd).max()
        row["sds"] = np.abs(points.std(axis=0) / sd - 1).max()
        shown = ("evaluations", "gradients", "surrogate_error", "shift", "corrected")
        rows.append(row | {key: stats[key].values.sum() for key in shown if key in stats})
    report(f"{title}: the largest differences from SMC, in standard deviations", rows)


def spheroid_study():
    with spheroid_model():
        for name in ("Langevin", "SVGD"):
            spheroid.samplers(64, random_seed=1, cores=1)[name]()
        compare("Spheroid", spheroid.samplers(1000, random_seed=1, cores=1), np.log)


def lorenz_study():
    observed = lorenz.simulate(
        np.random.default_rng(1), *lorenz.TRUTH.values(), size=40 * lorenz.BLOCK_SIZE
    )
    with lorenz.build_model(observed):
        samplers = {
            "SMC": lambda: pne.sample(1000, chains=1, **FLOW),
            "adaptive Metropolis": lambda: pm.sample(
                3000, step=pne.AdaptiveMetropolis(), chains=1, **QUIET
            ),
            "SVGD": lambda: pne.sample_flow(100, **FLOW),
            "blob": lambda: pne.sample_flow(100, method="blob", **FLOW),
        }
        compare("Lorenz-63 with a CIL", samplers, np.asarray)


if __name__ == "__main__":
    run_parts(svgd, other_flows, metropolis, spheroid_study, lorenz_study)
