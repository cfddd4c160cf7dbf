"""`sample`: the full driver."""

import os
import time
import warnings
from collections.abc import Collection, Mapping
from concurrent.futures import Executor
from dataclasses import asdict
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.core import modelcontext
from threadpoolctl import threadpool_limits

from pymc_nonempirical.diagnostics.report import diagnose
from pymc_nonempirical.errors import (
    CalibrationError,
    CalibrationWarning,
    CheckpointError,
    UnfinishedError,
)
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.model.constraint import Selection, select_constraints
from pymc_nonempirical.model.identity import model_digests
from pymc_nonempirical.sampling import result
from pymc_nonempirical.sampling.chains import Chain, run_chains
from pymc_nonempirical.sampling.checkpoint import Checkpoint
from pymc_nonempirical.sampling.dispatch import Budget, Dispatcher
from pymc_nonempirical.sampling.progress import show_progress
from pymc_nonempirical.sampling.workers import open_workers
from pymc_nonempirical.smc.settings import Settings, check_count
from pymc_nonempirical.smc.state import State


def sample(
    draws: int = 1000,
    *,
    chains: int = 4,
    cores: int | None = None,
    likelihood: bool = True,
    constraints: Collection[str] | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    model: pm.Model | None = None,
    var_names: Collection[str] | None = None,
    idata_kwargs: Mapping[str, Any] | None = None,
    checkpoint: str | os.PathLike | None = None,
    executor: Executor | None = None,
    max_evaluations: int | None = None,
    max_time: float | None = None,
    **settings: Any,
) -> xr.DataTree:
    """Sample prior x likelihood x 1[every constraint holds], and estimate its evidence.

    Parameters
    ----------
    draws : int, default 1000
        Draws per chain.
    chains : int, default 4
        Independent runs.
    cores : int, optional
        By default, all that this process may use. The draws do not depend on it.
    likelihood : bool, default True
        False leaves out the observed variables and the Potentials.
    constraints : list of str, optional
        The names of the constraints to keep; by default, all.
    random_seed : int or Generator, optional
    progressbar : bool, default True
    model : Model, optional in a ``with`` block
    var_names : list of str, optional
        The free variables and Deterministics to store; by default, all.
    idata_kwargs : dict, optional
        Any of ``log_likelihood``, ``log_prior``, ``include_transformed``, ``coords`` and
        ``dims``, as in ``pm.sample``.
    checkpoint : path, optional
        A file that keeps the run's state. The same call resumes from it.
    executor : concurrent.futures.Executor, optional
        Where to evaluate the model, such as a Dask client's ``get_executor()``.
    max_evaluations, max_time : optional
        Limits on this call's model evaluations and seconds.

    Other Parameters
    ----------------
    effort : float, default 1
        Multiplies the number of moves, which is otherwise set by measured decorrelation.
    particles : int, optional
        Particles annealed per chain; by default 1,000 to 4,000, by the model's size and cost.
        More give a more precise evidence, and keep smaller modes.
    keep : float, default 0.4
        The share of the effective sample size that each stage keeps.
    max_steps : int, optional
        A cap on the moves between kept particles; by default 300 plus 50 per parameter.
    max_stages : int, default 1000
    preset : {"smc-features", "smc-eem"}, optional
        Run a published algorithm instead.

    Returns
    -------
    xarray.DataTree
        ArviZ InferenceData, with ``constraints``, ``constraint_margins`` and ``smc`` beside the
        usual groups.

    Raises
    ------
    CalibrationError
        If the run cannot finish. The work done is in the error's ``partial``.
    """
    started = time.monotonic()
    model, idata_kwargs = modelcontext(model), idata_kwargs or {}
    options = Settings.from_keywords(draws, settings)
    cores = usable_cores() if cores is None else cores
    _check_arguments(chains, cores, executor, max_evaluations, max_time, idata_kwargs)
    budget = Budget(max_evaluations, max_time)
    values = result.posterior_values(
        model, var_names, idata_kwargs.get("include_transformed", False)
    )
    chosen = Selection(select_constraints(model, constraints))
    compiled = CompiledModel(
        model,
        values,
        likelihood=likelihood,
        constraint_names=chosen,
        pooled=bool(options.preset),
    )
    target = compiled.target
    options.check_against(target, chains)
    compiled.load()

    entropy = np.random.default_rng(random_seed).integers(2**63, size=2).tolist()
    runs = [Chain([*entropy, index], State.initial(target)) for index in range(chains)]
    file = None
    if checkpoint is not None:
        identity = model_digests(model) | asdict(options)
        identity |= {
            "chains": chains,
            "likelihood": bool(likelihood),
            "constraints": target.constraints,
        }
        identity["simulated values to store"] = list(compiled.carried)
        file = Checkpoint(checkpoint, identity, model, compiled)
        runs = file.resume(runs, seeded=random_seed is not None)

    # One BLAS thread, as the cores are already busy, and so that sums have one order.
    with threadpool_limits(1, "blas"), open_workers(compiled, cores, executor) as workers:
        dispatcher = Dispatcher(workers, budget)
        try:
            _run(runs, options, dispatcher, file, progressbar)
        except CalibrationError as error:
            error.partial = result.unfinished_work(compiled, runs)
            if isinstance(error, UnfinishedError):
                error.args = (f"{error} {_how_to_go_on(runs, file)}",)
            raise
        arrays = result.record_draws(runs, draws, dispatcher)

    attrs = result.run_attributes(compiled, options) | {"sampling_time": time.monotonic() - started}
    idata = result.to_inference_data(
        model, chosen, target, runs, arrays, draws, attrs, idata_kwargs
    )
    del runs
    for problem in diagnose(idata).problems:
        warnings.warn(str(problem), CalibrationWarning, stacklevel=2)
    return idata


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _run(
    chains: list[Chain],
    settings: Settings,
    dispatcher: Dispatcher,
    file: Checkpoint | None,
    progressbar: bool,
) -> None:
    def watch() -> None:
        refresh()
        if file:
            file.save(chains, dispatcher.lock)

    with show_progress(chains, progressbar) as refresh:
        try:
            run_chains(chains, settings, dispatcher, watch)
        except CheckpointError:
            file = None
            raise
        finally:
            if file:
                file.save(chains, dispatcher.lock, now=True)


