"""Checks on data, simulations and settings."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pymc_nonempirical.cil import kernels
from pymc_nonempirical.extending import check_count

# A field is flat when it strays from its mean by less than this.
FLAT = 1e-3
# The most distances that are ever held at once: 2 GB.
MAX_DISTANCES = 250_000_000


class UnusableSamplesError(ValueError):
    """Samples are flat or not finite: an error in data, zero likelihood in a simulation."""


def checked_count(name: str, value: Any, least: int) -> int:
    """Return a setting that must be a whole number of at least `least`."""
    check_count(name, value, least)
    return int(value)


def checked_positive(name: str, value: float) -> float:
    """Return a setting that must be a positive, finite number."""
    if not 0 < value < np.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def checked_observations(observed: ArrayLike) -> np.ndarray:
    """Copy the data into a finite float array with the samples along its first axis."""
    try:
        samples = np.array(np.ma.asarray(observed, dtype=float).filled(np.nan), order="C")
    except (TypeError, ValueError) as error:
        raise TypeError(
            "observed must be a numeric array with samples of one shape along its first axis. "
            "It cannot be symbolic or pm.Data, because the likelihood is built from it once."
        ) from error
    if samples.ndim == 0 or samples.size == 0:
        raise ValueError(
            f"observed has shape {samples.shape}, so it holds no samples along a first axis."
        )
    if not kernels.all_finite(samples):
        bad = np.flatnonzero(~np.isfinite(samples).reshape(len(samples), -1).all(axis=1))
        raise ValueError(
            f"observed has NaN, infinite or masked values in {len(bad)} of its {len(samples)} "
            f"samples, first in observed[{bad[0]}]. Remove those samples or fill the gaps."
        )
    return samples


def checked_shape(samples: ArrayLike, size: int, observed: np.ndarray) -> np.ndarray:
    """Return a simulation as a float array, if it holds `size` samples like the observed ones."""
    expected = (size, *observed.shape[1:])
    try:
        array = np.asarray(samples, dtype=float, order="C")
    except TypeError, ValueError:
        array = None
    if array is None or array.shape != expected:
        found = "a ragged or non-numeric value" if array is None else f"shape {array.shape}"
        raise ValueError(
            f"Expected simulated samples of shape {expected}, but got {found}. "
            f"simulate(rng, *params, size) must return size={size} samples along the first axis, "
            f"as observed, of shape {observed.shape}, holds them. "
            "Give a single snapshot as observed=snapshot[None]."
        )
    return array


def field_amplitudes(fields: np.ndarray) -> np.ndarray:
    """Return how far each field, on the last two axes, strays from its mean."""
    return kernels.amplitudes(fields.reshape(-1, fields.shape[-2] * fields.shape[-1]))


def check_table_size(n_distances: int, remedy: str) -> None:
    """Refuse to hold more distances than fit in memory."""
    if n_distances > MAX_DISTANCES:
        raise ValueError(
            f"{n_distances:,} distances at once are over the limit of {MAX_DISTANCES:,}. {remedy}"
        )
