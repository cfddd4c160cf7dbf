"""The one assembly of a model's density: prior, likelihood and constraints, as graphs."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from pytensor.graph.basic import Apply, Variable

from pymc_nonempirical.model.constraint import fixed_value, soft_log_density
from pymc_nonempirical.model.failure import nan_where
from pymc_nonempirical.model.graphs import Densities, total
from pymc_nonempirical.model.statement import Grader, at_least_tiny

#: Returns the typical size of each of some grades under the prior.
Measure = Callable[[list[Variable]], Iterator[np.ndarray]]


class Posterior:
    """Graphs of the position.

    Parameters
    ----------
    constraints : mapping
        The `Marker` nodes of the constraints to honour, by name.
    measure : callable, optional
        Gives the units in which the alternatives of an "or" are compared.
    jacobian : bool
        Whether the prior is a density of the position, or else of the model's own variables.

    Attributes
    ----------
    log_prior, log_likelihood : scalar
        Doubted statements count as likelihood.
    discrepancies : dict of scalars
        For each hard constraint, 0 where it holds and elsewhere how far it is from holding.
    """

    def __init__(
        self,
        graphs: Densities,
        constraints: Mapping[str, Apply],
        *,
        likelihood: bool = True,
        measure: Measure | None = None,
        jacobian: bool = True,
    ) -> None:
        self.graphs = graphs
        self.statements = {name: graphs(node.inputs[1]) for name, node in constraints.items()}
        self.statements |= graphs.implied_statements()
        grader = Grader(side=self._swappable, alternative=self._in_common_units(measure))
        self.discrepancies = {name: grader.total(s) for name, s in self.statements.items()}
        terms = graphs.log_likelihood_terms() if likelihood else []
        self.uses_data = bool(terms)
        for name, node in constraints.items():
            if node.op.confidence < 1:
                term = soft_log_density(self.discrepancies.pop(name), node.op.confidence)
                terms.append(nan_where(graphs.failures.of(self.statements[name].all()).mask, term))
        self.has_likelihood = bool(terms)
        self.log_prior, self.log_likelihood = graphs.log_prior(jacobian), total(terms)

    @property
    def parts(self) -> list[Variable]:
        """The inputs, one for each free variable."""
        return list(self.graphs.inputs.values())

    @property
    def results(self) -> list[Variable]:
        """What an evaluation computes, in the order of a particle's fields."""
        return [self.log_prior, self.log_likelihood, *self.discrepancies.values()]

    def margin(self, name: str) -> Variable:
        """Return the distance to a constraint's nearest limit, which is negative beyond it."""
        return -Grader(signed=True, side=self._swappable).total(self.statements[name])

    def _swappable(self, side: Variable) -> Variable:
        """Pass a bound at run time, so that moving it needs no compilation."""
        fixed = fixed_value(side)
        return side if fixed is None else self.graphs.runtime(fixed)

    def _in_common_units(self, measure: Measure | None) -> Callable[[Variable], Variable]:
        """Return a function that rescales each alternative, in the order of a grader's visits."""
        if measure is None:
            return lambda grade: grade
        alternatives: list[Variable] = []

        def collect(grade: Variable) -> Variable:
            alternatives.append(grade)
            return grade

        for statement in self.statements.values():
            Grader(alternative=collect)(statement)
        units = measure(alternatives)
        return lambda grade: at_least_tiny(grade <= 0, grade / self.graphs.runtime(next(units)))
