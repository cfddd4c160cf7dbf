"""Diagnostics, plots, prior and sensitivity runs, and every feature, each beside a baseline.

Name any of the parts as arguments; the default is all of them.
"""

import io
from functools import partial
from timeit import Timer

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import optimize, signal
from scipy.integrate import solve_ivp

import pymc_nonempirical as pne
from pymc_nonempirical import features
from tests.benchmarks.contest import ours
from tests.benchmarks.harness import report, run_parts, timed


def high_sum(size, deviations):
    """Standard normals whose sum is this many of its standard deviations above 0."""
    with pm.Model(coords={"step": np.arange(size)}) as model:
        x = pm.Normal("x", dims="step")
        pne.Constraint("high", x.sum(), lower=deviations * size**0.5)
    ours(model, 10, 0, chains=1, max_steps=2)
    return model


def rendered(plot, *args):
    """Draw and save a figure; return its number of panels."""
    figure = plot(*args)
    figure.savefig(io.BytesIO(), format="png", dpi=60)
    plt.close("all")
    return len(figure.axes)


def empty_panels(count):
    return plt.subplots(1, count, figsize=(2 * count, 2))[0]


def results(cases=((3, 4000), (110, 100_000))):
    rows = []
    rendered(empty_panels, 1)
    for size, draws in cases:
        model = high_sum(size, 3.3)
        idata, sampling, megabytes = timed(ours, model, draws // 4, 1)
        dropped = pne.sensitivity(model=model, draws=50, chains=1, random_seed=1)
        measured = [("sample", sampling, megabytes, "", "")]
        peer = timed(lambda data: (az.ess(data), az.rhat(data)), idata).seconds
        measured.append(("diagnose", *timed(pne.diagnose, idata)[1:], "az.ess, az.rhat", peer))
        measured.append(("evidence", *timed(pne.evidence, idata)[1:], "", ""))
        for name, *arguments in [
            ("forecast", idata, "x"),
            ("marginals", idata),
            ("pairs", idata),
            ("margins", idata),
            ("annealing", idata),
            ("sensitivity", dropped),
        ]:
            panels, *cost = timed(rendered, getattr(pne.plots, name), *arguments)
            peer = timed(rendered, empty_panels, panels).seconds
            measured.append((f"plots.{name}", *cost, f"empty panels: {panels}", peer))
        for name, seconds, megabytes, baseline, peer in measured:
            row = {"result": f"{draws:,} x {size}", "call": name, "seconds": seconds}
            row |= {"% of sampling": 100 * seconds / sampling, "MB": megabytes}
            rows.append(row | {"baseline": baseline, "its seconds": peer})
    report("Reading a result, beside the time to sample it", rows)


def reruns(cases=((3, 500), (30, 5000))):
    rows, rng = [], np.random.default_rng(1)
    for size, draws in cases:
        model, options = high_sum(size, 3.3), {"chains": 1, "random_seed": 1}
        prior = timed(pne.sample_constrained_prior, draws, model=model, **options)
        batch = timed(lambda shape: rng.normal(size=shape).sum(axis=1), (100_000, size)).seconds
        rejection = batch / 100_000 * draws / np.exp(pne.evidence(prior.result).log_z)

        bounds = np.array([1, 2, 3.3])
        moved = partial(pne.sensitivity, "high", lower=bounds * size**0.5, model=model, **options)
        moved(draws=50)
        by_hand = [timed(ours, high_sum(size, bound), draws, 1, chains=1) for bound in bounds]
        for name, run, baseline, peer in [
            ("sample_constrained_prior", prior, "rejection in NumPy", rejection),
            (
                "sensitivity, 3 bounds",
                timed(moved, draws=draws),
                "3 runs",
                sum(r.seconds for r in by_hand),
            ),
        ]:
            row = {"draws": f"{draws:,} x {size}", "call": name, "seconds": run.seconds}
            rows.append(row | {"MB": run.megabytes, "baseline": baseline, "its seconds": peer})
    report("Runs built on `sample`; the time of rejection is scaled up from one batch", rows)


def microseconds(function, *arguments):
    """Return the time of one call, from calls that last about 20 ms in all."""
    timer = Timer(lambda: function(*arguments))
    number = 1 + int(0.02 / min(timer.repeat(2, 1)))
    return 1e6 * timer.timeit(number) / number


def compare(name, size, compiled, peer, *arguments):
    compiled(*arguments)
    mine, _, megabytes = timed(microseconds, compiled, *arguments)
    theirs = microseconds(peer, *arguments)
    row = {"feature": name, "size": size, "ours (us)": mine, "peer (us)": theirs}
    return row | {"ratio": theirs / mine, "MB": megabytes}


def prominences(y):
    return np.sort(signal.find_peaks(y, prominence=0)[1]["prominences"])


def upward_crossings(y, t):
    return t[1:][np.diff(np.sign(y - (y.min() + y.max()) / 2)) > 0]


# Each feature of a series y at times t, and the plain way to get it, without the grading.
OF_SERIES = {
    "trend": (features.trend, lambda y, t: np.polyfit(t, y, 1)[0]),
    "increasing": (lambda y, t: features.increasing(y), lambda y, t: np.diff(y).min()),
    "decreasing": (lambda y, t: features.decreasing(y), lambda y, t: np.diff(y).max()),
    "value_at": (lambda y, t: features.value_at(y, t, 3.3), lambda y, t: np.interp(3.3, t, y)),
    "response": (
        lambda y, t: features.response(y, t, 2, 4),
        lambda y, t: np.diff(np.interp([2, 4], t, y)),
    ),
    "sensitivity": (
        lambda y, t: features.sensitivity(y, 1, 2),
        lambda y, t: abs(y / y[0] - 1).max(),
    ),
    "precision": (lambda y, t: features.precision(y, 1, 2), lambda y, t: 1 / abs(y[-1] / y[0] - 1)),
    "settling_time": (
        lambda y, t: features.settling_time(y, t, 0.2),
        lambda y, t: t[abs(y - y[-1]) > 0.2][-1],
    ),
    "recovery_time": (lambda y, t: features.recovery_time(y, t, 1.8), lambda y, t: t[y < 1.8][-1]),
    "period": (features.period, lambda y, t: np.diff(upward_crossings(y, t)).mean()),
    "peaks": (lambda y, t: features.peaks(y, t, 3).height, lambda y, t: prominences(y)[-3:]),
    "has_peaks": (lambda y, t: features.has_peaks(y, 2), lambda y, t: sum(prominences(y) > 0.02)),
    "oscillation": (lambda y, t: features.oscillation(y), lambda y, t: prominences(y)[-3]),
}


def series(lengths=(100, 10_000)):
    rows, inputs = [], pt.dvectors("y", "t")
    for name, (feature, peer) in OF_SERIES.items():
        compiled = pytensor.function(
            inputs, feature(*inputs), on_unused_input="ignore", trust_input=True
        )
        for length in lengths:
            t = np.linspace(0, 10, length)
            rows.append(
                compare(name, length, compiled, peer, 2 + np.exp(-t / 4) * np.sin(4 * t), t)
            )
    report("Features of a series, beside NumPy and SciPy, each called from Python", rows)


def of_equilibria(size):
    """Return each feature of a ring as a function of its push, and the same by NumPy or SciPy."""
    ones, neighbours = np.ones(size), np.arange(size) - 1
    # Bistable cells, each drawn towards its neighbour.
    rhs = lambda t, y, push: push + y - y**3 + 0.1 * (y[neighbours] - y)
    jacobian = lambda y: np.diag(0.9 - 3 * y**2) + 0.1 * np.eye(size)[neighbours]
    abscissa = lambda p: np.linalg.eigvals(jacobian(1 + p)).real.max()
    rest = lambda start, p: solve_ivp(
        rhs, (0, 1e6), start, "LSODA", args=(p,), rtol=1e-6, atol=1e-10
    ).y[:, -1]
    return {
        "equilibrium": (
            lambda p: features.equilibrium(rhs, 2 * ones, (p,)),
            lambda p: optimize.root(lambda y: rhs(0, y, p), 2 * ones, jac=jacobian).x,
        ),
        "jacobian": (lambda p: features.jacobian(rhs, 1 + p, (p,)), lambda p: jacobian(1 + p)),
        "stability, spectral_abscissa": (lambda p: features.stability(rhs, 1 + p, (p,)), abscissa),
        "press_response": (
            lambda p: features.press_response(rhs, 1 + p, ones, (p,)),
            lambda p: np.linalg.solve(jacobian(1 + p), -ones),
        ),
        "bistability": (
            lambda p: features.bistability(rhs, -2 * ones, 2 * ones, (p,), separation=0.1),
            lambda p: abs(rest(-2 * ones, p) - rest(2 * ones, p)).max(),
        ),
    }


def equilibria(sizes=(2, 20)):
    rows = []
    for size in sizes:
        push = pt.tensor(shape=(size,))
        for name, (feature, peer) in of_equilibria(size).items():
            compiled = pytensor.function([push], feature(push), trust_input=True)
            rows.append(compare(name, size, compiled, peer, np.linspace(0, 0.2, size)))
    report("Features of equations, beside NumPy and SciPy with a Jacobian written out", rows)


if __name__ == "__main__":
    run_parts(results, reruns, series, equilibria)
