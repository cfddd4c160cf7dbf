"""Running the ordinary engine on an emulated model, on this process's threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from pymc_nonempirical.errors import CalibrationError, UnfinishedError
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.sampling.chains import Chain, run_chains
from pymc_nonempirical.sampling.dispatch import Budget, Dispatcher
from pymc_nonempirical.sampling.workers import Threads
from pymc_nonempirical.smc.settings import Settings
from pymc_nonempirical.smc.state import Phase, State

# The review needs two chains to compare.
CHAINS = 2
# An emulated chain may evaluate this often for each of its particles and draws.
MOST_EVALUATIONS = 1000
# A pool holds about this many stages of a chain.
MOST_STAGES = 30


@dataclass
class _RecordingChain(Chain):
    stages: list[State] = field(default_factory=list)

    def advance(self, settings: Settings, dispatcher: Dispatcher) -> None:
        allowed = MOST_EVALUATIONS * (settings.draws + (settings.particles or 0))
        if self.state.history.evaluations > allowed:
            raise CalibrationError("The emulated model is too hard.")
        super().advance(settings, dispatcher)
        if self.state.phase != Phase.COLLECTING:
            self.stages.append(self.state)

    def trusted_stages(self) -> list[State]:
        """Return the draws from the prior, and some stages of the last attempt."""
        index = self.stages[-1].attempt.index
        last = [state for state in self.stages[1:] if state.attempt.index == index]
        return [self.stages[0], *last[:: -1 - len(last) // MOST_STAGES]]


def sample_stages(
    model: CompiledModel,
    settings: Settings,
    hints: np.ndarray,
    rng: np.random.Generator,
    cores: int,
    watch: Callable[[], None],
) -> list[State]:
    """Return the stages of a run, or as many as an emulator's errors let it make.

    ``watch`` may raise `UnfinishedError` to stop it.
    """
    seed = rng.integers(2**63, size=2).tolist()
    start = lambda index: _RecordingChain([*seed, index], State.initial(model.target))
    chains = list(map(start, range(CHAINS)))
    with ThreadPoolExecutor(cores, thread_name_prefix="pne-emulator") as threads:
        dispatcher = lambda: Dispatcher(Threads(model, threads, cores), Budget())
        try:
            run_chains(chains, settings, dispatcher(), watch, hints)
        except UnfinishedError:
            raise
        except CalibrationError:
            # How far the chains had come depends on the clock, so one starts again by itself.
            chains, alone = [start(0)], dispatcher()
            with suppress(CalibrationError):
                while not chains[0].done:
                    chains[0].advance(settings, alone)
    return [state for chain in chains for state in chain.trusted_stages()]
