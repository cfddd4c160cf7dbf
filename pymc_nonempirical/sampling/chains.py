"""Running chains to their end, side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np

from pymc_nonempirical.errors import CalibrationError, InterruptedRunError
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.sampling.dispatch import POLL_SECONDS, Dispatcher
from pymc_nonempirical.sampling.review import review
from pymc_nonempirical.smc.jobs import Job, Outcome
from pymc_nonempirical.smc.particles import as_particles, as_rows, positions_of
from pymc_nonempirical.smc.preparation import prepare
from pymc_nonempirical.smc.settings import Context, Settings
from pymc_nonempirical.smc.stage import stage
from pymc_nonempirical.smc.state import Phase, State

#: Work on all chains together, given the positions that the user hinted at.
Step = Callable[[Context, list[State], np.ndarray], list[State]]


class Progress(NamedTuple):
    """The finished walkers of a job, as a checkpoint stores them."""

    identity: str
    rows: np.ndarray
    counts: np.ndarray
    done: np.ndarray


@dataclass
class Chain:
    """One independent run."""

    seed: Sequence[int]
    state: State
    #: The jobs of the stage under way, with their outcomes so far.
    pending: list[tuple[Job, Outcome]] = field(default_factory=list)
    #: What an earlier call did of this stage. A stage asks for the same jobs again, unless another
    #: release, or another processor's rounding, makes it plan otherwise.
    restored: list[Progress] = field(default_factory=list)

    @property
    def done(self) -> bool:
        return self.state.phase == Phase.DONE

    def rng(self) -> np.random.Generator:
        """Return the random stream of the next stage."""
        return np.random.default_rng([*self.seed, self.state.history.stages])

    def context(self, settings: Settings, dispatcher: Dispatcher) -> Context:
        """Return the context of the next stage, whose jobs a checkpoint stores with this chain."""
        jobs = count()

        def run(job: Job) -> Outcome:
            index, outcome = next(jobs), job.blank()
            if index < len(self.restored) and self.restored[index].identity == job.identity:
                _, rows, outcome.counts[:], outcome.done[:] = self.restored[index]
                outcome.results[outcome.done] = as_particles(rows, job.returns)
            with dispatcher.lock:
                self.pending[index:] = [(job, outcome)]
            return dispatcher.complete(job, outcome)

        return Context(dispatcher.workers.model.target, settings, self.rng(), run)

    def advance(self, settings: Settings, dispatcher: Dispatcher) -> None:
        """Run one stage."""
        model = dispatcher.workers.model
        try:
            state = stage(self.context(settings, dispatcher), self.state)
        except CalibrationError as error:
            if type(error) is CalibrationError and not error.__cause__:
                error.__cause__ = _cause_of_failures(model, self.state)
            raise
        with dispatcher.lock:
            self.state, self.pending, self.restored = state, [], []

    def progress(self) -> list[Progress]:
        """Return a copy of what has been done of the stage under way."""
        return [
            Progress(job.identity, as_rows(results[done]), counts.copy(), done.copy())
            for job, (results, counts, done) in self.pending
        ] + self.restored[len(self.pending) :]

    def draws(self, wanted: int) -> np.ndarray:
        """Return the indices of the particles to return as draws, evenly spread and in order."""
        return np.arange(wanted) * len(self.state.particles) // wanted


def run_chains(
    chains: Sequence[Chain],
    settings: Settings,
    dispatcher: Dispatcher,
    watch: Callable[[], None],
    hints: np.ndarray | None = None,
    prepare: Step = prepare,
) -> None:
    """Prepare, finish and review the chains, calling ``watch`` now and then.

    An error stops them all.
    """

    def finish(chain: Chain) -> None:
        while not chain.done:
            chain.advance(settings, dispatcher)

    def together(step: Step) -> None:
        # A stream of its own, since the next stage may be the first of an attempt.
        context = chains[0].context(settings, dispatcher)._replace(rng=chains[0].rng().spawn(1)[0])
        given = np.empty((0, context.target.dimension)) if hints is None else hints
        states = step(context, [chain.state for chain in chains], given)
        with dispatcher.lock:
            for chain, state in zip(chains, states, strict=True):
                chain.state, chain.pending, chain.restored = state, [], []

    def wait_for(running: set[Future]) -> None:
        while running:
            ended, running = wait(running, POLL_SECONDS, FIRST_EXCEPTION)
            for future in ended:
                future.result()
            watch()

    threads = min(len(chains), dispatcher.workers.slots)
    with ThreadPoolExecutor(threads, thread_name_prefix="pne-chain") as pool:
        try:
            while chains[0].state.phase == Phase.START and not chains[0].state.attempt.is_prepared:
                wait_for({pool.submit(together, prepare)})
            while not all(chain.state.attempt.is_final for chain in chains):
                wait_for({pool.submit(finish, chain) for chain in chains})
                wait_for({pool.submit(together, review)})
        except BaseException as error:
            dispatcher.workers.stop[0] = True
            if type(error) is KeyboardInterrupt:
                raise InterruptedRunError("Interrupted.") from None
            raise


def _cause_of_failures(model: CompiledModel, state: State) -> Exception | None:
    """Return the exception behind a run in which most evaluations failed, if there is one."""
    if (
        state.phase == Phase.START
        or 2 * state.history.last.failures < state.history.last.evaluations
    ):
        return None
    return model.explain_failure(positions_of(state.particles[:1])[0])
