"""What every benchmark needs: a clock with peak memory, effective draws, and a table."""

import logging
import sys
import threading
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from rich.console import Console
from rich.table import Table
from rich.text import Text

SHARED = Path(__file__).parents[3] / "shared"

logging.getLogger("pymc").setLevel(logging.CRITICAL)
warnings.simplefilter("ignore")


class Timing(NamedTuple):
    result: Any
    seconds: float
    #: Peak resident memory of this process during the call, above that at its start.
    megabytes: float


def timed(function, *args, **kwargs):
    """Call a function once."""
    process, finished = psutil.Process(), threading.Event()
    before = peak = process.memory_info().rss

    def watch():
        nonlocal peak
        while not finished.wait(0.02):
            peak = max(peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    started = time.perf_counter()
    try:
        result = function(*args, **kwargs)
        seconds = time.perf_counter() - started
    finally:
        finished.set()
        watcher.join()
    return Timing(result, seconds, (max(peak, process.memory_info().rss) - before) / 1e6)


def flat_draws(idata, names=None):
    """Return the posterior as one array (chain, draw, parameter)."""
    arrays = [idata.posterior[name].values for name in names or idata.posterior.data_vars]
    return np.concatenate([a.reshape(*a.shape[:2], -1) for a in arrays], axis=-1, dtype=float)


def effective_per_chain(draws, mean=None, sd=None):
    """Return 1 / mean(((chain mean - true mean) / true sd)^2) for independent chains.

    Without a true mean, the spread between the chains stands in for the error.
    """
    means = draws.mean(axis=1)
    sd = draws.std(axis=(0, 1)) if sd is None else np.broadcast_to(sd, means.shape[1:])
    squared = means.var(axis=0, ddof=1) if mean is None else np.mean((means - mean) ** 2, axis=0)
    return 1 / np.mean(squared[sd > 0] / sd[sd > 0] ** 2)


def report(title, rows):
    """Print a list of dicts as a table."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    table = Table(*columns, title=Text(title), title_justify="left", box=None)
    for row in rows:
        table.add_row(*(Text(_format(row.get(column, ""))) for column in columns))
    Console(width=160).print(table, "")


def _format(value):
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def run_parts(*parts):
    """Run the functions named on the command line, or else all of them."""
    by_name = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
