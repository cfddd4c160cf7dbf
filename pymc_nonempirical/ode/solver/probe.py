"""A small disturbance that rides along with a solve whose gradient is wanted.

Steps that suit the solution need not suit its derivatives: a state that rests at an equilibrium
allows steps of any length, though a disturbance of it would move. So the steps must suit this one.
"""

import numpy as np

from pymc_nonempirical.native.calls import add_multiple
from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.ode.solver.calling import call_lowered
from pymc_nonempirical.ode.solver.steps import solve_linear
from pymc_nonempirical.ode.solver.tableaus import (
    CHANGE,
    COUPLING,
    ERROR,
    GAMMA,
    IMPLICIT,
    SPREAD,
    STAGES,
    WIDTH,
)
from pymc_nonempirical.ode.solver.workspace import (
    ATOL,
    INSIDE,
    NEXT_PROBE,
    PROBE,
    SLOPE,
    SPARE,
    WEIGHT,
    WORK,
    Solver,
    Y,
)

# The probe may err by this many times the solution's relative tolerance.
SLACK = 10
# A probe that has grown by this factor would overflow before an unstable rest came to an end.
RUNAWAY = 1e12
# The relative increment of a difference quotient.
INCREMENT = 1e-7
_GOLDEN = (np.sqrt(5) - 1) / 2


@subroutine
def seed_probe(solver: Solver) -> None:
    """Disturb each state by about its own size, and no two alike."""
    rows = solver.rows
    for m in range(rows.shape[1]):
        size = abs(rows[Y, m]) + rows[ATOL, m] / solver.progress[0].rtol
        rows[PROBE, m] = size * (0.5 + (m * _GOLDEN) % 1 / 2)


@subroutine
def probe_error(solver: Solver, method: int, t: float, step: float) -> float:
    """Repeat the last step for the probe, under the Jacobian at its start. Return the error."""
    rows, rtol, size = solver.rows, solver.progress[0].rtol, solver.rows.shape[1]
    sums, point, work, stage = solver.sums[size:], rows[INSIDE], rows[WORK], rows[SPARE]
    sums.fill(0.0)
    for i in range(STAGES[method]):
        reach = 0.0
        for m in range(size):
            point[m] = rows[PROBE, m] + sums[m, i]
            reach = max(reach, abs(point[m]) * rows[WEIGHT, m] * rtol)
        if method == IMPLICIT:
            # With W = shift - J, the solution of W k = J x + c is W^-1 (shift x + c) - x.
            for m in range(size):
                work[m] = (point[m] / GAMMA + sums[m, COUPLING + i]) / step
            solve_linear(solver, work, stage)
            for m in range(size):
                stage[m] -= point[m]
        else:
            increment = INCREMENT / max(reach, INCREMENT)
            for m in range(size):
                work[m] = rows[Y, m] + increment * point[m]
            call_lowered(solver.system[0].slope, stage, t, work, solver.context)
            for m in range(size):
                stage[m] = (stage[m] - rows[SLOPE, m]) * (step / increment)
        for m in range(size):
            add_multiple(sums[m], stage[m], SPREAD[method, i], WIDTH)
    squares, growth = 0.0, 0.0
    for m in range(size):
        after = rows[NEXT_PROBE, m] = rows[PROBE, m] + sums[m, CHANGE]
        scale = 1 / rows[WEIGHT, m] + rtol * max(abs(rows[PROBE, m]), abs(after))
        squares += (sums[m, ERROR] / scale) ** 2
        growth = max(growth, abs(rows[PROBE, m]) * rows[WEIGHT, m] * rtol)
    if growth > RUNAWAY or np.isnan(squares):
        rows[NEXT_PROBE].fill(0.0)
        return 0.0
    return np.sqrt(squares / size) / SLACK
