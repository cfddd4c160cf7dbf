"""Compare a run with the reference answers for a case study."""

import json

import numpy as np
from numpy.testing import assert_allclose


def reference(shared, case):
    return json.loads((shared / "reference" / "case_studies.json").read_text())[case]


def check_moments(idata, names, answer, reference_draws=np.inf):
    """Every mean within four standard errors, and a quarter of the draws effective overall."""
    draws = np.concatenate([idata.posterior[name].values for name in names], axis=-1)
    chains, count, _ = draws.shape
    errors = (draws.mean(axis=1) - answer["mean"]) / answer["sd"]
    assert np.mean(errors**2) < 4 / count + 1 / reference_draws
    standard_error = np.sqrt(4 / (chains * count) + 1 / reference_draws)
    assert_allclose(errors.mean(axis=0), 0, atol=4 * standard_error)
    # The noise scales are skewed, so their sd is up to twice as uncertain as a normal's.
    assert_allclose(draws.std(axis=(0, 1)), answer["sd"], rtol=4 * np.sqrt(2) * standard_error)
