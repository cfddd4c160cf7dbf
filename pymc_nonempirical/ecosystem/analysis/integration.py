"""Running every member of an ensemble forward, in compiled code on all cores."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_nonempirical import ode
from pymc_nonempirical.ecosystem.building.dynamics import Dynamics
from pymc_nonempirical.ecosystem.building.ensemble import for_each_member, symbolic_member
from pymc_nonempirical.ecosystem.building.trajectories import TOLERANCE
from pymc_nonempirical.native import CompiledOp, cache_key, subroutine

# Of the change in log abundance, which does not depend on the unit of abundance.
RELATIVE_TOLERANCE = 1e-8


class SolveEach(CompiledOp):
    """A solve for each row of the initial states and of the parameters."""

    __props__ = ("solve",)
    public_name = "pne.ecosystem.forecast"

    def __init__(self, solve: CompiledOp) -> None:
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
    """Advances log abundances. One that falls below its floor is -inf from then on.

    The solver follows their distance from each member's ``origin``, so that its error is the same
    however large they are.
    """

    def __init__(
        self, dynamics: Dynamics, members: dict[str, np.ndarray], origin: np.ndarray
    ) -> None:
        one = symbolic_member(members)
        start, base, held, floor = (pt.tensor(shape=dynamics.scale.shape) for _ in range(4))

        def slope(t: Any, y: Any) -> Any:
            gone = y < floor
            rates = dynamics.rates_at_log(pt.switch(gone, -np.inf, base + y), one)
            # Sinking on keeps the solver from stepping back over the floor.
            return pt.switch(held > 0, 0.0, pt.switch(gone, -1.0, rates))

        node = ode.solve(slope, start, [1.0], rtol=RELATIVE_TOLERANCE, atol=TOLERANCE).owner
        self._members, self._origin = members, np.where(np.isfinite(origin), origin, 0.0)
        self._pack = for_each_member([*one.values(), base, held, floor], node.inputs[-1])
        self._solve = SolveEach(node.op)

    def starting_from(
        self, logs: np.ndarray, held: np.ndarray, floor: np.ndarray
    ) -> Callable[[slice, np.ndarray], np.ndarray]:
        """Return a function of some members and of times from 0, which releases the GIL.

        It gives log abundances (member, time, species). NaN follows a failure.
        """
        origin, absent = self._origin, np.isneginf(logs) | (logs < floor)
        # The solver needs finite states, so an absent species is held under a floor of infinity.
        starts, floors = (
            np.where(absent, 0, logs - origin),
            np.where(absent, np.inf, floor - origin),
        )
        fixed = (held | absent).astype(float)
        parameters = self._pack(*self._members.values(), origin, fixed, floors)

        def run(part: slice, times: np.ndarray) -> np.ndarray:
            storage: list[list] = [[None]]
            self._solve.perform(None, [starts[part], times, parameters[part]], storage)
            path = storage[0][0]
            return np.where(path < floors[part, None], -np.inf, origin[part, None] + path)

        return run
