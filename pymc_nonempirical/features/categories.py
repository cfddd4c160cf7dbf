"""Observations that are only ranked, such as faint, clear and strong bands on a blot."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nonempirical.ode.tensors import as_floats


def ordinal(values: Any, categories: Any) -> TensorVariable:
    """Return a margin that is positive if some cut points sort the values into their categories.

    The cut points need not be known. The margin is the narrowest gap between two neighbouring
    categories, or else minus the total by which values fall short of the category below theirs.

    Parameters
    ----------
    values : tensor_like
        What the model gives for each observation.
    categories : array_like
        The rank of each observation, in the same shape: numbers, or an ordered
        `pandas.Categorical`. Missing ones are left out.
    """
    values, ranks = as_floats(values), _ranks(categories)
    pairs = zip(values.type.shape, ranks.shape, strict=False)
    if values.ndim != ranks.ndim or any(length not in (None, given) for length, given in pairs):
        raise ValueError(
            f"There are values of shape {values.type.shape} for categories of shape {ranks.shape}."
        )
    values = pt.specify_shape(values, ranks.shape).ravel()
    groups = [values[np.flatnonzero(ranks == rank)] for rank in np.unique(ranks[~np.isnan(ranks)])]
    if len(groups) < 2:
        raise ValueError("Observations that are all of one category say nothing about their order.")
    gaps = pt.concatenate([higher - lower.max() for lower, higher in pairwise(groups)])
    return pt.maximum(gaps.min(), 0) + pt.minimum(gaps, 0).sum()


def _ranks(categories: Any) -> np.ndarray:
    if getattr(getattr(categories, "dtype", None), "ordered", False):
        codes = pd.Categorical(categories).codes
        return np.where(codes < 0, np.nan, codes)
    try:
        return np.asarray(categories, dtype=float)
    except TypeError, ValueError:
        raise TypeError(
            "categories must be numbers, or have an order, as in "
            'pd.Categorical(seen, ["faint", "strong"], ordered=True).'
        ) from None
