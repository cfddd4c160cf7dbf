"""What a solve knows of its model, and the memory in which it works."""

from typing import NamedTuple

import numpy as np
from numba import carray

from pymc_nonempirical.native.calls import as_pointer
from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.ode.solver.calling import new_context
from pymc_nonempirical.ode.solver.tableaus import DEGREE, MOST_STAGES

#: Describes a model: the addresses of its C functions, which are 0 where it has none, and sizes.
#: In memory it is followed by a flag for each trigger that may fire at the start.
SYSTEM = np.dtype(
    [
        (name, np.intp)
        for name in (
            *("slope", "survey", "prepare", "scratch"),
            # As in `Elimination`; the length of what it writes; an implicit step's relative cost.
            *("linearise", "solve", "factors", "implicit_cost"),
            # The events' triggers, and the jump of the state given a flag for each as `extra`.
            *("when", "then", "triggers"),
        )
    ]
)

#: The addresses of the functions that a gradient needs besides those of a `SYSTEM`. Each "pull"
#: adds to `out` the gradient of a weighted function by time, state and parameters. `bend` is that
#: of the slope's change along `extra`. `switches` is described in `ode.switches`.
DERIVATIVES = np.dtype(
    [
        (name, np.intp)
        for name in (
            *("prepare", "scratch", "pull_slope", "bend", "pull_when", "pull_then"),
            *("pull_switches", "switches", "solve_transposed"),
        )
    ]
)

#: The settings of a solve, and how far it has got.
PROGRESS = np.dtype(
    [
        *((name, np.float64) for name in ("rtol", "max_step", "step")),
        *((name, np.intp) for name in ("max_steps", "steps", "method", "explicit_steps")),
        *((name, np.intp) for name in ("next_trial", "row", "logged", "probing")),
    ]
)

# The rows of `Solver.rows`, each as long as the state. Some names start several.
Y, SLOPE, NEXT_Y, NEXT_SLOPE, ATOL, WEIGHT, PEAK, WORK, SPARE, INSIDE, DRIFT = range(11)
STAGE = DRIFT + 1
POINT = STAGE + MOST_STAGES
POLYNOMIAL = POINT + MOST_STAGES
# The rows of `Solver.triggers`.
EAGER, FIRED, LEFT, RIGHT, TRIAL, EARLIER = range(6)

# The columns of `Solver.log`, which are followed by the state, and for an event by what fired.
KIND, ORIGIN, ELAPSED, LENGTH, SHARE, LATEST, FIRST_ROW, CAUSE, LOGGED_STATE = range(9)
# The kinds of entry besides the two methods' steps. In a gap, time passes and the state stands.
GAP, DOSE, EVENT = range(2, 5)
# The cause of an event that no trigger timed: the jump before it, or the start.
INHERITED = -1


class Solver(NamedTuple):
    """The memory of one solve."""

    system: np.ndarray
    progress: np.ndarray
    context: np.ndarray
    rows: np.ndarray
    #: The same for the solution of `probe`.
    probe: np.ndarray
    #: The slope's derivative by time, and then the factors of the implicit method's matrix.
    factors: np.ndarray
    pivots: np.ndarray
    triggers: np.ndarray
    #: Each step and jump, for as long as there is room.
    log: np.ndarray


@subroutine
def new_solver(table: int, size: int, parameters: np.ndarray, log_length: int) -> Solver:
    """Return the memory for solving the system that is described at an address."""
    described = carray(as_pointer(table), 1, SYSTEM)
    system = described[0]
    triggers = np.empty((EARLIER + 1, system.triggers))
    eager = carray(as_pointer(table + described.itemsize), system.triggers, np.intp)
    for i in range(system.triggers):
        triggers[EAGER, i] = eager[i]
    return Solver(
        described,
        np.empty(1, PROGRESS),
        new_context(size, parameters, system.prepare, system.scratch),
        np.empty((POLYNOMIAL + DEGREE, size)),
        np.empty((POLYNOMIAL + DEGREE, size if log_length else 0)),
        np.empty(system.factors if system.solve else size * (size + 1)),
        np.empty(size, np.intp),
        triggers,
        np.empty((log_length, LOGGED_STATE + size + system.triggers)),
    )


@subroutine
def write_log(solver: Solver, *entry: float) -> None:
    """Note a step or jump that starts from the present state. Give the columns up to the state."""
    progress, size = solver.progress[0], solver.rows.shape[1]
    if progress.logged < len(solver.log):
        line = solver.log[progress.logged]
        for i in range(LOGGED_STATE):
            line[i] = entry[i]
        for i in range(size):
            line[LOGGED_STATE + i] = solver.rows[Y, i]
        for i in range(solver.triggers.shape[1]):
            line[LOGGED_STATE + size + i] = solver.triggers[FIRED, i]
    progress.logged += 1
