"""Statements that are doubted element by element, or blurred."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_nonempirical as pne


def assert_evidence(idata, exact):
    log_z, se = pne.evidence(idata)
    assert abs(log_z - exact) < 4 * se < 0.2


def test_each_element_is_doubted_on_its_own(seed):
    confidence = pd.Series({"c": 1.0, "a": 0.99, "b": 0.6})
    with pm.Model(coords={"site": list("abc")}):
        x = pm.Normal("x", dims="site")
        pne.Constraint("high", x, lower=2, confidence=confidence, dims="site")
        idata = pne.sample(progressbar=False, random_seed=seed)
    c, p = confidence[list("abc")].to_numpy(), stats.norm.sf(2)
    assert_evidence(idata, np.log(c * p + (1 - c) * (1 - p)).sum())
    holds = pne.diagnose(idata).statements
    assert list(holds.index) == ["high[a]", "high[b]", "high[c]"]
    assert holds.to_numpy() == pytest.approx(c * p / (c * p + (1 - c) * (1 - p)), abs=0.04)
    assert (idata.statements_hold["high"] == (idata.posterior["x"] >= 2)).all()


def test_a_tolerance_blurs_each_limit(seed):
    with pm.Model():
        x, y = pm.Normal("x"), pm.Normal("y", shape=2)
        pne.Constraint("high", x > 3, tolerance=0.5)
        pne.Constraint("some", (y < -2).any(), tolerance=1, confidence=0.9)
        idata = pne.sample(progressbar=False, random_seed=seed)
    spread = np.hypot(1, 0.5)
    some = 1 - stats.norm.sf(-2 / 2**0.5) ** 2
    assert_evidence(idata, stats.norm.logsf(3 / spread) + np.log(0.9 * some + 0.1 * (1 - some)))
    mean = stats.norm.pdf(3 / spread) / stats.norm.sf(3 / spread) / spread
    assert idata.posterior["x"].mean() == pytest.approx(mean, abs=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confidence": [0.9, 0.9]}, "confidence"),
        ({"confidence": [0.9, 0.2, 0.9]}, "from 0.5 to"),
        ({"tolerance": -1}, "tolerance"),
        ({"tolerance": [1, 1]}, "tolerance"),
    ],
)
def test_a_bad_confidence_or_tolerance_is_refused(options, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        pne.Constraint("c", pm.Normal("x", shape=3) > 0, **options)
