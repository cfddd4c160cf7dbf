"""Where tasks run: on threads for a compiled model, on processes or an executor for any other."""

import multiprocessing
import os
import platform
import signal
import sys
import threading
import time
import uuid
from collections.abc import Hashable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from math import ceil, inf
from typing import NamedTuple

import cloudpickle
import numpy as np
from threadpoolctl import threadpool_limits

from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.smc.jobs import Job, Outcome
from pymc_nonempirical.smc.moves.generic import moves_for
from pymc_nonempirical.smc.moves.interface import TrainingSet
from pymc_nonempirical.smc.moves.mixture import fit_proposals

# An executor does not say how many workers it has, so a run opens with enough small tasks to
# meet twice this many. Each later wave may meet as many again.
ASSUMED_WORKERS = 32
MODELS_KEPT_BY_A_WORKER = 4


class Finished(NamedTuple):
    """A task's outcome, and how long the worker took over it."""

    outcome: Outcome
    seconds: float
    #: Identifies the thread that ran it, if that is elsewhere.
    runner: Hashable = None


class Missed(NamedTuple):
    """A task came to a worker that lacks the model."""

    worker: tuple[str, int]
    #: When the task was sent, by the sender's clock.
    sent: float


class Threads:
    """Tasks on threads of this process."""

    def __init__(self, model: CompiledModel, executor: Executor, slots: int) -> None:
        self.model, self.executor, self.slots = model, executor, slots
        self.stop = np.zeros(1, bool)
        self.runners: set[Hashable] = set()

    def submit(
        self, job: Job, allowance: int, seconds_left: float, missed: Missed | None
    ) -> Future:
        """Start a task. Its result is `Finished`, or else `Missed`, to be sent again with that."""
        return self.executor.submit(self._run, job, allowance)

    def task_size(self, walkers: int, left: int, seconds_each: float) -> float:
        """Return how many walkers to send together: fewer towards the end, for 4 to 50 ms."""
        return min(max(left / (2 * self.slots), 0.004 / seconds_each), 0.05 / seconds_each)

    def _run(self, job: Job, allowance: int) -> Finished:
        started = time.perf_counter()
        return Finished(self.model.run(job, self.stop, allowance), time.perf_counter() - started)


class Remote(Threads):
    """Tasks on any executor. A worker that has not yet seen the model asks for it."""

    def __init__(self, model: CompiledModel, executor: Executor, slots: int) -> None:
        super().__init__(model, executor, slots)
        self.token, self.payload = uuid.uuid4().hex, cloudpickle.dumps(model)
        # When the copy that each worker last asked for arrived.
        self._offered: dict[tuple[str, int], float] = {}
        self._offering = threading.Lock()

    def submit(
        self, job: Job, allowance: int, seconds_left: float, missed: Missed | None
    ) -> Future:
        # Dask takes calls with equal arguments for one call, so each carries a number of its own.
        task = cloudpickle.dumps((job, allowance, seconds_left, uuid.uuid4().int))
        sent = time.monotonic()
        send = lambda payload: self.executor.submit(_run_remotely, self.token, sent, task, payload)
        with self._offering:
            # A cold worker misses a whole wave of tasks, and one copy of the model answers them.
            if missed is None or missed.sent < self._offered.get(missed.worker, -inf):
                return send(None)
            self._offered[missed.worker] = inf
        future = send(self.payload)
        future.add_done_callback(lambda _: self._offered.update({missed.worker: time.monotonic()}))
        return future

    def task_size(self, walkers: int, left: int, seconds_each: float) -> float:
        """Tasks are expensive, so give each worker met an equal few, of 0.03 to 2 s each."""
        if seconds_each == inf:
            return 1
        share = walkers / (len(self.runners) or self.slots)
        return max(ceil(share / ceil(share * seconds_each / 2)), 0.03 / seconds_each)


_models: dict[str, CompiledModel] = {}
_loading = threading.Lock()


def _run_remotely(token: str, sent: float, task: bytes, payload: bytes | None) -> Finished | Missed:
    worker = (platform.node(), os.getpid())
    with _loading:
        if token not in _models:
            if payload is None:
                return Missed(worker, sent)
            _remember(token, cloudpickle.loads(payload))
        model = _models[token]
    job, allowance, seconds_left, _ = cloudpickle.loads(task)
    started = time.perf_counter()
    late = lambda: time.perf_counter() - started > seconds_left
    outcome = model.run(job, None, allowance, late)
    return Finished(outcome, time.perf_counter() - started, (worker, threading.get_ident()))


def _remember(token: str, model: CompiledModel) -> None:
    model.load()
    _models[token] = model
    while len(_models) > MODELS_KEPT_BY_A_WORKER:
        del _models[next(iter(_models))]


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threadpool_limits(1)
    threading.Thread(target=_leave_with_parent, daemon=True).start()


def _leave_with_parent() -> None:
    """End this worker when the process that started it is killed."""
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        signal.raise_signal(signal.SIGTERM)


def _load_kernels(model: CompiledModel) -> None:
    """Load the sampler's compiled loops once, by running them on no walkers."""
    target, level = model.target, model.target.final_level()
    moves = [replace(move, fit=lambda _: np.empty(0)) for move in moves_for(target)]
    chances = np.ones(sum(len(move.scales) for move in moves))
    mixture = fit_proposals(moves, TrainingSet(np.zeros((2, target.dimension)), 2, level), chances)
    job = Job("draw", level, np.empty((0, 4), np.uint64), target.particle)
    for each in (
        job,
        replace(job, kind="record"),
        replace(job, kind="walk", proposals=(mixture,)),
    ):
        model.run(each)


@contextmanager
def open_workers(model: CompiledModel, cores: int, executor: Executor | None) -> Iterator[Threads]:
    """Start the workers that suit a model, and leave none behind."""
    if executor is not None:
        yield Remote(model, executor, ASSUMED_WORKERS)
    elif (
        model.evaluator.density.is_native or cores == 1 or multiprocessing.current_process().daemon
    ):
        with ThreadPoolExecutor(cores, thread_name_prefix="pne-worker") as pool:
            threads = Threads(model, pool, cores)
            try:
                yield threads
            finally:
                threads.stop[0] = True
    else:
        # Linux's default would run a script again in each worker, unless it guards its main code.
        method = multiprocessing.get_start_method(allow_none=True)
        default = "fork" if sys.platform == "linux" else multiprocessing.get_all_start_methods()[0]
        context = multiprocessing.get_context(method or default)
        with ProcessPoolExecutor(cores, context, _start_worker) as processes:
            remote = Remote(model, processes, cores)
            try:
                # Forked workers start here, before any thread of ours, and inherit the model.
                _load_kernels(model)
                _models[remote.token] = model
                processes.submit(bool)
                del _models[remote.token]
                yield remote
            finally:
                # `kill_workers` would not wait for the pool's own thread to end.
                for process in list(processes._processes.values()):
                    process.kill()
