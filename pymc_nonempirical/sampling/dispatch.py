"""Cutting jobs into tasks of a good size, within the run's budget."""

import threading
import time
from concurrent.futures import BrokenExecutor, Future
from math import inf
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np

from pymc_nonempirical.errors import CalibrationError, UnfinishedError
from pymc_nonempirical.sampling.workers import Missed, Threads
from pymc_nonempirical.smc.evaluation import EVALUATED
from pymc_nonempirical.smc.jobs import Job, Outcome
from pymc_nonempirical.smc.particles import as_rows

UNLIMITED = 2**62
POLL_SECONDS = 0.05
# Workers join a run's first job at odd times, and short tasks even that out.
FIRST_TASKS_SECONDS = 0.2
# Calls of an expensive model go in tasks this short, since their times may vary widely.
CALLS_SECONDS = 0.1
# Rejection's evaluations are random in number, so this many times the expected are set aside.
REJECTION_RESERVE = 8


class Budget:
    """The evaluations and time left to a run. Evaluations are set aside before they are made."""

    def __init__(self, max_evaluations: int | None = None, max_time: float | None = None) -> None:
        self.max_evaluations, self.max_time = max_evaluations, max_time
        self._deadline = time.monotonic() + (max_time or inf)
        self._left, self._reserved = max_evaluations or UNLIMITED, 0
        self._lock = threading.Lock()

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def check_time(self) -> None:
        if self.seconds_left <= 0:
            raise UnfinishedError(f"Stopped after `max_time`={self.max_time:g} seconds.")

    def reserve(self, each: int, most: int) -> int:
        """Set aside ``each`` evaluations for up to ``most`` walkers; return for how many."""
        with self._lock:
            walkers = min(most, self._left // each)
            if not walkers and not self._reserved:
                raise UnfinishedError(f"Stopped within `max_evaluations`={self.max_evaluations:,}.")
            self._left -= walkers * each
            self._reserved += walkers * each
            return walkers

    def settle(self, reserved: int, used: int) -> None:
        with self._lock:
            self._reserved -= reserved
            self._left += reserved - used


class Task(NamedTuple):
    start: int
    stop: int
    reserved: int


class Dispatcher:
    """Runs the jobs of any number of chains, each from its own thread."""

    def __init__(self, workers: Threads, budget: Budget) -> None:
        self.workers, self.budget = workers, budget
        #: Held while an outcome changes, so that a checkpoint sees whole tasks.
        self.lock = threading.Lock()
        self.evaluations = 0
        #: By kind of job, as in its last task.
        self.seconds_per_step: dict[str, float] = {}

    def complete(self, job: Job, outcome: Outcome) -> Outcome:
        """Run the walkers of a job that are not yet done, filling in its outcome."""
        running: dict[Future, Task] = {}
        finished: SimpleQueue[Future] = SimpleQueue()
        waiting = ~outcome.done
        each = job.most_evaluations * (REJECTION_RESERVE if job.kind == "reject" else 1)
        budget = Budget() if job.kind == "record" else self.budget
        is_first = not self.seconds_per_step

        def submit(task: Task, missed: Missed | None = None) -> None:
            allowance = (
                task.reserved + (job.kind != "reject") if budget.max_evaluations else UNLIMITED
            )
            part = job.part(task.start, task.stop)
            future = self.workers.submit(part, allowance, budget.seconds_left, missed)
            running[future] = task
            future.add_done_callback(finished.put)

        try:
            while running or waiting.any():
                budget.check_time()
                if self.workers.stop[0]:
                    raise UnfinishedError("Stopped.")
                while len(running) < self._room() and waiting.any():
                    start = int(waiting.argmax())
                    count = budget.reserve(each, self._task_size(job, waiting, start, is_first))
                    if not count:
                        break
                    waiting[start : start + count] = False
                    submit(Task(start, start + count, count * each))
                try:
                    future = finished.get(timeout=POLL_SECONDS)
                except Empty:
                    continue
                task = running.pop(future)
                if isinstance(future.result(), Missed):
                    submit(task, future.result())
                    continue
                part, seconds, runner = future.result()
                self.workers.runners.add(runner)
                budget.settle(task.reserved, part.count(EVALUATED))
                if not part.done.all():
                    waiting[task.start : task.stop], each = True, 2 * each
                    continue
                self.seconds_per_step[job.kind] = seconds / (
                    len(part.done) * job.records * job.steps
                )
                with self.lock:
                    as_rows(outcome.results)[task.start : task.stop] = as_rows(part.results)
                    outcome.counts[:] += part.counts
                    self.evaluations += part.count(EVALUATED)
                    outcome.done[task.start : task.stop] = True
        except Exception as error:
            if isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker":
                raise CalibrationError(
                    "A worker was killed. The simulator may have crashed, or memory may have run "
                    "out. With `checkpoint=`, the same call resumes."
                ) from error
            raise
        finally:
            for future in running:
                future.cancel()
        return outcome

    def _room(self) -> int:
        """Return how many of a job's tasks may be under way: two for each worker met, if any."""
        return 2 * (
            max(len(self.workers.runners), 2)
            if self.workers.runners - {None}
            else self.workers.slots
        )

    def _task_size(self, job: Job, waiting: np.ndarray, start: int, is_first: bool) -> int:
        """Return how many walkers to send together. This affects the speed and never the result."""
        model = self.workers.model
        guess = model.target.cost * 2e-6 if model.program_for(job).is_native else inf
        if job.kind not in ("record", "gradient"):
            guess = min(self.seconds_per_step.get(kind, guess) for kind in ("draw", "walk"))
        per_walker = self.seconds_per_step.get(job.kind, guess) * job.records * job.steps
        per_walker = max(per_walker, 1e-9)
        size = self.workers.task_size(job.walkers, job.walkers - start, per_walker)
        if job.kind == "call":
            size = min(size, CALLS_SECONDS / per_walker)
        if is_first:
            size = min(size, 1 + FIRST_TASKS_SECONDS / per_walker)
        group_end = (start // job.group_size + 1) * job.group_size
        run = waiting[start : min(start + max(1, int(size)), group_end)]
        return len(run) if run.all() else int(run.argmin())
