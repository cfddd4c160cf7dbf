"""Timing samplers on the same model, in effective draws per second of the whole call."""

from contextlib import suppress

import numpy as np
import pymc as pm

import pymc_nonempirical as pne
from pymc_nonempirical.native import segments
from tests.benchmarks.harness import effective_per_chain, flat_draws, timed


def ours(model, draws, seed, **options):
    # Time what a new process with a warm disk cache would do, as the peer has to.
    segments._segment_of.cache_clear()
    return pne.sample(draws, model=model, random_seed=seed, progressbar=False, **options)


def stock(model, draws, seed, **options):
    options = {"chains": 4, "compute_convergence_checks": False} | options
    return pm.sample_smc(draws, model=model, random_seed=seed, progressbar=False, **options)


def kernel(model, draws, seed, **options):
    segments._segment_of.cache_clear()
    return stock(model, draws, seed, kernel=pne.SMCFeatures, **options)


NAMES = {ours: "pne.sample", stock: "pm.sample_smc", kernel: "kernel=SMCFeatures"}


def measure(sampler, model, draws, *, repeats=1, names=None, moments=(), log_z=None, **options):
    """Return a table row for runs of ``draws`` per chain, after one to warm the compile cache."""
    warm_up = {"chains": 1, "max_steps": 1} if sampler is not stock else {"chains": 1}
    # So short a run may collapse, having compiled.
    with suppress(pne.CalibrationError, ValueError, np.linalg.LinAlgError):
        sampler(model, 50, 0, **options | warm_up)
    runs = [timed(sampler, model, draws, seed, **options) for seed in range(1, repeats + 1)]
    samples = np.concatenate([flat_draws(run.result, names) for run in runs])
    effective = len(samples) / repeats * effective_per_chain(samples, *moments)
    seconds = np.median([run.seconds for run in runs])
    row = {
        "sampler": NAMES[sampler],
        "draws": samples.shape[0] * draws // repeats,
        "seconds": seconds,
        "effective": effective,
        "per second": effective / seconds,
        "MB": max(run.megabytes for run in runs),
    }
    if sampler is ours:
        row["evaluations"] = runs[0].result.sample_stats["evaluations"].sum().item()
    if log_z is not None:
        errors = [pne.evidence(run.result).log_z - log_z for run in runs]
        row["log Z error"] = np.sqrt(np.mean(np.square(errors)))
    return row


def against_first(rows):
    """Add each row's speed as a multiple of the first row's."""
    return [row | {"ratio": row["per second"] / rows[0]["per second"]} for row in rows]
