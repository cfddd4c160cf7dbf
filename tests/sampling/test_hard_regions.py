"""Default settings on models that hide their mass, and on posteriordb."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pytest

import pymc_nonempirical as pne
from tests.benchmarks.harness import SHARED
from tests.hard_problems import BEYOND_DEFAULTS, HARD, misses
from tests.posteriordb import POSTERIORS
from tests.problems import standard_errors

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::pymc_nonempirical.CalibrationWarning"),
]
# A run of this one takes over a minute, so it has a test of its own.
LARGEST = "any_of_a_hundred"
NAMES = [n for n in HARD if n not in BEYOND_DEFAULTS and (SHARED.is_dir() or n not in POSTERIORS)]
NAMES.remove(LARGEST)
SEEDS = 20


class Run(NamedTuple):
    worst_miss: float
    warns: bool
    #: The mean squared error of the means, as found and as `diagnose` expects it.
    squared_error: float
    expected_squared_error: float
    #: The error in log Z, in reported standard errors.
    evidence_error: float


def run(problem, model, seed, **settings):
    try:
        idata = pne.sample(model=model, random_seed=seed, progressbar=False, **settings)
    except pne.CalibrationError:
        return Run(np.inf, True, *[np.nan] * 3)
    report, names = pne.diagnose(idata), list(problem.moments)
    sizes = [idata.posterior[name][0, 0].size for name in names]
    log_z, se = report.evidence
    return Run(
        max(misses(idata, problem).values()),
        any(each.kind not in ("conflict", "failures") for each in report.problems),
        np.mean(standard_errors(idata, problem.moments)[0] ** 2),
        np.average(1 / report.variables["effective_draws"][names], weights=sizes),
        # The answers themselves are known to about 0.002.
        abs(log_z - (problem.log_z or 0)) / np.hypot(se, 0.002),
    )


@cache
def runs_of(name, seed):
    model = HARD[name].model()
    runs = [run(HARD[name], model, 1000 * seed + each) for each in range(SEEDS)]
    return Run(*np.transpose(runs))


@pytest.mark.parametrize("name", NAMES)
def test_right_in_nineteen_of_twenty_seeds(name, seed):
    runs = runs_of(name, seed)
    effective = 1 / np.nanmean(runs.squared_error), 1 / np.nanmean(runs.expected_squared_error)
    print(f"{name}: right {sum(runs.worst_miss <= 1)}, warned {runs.warns.sum():.0f},", end=" ")
    print("effective {:.0f}, by diagnose {:.0f},".format(*effective), end=" ")
    print(f"log Z within 2 s.e. {sum(runs.evidence_error <= 2)}")
    assert sum(runs.worst_miss > 1) <= 1, runs.worst_miss
    assert sum(runs.evidence_error > 4) <= 1, runs.evidence_error
    # `diagnose` never reports more than the number of draws.
    assert 1 / 2 < min(effective[0], 4000) / effective[1] < 2


def test_a_hundred_alternatives(seed):
    assert run(HARD[LARGEST], HARD[LARGEST].model(), seed).worst_miss <= 1


def test_right_runs_seldom_warn(seed):
    runs = [runs_of(name, seed) for name in NAMES]
    assert np.concatenate([each.warns[each.worst_miss <= 1] for each in runs]).mean() < 0.05


def test_with_the_effort_cut_a_run_is_right_or_warns(seed):
    found = {}
    for name in NAMES:
        model = HARD[name].model()
        for effort in (0.1, 0.02):
            for each in range(1000 * seed, 1000 * seed + 2):
                found[name, effort, each] = run(HARD[name], model, each, effort=effort)
    wrong = {case: each for case, each in found.items() if each.worst_miss > 2}
    print(f"{len(wrong)} of {len(found)} runs were off by twice the limits")
    assert wrong
    assert not {case: each.worst_miss for case, each in wrong.items() if not each.warns}


@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize("name", POSTERIORS)
def test_posteriordb_moments(name, seed):
    assert run(POSTERIORS[name], POSTERIORS[name].model(), seed).worst_miss <= 1
