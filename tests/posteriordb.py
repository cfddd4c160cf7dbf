"""The posteriors of stan-dev/posteriordb (BSD-3) for which we hold reference moments.

Data and references are read on first use, so a test must ask for the `shared` fixture.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pymc as pm
from scipy import special, stats

from tests.quadrature import LazyProblem, answer, nodes, powers

FOLDER = Path(__file__).parents[2] / "shared" / "data" / "posteriordb"
JITTER = 1e-10
POSTERIORS = {}


def read(name):
    return json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8"))


def data_of(name):
    return {key: np.array(value) for key, value in read(f"{name}.data").items()}


def reference(posterior):
    """Gather the elements of each variable. posteriordb gives no evidence."""
    stored = read(f"{posterior}.reference")
    names = np.array([name.partition("[")[0] for name in stored["names"]])
    table = np.array([stored["mean"], stored["sd"], stored["kurtosis"] or [np.nan] * len(names)])
    return None, {str(name): table[:, names == name].squeeze() for name in dict.fromkeys(names)}


def posterior(name):
    def register(build):
        POSTERIORS[build.__name__] = LazyProblem(build, partial(reference, name))
        return build

    return register


@posterior("kidiq-kidscore_interaction")
def kidiq():
    data = data_of("kidiq")
    school, iq = data["mom_hs"], data["mom_iq"]
    # Stan's prior is flat. This one is over 60 times as wide as the posterior.
    beta = pm.Normal("beta", 0, 1000, shape=4)
    mean = np.column_stack([np.ones(len(iq)), school, iq, school * iq]) @ beta
    pm.Normal("kid_score", mean, pm.HalfCauchy("sigma", 2.5), observed=data["kid_score"])


@posterior("gp_pois_regr-gp_pois_regr")
def gp_pois_regr():
    data = data_of("gp_pois_regr")
    rho, alpha = pm.Gamma("rho", 25, 4), pm.HalfNormal("alpha", 2)
    process = pm.gp.Latent(cov_func=alpha**2 * pm.gp.cov.ExpQuad(1, rho))
    f = process.prior("f", data["x"][:, None].astype(float), jitter=JITTER)
    pm.Poisson("k", pm.math.exp(f), observed=data["k"])


def gp_pois_regr_answer(draws=1000):
    """Integrate rho and alpha by quadrature, and f by importance sampling at each node.

    The proposal is the posterior of f under a normal stand-in for the Poisson likelihood.
    """
    data, rng = data_of("gp_pois_regr"), np.random.default_rng(0)
    counts, squared = data["k"], np.subtract.outer(data["x"], data["x"]) ** 2
    centre, noise = np.log(counts), np.diag(1 / counts)
    stand_in = stats.norm(centre, counts**-0.5)
    totals = dict.fromkeys(["rho", "alpha", "f"], 0)
    for rho, across in zip(*nodes(2, 10, panels=4), strict=True):
        for alpha, up in zip(*nodes(0.5, 10, panels=4), strict=True):
            kernel = alpha**2 * np.exp(-squared / (2 * rho**2)) + JITTER * np.eye(len(counts))
            gain = np.linalg.solve(kernel + noise, kernel).T
            f = rng.multivariate_normal(gain @ centre, gain @ noise, draws)
            poisson = counts * f - np.exp(f) - special.gammaln(counts + 1)
            weights = np.exp((poisson - stand_in.logpdf(f)).sum(axis=1)) * across * up / draws
            weights *= stats.multivariate_normal.pdf(centre, cov=kernel + noise)
            weights *= stats.gamma.pdf(rho, 25, scale=1 / 4) * stats.halfnorm.pdf(alpha, scale=2)
            totals["rho"] += powers(rho, weights)
            totals["alpha"] += powers(alpha, weights)
            totals["f"] += powers(f, weights[:, None], axis=0)
    return answer(**totals)


def _basis_process(data, suffix):
    """A Gaussian process as a sum of basis functions, weighted by its spectral density."""
    sd = pm.HalfStudentT(f"sdgp_{suffix}", nu=3, sigma=36)
    length = pm.InverseGamma(f"lscale_{suffix}", 1.124909, 0.0177)
    frequencies = data[f"slambda_{suffix}"].ravel()
    z = pm.Normal(f"zgp_{suffix}", shape=len(frequencies))
    # The root is taken by hand, as its gradient is NaN where the density underflows.
    height = sd * pm.math.sqrt(np.sqrt(2 * np.pi) * length)
    return data[f"Xgp_{suffix}"] @ (height * pm.math.exp(-((length * frequencies) ** 2) / 4) * z)


@posterior("mcycle_gp-accel_gp")
def mcycle_gp():
    data = data_of("mcycle_gp")
    mean = pm.StudentT("Intercept", nu=3, mu=-13, sigma=36) + _basis_process(data, "1")
    log_sd = pm.StudentT("Intercept_sigma", nu=3, mu=0, sigma=10) + _basis_process(data, "sigma_1")
    pm.Normal("Y", mean, pm.math.exp(log_sd), observed=data["Y"])
