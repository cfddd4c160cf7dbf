"""Stochastic simulation of a network, as a random tensor."""

from collections.abc import Callable
from functools import cache, reduce
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable

from pymc_nonempirical.biochem.direct_method import Functions, simulate_paths
from pymc_nonempirical.biochem.equations import Equations
from pymc_nonempirical.biochem.formulas import TIME, Formula, number, symbols_in, walk
from pymc_nonempirical.biochem.network import Network, UnsupportedError
from pymc_nonempirical.extending import close, lower_all, publish
from pymc_nonempirical.native import CompiledOp, cache_key, subroutine

# In microseconds, a path of some thousands of reaction events.
PATH_COST = 50


def check_network(equations: Equations) -> None:
    """Refuse a network that is not a Markov jump process with the propensities given."""
    network = equations.network
    refuse = lambda problem: UnsupportedError(
        f"The model cannot be simulated stochastically: {problem}"
    )
    if network.rates:
        raise refuse(f"{next(iter(network.rates))!r} has a rate rule. Write it as reactions.")
    for name, reaction in network.reactions.items():
        if TIME in symbols_in(name, network.rules):
            raise refuse(f"the rate of {name!r} depends on time. Change a parameter by an event.")
        used = symbols_in(("plus", *reaction.changes.values()), network.rules)
        if not used.isdisjoint([TIME, *equations.states]):
            raise refuse(f"the stoichiometry of {name!r} changes.")
        if reaction.is_reversible and not _subtracted(name, network).isdisjoint(reaction.products):
            raise refuse(
                f"{name!r} is reversible, and its net rate is not a propensity. Write one reaction "
                "for each direction, or mark it as irreversible (=> in Antimony)."
            )
    for _, difference in equations.comparisons():
        if _degree_in_time(difference, network) > 1:
            raise refuse("an event's trigger is not linear in time.")


def _subtracted(formula: Formula, network: Network) -> set[str]:
    """Return the symbols that lie behind a minus sign in the numerator of a formula."""
    found: dict[Any, set[str]] = {}
    inside = lambda part: found[part if isinstance(part, str) else id(part)]
    for key, part in walk(formula, network.rules):
        found[key] = (
            inside(network.rules[part])
            if isinstance(part, str) and part in network.rules
            else set()
        )
        if isinstance(part, tuple) and part[0] in ("plus", "times", "minus", "divide"):
            found[key] = set().union(*map(inside, part[1:2] if part[0] == "divide" else part[1:]))
            is_negative = lambda x: (
                x[0] == "minus" and len(x) == 2
                if isinstance(x, tuple)
                else isinstance(x, float) and x < 0
            )
            if part[0] == "minus" or (part[0] == "times" and any(map(is_negative, part[1:]))):
                found[key] |= symbols_in(part[-1] if part[0] == "minus" else part, network.rules)
    return inside(formula)


def _degree_in_time(formula: Formula, network: Network) -> float:
    degrees: dict[Any, float] = {}
    degree = lambda part: degrees[part if isinstance(part, str) else id(part)]
    for key, part in walk(formula, network.rules):
        if not isinstance(part, tuple):
            is_rule = isinstance(part, str) and part in network.rules
            degrees[key] = degree(network.rules[part]) if is_rule else part == TIME
        elif part[0] in ("plus", "minus") or (part[0] == "divide" and not degree(part[2])):
            degrees[key] = max(map(degree, part[1:]), default=0)
        else:
            degrees[key] = sum(map(degree, part[1:])) * (1 if part[0] == "times" else 2)
    return degree(formula)


def check_amounts(equations: Equations, start: np.ndarray) -> None:
    """Raise unless the reacting species start as whole numbers, where their amounts are not NaN."""
    for name, amounts in zip(equations.states, np.moveaxis(start, -1, 0), strict=False):
        is_wrong = (abs(amounts - np.rint(amounts)) > 1e-6 * abs(amounts)) | (amounts < 0)
        if name in equations.flows and np.any(is_wrong):
            raise ValueError(
                f"A stochastic simulation counts molecules, but the amount of {name!r} starts at "
                f"{np.extract(is_wrong, amounts)[0]:g}. Give the model in numbers of molecules."
            )


