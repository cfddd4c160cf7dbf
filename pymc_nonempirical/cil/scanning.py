"""A likelihood on a grid, for one or two parameters and an expensive simulator."""

from inspect import signature
from itertools import product

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from pytensor.tensor.variable import TensorVariable
from scipy.special import softmax

from pymc_nonempirical.cil.likelihoods import NoisyLikelihood, Simulator
from pymc_nonempirical.cil.terms import likelihood_of
from pymc_nonempirical.errors import CalibrationError


def scan(
    term: TensorVariable | NoisyLikelihood,
    grid: dict[str, ArrayLike],
    *,
    random_seed: int | np.random.Generator | None = None,
) -> xr.Dataset:
    """Evaluate a likelihood at every point of a grid.

    The model's priors and Constraints play no part.

    Parameters
    ----------
    term : TensorVariable or likelihood
        A `CIL` or `SCIL` term, or the likelihood behind one.
    grid : dict
        For each parameter, in the simulator's order, its name and its values. A single number
        holds it fixed.
    random_seed : int or Generator, optional

    Returns
    -------
    xarray.Dataset
        ``log_likelihood``, and the ``posterior`` probability of each point under a prior that
        weighs them equally.
    """
    likelihood, rng = likelihood_of(term), np.random.default_rng(random_seed)
    axes = {name: np.asarray(values) for name, values in grid.items()}
    if not axes or any(values.ndim > 1 or not values.size for values in axes.values()):
        raise ValueError("grid must map each parameter's name to a number or a list of numbers.")
    _check_order(list(axes), likelihood.simulate)
    points = product(*(values.ravel().tolist() for values in axes.values()))
    logs = np.array([likelihood.log_likelihood(rng, *point) for point in points])
    if not np.isfinite(logs).any():
        raise CalibrationError("Every simulation on the grid was flat or failed. Move the grid.")
    dims = [name for name, values in axes.items() if values.ndim]
    logs = logs.reshape([len(axes[name]) for name in dims])
    return xr.Dataset(
        {"log_likelihood": (dims, logs), "posterior": (dims, softmax(logs))}, coords=axes
    )


def _check_order(names: list[str], simulate: Simulator) -> None:
    """Refuse the simulator's own names in another order, as values are passed by position."""
    try:
        expected = list(signature(simulate).parameters)[1 : 1 + len(names)]
    except ValueError:  # a compiled extension may have no signature
        return
    if names != expected and set(names) == set(expected):
        raise ValueError(f"grid must list the parameters in the simulator's order: {expected}.")
