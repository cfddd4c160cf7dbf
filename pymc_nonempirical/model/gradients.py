"""A compiled model that also gives gradients, for the flows."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable
from pytensor.graph.rewriting.utils import rewrite_graph

from pymc_nonempirical.model.compiled import CompiledModel, Key
from pymc_nonempirical.model.constraint import constraints_of
from pymc_nonempirical.model.costs import is_noisy
from pymc_nonempirical.model.graphs import Densities, total
from pymc_nonempirical.model.program import Program
from pymc_nonempirical.model.statement import Grader
from pymc_nonempirical.smc.walkers import Job, Outcome


def with_gradient(value: Variable, parts: Sequence[Variable]) -> list[Variable] | None:
    """Return a scalar followed by its gradients, or None if it is noisy or has none."""
    if is_noisy(value):
        return None
    value = rewrite_graph(value, include=("lower_xtensor", "canonicalize", "stabilize"), clone=True)
    try:
        gradients = pt.grad(value, list(parts), disconnected_inputs="ignore")
    except (NotImplementedError, NullTypeGradError):
        return None
    return [value, *gradients]


class GradientJob(Job):
    """A ``"record"`` job of the log density, its gradient, and the discrepancies.

    Each of its ``starts`` is a position followed by a penalty weight per constraint.
    """


class SmoothModel(CompiledModel):
    """A `CompiledModel` that also runs a `GradientJob`.

    Attributes
    ----------
    needs_surrogate : bool
        Whether the gradient is only that of the prior, with no likelihood and no penalty.
    """

    def __init__(
        self,
        model: pm.Model,
        values: Callable[[Densities], dict[Key, Variable]],
        surrogate: bool | None,
    ) -> None:
        # A penalty needs every discrepancy, also where a cheaper constraint is broken.
        super().__init__(model, values, pooled=True)
        graphs, names = Densities(model, self.prior.shapes), self.target.constraints
        parts, weights = (
            list(graphs.inputs.values()),
            pt.tensor(shape=(len(names),), dtype="float64"),
        )
        statements = {name: graphs(node.inputs[1]) for name, node in constraints_of(model).items()}
        statements |= graphs.implied_statements()
        discrepancies = [Grader().total(statements[name]) for name in names]
        penalties = [-((weights[k] * gap) ** 2) for k, gap in enumerate(discrepancies)]
        whole = total([graphs.log_prior(), *graphs.log_likelihood_terms(), *penalties])
        outputs = None if surrogate else with_gradient(whole, parts)
        self.needs_surrogate = outputs is None
        if outputs is not None:
            outputs += discrepancies
        elif surrogate is False:
            raise ValueError(
                "The model is noisy or has no gradient, so a flow needs a surrogate of it. "
                "Leave out `surrogate=False`."
            )
        elif (outputs := with_gradient(graphs.log_prior(), parts)) is None:
            raise ValueError(
                "A flow needs the gradient of the prior, which has none. Use `pne.sample`."
            )

        # The same model, but for what its "record" jobs compute.
        self._twin = twin = copy(self)
        twin.recorder = Program([*parts, weights], graphs.data, [], outputs)
        twin.target = replace(self.target, dimension=self.target.dimension + len(names))

    @property
    def is_constrained(self) -> bool:
        """Whether it has a `Constraint`, hard or doubted, or an ordering."""
        return bool(self.constraint_names or self.target.constraints)

    def load(self) -> None:
        super().load()
        self._twin.recorder.load()

    def prior_draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the valid positions among some prior draws, without evaluating the likelihood."""
        drawn = np.full((count, self.target.dimension), np.nan)
        for position in drawn:
            self.prior.program.call(position[:0], position[:0], position, rng)
        return drawn[np.isfinite(drawn).all(axis=1)]

    def gradient_job(self, positions: np.ndarray, weights: np.ndarray) -> GradientJob:
        """Return the job that differentiates the model at some positions."""
        starts = np.empty((len(positions), self._twin.target.dimension))
        starts[:, : positions.shape[1]], starts[:, positions.shape[1] :] = positions, weights
        unused_seeds = np.ones((len(starts), 4), np.uint64)
        level = self.target.prior_level()
        return GradientJob("record", level, unused_seeds, 1 + starts.shape[1], starts)

    def run(self, job: Job, *arguments: Any, **keywords: Any) -> Outcome:
        model = self._twin if isinstance(job, GradientJob) else self
        return CompiledModel.run(model, job, *arguments, **keywords)
