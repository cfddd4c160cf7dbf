"""The one assembly of a model's density: prior, likelihood and constraints, as graphs."""

from collections.abc import Callable, Iterator, Mapping
from itertools import groupby
from math import prod
from typing import NamedTuple, Protocol

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from scipy.special import logit

from pymc_nonempirical.model.choices import choices_in, sides_of
from pymc_nonempirical.model.constraint import fixed_value
from pymc_nonempirical.model.doubt import MOST_CONFIDENCE, log_probability
from pymc_nonempirical.model.graphs import Densities, total
from pymc_nonempirical.model.statement import Grader, at_least_tiny
from pymc_nonempirical.smc.target import Branches

# Each branch takes particles and time. Past this many, a statement's branches share one gap.
MOST_BRANCHES = 256


class Pilot(Protocol):
    """Looks at graphs of the position under the prior."""

    def shapes(self, values: list[Variable]) -> list[tuple[int, ...]]: ...

    def typical_sizes(self, grades: list[Variable]) -> Iterator[np.ndarray]: ...


class Choices(NamedTuple):
    """The gaps (..., branch) of a statement, and for a doubted one its confidence."""

    name: str
    gaps: Variable
    confidence: np.ndarray | None = None


class Posterior:
    """Graphs of the position.

    Parameters
    ----------
    constraints : mapping
        The `Marker` nodes of the constraints to honour, by name.
    pilot : Pilot, optional
        Gives the units in which the alternatives of an "or" are compared.
    branching : bool
        Whether to give each branch of an "or", and each side of a doubt, a gap of its own.
    jacobian : bool
        Whether the prior is a density of the position, or else of the model's own variables.

    Attributes
    ----------
    log_prior, log_likelihood : scalar
        Doubted and blurred statements count as likelihood, as does an improper prior.
    terms : list
        The parts of the log likelihood.
    discrepancies : dict of scalars
        For each hard constraint, 0 where it holds and elsewhere how far it is from holding.
    gaps : list of (int, vector)
        The signed gaps of the branches, with the index of their hard constraint or else -1.
    """

    def __init__(
        self,
        graphs: Densities,
        constraints: Mapping[str, Apply],
        *,
        likelihood: bool = True,
        pilot: Pilot | None = None,
        branching: bool = False,
        jacobian: bool = True,
    ) -> None:
        self.graphs = graphs
        self._sides: dict[Variable, Variable] = {}
        self.statements = {name: graphs(node.inputs[1]) for name, node in constraints.items()}
        self.statements |= graphs.implied_statements()
        hard, self.doubted = dict(self.statements), {}
        for name, node in constraints.items():
            confidence, tolerance = node.op.confidence, next(map(graphs, node.inputs[5:]), None)
            if tolerance is not None or (confidence < 1).any():
                self.doubted[name] = confidence, tolerance
                hard[name] |= pt.as_tensor(confidence < 1)
                if tolerance is not None or (confidence < 1).all():
                    del hard[name]

        self.hard = hard
        plain = Grader(side=self.swappable, failures=graphs.failures)
        grader = Grader(False, plain.side, self._in_common_units(hard, pilot), plain.failures)
        self.discrepancies = {name: grader.total(statement) for name, statement in hard.items()}
        terms = list(map(graphs.term, graphs.likelihood_variables())) if likelihood else []
        self.uses_data = bool(terms)
        for name, (confidence, tolerance) in self.doubted.items():
            term = log_probability(self.statements[name], confidence, tolerance, plain)
            terms.append(pt.switch(confidence < 1, term, 0) if name in hard else term)
        terms += graphs.stand_in_corrections() if jacobian else []
        self.terms, self.has_likelihood = terms, bool(terms)
        self.log_prior, self.log_likelihood = graphs.log_prior(jacobian), total(terms)
        self.gaps: list[tuple[int, Variable]] = []
        self.branches = self._branch(hard, plain, pilot) if pilot and branching else Branches()

    @property
    def parts(self) -> list[Variable]:
        """The inputs, one for each free variable."""
        return list(self.graphs.inputs.values())

    @property
    def results(self) -> list[Variable]:
        """The scalars that an evaluation computes, in the order of a particle's fields."""
        return [self.log_prior, self.log_likelihood, *self.discrepancies.values()]

    def margin(self, name: str) -> Variable:
        """Return the distance to a constraint's nearest limit, which is negative beyond it."""
        return -Grader(signed=True, side=self.swappable).total(self.statements[name])

    def holds(self, name: str) -> Variable:
        """Say whether a doubted statement holds; by element, if they are doubted apart."""
        statement = self.statements[name]
        stated = statement if self.doubted[name][0].ndim else statement.all()
        return Grader(side=self.swappable)(stated) <= 0

    def _branch(self, hard: dict[str, Variable], grader: Grader, pilot: Pilot) -> Branches:
        found = [[Choices(n, gaps) for gaps in choices_in(s, grader)] for n, s in hard.items()]
        for name, (confidence, _) in self.doubted.items():
            statement = self.statements[name]
            whole = statement if confidence.ndim or not statement.ndim else statement.all()
            found.append([Choices(name, sides_of(whole, grader), confidence)])
        shapes = iter(pilot.shapes([each.gaps for parts in found for each in parts]))
        starts: list[int] = []
        owners: list[int] = []
        vectors, log_odds = [], []
        for parts in found:
            pairs = zip(parts, shapes, strict=False)
            sized = [(each, prod(shape[:-1]), shape[-1]) for each, shape in pairs]
            if len(owners) + sum(rows * width for _, rows, width in sized) > MOST_BRANCHES:
                continue
            for (name, gaps, confidence), rows, width in sized:
                owner = list(hard).index(name) if confidence is None else -1
                vectors.append((owner, pt.specify_shape(gaps.ravel(), rows * width)))
                starts += range(len(owners), len(owners) + rows * width, max(width, 1))
                owners += [owner] * (rows * width)
                odds = np.zeros((rows, width))
                if confidence is not None:
                    odds[:, :-1] = logit(min(confidence.max(), MOST_CONFIDENCE))
                log_odds += odds.ravel().tolist()
        for owner, run in groupby(vectors, lambda pair: pair[0]):
            self.gaps.append((owner, pt.concatenate([vector for _, vector in run])))
        return Branches(np.array(starts, np.int64), np.array(owners, np.int64), np.array(log_odds))

    def swappable(self, side: Variable) -> Variable:
        """Pass a bound at run time, so that moving it needs no compilation."""
        if side not in self._sides:
            fixed = fixed_value(side)
            self._sides[side] = side if fixed is None else self.graphs.runtime(fixed)
        return self._sides[side]

    def _in_common_units(
        self, statements: dict[str, Variable], pilot: Pilot | None
    ) -> Callable[[Variable], Variable]:
        """Return a function that rescales each alternative, in the order of a grader's visits."""
        if pilot is None:
            return lambda grade: grade
        alternatives: list[Variable] = []

        def collect(grade: Variable) -> Variable:
            alternatives.append(grade)
            return grade

        for statement in statements.values():
            Grader(alternative=collect)(statement)
        units = pilot.typical_sizes(alternatives)
        return lambda grade: at_least_tiny(grade <= 0, grade / self.graphs.runtime(next(units)))
