"""Running every member of an ensemble forward, in compiled code on all cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from threadpoolctl import threadpool_limits

from pymc_nonempirical.ecosystem.analysis.actions import Action
from pymc_nonempirical.ecosystem.analysis.scenarios import GONE, RUNNING, course_of
from pymc_nonempirical.ecosystem.building.dynamics import Dynamics, Gompertz
from pymc_nonempirical.ecosystem.building.ensemble import for_each_member, symbolic_member
from pymc_nonempirical.native import CompiledOp, cache_key, subroutine

MEMBERS_PER_TASK = 100  # enough to hide the cost of handing a task to a thread


class Runs(NamedTuple):
    """Of all members. One that has stopped keeps the abundances that it had then."""

    #: Log abundances (member, time, species), which are -inf for an absent species.
    logs: np.ndarray
    #: (member, time): whether it has exploded, or the solver has given up.
    stopped: np.ndarray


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
                # A failed solve is NaN throughout, so bisect for how many times it can reach.
                reached, failed, count = 0, len(times) + 1, len(times)
                while failed - reached > 1:
                    path = solve(starts[member], times[:count], 0.0, parameters[member])
                    if np.isnan(path[0, 0]):
                        failed = count
                    else:
                        reached = count
                        for t, i in np.ndindex(path.shape):
                            paths[member, t, i] = path[t, i]
                    count = (reached + failed) // 2
                for t in range(reached, len(times)):
                    for i in range(starts.shape[1]):
                        paths[member, t, i] = paths[member, t - 1, i] if t else starts[member, i]
                    paths[member, t, RUNNING] = 0.0
            return paths

        return solve_each, cache_key(key)


def run_members(
    dynamics: Dynamics,
    members: dict[str, np.ndarray],
    log_start: np.ndarray,
    actions: Sequence[Action],
    times: np.ndarray,
    floor: np.ndarray,
    cores: int,
) -> Runs:
    """Run each member under some actions."""
    (count, size), one = log_start.shape, symbolic_member(members)
    start = pt.tensor(shape=(size,))
    course = course_of(dynamics, one, start, actions, times, floor)
    node = course.states.owner
    parts = pt.concatenate([course.origin, node.inputs[0], node.inputs[-1]])
    packed = for_each_member([*one.values(), start], parts)(*members.values(), log_start)
    origin, states, parameters = np.split(packed, [size, size + node.inputs[0].type.shape[0]], 1)
    solve = SolveEach(node.op)
    runs = Runs(np.empty((count, len(times), size)), np.empty((count, len(times)), bool))
    # A Gompertz abundance may fall that far by itself, and is absent only where it was emptied.
    is_gompertz = isinstance(dynamics, Gompertz)

    def task(first: int) -> None:
        part, storage = slice(first, first + MEMBERS_PER_TASK), [[np.empty(0)]]
        solve.perform(None, [states[part], times, parameters[part]], storage)
        changes, stopped = storage[0][0][..., :size], storage[0][0][..., RUNNING] < 0.5
        is_absent = (changes < GONE / 2) & (stopped[..., None] if is_gompertz else True)
        runs.logs[part] = np.where(is_absent, -np.inf, origin[part, None] + changes)
        runs.stopped[part] = stopped

    with threadpool_limits(1, "blas"), ThreadPoolExecutor(cores) as pool:
        list(pool.map(task, range(0, count, MEMBERS_PER_TASK)))
    if is_gompertz:
        _check_none_emptied(runs.logs[:, -1], dynamics.network.species)
    return runs


def _check_none_emptied(logs: np.ndarray, species: Sequence[str]) -> None:
    for name, count in zip(species, np.isneginf(logs).sum(axis=0), strict=True):
        if count:
            raise ValueError(
                f"The scenario leaves no {name!r} in {count:,} of {len(logs):,} members, and under "
                "Gompertz dynamics no species can be absent. Remove a share with `Pulse` in place "
                "of a number, or bound `abundance` from below."
            )
