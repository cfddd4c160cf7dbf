"""The two ODE case studies as a SciPy user would write them, at `ode.solve`'s tolerances."""

import numpy as np
import pytensor
import pytensor.tensor as pt
from scipy.integrate import solve_ivp

from examples import adaptation, ecosystem


def integrate(rhs, y0, times, args, method="LSODA"):
    solution = solve_ivp(rhs, (0, times[-1]), y0, method, times, args=args, rtol=1e-6, atol=1e-10)
    return solution.y.T if solution.success else np.full((len(times), len(y0)), np.nan)


def adaptation_output(log_rates, tuned=False):
    """Tuned, it hands the equations Python floats, which are faster than NumPy's scalars."""
    rhs, args = adaptation.reactions, (10**log_rates,)
    if tuned:
        rhs, args = lambda t, y, k: adaptation.reactions(t, y.tolist(), k), (args[0].tolist(),)
    [rest] = integrate(rhs, adaptation.START, [adaptation.SETTLE], args)
    states = integrate(rhs, rest + adaptation.STIMULUS, adaptation.TIMES, args)
    return states[:, 1] + states[:, 8]


def solve(rhs, y0, times, args):
    """A stand-in for `ode.solve` that calls SciPy from Python."""
    inputs = [y0, *args]
    output = pt.TensorType("float64", (len(times), y0.type.shape[0]))

    @pytensor.wrap_py(itypes=[x.type for x in inputs], otypes=[output])
    def simulate(y0, *args):
        return np.ascontiguousarray(integrate(rhs, y0, times, args))

    return simulate(*inputs)


# `pm.sample_smc` can only send its workers a wrapped function that they can import.
@pytensor.wrap_py(itypes=[pt.dvector, pt.dvector, pt.dmatrix], otypes=[pt.dmatrix])
def four_species(y0, *args):
    return np.ascontiguousarray(integrate(ecosystem.lotka_volterra, y0, ecosystem.YEARS, args))
