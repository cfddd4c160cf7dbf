"""A way for the sampler to ask a model's solvers for quicker, rougher solutions.

The coarseness is the number of decades by which their relative tolerance is loosened. It lives in
the thread's own storage, so a model needs no second compilation.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from pymc_nonempirical.native.faults import COARSENESS, note, noted
from pymc_nonempirical.native.jit import kernel, subroutine


@subroutine
def coarseness() -> int:
    """Return this thread's coarseness, which is 0 outside `coarsened`."""
    return noted(COARSENESS)


@kernel
def _set_coarseness(decades: int) -> None:
    note(COARSENESS, decades)


@contextmanager
def coarsened(decades: int) -> Iterator[None]:
    """Loosen the tolerances of all solves on this thread."""
    if not decades:
        yield
        return
    _set_coarseness(decades)
    try:
        yield
    finally:
        _set_coarseness(0)
