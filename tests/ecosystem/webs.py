"""Small and generated food webs, and answers for them from NumPy and SciPy alone."""

import numpy as np
from scipy.integrate import solve_ivp

from pymc_nonempirical import ecosystem as eco

SPECIES = ["cat", "rat", "bird", "grass"]
SIGNS = np.array([[-1, 1, 1, 0], [-1, -1, 1, 1], [-1, -1, -1, 1], [0, -1, -1, -1]])


def small_web():
    return eco.Network(SIGNS, SPECIES)


def cascade(size, seed=0):
    """Self-limited species, each eating one or two of those after it: four links a species."""
    rng, signs = np.random.default_rng(seed), -np.eye(size)
    for eater in range(size - 1):
        menu = np.arange(eater + 1, size)
        for food in rng.choice(menu, min(len(menu), 1 + eater % 2), replace=False):
            signs[eater, food], signs[food, eater] = 1, -1
    return eco.Network(signs)


def flat(idata, name):
    values = idata.posterior[name].values
    return values.reshape(-1, values.shape[-1])


def parameters(idata):
    return np.hstack([flat(idata, "growth_rate"), flat(idata, "interaction")])


def prior_draws(signs, count, rng):
    """Return growth rates and interaction matrices from the default priors."""
    return rng.uniform(0, 5, (count, len(signs))), signs * rng.random((count, *signs.shape))


def root(growth, matrices):
    return -np.linalg.solve(matrices, growth[..., None])[..., 0]


def is_stable(jacobians):
    return np.linalg.eigvals(jacobians).real.max(axis=-1) < 0


def coexists(growth, matrices):
    """Say which Lotka-Volterra members are feasible and stable."""
    state = root(growth, matrices)
    passed = (state > 0).all(axis=-1)
    passed[passed] = is_stable(state[passed, :, None] * matrices[passed])
    return passed


def all_coexist(idata, network):
    growth, links = flat(idata, "growth_rate"), flat(idata, "interaction")
    parts = [slice(start, start + 2000) for start in range(0, len(growth), 2000)]
    return all(coexists(growth[part], network.matrix(links[part])).all() for part in parts)


def scipy_path(growth, matrix, start, times, held=(), **options):
    """Return Lotka-Volterra abundances (time, species), or NaN."""
    moving = ~np.isin(np.arange(len(start)), held)
    slope = lambda t, n: moving * n * (growth + matrix @ n)
    options = {"method": "LSODA", "rtol": 1e-10, "atol": 1e-30} | options
    run = solve_ivp(slope, (0, times[-1]), start, t_eval=times, **options)
    return run.y.T if run.success else np.full((len(times), len(start)), np.nan)
