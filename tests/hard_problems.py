"""Models in which annealing from the prior can lose the region that holds the answer.

Each model follows the function that finds its answer without SMC.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

import pymc_nonempirical as pne
from tests import posteriordb
from tests.problems import C, normal, standard_errors
from tests.quadrature import LazyProblem, answer, integrals, nodes, normal_powers, powers, product

HARD = {}
# Default settings are not always enough for these two; see the limits in the page on the method.
BEYOND_DEFAULTS = ("corner_mode", "helix")
FAR = 12  # standard deviations, beyond which a normal density adds nothing
CONFIDENCE = 0.999
MEAN_LIMIT, SD_LIMIT, LOG_Z_LIMIT = 0.1, 0.08, 0.25
DRAWS = 4000


def misses(idata, problem, log_z=None):
    """Return the worst errors, each over its limit: a run is right if none is above 1.

    Heavy tails widen the limit on an sd to four standard errors of 4,000 independent draws. For a
    mean those are always within the limit. Pass ``log_z`` for another sampler's result.
    """
    errors, ratios = standard_errors(idata, problem.moments)
    known = getattr(problem, "kurtosis", {})
    shapes = {name: idata.posterior[name].shape[2:] for name in problem.moments}
    kurtosis = [np.broadcast_to(known.get(name, np.nan), shapes[name]).ravel() for name in shapes]
    sd_limits = np.fmax(SD_LIMIT, 4 * np.sqrt((np.concatenate(kurtosis) - 1) / (4 * DRAWS)))
    found = {"mean": errors / MEAN_LIMIT, "sd": (ratios - 1) / sd_limits}
    if problem.log_z is not None:
        log_z = pne.evidence(idata).log_z if log_z is None else log_z
        found["log_z"] = (log_z - problem.log_z) / LOG_Z_LIMIT
    # NaN would slip through `max` and `>`.
    worst = {name: np.abs(values).max() for name, values in found.items()}
    return {name: np.inf if np.isnan(value) else float(value) for name, value in worst.items()}


def hard(solve):
    def register(build):
        HARD[build.__name__] = LazyProblem(build, solve)
        return build

    return register


def log_normal(x, mean, sd):
    return pm.logp(pm.Normal.dist(mean, sd), x)


# Alternatives.


def _favoured_branch():
    density = lambda x: normal.pdf(x) * normal.pdf(5.5, x, 0.3)
    return answer(x=integrals(density, -FAR, 0) + integrals(density, 4.5, FAR))


@hard(_favoured_branch)
def favoured_branch():
    x = pm.Normal("x")
    C("either", (x > 4.5) | (x < 0))
    pm.Normal("y", x, 0.3, observed=5.5)


def _two_rare_branches():
    x_above, x_below = integrals(normal.pdf, 6, FAR), integrals(normal.pdf, -FAR, 6)
    k = np.arange(5)
    c_all = np.exp(2.0 * k**2)
    c_above = c_all * normal.sf(11 / 2 - 2 * k)
    return answer(x=x_above + x_below * c_above[0], c=c_above + (c_all - c_above) * x_above[0])


@hard(_two_rare_branches)
def two_rare_branches():
    C("either", (pm.Normal("x") > 6) | (pm.LogNormal("c", 0, 2) > np.exp(11)))


def _any_of_a_hundred():
    first = np.arange(100) == 0
    density = lambda x: normal.pdf(x) * np.where(first, normal.pdf(4.3 - x), 1)
    below, above = integrals(density, -FAR, 5), integrals(density, 5, FAR)
    total = below[0] + above[0]
    log_below = np.log1p(-above[0] / total)
    another_above = -np.expm1(log_below.sum() - log_below)
    return answer(x=(above + below * another_above) / total * total.prod())


@hard(_any_of_a_hundred)
def any_of_a_hundred():
    """The observation gives the first element half of the mass."""
    x = pm.Normal("x", shape=100)
    C("some", (x > 5).any())
    pm.Normal("y", x[0], 1, observed=4.3)


def _nonlinear_branch():
    # With x = (s + t, s - t) / sqrt(2), the branches are s < 0 and t^2 < s^2 - 24.
    unit, across = nodes(-1, 1, panels=10)
    total = 0
    for low, high in [(-FAR, 0), (24**0.5, FAR)]:
        s, along = (column[:, None] for column in nodes(low, high))
        reach = FAR if low < 0 else np.sqrt(s**2 - 24)
        density = normal.pdf(s) * normal.pdf(reach * unit) * normal.pdf(7, 2**0.5 * s, 1.3)
        total += powers((s + reach * unit) / 2**0.5, along * reach * across * density)
    return answer(x=total)


@hard(_nonlinear_branch)
def nonlinear_branch():
    """The branches overlap where both elements are negative."""
    x = pm.Normal("x", shape=2)
    C("either", (x[0] * x[1] > 12) | (x.sum() < 0))
    pm.Normal("y", x.sum(), 1.3, observed=7.0)


# Doubted statements.


def _doubted(*limits):
    """Return the powers of a standard normal that is said to exceed each of some rising limits."""
    edges = [-FAR, *limits, FAR]
    weight = lambda held: CONFIDENCE**held * (1 - CONFIDENCE) ** (len(limits) - held)
    return sum(weight(k) * integrals(normal.pdf, *edges[k : k + 2]) for k in range(len(edges) - 1))


def _doubted_along(directions, limits):
    """Along orthonormal directions the posterior is a product, so cumulants add."""
    along = product(np.column_stack([_doubted(limit) for limit in limits]))
    log_z, moments = answer(along=along)
    mean, sd, kurtosis = moments["along"]
    variance = 1 + (sd**2 - 1) @ directions**2
    excess = ((kurtosis - 3) * sd**4) @ directions**4 / variance**2
    return log_z, moments | {"x": (mean @ directions, np.sqrt(variance), 3 + excess)}


DIAGONAL = np.ones((1, 3)) / 3**0.5


@hard(lambda: _doubted_along(DIAGONAL, [3.5]))
def doubted_sum():
    along = pm.Deterministic("along", DIAGONAL @ pm.Normal("x", shape=3))
    C("high", along[0] > 3.5, confidence=CONFIDENCE)


NESTED_LIMITS = (5.5, 5.55, 5.6)


@hard(lambda: answer(x=_doubted(*NESTED_LIMITS)))
def nested_doubts():
    x = pm.Normal("x")
    for index, limit in enumerate(NESTED_LIMITS):
        C(f"high{index}", x > limit, confidence=CONFIDENCE)


ROTATION = np.linalg.qr(np.random.default_rng(20).normal(size=(20, 20))).Q
ROTATED_LIMITS = np.linspace(2.2, 4, 20)


@hard(lambda: _doubted_along(ROTATION, ROTATED_LIMITS))
def twenty_doubts():
    """The statements hold in from 93% down to 3% of the posterior."""
    along = pm.Deterministic("along", ROTATION @ pm.Normal("x", shape=20))
    for index, limit in enumerate(ROTATED_LIMITS):
        C(f"high{index}", along[index] > limit, confidence=CONFIDENCE)


# Several modes. Each mode of a mixture is (weight, centre, sd).

SECOND_MODE = (0.8, np.zeros(15), 0.5), (0.2, np.r_[3.0, 3, np.zeros(13)], 0.25)
SPIKE = (1.0, np.zeros(10), 0.1), (100.0, np.zeros(10), 0.01)
CORNER_MODE = (1.0, np.full(6, 0.35), 0.1), (30.0, np.array([0.9, 0.1, 0.85, 0.8, 0.15, 0.9]), 0.02)


def _mixture(prior, modes):
    def part(weight, centre, sd):
        density = lambda x: prior.pdf(x) * normal.pdf(x, centre, sd)
        return weight * product(integrals(density, *prior.support()))

    return answer(x=sum(part(*mode) for mode in modes))


def _observe_mixture(x, modes):
    terms = [np.log(weight) + log_normal(x, centre, sd).sum() for weight, centre, sd in modes]
    pm.Potential("fit", pt.logaddexp(*terms))


@hard(lambda: _mixture(stats.uniform(-5, 10), SECOND_MODE))
def second_mode():
    _observe_mixture(pm.Uniform("x", -5, 5, shape=15), SECOND_MODE)


@hard(lambda: _mixture(stats.uniform(-0.5, 1), SPIKE))
def spike():
    _observe_mixture(pm.Uniform("x", -0.5, 0.5, shape=10), SPIKE)


@hard(lambda: _mixture(stats.beta(2, 2), CORNER_MODE))
def corner_mode():
    """A narrow mode, where the bounded prior is thin, holds a third of the mass."""
    _observe_mixture(pm.Beta("x", 2, 2, shape=6), CORNER_MODE)


def _log_gamma():
    skewed = lambda x, centre: stats.loggamma.pdf(x, 1, centre, 1 / 30)
    bell = lambda x, centre: normal.pdf(x, centre, 1 / 30)

    def density(x):
        pairs = [(shape(x, 1 / 3) + shape(x, 2 / 3)) / 2 for shape in (skewed, bell)]
        return np.hstack(pairs + 4 * [skewed(x, 2 / 3)] + 4 * [bell(x, 2 / 3)])

    return answer(x=product(integrals(density, 0, 1)))


@hard(_log_gamma)
def log_gamma():
    x = pm.Uniform("x", 0, 1, shape=10)
    skewed = lambda x, centre: np.log(30) + 30 * (x - centre) - pt.exp(30 * (x - centre))
    bell = lambda x, centre: log_normal(x, centre, 1 / 30)
    pair = lambda shape, x: pt.logaddexp(shape(x, 1 / 3), shape(x, 2 / 3)) - np.log(2)
    single = skewed(x[2:6], 2 / 3).sum() + bell(x[6:], 2 / 3).sum()
    pm.Potential("fit", pair(skewed, x[0]) + pair(bell, x[1]) + single)


def _egg_box():
    x, weights = nodes(0, 10 * np.pi)
    likelihood = np.exp((2 + np.outer(np.cos(x / 2), np.cos(x / 2))) ** 5)
    return answer(x=powers(x, weights * (likelihood @ weights)) / (10 * np.pi) ** 2)


@hard(_egg_box)
def egg_box():
    x = pm.Uniform("x", 0, 10 * np.pi, shape=2)
    pm.Potential("fit", (2 + pt.cos(x[0] / 2) * pt.cos(x[1] / 2)) ** 5)


SHELL_CENTRE = np.r_[3.5, np.zeros(9)]


def _shells():
    # The box is five widths beyond the shells, so it cuts off nothing that matters.
    d, c = len(SHELL_CENTRE), SHELL_CENTRE
    area = 2 * np.pi ** (d / 2) / special.gamma(d / 2)
    radial = integrals(lambda r: area * r ** (d - 1) * normal.pdf(r, 2, 0.1), 0, 4)
    second, fourth = radial[[2, 4]] / radial[0] * [1 / d, 3 / (d * (d + 2))]
    variance = second + c**2
    kurtosis = (fourth + 6 * second * c**2 + c**4) / variance**2
    return np.log(2 * radial[0] / 12**d), {"x": (np.zeros(d), np.sqrt(variance), kurtosis)}


@hard(_shells)
def gaussian_shells():
    x = pm.Uniform("x", -6, 6, shape=len(SHELL_CENTRE))
    shell = lambda centre: log_normal(pt.sqrt(((x - centre) ** 2).sum()), 2, 0.1)
    pm.Potential("fit", pt.logaddexp(shell(SHELL_CENTRE), shell(-SHELL_CENTRE)))


# Ridges and funnels.


def _funnel():
    v, weights = nodes(-30, 10)
    unit, across = nodes(-1, 1, panels=10)
    sd = np.exp(v / 2)[:, None]
    reach = np.minimum(0.01, FAR * sd)
    inside = powers(reach * unit, reach * across * normal.pdf(reach * unit, 0, sd), axis=1)
    weights = weights * normal.pdf(v, 0, 3) * inside[0] ** 8
    return answer(v=powers(v, weights * inside[0]), x=inside @ weights)


@hard(_funnel)
def funnel_neck():
    x = pm.Normal("x", 0, pt.exp(pm.Normal("v", 0, 3) / 2), shape=9)
    C("narrow", abs(x) < 0.01)


HARD["gp_pois_regr"] = LazyProblem(posteriordb.gp_pois_regr, posteriordb.gp_pois_regr_answer)

DRUG_BOUNDS = np.array([[-2.0, -4, -4, -4, 0, -4], [2, 1, 1, 1, 5, 0]])
DRUG_TIMES = np.array([0.25, 0.5, 1, 2, 3, 5, 7, 9, 12, 18, 24])
DRUG_LOG_LEVELS = np.array(
    [1.0495, 1.4379, 1.6707, 1.3403, 0.8931, 0.4727, 0.3217, 0.1148, -0.2848, -0.8037, -1.2021]
)


def _drug():
    # Not computed here: the project's reference figures, from importance sampling with an
    # effective size of 950,000. They include no kurtosis.
    mean = np.array([0.276, -0.989, -0.490, -1.310, 2.099, -2.526])
    sd = np.array([0.472, 0.466, 0.615, 0.326, 0.463, 0.328])
    return -1.644, {"x": (mean, sd, np.nan)}


@hard(_drug)
def two_compartments():
    """A drug taken by mouth; x holds the logarithms of its parameters."""
    x = pm.Uniform("x", *DRUG_BOUNDS)
    ka, k, k12, k21, volume, sigma = (pt.exp(x[i]) for i in range(6))
    total = k + k12 + k21
    a = (total + pt.sqrt(total**2 - 4 * k * k21)) / 2
    b = k * k21 / a
    term = lambda u, v, w: (k21 - u) * pt.exp(-u * DRUG_TIMES) / ((v - u) * (w - u))
    level = 100 * ka / volume * (term(a, b, ka) + term(b, a, ka) + term(ka, a, b))
    pm.Normal("y", pt.log(level), sigma, observed=DRUG_LOG_LEVELS)


def _rosenbrock():
    # Each coordinate meets only its neighbours: integrate along the chain from both ends.
    x, weights = nodes(-5, 5)
    weights = weights / 10
    link = np.exp(-((1 - x[:, None]) ** 2) - 100 * (x - x[:, None] ** 2) ** 2)
    before, after = [np.ones(len(x))], [np.ones(len(x))]
    for _ in range(9):
        before.append((before[-1] * weights) @ link)
        after.insert(0, link @ (after[0] * weights))
    return answer(x=powers(x, weights * np.array(before) * np.array(after), axis=1))


@hard(_rosenbrock)
def rosenbrock():
    x = pm.Uniform("x", -5, 5, shape=10)
    pm.Potential("fit", -((1 - x[:-1]) ** 2 + 100 * (x[1:] - x[:-1] ** 2) ** 2).sum())


def _hyperbola():
    # Given a, b is a conjugate normal.
    a, weights = nodes(-FAR * 2, FAR * 2, panels=400)
    spread = np.hypot(2 * a, 0.02)
    weights = weights * normal.pdf(a, 1, 2) * normal.pdf(2, 0.5 * a, spread)
    given = normal_powers(0.5 + 4 * a * (2 - 0.5 * a) / spread**2, 2 * 0.02 / spread)
    return answer(a=powers(a, weights), b=given @ weights)


@hard(_hyperbola)
def hyperbola():
    """Only a product is measured, which leaves two thin, curved ridges of unequal mass."""
    pm.Normal("y", pm.Normal("a", 1, 2) * pm.Normal("b", 0.5, 2), 0.02, observed=2.0)


SIGHTINGS = np.array([0.0, 1, 2, 3, 4, 5.02, 6, 7])
SEEN = np.sin(7.3 * SIGHTINGS + 1)


def _aliased_frequency():
    (rate, along), (phase, across) = nodes(0, 30, panels=600), nodes(0, 2 * np.pi, panels=40)
    waves = (np.sin(rate[:, None] * time + phase) for time in SIGHTINGS)
    density = np.exp(sum(map(normal.logpdf, SEEN, waves, [0.1] * len(SEEN), strict=True)))
    density *= np.outer(along, across) / (60 * np.pi)
    return answer(rate=powers(rate, density.sum(axis=1)), phase=powers(phase, density.sum(axis=0)))


@hard(_aliased_frequency)
def aliased_frequency():
    """Nearly regular sightings of a wave leave many narrow modes, of slightly unequal mass."""
    rate, phase = pm.Uniform("rate", 0, 30), pm.Uniform("phase", 0, 2 * np.pi)
    pm.Normal("y", pt.sin(rate * SIGHTINGS + phase), 0.1, observed=SEEN)


def _distant_datum():
    x, weights = nodes(-600, 600, panels=3000)
    return answer(x=powers(x, weights * stats.t.pdf(x, 4) * stats.t.pdf(60, 4, x, 0.8)))


@hard(_distant_datum)
def distant_datum():
    """Either the prior or the datum is wrong, and no prior draw comes near the second mode."""
    pm.StudentT("y", 4, mu=pm.StudentT("x", 4), sigma=0.8, observed=60.0)


HELIX_RATES, HELIX_PHASES = np.array([3.0, 3, 5, 5]), np.array([0, 0.5, 0, 0.5]) * np.pi


def _helix():
    # Given t, each element of x is a conjugate normal.
    t, weights = nodes(-8, 8)
    curve, noise = np.sin(HELIX_RATES * t[:, None] + HELIX_PHASES), 0.03**2 * np.exp(t[:, None])
    weights = weights * normal.pdf(t) * normal.pdf(curve, 0, np.sqrt(1 + noise)).prod(axis=1)
    given = normal_powers(curve / (1 + noise), np.sqrt(noise / (1 + noise)))
    return answer(t=powers(t, weights), x=weights @ given)


@hard(_helix)
def helix():
    """A thin tube that winds several times round the origin, and widens as it goes."""
    t, x = pm.Normal("t"), pm.Normal("x", shape=4)
    gap = x - pt.sin(HELIX_RATES * t + HELIX_PHASES)
    pm.Normal("y", gap, 0.03 * pt.exp(t / 2), observed=np.zeros(4))
