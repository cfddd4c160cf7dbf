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
from pymc_nonempirical.smc.branches import effective_thresholds
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.settings import Settings
from pymc_nonempirical.smc.state import Phase, State
from pymc_nonempirical.smc.target import Target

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

    def has_passed(self, target: Target, horizon: Level) -> bool:
        level = self.state.level
        reached = Level(level.temperature, effective_thresholds(target, level))
        return bool(self.stages) and reached.reaches(horizon) and not horizon.is_final

    def trusted_stages(self) -> list[State]:
        """Return the draws from the prior, and some stages of the last attempt."""
        index = self.stages[-1].attempt.index
        last = [state for state in self.stages[1:] if state.attempt.index == index]
        return [self.stages[0], *last[:: -1 - len(last) // MOST_STAGES]]


def sample_stages(
    model: CompiledModel,
    settings: Settings,
    horizon: Level | None,
    hints: np.ndarray,
    rng: np.random.Generator,
    cores: int,
    watch: Callable[[], None],
) -> list[State]:
    """Return the stages of a run up to some level, or as many as an emulator's errors let it make.

    Without a horizon, the run is a whole one with its review. ``watch`` may raise
    `UnfinishedError` to stop it.
    """
    seed = rng.integers(2**63, size=2).tolist()
    start = lambda index: _RecordingChain([*seed, index], State.initial(model.target))
    with ThreadPoolExecutor(cores, thread_name_prefix="pne-emulator") as threads:
        dispatcher = lambda: Dispatcher(Threads(model, threads, cores), Budget())
        if horizon is None:
            try:
                run_chains(
                    chains := list(map(start, range(CHAINS))), settings, dispatcher(), watch, hints
                )
                return [state for chain in chains for state in chain.trusted_stages()]
            except UnfinishedError:
                raise
            except CalibrationError:
                pass
        # After an error, how far the chains had come depends on the clock. So one goes by itself.
        chain, alone = start(0), dispatcher()
        with suppress(CalibrationError):
            while not (chain.done or (horizon and chain.has_passed(model.target, horizon))):
                chain.advance(settings, alone)
    return chain.trusted_stages()
