"""A live table of the chains, for a terminal or a notebook."""

import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from pymc_nonempirical.emulation.plan import calls_left
from pymc_nonempirical.errors import CalibrationWarning
from pymc_nonempirical.sampling.chains import Chain
from pymc_nonempirical.sampling.dispatch import Dispatcher
from pymc_nonempirical.smc.evaluation import EVALUATED
from pymc_nonempirical.smc.forecast import evaluations_left
from pymc_nonempirical.smc.settings import Settings
from pymc_nonempirical.smc.state import Phase

REFRESH_SECONDS = 0.25
# The pace is measured over spells of at least this many seconds, and over so many of them.
SPELL, FEWEST_SPELLS, MOST_SPELLS = 1.0, 4, 6
# Seconds before a warning, and of a run that deserves one.
FIRST_WARNING, TOO_LONG = 30, 7200
UNITS = ((86_400, "days"), (3600, "hours"), (60, "minutes"), (1, "s"))
COLUMNS = ("Chain", "Stage", "Temperature", "Constraints met", "Acceptance", "Evals", "")
CALL_COLUMNS = ("Emulator", "Calls", "Effective draws a call", "")


class Clock:
    """Estimates the time left from the pace so far, and warns once if that is hours."""

    def __init__(self, chains: Sequence[Chain], settings: Settings, dispatcher: Dispatcher) -> None:
        self.chains, self.settings, self.target = chains, settings, dispatcher.workers.model.target
        self.dispatcher, self._started, self._has_warned = dispatcher, time.monotonic(), False
        self._marks = deque([(self._started, 0)], maxlen=1 + MOST_SPELLS)

    @property
    def is_emulating(self) -> bool:
        return (
            bool(self.dispatcher.workers.model.calls)
            and not self.chains[0].state.learning.has_ended
        )

    def seconds_left(self) -> float:
        """Return NaN until the pace is known."""
        if np.isnan(pace := self._pace()) or all(chain.done for chain in self.chains):
            return np.nan
        if self.is_emulating:
            under_way = _under_way(self.chains[0])
            draws = self.settings.effort * self.settings.draws * len(self.chains)
            return calls_left(self.chains[0].state.learning, draws, *under_way) * pace
        left = [evaluations_left(self.target, self.settings, chain.state) for chain in self.chains]
        # A chain that has not started will need what the furthest one is heading for.
        whole = max(
            own + chain.state.history.total("evaluations")
            for own, chain in zip(left, self.chains, strict=True)
        )
        waiting = [chain.state.phase == Phase.START for chain in self.chains]
        return float(np.where(waiting, whole, left).sum() * pace)

    def _pace(self) -> float:
        """Return the seconds per evaluation of the best recent spell; others may have compiled."""
        now, spent = time.monotonic(), self.dispatcher.evaluations
        if spent > self._marks[-1][1] and now - self._marks[-1][0] >= SPELL:
            self._marks.append((now, spent))
        seconds, evaluations = np.diff(self._marks, axis=0).T
        return min(seconds / evaluations) if len(seconds) >= FEWEST_SPELLS else np.nan

    def check(self) -> None:
        left = self.seconds_left()
        if self._has_warned or time.monotonic() - self._started < FIRST_WARNING:
            return
        if left > TOO_LONG:
            self._has_warned = True
            remedy = (
                "More workers would help, through `cores=` or `executor=`"
                if self.is_emulating
                else "A non-centred form of any hierarchy, or fewer parameters, would help"
                if self.target.has_gradient
                else "A faster model would help, as would `executor=` or, if it has many "
                "parameters, writing it so that it has a gradient"
            )
            warnings.warn(
                f"At this pace the run will take about {_duration(left)} more. {remedy}. Fewer "
                "`chains` save time in proportion, and `checkpoint=` lets you stop and resume.",
                CalibrationWarning,
                stacklevel=1,
            )


def _duration(seconds: float) -> str:
    unit, name = next(pair for pair in UNITS if seconds >= 2 * pair[0] or pair[0] == 1)
    return f"{seconds / unit:.0f} {name}"


def _under_way(chain: Chain) -> tuple[int, int]:
    """Return the walkers of the chain's present jobs that have finished, and all of them."""
    done = [outcome.done for _, outcome in chain.pending]
    return sum(int(each.sum()) for each in done), sum(map(len, done))


def _table(columns: Sequence[str], seconds: float, left: float) -> Table:
    caption = f"{seconds:.0f} s" + (f", about {_duration(left)} left" if left > 0 else "")
    return Table(*columns, box=None, caption=caption, caption_justify="left")


def calls_table(chain: Chain, seconds: float, left: float) -> Table:
    """Return the one row of a run that emulates its model. The bar is for the round under way."""
    table, learning, (done, size) = (
        _table(CALL_COLUMNS, seconds, left),
        chain.state.learning,
        _under_way(chain),
    )
    phase = "done" if chain.done else "drawing" if learning.planned else "learning"
    efficiency = f"{learning.efficiency:.2f}" if learning.efficiency else ""
    bar = ProgressBar(total=max(size, 1), completed=done + chain.done, width=12)
    table.add_row(phase, f"{learning.spent + done:,}", efficiency, bar)
    return table


def progress_table(chains: Sequence[Chain], seconds: float, left: float = np.nan) -> Table:
    """Return a row for each chain. The bar is for the stage under way."""
    table = _table(COLUMNS, seconds, left)
    for index, chain in enumerate(chains):
        state, history = chain.state, chain.state.history
        pending = [outcome for _, outcome in chain.pending]
        if state.phase == Phase.START:
            cells = ["prior", "", "", "", ""]
        else:
            last, under_way = history.last, sum(outcome.count(EVALUATED) for outcome in pending)
            cells = [
                "done"
                if chain.done
                else "drawing"
                if state.level.is_final
                else str(history.stages),
                f"{last.temperature:.3g}",
                f"{last.constraints_met:.0%}",
                "" if np.isnan(last.acceptance) else f"{last.acceptance:.0%}",
                f"{history.evaluations + under_way:,.0f}",
            ]
        share = float(pending[-1].done.mean()) if pending else float(chain.done)
        table.add_row(str(index), *cells, ProgressBar(total=1, completed=share, width=6))
    return table


def show_progress(
    chains: Sequence[Chain], enabled: bool, clock: Clock
) -> AbstractContextManager[Callable[[], None]]:
    """Show a table of the chains."""

    def table_at(seconds: float) -> Table:
        if clock.is_emulating:
            return calls_table(chains[0], seconds, clock.seconds_left())
        return progress_table(chains, seconds, clock.seconds_left())

    return show_table(table_at, enabled)


@contextmanager
def show_table(table_at: Callable[[float], Table], enabled: bool) -> Iterator[Callable[[], None]]:
    """Yield a function to call whenever the display may be refreshed."""
    if not enabled:
        yield lambda: None
        return
    started = shown = time.monotonic()
    table = lambda: table_at(time.monotonic() - started)

    def refresh() -> None:
        nonlocal shown
        if time.monotonic() - shown > REFRESH_SECONDS:
            draw(table())
            shown = time.monotonic()

    with _display(table()) as draw:
        try:
            yield refresh
        finally:
            draw(table())


@contextmanager
def _display(first: Table) -> Iterator[Callable[[Table], None]]:
    console = Console()
    if console.is_jupyter:
        # rich's own live display would need ipywidgets.
        from IPython.display import display

        yield display(first, display_id=True).update
    else:
        with Live(first, console=console, auto_refresh=False) as live:
            yield lambda table: live.update(table, refresh=True)
