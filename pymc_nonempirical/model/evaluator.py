"""The evaluator: a position in; log prior, log likelihood, discrepancies and a status out."""

from collections.abc import Collection, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable
from pytensor.graph.rewriting.utils import rewrite_graph

from pymc_nonempirical.model.coordinates import is_discrete
from pymc_nonempirical.model.costs import is_noisy, total_cost
from pymc_nonempirical.model.gates import plan_gates
from pymc_nonempirical.model.graphs import total
from pymc_nonempirical.model.posterior import Posterior
from pymc_nonempirical.model.program import Program
from pymc_nonempirical.native.abi import OUT_OF_RANGE
from pymc_nonempirical.smc.particles import particle_type

# Rough microseconds of an evaluation: for the call, for each parameter, gap and datum.
CALL_COST, PARAMETER_COST, GAP_COST, DATUM_COST = 0.3, 0.03, 0.01, 0.003


def stabilised(values: list[Variable]) -> list[Variable]:
    """Rewrite graphs so that their gradients are numerically sound."""
    return rewrite_graph(values, ("lower_xtensor", "canonicalize", "stabilize"), clone=True)


def slopes_of(objective: Variable, parts: list[Variable]) -> dict[Variable, Variable] | None:
    """Return the gradient in each of some parts, or None if PyTensor has none."""
    try:
        found = pt.grad(objective, parts, disconnected_inputs="ignore")
    except NotImplementedError, NullTypeGradError:
        return None
    return dict(zip(parts, found, strict=True))


class Evaluator:
    """The programs of a `Posterior`, which every sampler in the package calls.

    Parameters
    ----------
    carried : sequence of tensors
        Further values to compute with the density.
    in_tiers : bool
        Whether expensive constraints may be left untested until the cheap ones hold.
    residuals : vector, optional
        What `density` writes after a particle's results, if it is given room.

    Attributes
    ----------
    density : Program
        Writes a particle's results, and stops at the first test that the position fails.
    gradient : Program or None
        See `differentiate`.
    """

    def __init__(
        self,
        posterior: Posterior,
        carried: Sequence[Variable] = (),
        in_tiers: bool = False,
        residuals: Variable | None = None,
    ) -> None:
        graphs, self.posterior = posterior.graphs, posterior
        gates, self.tiers = plan_gates(
            posterior.log_prior,
            list(posterior.discrepancies.values()),
            posterior.log_likelihood,
            posterior.gaps,
            prior_alone=any(map(is_discrete, graphs.inputs)),
            cheap_first=in_tiers and not posterior.has_likelihood and not posterior.gaps,
        )
        variables = list(map(graphs, graphs.inputs))
        self.density = Program(
            posterior.parts, graphs.data, gates, carried, variables, optional=residuals
        )
        self.gradient: Program | None = None
        self.dimension = sum(int(np.prod(part.type.shape)) for part in posterior.parts)
        #: The type of what `gradient` writes, and of a particle with no gaps that carries nothing.
        self.returns = particle_type(self.dimension, len(posterior.discrepancies), 0, 0)
        self.is_noisy = any(map(is_noisy, posterior.results))
        self.cost = CALL_COST + PARAMETER_COST * self.dimension + total_cost(posterior.results)
        self.cost += GAP_COST * len(posterior.branches.owners)
        self.data_cost = DATUM_COST * sum(np.size(value) for value in self.density.data)
        self.cost += self.data_cost

    def __getstate__(self) -> dict:
        # Workers need only the programs, and the graphs would bring the whole model with them.
        return {name: value for name, value in vars(self).items() if name != "posterior"}

    def differentiate(
        self,
        *,
        prior_only: bool = False,
        penalised: bool = False,
        variables: Collection[Variable] | None = None,
    ) -> bool:
        """Build `gradient`, unless the model is noisy or has none; say whether that worked.

        It is the gradient of log prior + temperature x log likelihood, less with ``penalised``
        the sum of (weight x discrepancy)^2, and is 0 for any free variable not in ``variables``.
        The program's limits are the temperature, then the weights. It writes a particle that has
        the gradient in place of its position.
        """
        posterior, inputs = self.posterior, self.posterior.graphs.inputs
        results = posterior.results
        if prior_only:
            results[1:] = [pt.constant(0.0, dtype="float64")] * len(results[1:])
        if any(map(is_noisy, results)):
            return False
        log_prior, log_likelihood, *gaps = results = stabilised(results)
        controls = pt.tensor(shape=(1 + len(gaps),), dtype="float64")
        penalties = [-((controls[1 + k] * gap) ** 2) for k, gap in enumerate(gaps) if penalised]
        objective = total([log_prior, controls[0] * log_likelihood, *penalties])
        moved = [part for rv, part in inputs.items() if variables is None or rv in variables]
        if (slopes := slopes_of(objective, moved)) is None:
            return False
        outputs = [slopes.get(part, pt.zeros(part.type.shape)) for part in posterior.parts]
        data = posterior.graphs.data
        self.gradient = Program(posterior.parts, data, [], [*outputs, *results], controls=controls)
        return True

    def run(
        self, program: Program, position: np.ndarray, limits: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, float]:
        """Call either program from Python; return a particle's row, and the status."""
        row = np.full(self.returns.itemsize // 8, np.nan)
        out = row if program is self.gradient else row[self.dimension :]
        if (status := program.call(position, limits, out, rng)) == OUT_OF_RANGE:
            raise program.fault()
        return row, status