def _how_to_go_on(chains: list[Chain], file: Checkpoint | None) -> str:
    stages = ", ".join("all" if chain.done else str(chain.state.stages) for chain in chains)
    remedy = "Make the same call to resume." if file else "Pass `checkpoint=` to be able to resume."
    return (
        f"The run is unfinished (stages done by each chain: {stages}), so there is no posterior. "
        f"Its particles are in this error's `partial`. {remedy}"
    )


def _check_arguments(
    chains: int,
    cores: int,
    executor: Executor | None,
    max_evaluations: int | None,
    max_time: float | None,
    idata_kwargs: Mapping[str, Any],
) -> None:
    check_count("chains", chains)
    check_count("cores", cores)
    if max_evaluations is not None:
        check_count("max_evaluations", max_evaluations)
    if max_time is not None and not (isinstance(max_time, Real) and max_time > 0):
        raise ValueError(f"`max_time` must be a positive number of seconds, not {max_time!r}.")
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"`executor` must be a concurrent.futures.Executor, not {type(executor).__name__}. "
            "For Dask, pass `client.get_executor()`."
        )
    check_idata_kwargs(idata_kwargs)


def check_idata_kwargs(idata_kwargs: Mapping[str, Any]) -> None:
    """Refuse options of the result that are not known."""
    if unknown := sorted(idata_kwargs.keys() - set(result.IDATA_KWARGS)):
        raise TypeError(f"`idata_kwargs` holds {unknown}, but takes only {result.IDATA_KWARGS}.")
