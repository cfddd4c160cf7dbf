"""What a run raises and warns of."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xarray import DataTree


class CalibrationError(RuntimeError):
    """A run could not produce a posterior.

    Attributes
    ----------
    partial : xarray.DataTree or None
        The work done so far. Its particles are in a group named ``unfinished``: they follow an
        intermediate distribution, not the posterior.
    """

    partial: DataTree | None = None


class UnfinishedError(CalibrationError):
    """A run was stopped by ``max_time``, ``max_evaluations`` or Ctrl-C."""


class InterruptedRunError(UnfinishedError, KeyboardInterrupt):
    """Ctrl-C, with the work done so far attached."""


class CheckpointError(CalibrationError):
    """A checkpoint cannot be written, cannot be read, or belongs to another run."""


class CalibrationWarning(UserWarning):
    """A run finished, but its result deserves a second look."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module.partition('.')[0]}, which comes with the '{extra}' extra. "
            f'In a clone of pymc_nonempirical, run: pip install ".[{extra}]"'
        ) from error
