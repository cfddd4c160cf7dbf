"""A live table of the chains, for a terminal or a notebook."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from pymc_nonempirical.sampling.chains import Chain
from pymc_nonempirical.smc.evaluation import EVALUATED
from pymc_nonempirical.smc.state import Phase

REFRESH_SECONDS = 0.25
COLUMNS = ("Chain", "Stage", "Temperature", "Constraints met", "Acceptance", "Evals", "")


def progress_table(chains: Sequence[Chain], seconds: float) -> Table:
    """Return a row for each chain. The bar is for the stage under way."""
    table = Table(*COLUMNS, box=None, caption=f"{seconds:.0f} s", caption_justify="left")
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
    chains: Sequence[Chain], enabled: bool
) -> AbstractContextManager[Callable[[], None]]:
    """Show a table of the chains."""
    return show_table(lambda seconds: progress_table(chains, seconds), enabled)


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
