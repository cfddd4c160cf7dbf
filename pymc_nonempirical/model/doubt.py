"""Statements that an expert doubts, or whose limits are blurred, as terms of the likelihood."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pymc.distributions.dist_math import normal_lcdf
from pytensor.graph.basic import Variable

from pymc_nonempirical.model.failure import nan_where
from pymc_nonempirical.model.statement import Grader

MOST_CONFIDENCE = 0.999
# Beyond this, 1 - exp(-x) is 1 in floating point, and sums of exp(-x) are exact in its place.
FAR = 30.0


def checked_confidence(label: str, confidence: Any, labels: Any = None) -> np.ndarray:
    """Return confidences as an array. A pandas Series is put in the order of a dim's labels."""
    if isinstance(confidence, pd.Series) and labels is not None:
        if set(confidence.index) != set(labels):
            raise ValueError(f"{label}: the index of `confidence` must hold {list(labels)}.")
        confidence = confidence.loc[list(labels)]
    try:
        values = np.array(confidence, float)
    except TypeError, ValueError:
        raise TypeError(f"{label}: `confidence` must be a number or an array of numbers.") from None
    if not ((values == 1) | ((values >= 0.5) & (values <= MOST_CONFIDENCE))).all():
        raise ValueError(
            f"{label}: `confidence` must be 1, or from 0.5 to {MOST_CONFIDENCE}, not {confidence}."
        )
    return values


def log_probability(
    statement: Variable, confidence: np.ndarray, tolerance: Variable | None, grader: Grader
) -> Variable:
    """Return the log probability that an expert makes a statement, for each confidence.

    That is c P + (1 - c)(1 - P), where P is the chance that it holds once each limit has been moved
    by normal noise (Mitra and Hlavacek 2020). It is NaN where the statement rests on a failure.
    """
    stated = statement if confidence.ndim else statement.all()
    if tolerance is None:
        with np.errstate(divide="ignore"):
            term = pt.switch(grader(stated) <= 0, np.log(confidence), np.log1p(-confidence))
    else:
        log_chance = -_Blurred(side=grader.side, tolerance=tolerance)(stated)
        doubted = pt.log(1 - confidence + (2 * confidence - 1) * pt.exp(log_chance))
        term = pt.switch(confidence == 1, log_chance, doubted)
    return nan_where(grader.failures.of(stated).mask, term)


@dataclass(frozen=True)
class _Blurred(Grader):
    """Grades a statement by minus the log of its chance, with independent noise on each limit."""

    tolerance: Any = None

    def compare(self, small: Variable, large: Variable, strict: bool) -> Variable:
        room = (large.astype("float64") - small.astype("float64")) / self.tolerance
        # An infinite bound is no limit, and must not spoil a gradient.
        return -normal_lcdf(0, 1, pt.clip(room, -1e9, FAR))

    def any_of(self, grade: Variable, axis: Any, exclusive: bool = False) -> Variable:
        grade = pt.switch(pt.isnan(grade), np.inf, grade)
        summed = -pt.logsumexp(-grade, axis=axis)
        none_hold = pt.log1mexp(-pt.clip(grade, 1e-300, 2 * FAR)).sum(axis=axis)
        return summed if exclusive else pt.switch(summed > FAR, summed, -pt.log1mexp(none_hold))

    def flat(self, holds: Variable) -> Variable:
        return pt.switch(holds, 0.0, np.inf).astype("float64")

    def differ(self, left: Variable, right: Variable) -> Variable:
        return self.flat(pt.eq(left, right))

    def either(self, grades: list[Variable], exclusive: bool = False) -> Variable:
        return self.any_of(pt.stack(pt.broadcast_arrays(*grades)), 0, exclusive)