def simulate(
    equations: Equations,
    start: TensorVariable,
    times: TensorVariable,
    size: int | None,
    max_steps: int,
) -> TensorVariable:
    """Return states on the axes (size, batch, time, state). The first two may be absent."""
    op = Gillespie(_process_of(equations), max_steps)
    op.cost = PATH_COST * (size or 1)
    # The seeds come from PyTensor's generator, so that whoever samples the graph governs them.
    shape, rng = (*tuple(start.shape)[:-1], size or 1, 3), pt.random.shared_rng(seed=None)
    _, seeds = pt.random.uniform(size=shape, rng=rng, return_next_rng=True)
    paths = pt.moveaxis(op.broadcast(start, times, seeds), -3, 0)
    return paths[0] if size is None else paths


class Process(NamedTuple):
    """The programs of `Functions`, and by reaction the states that it changes."""

    programs: tuple
    triggers: int
    size: int
    targets: tuple[tuple[int, ...], ...]


def _process_of(equations: Equations) -> Process:
    reactions = equations.network.reactions

    def propensities(*vectors: Any) -> list:
        rates = [number(0.0), *map(number, map(equations.scope(*vectors), reactions))]
        return [*accumulate(rates), reduce(pt.minimum, rates)]

    def changes(*vectors: Any) -> list:
        scope = equations.scope(*vectors)
        sizes = [scope(size) for each in reactions.values() for size in each.changes.values()]
        return list(map(number, sizes or [0.0]))

    events = [equations.when, equations.then] if equations.network.triggers else []
    graphs = [equations.graph(function) for function in (propensities, changes, *events)]
    return Process(
        (*(close(*graph) for graph in graphs), *[None] * (2 - len(events))),
        graphs[2][1].type.shape[0] if events else 0,
        equations.size,
        tuple(tuple(map(equations.states.index, each.changes)) for each in reactions.values()),
    )


@cache
def _table(process: Process) -> Any:
    names = Functions._fields[: len(process.programs)]
    addresses, scratch, key = lower_all(
        dict(zip(names, process.programs, strict=True)), prepared=True
    )
    functions = Functions(
        **addresses, scratch=scratch, triggers=process.triggers, size=process.size
    )
    ends = accumulate(map(len, process.targets), initial=0)
    entries = [
        *functions,
        len(process.targets),
        *ends,
        *(i for each in process.targets for i in each),
    ]
    return publish(entries, cache_key(key, process[1:]))


class Gillespie(CompiledOp):
    """Maps the whole vector at the start, the times, and seeds for each path to the paths."""

    __props__ = ("process", "max_steps")
    gufunc_signature = "(x),(t),(s,k)->(s,t,n)"
    public_name = "A stochastic simulation"

    def __init__(self, process: Process, max_steps: int) -> None:
        self.process, self.max_steps = process, max_steps

    def __str__(self) -> str:
        return "Gillespie"

    def make_node(
        self, start: TensorVariable, times: TensorVariable, seeds: TensorVariable
    ) -> Apply:
        shape = seeds.type.shape[0], *times.type.shape, self.process.size
        return Apply(self, [start, times, seeds], [pt.tensor(dtype="float64", shape=shape)])

    def infer_shape(self, node: Apply, shapes: list) -> list[tuple]:
        return [(shapes[2][0], *shapes[1], self.process.size)]

    def perform(self, node: Apply, inputs: list, output_storage: list) -> None:
        arrays = (np.array(value, float, order="C") for value in inputs)
        address = _table(self.process).entries.ctypes.data
        output_storage[0][0] = simulate_paths(address, *arrays, self.max_steps)

    def compile(self) -> tuple[Callable, str | None]:
        (_, table, key), max_steps = _table(self.process), self.max_steps

        @subroutine
        def gillespie(start: np.ndarray, times: np.ndarray, seeds: np.ndarray) -> np.ndarray:
            return simulate_paths(table(), start.copy(), times.copy(), seeds.copy(), max_steps)

        return gillespie, cache_key(key, max_steps)
