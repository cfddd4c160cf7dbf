"""Running every member of an ensemble forward, in compiled code on all cores."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_nonempirical import ode
from pymc_nonempirical.ecosystem.dynamics import Dynamics
from pymc_nonempirical.ecosystem.ensemble import for_each_member, stand_ins
from pymc_nonempirical.ecosystem.trajectories import TOLERANCE
from pymc_nonempirical.ode.compiled_op import CompiledOp, cache_key
from pymc_nonempirical.ode.initial_value import Solve
from pymc_nonempirical.smc.native import subroutine

# The log abundance of an absent species, and the least that counts as present.
ABSENT, LOWEST = -1000.0, -700.0
# Of log abundance. It is small, so that the error does not grow with the unit of abundance.
RELATIVE_TOLERANCE = 1e-8


class SolveEach(CompiledOp):
    """A solve for each row of the initial states and of the parameters."""

    __props__ = ("solve",)
    public_name = "pne.ecosystem.forecast"

    def __init__(self, solve: Solve) -> None:
        self.solve = solve

    def compile(self) -> tuple[Callable, str | None]:
        solve, key = self.solve.compile()

        @subroutine
        def solve_each(starts: Any, times: Any, parameters: Any) -> np.ndarray:
            paths = np.empty((len(starts), len(times), starts.shape[1]))
            for member in range(len(starts)):
                state, now, own = starts[member], 0.0, parameters[member]
                path = solve(state, times, now, own)
                failed = np.isnan(path[0, 0])
                for t in range(len(times)):
                    # A failed solve is NaN throughout, so find how far it gets.
                    row = solve(state, times[t : t + 1], now, own)[0] if failed else path[t]
                    for i in range(len(row)):
                        paths[member, t, i] = row[i]
                    state, now = paths[member, t], times[t]
            return paths

        return solve_each, cache_key(key)


class Integrator:
    """Advances log abundances. One that falls below its floor is absent from then on."""

    def __init__(self, dynamics: Dynamics, members: dict[str, np.ndarray]) -> None:
        one = stand_ins(members)
        start, held, floor = (pt.tensor(shape=dynamics.scale.shape) for _ in range(3))

        def slope(t: Any, y: Any) -> Any:
            gone = y < floor
            rates = dynamics.rates(pt.switch(gone, 0.0, pt.exp(y)), one)
            # Sinking on keeps the solver from stepping back over the floor.
            return pt.switch(held > 0, 0.0, pt.switch(gone, -1.0, rates))

        node = ode.solve(slope, start, [1.0], rtol=RELATIVE_TOLERANCE, atol=TOLERANCE).owner
        self._names = list(one)
        self._pack = for_each_member([*one.values(), held, floor], node.inputs[-1])
        self._solve = SolveEach(node.op)

    def parameters(
        self, members: dict[str, np.ndarray], held: np.ndarray, floor: np.ndarray
    ) -> np.ndarray:
        """Return a row of the solver's parameters for each member."""
        flags = (np.broadcast_to(part, held.shape).astype(float) for part in (held, floor))
        return self._pack(*(members[name] for name in self._names), *flags)

    def run(self, starts: np.ndarray, times: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """Return (member, time, species) from time 0, without the GIL. NaN follows a failure."""
        storage: list[list] = [[None]]
        self._solve.perform(None, [starts, times, parameters], storage)
        return storage[0][0]
