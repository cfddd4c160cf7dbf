"""A PyMC model compiled for the sampler."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort

from pymc_nonempirical.model import constraint as constraints
from pymc_nonempirical.model.coordinates import is_discrete
from pymc_nonempirical.model.costs import is_random, runs_in_python, total_cost
from pymc_nonempirical.model.gates import plan_gates
from pymc_nonempirical.model.graphs import Densities, total
from pymc_nonempirical.model.pickling import dumps
from pymc_nonempirical.model.prior import Prior
from pymc_nonempirical.model.program import UNGATED, Program
from pymc_nonempirical.model.statement import Grader, at_least_tiny
from pymc_nonempirical.smc.native import reseedable_generator
from pymc_nonempirical.smc.target import Target
from pymc_nonempirical.smc.walkers import Job, Machine, Outcome, run_walkers

MOST_PARAMETERS = 5000

#: A group of the result and a name in it.
Key = tuple[str, str]


class Value(NamedTuple):
    """Where a named value lies in a row."""

    columns: slice
    shape: tuple[int, ...]
    dtype: str

    def read(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, self.columns].reshape(len(rows), *self.shape)


class CompiledModel:
    """Programs for a model's prior draws, its density, and the values that a result holds.

    It keeps no reference to the model, and pickles without its compiled code.

    Parameters
    ----------
    values : callable
        Given the model's `Densities`, returns the graphs to record for each draw. The values and
        margins of the constraints are added with ``record_constraints``.
    pooled : bool
        Whether every discrepancy is needed at every evaluation, as by the published algorithms.
    """

    def __init__(
        self,
        model: pm.Model,
        values: Callable[[Densities], dict[Key, Variable]],
        *,
        likelihood: bool = True,
        constraint_names: Collection[str] | None = None,
        record_constraints: bool = True,
        pooled: bool = False,
    ) -> None:
        chosen = constraints.select_constraints(model, constraint_names)
        _check_constraints(model, chosen)
        self.prior = Prior(model)
        if self.prior.dimension > MOST_PARAMETERS:
            raise ValueError(
                f"The model has {self.prior.dimension:,} parameters, and the limit is "
                f"{MOST_PARAMETERS:,}. Sequential Monte Carlo is practical up to a few hundred."
            )
        graphs = Densities(model, self.prior.shapes)
        parts = list(graphs.inputs.values())
        statements = {name: graphs(node.inputs[1]) for name, node in chosen.items()}
        statements |= graphs.implied_statements()
        discrepancies = self._discrepancies(graphs, statements)
        terms = graphs.log_likelihood_terms() if likelihood else []
        self.uses_data, self.constraint_names = bool(terms), list(chosen)
        for name, node in chosen.items():
            if node.op.confidence < 1:
                terms.append(
                    constraints.soft_log_density(discrepancies.pop(name), node.op.confidence)
                )
        log_prior, log_likelihood = graphs.log_prior(), total(terms)
        gates, tiers = plan_gates(
            log_prior,
            list(discrepancies.values()),
            log_likelihood,
            prior_alone=any(map(is_discrete, model.free_RVs)),
            cheap_first=not terms and not pooled,
        )

        named = values(graphs)
        for name, node in chosen.items() if record_constraints else ():
            signed = Grader(signed=True, side=partial(_swappable, graphs))
            named["constraints", name] = pt.second(statements[name], graphs(node.inputs[2]))
            named["constraint_margins", name] = -signed.total(statements[name])
        density = [log_prior, log_likelihood, *discrepancies.values()]
        carried = _needing_the_same_simulation(named, density)
        later = {key: value for key, value in named.items() if key not in carried}
        natural = [graphs(rv) for rv in model.free_RVs]
        self.density = Program(parts, graphs.data, gates, list(carried.values()), natural)
        self.recorder = Program(parts, graphs.data, [], list(later.values()))
        self.keys = list(named)
        self._recorded_types = {key: value.dtype for key, value in later.items()}

        first = self.prior.dimension + 2 + len(discrepancies)
        shapes = self._probe(self.density, first - self.prior.dimension)
        self.carried = _lay_out({key: value.dtype for key, value in carried.items()}, shapes, first)
        indices = {name: index for index, name in enumerate(discrepancies)}
        self.target = Target(
            dimension=self.prior.dimension,
            constraints=tuple(discrepancies),
            has_likelihood=bool(terms),
            carried=sum(int(np.prod(shape)) for shape in shapes),
            cost=0.3 + 0.03 * self.prior.dimension + total_cost(density) + _data_cost(self.density),
            prior_cost=self.prior.cost,
            tiers=tuple(tiers),
            bounded=graphs.bounded(),
            normalised=self.prior.normalised,
            moves=tuple(
                move
                for name, node in chosen.items()
                if node.op.moves and name in indices
                for move in node.op.moves(graphs.slices, indices[name])
            ),
        )
        self._check_lengths(model, chosen, named)

    def __getstate__(self) -> bytes:
        return dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def load(self) -> None:
        """Compile everything now, rather than on first use."""
        for program in (self.prior.program, self.density, self.recorder):
            program.load()

    def recorded(self, position: np.ndarray) -> dict[Key, Value]:
        """Return the layout of the rows of a ``"record"`` job, given a position that works."""
        shapes = self.recorder.shapes(np.ascontiguousarray(position), np.random.default_rng(0))
        return _lay_out(self._recorded_types, shapes or self._probe(self.recorder, 0), 0)

    def run(
        self,
        job: Job,
        stop: np.ndarray | None = None,
        allowance: int = 2**62,
        should_stop: Callable[[], bool] = bool,
    ) -> Outcome:
        """Run a job with at most one proposal on this thread."""
        rng, rng_state = reseedable_generator()
        dimension, limits = self.target.dimension, 1 + len(self.target.constraints)
        stop = np.zeros(1, bool) if stop is None else stop
        program, sizes = self.density, (dimension, limits, job.width - dimension)
        if job.kind == "record":
            program, sizes = self.recorder, (dimension, 0, job.width)
        with ExitStack() as stack:
            density, prior = (
                stack.enter_context(each.handle(size, rng, should_stop, self._describe))
                for each, size in [(program, sizes), (self.prior.program, (0, 0, dimension))]
            )
            has_likelihood = self.target.has_likelihood
            machine = Machine(
                density, prior, dimension, has_likelihood, rng, rng_state, stop, allowance
            )
            return run_walkers(machine, job)

    def behaviour(self, positions: np.ndarray) -> np.ndarray:
        """Return the density at some positions; nothing if it is not repeatable."""
        evaluate = partial(self._ungated, self.density, self.target.width, positions)
        first, second = evaluate(), evaluate()
        return first if np.array_equal(first, second, equal_nan=True) else first[:0]

    def explain_failure(self, position: np.ndarray) -> Exception | None:
        """Return the exception, if any, that made the evaluation of a position fail."""
        try:
            out = np.zeros(self.target.width)
            self.density.raise_failure(position.copy(), out, np.random.default_rng(0))
        except Exception as error:
            return error
        return None

    def _discrepancies(
        self, graphs: Densities, statements: dict[str, Variable]
    ) -> dict[str, Variable]:
        """Grade each statement, with the alternatives of an "or" in units of their prior gaps."""
        alternatives: list[Variable] = []

        def collect(grade: Variable) -> Variable:
            alternatives.append(grade)
            return grade

        def rescale(grade: Variable) -> Variable:
            return at_least_tiny(grade <= 0, grade / graphs.runtime(next(units)))

        for statement in statements.values():
            Grader(alternative=collect)(statement)
        units = self._typical_sizes(graphs, alternatives)
        grade = Grader(side=partial(_swappable, graphs), alternative=rescale)
        return {name: grade.total(statement) for name, statement in statements.items()}

    def _typical_sizes(self, graphs: Densities, grades: list[Variable]) -> Iterator[np.ndarray]:
        program = Program(list(graphs.inputs.values()), graphs.data, [], grades)
        layout = _lay_out(dict.fromkeys(range(len(grades)), "float64"), self._probe(program, 0), 0)
        positions = self.prior.first_draws(400 if program.is_native else 40)
        rows = self._ungated(program, width_of(layout), positions)
        for value in layout.values():
            gaps = np.ma.masked_less(np.ma.masked_invalid(value.read(rows)), 1e-200)
            yield np.ma.filled(np.ma.median(gaps, axis=0), 1.0)

    def _ungated(self, program: Program, width: int, positions: np.ndarray) -> np.ndarray:
        """Evaluate all of a program, with the same random numbers every time."""
        rng, rows = np.random.default_rng(0), np.full((len(positions), width), np.nan)
        for row, position in zip(rows, positions, strict=True):
            self._noting(position, program.call, position, row[:0], row, rng, UNGATED)
        return rows

    def _probe(self, program: Program, results: int) -> list[tuple[int, ...]]:
        """Return the shapes of a program's outputs, from the first prior draw that gives them."""
        rng = np.random.default_rng(0)
        for position in self.prior.draws():
            if (shapes := self._noting(position, program.shapes, position, rng)) is not None:
                return shapes
        program.raise_failure(position, np.zeros(results), rng)
        raise ValueError("The model could not be evaluated at any draw from its prior.")

    def _noting(self, position: np.ndarray, function: Callable, *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            error.add_note(self._describe(position))
            raise

    def _describe(self, position: np.ndarray) -> str:
        values = self.prior.parameters(position[None]).items()
        listed = ", ".join(f"{name}={value[0].tolist()}" for name, value in values)
        return f"Raised while evaluating the model at {listed}"

    def _check_lengths(
        self, model: pm.Model, chosen: dict[str, Apply], named: dict[Key, Variable]
    ) -> None:
        with_dims = {name: node.op.dims for name, node in chosen.items() if node.op.dims}
        if any(("constraints", name) in named for name in with_dims):
            layout = self.carried | _lay_out(self._recorded_types, self._probe(self.recorder, 0), 0)
            for name, dims in with_dims.items():
                shape = layout["constraints", name].shape
                constraints.check_lengths(f"Constraint '{name}'", shape, dims, model)


def _swappable(graphs: Densities, side: Variable) -> Variable:
    """Pass a bound at run time, so that moving it needs no compilation."""
    fixed = constraints.fixed_value(side)
    return side if fixed is None else graphs.runtime(fixed)


def width_of(layout: dict[Any, Value]) -> int:
    """Return the number of columns up to the end of the last value."""
    return max((value.columns.stop for value in layout.values()), default=0)


def _lay_out(
    dtypes: dict[Any, str], shapes: Sequence[tuple[int, ...]], start: int
) -> dict[Any, Value]:
    layout = {}
    for (key, dtype), shape in zip(dtypes.items(), shapes, strict=True):
        stop = start + int(np.prod(shape))
        layout[key], start = Value(slice(start, stop), shape, dtype), stop
    return layout


def _needing_the_same_simulation(
    named: dict[Key, Variable], density: list[Variable]
) -> dict[Key, Variable]:
    """Return the values that must travel with a particle, as a second run might differ."""
    simulations = {node for node in toposort(density) if is_random(node) or runs_in_python(node)}
    if not simulations:
        return {}
    return {key: v for key, v in named.items() if not simulations.isdisjoint(toposort([v]))}


def _data_cost(program: Program) -> float:
    return 0.003 * sum(np.size(value) for value in program.data)


def _check_constraints(model: pm.Model, chosen: dict[str, Apply]) -> None:
    """Repeat the checks that `pm.set_data`, `pm.do` or `pm.observe` may have outdated."""
    for name, node in chosen.items():
        _, statement, _, lower, upper = node.inputs
        constraints.check_fixed_parts(f"Constraint '{name}'", statement, lower, upper)
        sources = set(ancestors([statement], blockers=model.basic_RVs))
        varies = any(v.owner and is_random(v.owner) for v in sources - set(model.observed_RVs))
        if not varies and sources.isdisjoint(model.free_RVs):
            holds = constraints.fixed_value(statement)
            if holds is None or not holds.all():
                raise constraints.only_data_error(name)
