"""`sample`: the full driver."""

import logging
import os
import time
from collections.abc import Collection, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack, suppress
from dataclasses import asdict
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from joblib import cpu_count
from pymc.model.core import modelcontext
from threadpoolctl import threadpool_limits

from pymc_nonempirical.diagnostics.report import warn_of_problems
from pymc_nonempirical.errors import CalibrationError, CheckpointError, UnfinishedError
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.model.simulators import EXPENSIVE
from pymc_nonempirical.model.start import Start
from pymc_nonempirical.sampling import result
from pymc_nonempirical.sampling.chains import Chain, Step, run_chains
from pymc_nonempirical.sampling.checkpoint import Checkpoint, predates_emulation
from pymc_nonempirical.sampling.dispatch import Budget, Dispatcher
from pymc_nonempirical.sampling.emulation import Emulation
from pymc_nonempirical.sampling.inheritance import Inheritance
from pymc_nonempirical.sampling.progress import Clock, show_progress
from pymc_nonempirical.sampling.reading import Reading
from pymc_nonempirical.sampling.recording import record_draws
from pymc_nonempirical.sampling.workers import open_workers
from pymc_nonempirical.smc.preparation import prepare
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
    start: Start | str | os.PathLike | Inheritance | None = None,
    cost: float | None = None,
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
        By default, all that this process may use, within any container's limit.
        The draws do not depend on it.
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
    start : InferenceData, path, dict or list of dicts, optional
        An earlier result from any sampler, its file, or values of the free variables. The run
        makes sure to look there, and an emulator learns from the result's calls. A wrong start
        costs time and no accuracy.
    cost : float, optional
        Seconds for one evaluation, where the guess from the graph is wrong. From 0.3
        milliseconds, the run learns an emulator to save calls. A Python function counts as
        expensive unless this says otherwise.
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
        Particles annealed per chain; by default 160 to 4,000, by the model's size and cost.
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
    options = Settings.from_keywords(draws, settings)
    cores = cpu_count() if cores is None else cores
    _check_arguments(chains, cores, executor, max_evaluations, max_time, cost)
    budget = Budget(max_evaluations, max_time)
    is_default, microseconds = not options.preset, None if cost is None else max(1e6 * cost, 0.1)
    selection = (modelcontext(model), likelihood, constraints, var_names, idata_kwargs)
    emulable = is_default and not predates_emulation(checkpoint)
    reading = Reading(*selection, is_default, microseconds, emulable)
    compiled, target = reading.compiled, reading.compiled.target
    options.check_against(target, chains)
    inheritance = start if isinstance(start, Inheritance) else Inheritance.of(start)
    hints = None if inheritance.start is None else reading.positions(inheritance.start)
    compiled.load()

    def result_of(finished: list[Chain], dispatcher: Dispatcher) -> xr.DataTree:
        arrays = record_draws(finished, draws, dispatcher)
        attrs = result.run_attributes(compiled, options)
        return reading.result(
            finished, arrays, draws, attrs | {"sampling_time": time.monotonic() - started}
        )

    entropy = np.random.default_rng(random_seed).integers(2**63, size=2).tolist()
    runs = [Chain([*entropy, index], State.initial(target)) for index in range(chains)]
    with ExitStack() as stack:
        file = None
        if checkpoint is not None:
            identity = _identity(compiled, options, chains, likelihood)
            identity |= {"cost": cost, "emulable": emulable or None}
            file = Checkpoint(checkpoint, identity, reading.labels.parts, compiled)
            stack.enter_context(file.held())
            runs = file.resume(runs, seeded=random_seed is not None)
        # One BLAS thread, as the cores are already busy, and so that sums have one order.
        stack.enter_context(threadpool_limits(1, "blas"))
        try:
            with open_workers(compiled, cores, executor) as workers:
                dispatcher = Dispatcher(workers, budget)
                first = (
                    Emulation(reading, dispatcher, cores, inheritance).advance
                    if compiled.calls
                    else prepare
                )
                _run(runs, options, dispatcher, file, progressbar, hints, first)
                if compiled.calls and cost is None:
                    _hint_at_cost(dispatcher)
                idata = result_of(runs, dispatcher)
        except CalibrationError as error:
            error.partial = result.unfinished_work(compiled, runs)
            if finished := [chain for chain in runs if chain.done]:
                with suppress(CalibrationError), open_workers(compiled, cores, None) as workers:
                    error.partial["finished"] = result_of(finished, Dispatcher(workers, Budget()))
            if isinstance(error, UnfinishedError):
                error.args = (f"{error} {_how_to_go_on(runs, file)}",)
            raise
    del runs
    warn_of_problems(idata)
    return idata


def _identity(
    model: CompiledModel, settings: Settings, chains: int, likelihood: bool
) -> dict[str, Any]:
    """Return what a resumed run must share with the stored one, besides its model."""
    return asdict(settings) | {
        "chains": chains,
        "likelihood": bool(likelihood),
        "constraints": model.target.constraints,
        "simulated values to store": list(model.carried),
    }


def _run(
    chains: list[Chain],
    settings: Settings,
    dispatcher: Dispatcher,
    file: Checkpoint | None,
    progressbar: bool,
    hints: np.ndarray | None,
    first: Step,
) -> None:
    clock = Clock(chains, settings, dispatcher)

    def watch() -> None:
        refresh()
        clock.check()
        if file:
            file.save(chains, dispatcher.lock)

    with show_progress(chains, progressbar, clock) as refresh:
        try:
            run_chains(chains, settings, dispatcher, watch, hints, first)
        except CheckpointError:
            file = None
            raise
        finally:
            if file:
                file.save(chains, dispatcher.lock, now=True)


def _hint_at_cost(dispatcher: Dispatcher) -> None:
    if 1e6 * (each := dispatcher.seconds_per_step.get("call", np.inf)) < EXPENSIVE:
        logging.getLogger("pymc").info(
            f"An evaluation took only {1e6 * each:.0f} microseconds, too little for an emulator to "
            f"save time. Pass `cost={each:.2g}` to sample without one."
        )


def _how_to_go_on(chains: list[Chain], file: Checkpoint | None) -> str:
    stages = ", ".join("all" if chain.done else str(chain.state.history.stages) for chain in chains)
    remedy = "Make the same call to resume." if file else "Pass `checkpoint=` to be able to resume."
    return (
        f"The run is unfinished (stages done by each chain: {stages}), so there is no posterior. "
        f"Its particles, and any finished chains, are in this error's `partial`. {remedy}"
    )


def _check_arguments(
    chains: int,
    cores: int,
    executor: Executor | None,
    max_evaluations: int | None,
    max_time: float | None,
    cost: float | None,
) -> None:
    if cost is not None and not (isinstance(cost, Real) and 0 <= cost < np.inf):
        raise ValueError(f"`cost` must be the seconds that one evaluation takes, not {cost!r}.")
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
