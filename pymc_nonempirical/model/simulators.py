"""Finding a model's expensive simulators, and the values that an emulator should learn of them.

Those are what the model makes of a simulator's outputs, such as the mean of an observation or one
side of a constraint, as long as that depends on no further parameters. A noisy simulation says
little by itself, so there it is the whole term of the likelihood.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import inf, prod
from typing import NamedTuple

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import infer_static_shape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from pytensor.tensor.type import TensorType

from pymc_nonempirical.model.costs import cost_of, is_opaque, is_random, runs_in_python
from pymc_nonempirical.model.failure import nan_where
from pymc_nonempirical.model.graphs import Densities, total
from pymc_nonempirical.model.lowering import as_plain

# A model is emulated from this many microseconds an evaluation, where that saves time.
EXPENSIVE = 300
# A simulator takes at least this share of the time that the slowest one does.
LEAST_SHARE = 0.1
# With more inputs than this, a few thousand calls teach an emulator too little.
MOST_INPUTS = 16


class Term(NamedTuple):
    """The log likelihood of an observed variable or a Potential."""

    variable: Variable


class Simulation(NamedTuple):
    """Values of the model that one emulator stands for, and those that decide them."""

    inputs: tuple[Variable, ...]
    outputs: list[Variable | Term]


class _Source(NamedTuple):
    """What a value depends on. Dicts stand for ordered sets."""

    parameters: dict
    #: The last values on the way that are cheap and not random.
    frontier: dict
    #: The number of inputs of the largest simulator upstream, or 0 if there is none.
    simulated: float = 0
    is_noisy: bool = False


class _UnfitError(Exception):
    pass


def simulators_in(values: Sequence[Variable]) -> set[Apply]:
    """Return the nodes that take most of the time of some graphs."""
    costs = {n: cost_of(n) for n in toposort(values) if is_opaque(n.op) or runs_in_python(n)}
    least = min(LEAST_SHARE * max(costs.values(), default=0), EXPENSIVE)
    return {node for node, cost in costs.items() if cost > least or runs_in_python(node)}


def find_simulations(
    graphs: Densities,
    simulators: set[Apply],
    statements: Iterable[Variable],
    terms: list[Variable],
    whole_terms: bool,
) -> list[Simulation]:
    """Return what to emulate of some statements and likelihood terms; nothing, if it cannot be."""
    finder = _Finder(graphs, simulators)
    try:
        for statement in statements:
            finder.cut(statement, is_end=False)
        for term in terms:
            finder.cut_term(term, whole_terms)
    except _UnfitError:
        return []
    return [Simulation(*pair) for pair in finder.found.items()]


def inputs_of(graphs: Densities, simulation: Simulation) -> Variable:
    """Return the inputs of a simulation as one vector."""
    parts = [as_plain(graphs(value)).astype("float64").ravel() for value in simulation.inputs]
    return pt.concatenate(parts).copy()


def outputs_of(graphs: Densities, simulation: Simulation) -> Iterator[Variable]:
    """Yield the outputs of a simulation, with NaN where they have failed."""
    for output in simulation.outputs:
        if isinstance(output, Term):
            yield total([graphs.term(output.variable)])
        else:
            value = graphs(output)
            yield nan_where(graphs.failures.hidden(value).mask, value.astype("float64"))


class _Finder:
    def __init__(self, graphs: Densities, simulators: set[Apply]) -> None:
        self.graphs, self.simulators, model = graphs, simulators, graphs.model
        self.found: dict[tuple[Variable, ...], list[Variable | Term]] = {}
        self._sources = {rv: _Source({rv: None}, {rv: None}) for rv in model.free_RVs}
        self._sources |= {rv: _Source({}, {}) for rv in model.observed_RVs}
        self._visited: set[Variable] = set()

    def cut_term(self, variable: Variable, is_whole: bool) -> None:
        is_observed = variable in self.graphs.model.observed_RVs
        parts = variable.owner.inputs if is_observed else [variable]
        nodes = set(toposort([self.graphs.term(variable)]))
        own = nodes - set(toposort(list(map(self.graphs, parts))))
        source = self._joined(parts)
        is_whole |= any(map(is_random, nodes))
        if (source.simulated and is_whole) or not self.simulators.isdisjoint(own):
            self._add(Term(variable), source)
        else:
            for part in parts:
                self.cut(part, is_end=is_observed)

    def cut(self, value: Variable, is_end: bool) -> None:
        """Walk back from a value to the first ones that can be emulated."""
        waiting = [(value, is_end)]
        while waiting:
            value, is_end = waiting.pop()
            source, node = self._source(value), value.owner
            if not source.simulated or value in self._visited:
                continue
            is_end |= isinstance(node.op, Subtensor | AdvancedSubtensor)
            is_array = isinstance(value.type, TensorType)
            is_end = is_end and is_array and value.dtype.startswith("float")
            if self._simulates(node) or (is_end and self._inputs(source)[0] <= source.simulated):
                if not is_array:
                    raise _UnfitError
                self._add(value, source)
            else:
                compares = isinstance(getattr(node.op, "scalar_op", None), ps.LogicalComparison)
                waiting += [(operand, compares) for operand in node.inputs[::-1]]
            self._visited.add(value)

    def _add(self, output: Variable | Term, source: _Source) -> None:
        size, inputs = self._inputs(source)
        if not 0 < size <= MOST_INPUTS:
            raise _UnfitError
        self.found.setdefault(inputs, []).append(output)

    def _simulates(self, node: Apply) -> bool:
        return self.graphs(node.outputs[0]).owner in self.simulators

    def _source(self, value: Variable) -> _Source:
        for node in toposort([value], blockers=self._sources):
            source = self._joined(node.inputs, are_known=True)
            source = source._replace(is_noisy=source.is_noisy or is_random(node))
            if self._simulates(node):
                source = source._replace(simulated=max(self._inputs(source)[0], 0.5))
            is_cheap = source.parameters and not (source.simulated or source.is_noisy)
            for output in node.outputs:
                own = source._replace(frontier={output: None}) if is_cheap else source
                self._sources.setdefault(output, own)
        return self._sources.get(value, _Source({}, {}))

    def _joined(self, values: Sequence[Variable], are_known: bool = False) -> _Source:
        look_up = (lambda v: self._sources.get(v, _Source({}, {}))) if are_known else self._source
        sources = list(map(look_up, values))
        return _Source(
            {key: None for source in sources for key in source.parameters},
            {key: None for source in sources for key in source.frontier},
            max((source.simulated for source in sources), default=0),
            any(source.is_noisy for source in sources),
        )

    def _inputs(self, source: _Source) -> tuple[float, tuple[Variable, ...]]:
        """Return the fewer of a value's parameters and its frontier, with their number."""
        parameters = tuple(rv for rv in self.graphs.model.free_RVs if rv in source.parameters)
        options = [
            (sum(map(self._size, each)), each) for each in (tuple(source.frontier), parameters)
        ]
        # On a tie the frontier is nearer to the simulator, but the parameters are shared by more.
        return min(options[::-1], key=lambda option: option[0])

    def _size(self, value: Variable) -> float:
        plain = as_plain(self.graphs(value))
        if not isinstance(plain.type, TensorType):
            return inf
        shape = (
            infer_static_shape(tuple(plain.shape))[1]
            if None in plain.type.shape
            else plain.type.shape
        )
        return inf if None in shape else prod(shape)
