"""Random models against brute force."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
import xarray as xr

import pymc_nonempirical as pne
from tests.grammar import Structure, numbers_for_slow_tests

pytestmark = pytest.mark.filterwarnings("ignore::pymc_nonempirical.CalibrationWarning")

SIZE = {"draws": 500, "chains": 2, "particles": 500, "cores": 1, "progressbar": False}
TOTAL = SIZE["draws"] * SIZE["chains"]
STANDARD_ERRORS = 4
# No run passes by reporting a larger error than these.
LARGEST_EVIDENCE_ERROR, FEWEST_EFFECTIVE_DRAWS = 0.2, 50
QUICK, MANY = (1, 3), numbers_for_slow_tests("0:120")


def moments(draws, centres):
    """Return first and second moments by name. They are of arcsinh, which tames heavy tails."""
    first = {name: np.arcsinh(np.atleast_2d(draws[name])[0]) - centres[name] for name in centres}
    pairs = combinations_with_replacement(first, 2)
    return first | {f"{a} * {b}": first[a] * first[b] for a, b in pairs}


def effective_draws(idata, values):
    """Return what `diagnose` reports of some functions of the draws."""
    idata, shape = idata.copy(), (SIZE["chains"], SIZE["draws"])
    arrays = {name: (("chain", "draw"), value.reshape(shape)) for name, value in values.items()}
    idata["posterior"] = xr.Dataset(arrays, attrs=idata["posterior"].attrs)
    return pne.diagnose(idata).variables["effective_draws"].fillna(TOTAL)


def misses(setting, seed):
    """Run a model and brute force once each, and describe where they differ."""
    rng = np.random.default_rng(seed)
    try:
        idata = pne.sample(model=setting.model(), random_seed=rng, **SIZE)
    except pne.CalibrationError as error:
        return {"refused": str(error)}
    prior, weights = setting.weighted_draws(rng)
    stacked = idata["posterior"].to_dataset().stack(sample=("chain", "draw"))
    draws = {name: stacked[name].values.astype(float) for name in prior}
    found = {}
    if impossible := np.isneginf(setting.log_weights(draws)).sum():
        found["support"] = f"{impossible} draws have no weight"

    def check(name, ours, exact, *errors):
        # Neither side can see an event that is rarer than one in all its draws.
        error = np.linalg.norm([*errors, 1 / TOTAL])
        if not abs(ours - exact) <= STANDARD_ERRORS * error:
            found[name] = f"{ours:.4g}, not {exact:.4g} ± {error:.2g}"

    log_z, se = pne.evidence(idata)
    exact_se = weights.std() / weights.mean() / np.sqrt(len(weights))
    check("log Z", log_z, np.log(weights.mean()), min(se, LARGEST_EVIDENCE_ERROR), exact_se)

    prior = {name: values[..., weights > 0] for name, values in prior.items()}
    shares = weights[weights > 0] / weights.sum()
    plain = moments(prior, dict.fromkeys(prior, 0))
    centres = {name: plain[name] @ shares for name in prior}
    ours = moments(draws, centres)
    effective = effective_draws(idata, ours).clip(lower=FEWEST_EFFECTIVE_DRAWS)
    for name, values in moments(prior, centres).items():
        exact = values @ shares
        squares = (values - exact) ** 2
        errors = np.sqrt([squares @ shares / effective[name], squares @ shares**2])
        check(name, ours[name].mean(), exact, *errors)
    return found


def recurring_misses(number, settings, seed):
    """Describe each setting of a structure that misses in the same way under two seeds."""
    structure, reports = Structure(number), []
    usable = {index: s for index in range(settings) if (s := structure.setting(index))}
    if not usable:
        pytest.skip("its statements contradict each other, or are too rare for brute force")
    for index, setting in usable.items():
        try:
            first = misses(setting, [seed, number, index, 0])
            again = first and misses(setting, [seed, number, index, 1])
        except Exception as error:
            error.add_note(f"Setting {index}:\n{setting.source}")
            raise
        if recurring := {name: (first[name], again[name]) for name in first if name in again}:
            reports.append(f"Setting {index}: {recurring}\n{setting.source}")
    return reports


@pytest.mark.parametrize("number", QUICK)
def test_a_few_random_models(number, seed):
    assert not (reports := recurring_misses(number, 4, seed)), "\n\n".join(reports)


@pytest.mark.slow
@pytest.mark.parametrize("number", MANY)
def test_many_random_models(number, seed, request):
    if number == 9:
        reason = "a discrepancy with a false minimum gets one feasible setting refused"
        request.applymarker(pytest.mark.xfail(reason=reason))
    assert not (reports := recurring_misses(number, 20, seed)), "\n\n".join(reports)
