"""A disturbed solution that rides along with a solve whose gradient is wanted.

Steps that suit a solution need not suit its derivatives: a state that rests at an equilibrium
allows steps of any length, though a disturbance of it would move. So for as long as any state
rests, the steps must suit this probe too.
"""

import numpy as np

from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.ode.solver.calling import copy, inlined
from pymc_nonempirical.ode.solver.steps import accept_step, find_slope, take_step
from pymc_nonempirical.ode.solver.workspace import ATOL, PEAK, SLOPE, Solver, Y

# The disturbance, as a share of a state's size. The derivatives' relative error is about the
# solver's tolerance divided by this.
DISTURBANCE = 0.03
# The probe's row for the value at which each state rests, or NaN.
_RESTING = PEAK
_GOLDEN = (np.sqrt(5) - 1) / 2


@inlined
def _as_solver(solver: Solver) -> Solver:
    system, progress, context, _, probe, factors, pivots, triggers, log = solver
    return Solver(system, progress, context, probe, probe, factors, pivots, triggers, log)


@inlined
def _disturbance(solver: Solver, m: int) -> float:
    return DISTURBANCE * (abs(solver.rows[Y, m]) + solver.rows[ATOL, m] / solver.progress[0].rtol)


@subroutine
def start_probe(solver: Solver, start: float, stop: float) -> bool:
    """Disturb the states that seem to rest, no two alike. Say whether there are any."""
    rows, probe, found = solver.rows, solver.probe, False
    copy(rows[ATOL], probe[ATOL])
    for m in range(rows.shape[1]):
        probe[Y, m], probe[_RESTING, m] = rows[Y, m], np.nan
        if abs(rows[SLOPE, m]) * (stop - start) < _disturbance(solver, m):
            probe[_RESTING, m], found = rows[Y, m], True
            probe[Y, m] += _disturbance(solver, m) * (1 + (m * _GOLDEN) % 1) / 2
    find_slope(_as_solver(solver), start, probe[Y], probe[SLOPE])
    return found


@subroutine
def step_probe(solver: Solver, method: int, t: float, step: float, latest: float) -> float:
    """Like `take_step`. It must come before the solution's own, whose memory it shares."""
    return take_step(_as_solver(solver), method, t, step, latest)


@subroutine
def keep_probing(solver: Solver) -> bool:
    """Accept the probe's step, and say whether any state still rests."""
    accept_step(solver.probe)
    found = False
    for m in range(solver.rows.shape[1]):
        if abs(solver.rows[Y, m] - solver.probe[_RESTING, m]) < _disturbance(solver, m):
            found = True
        else:
            solver.probe[_RESTING, m] = np.nan
    return found
