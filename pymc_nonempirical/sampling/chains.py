"""Running chains to their end, side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from pymc_nonempirical.errors import CalibrationError, InterruptedRunError
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.sampling.dispatch import POLL_SECONDS, Dispatcher
from pymc_nonempirical.smc.settings import Settings
from pymc_nonempirical.smc.stage import stage
from pymc_nonempirical.smc.state import DONE, State
from pymc_nonempirical.smc.walkers import Job, Outcome


@dataclass
class Chain:
    """One independent run."""

    seed: Sequence[int]
    state: State
    #: The outcomes so far of the stage under way. A stage always asks for the same jobs again,
    #: so one that was cut short picks up where it stopped.
    pending: list[Outcome] = field(default_factory=list)

    @property
    def done(self) -> bool:
        return self.state.phase == DONE

    def rng(self) -> np.random.Generator:
        """Return the random stream of the next stage."""
        return np.random.default_rng([*self.seed, self.state.stages])

    def advance(self, settings: Settings, dispatcher: Dispatcher) -> None:
        """Run one stage."""
        model, jobs = dispatcher.workers.model, count()

        def run(job: Job) -> Outcome:
            index, blank = next(jobs), job.blank()
            if index == len(self.pending) or not blank.resembles(self.pending[index]):
                # Another release, or another processor's rounding, may have planned otherwise.
                self.pending[index:] = [blank]
            return dispatcher.complete(job, self.pending[index])

        try:
            state = stage(model.target, settings, self.state, self.rng(), run)
        except CalibrationError as error:
            if type(error) is CalibrationError:
                error.__cause__ = _cause_of_failures(model, self.state)
            raise
        with dispatcher.lock:
            self.state, self.pending = state, []

    def draws(self, wanted: int) -> np.ndarray:
        """Return the indices of the rows to return as draws, evenly spread and in order."""
        return np.arange(wanted) * len(self.state.rows) // wanted


def run_chains(
    chains: Sequence[Chain], settings: Settings, dispatcher: Dispatcher, watch: Callable[[], None]
) -> None:
    """Finish every chain, calling ``watch`` now and then. The first error stops them all."""

    def finish(chain: Chain) -> None:
        while not chain.done:
            chain.advance(settings, dispatcher)

    threads = min(len(chains), dispatcher.workers.slots)
    with ThreadPoolExecutor(threads, thread_name_prefix="pne-chain") as pool:
        try:
            running = {pool.submit(finish, chain) for chain in chains}
            while running:
                ended, running = wait(running, POLL_SECONDS, FIRST_EXCEPTION)
                for future in ended:
                    future.result()
                watch()
        except BaseException as error:
            dispatcher.workers.stop[0] = True
            if type(error) is KeyboardInterrupt:
                raise InterruptedRunError("Interrupted.") from None
            raise


def _cause_of_failures(model: CompiledModel, state: State) -> Exception | None:
    """Return the exception behind a run in which most evaluations failed, if there is one."""
    if not state.stages or 2 * state.last.failures < state.last.evaluations:
        return None
    return model.explain_failure(model.target.positions(state.rows[0]))
