"""The program that calls a model's simulators, and returns what an emulator learns from."""

from collections.abc import Mapping, Sequence
from itertools import islice
from math import prod

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort

from pymc_nonempirical.model import pilot
from pymc_nonempirical.model.costs import cost_of
from pymc_nonempirical.model.evaluator import Evaluator
from pymc_nonempirical.model.posterior import Posterior
from pymc_nonempirical.model.prior import Prior
from pymc_nonempirical.model.simulators import (
    EXPENSIVE,
    Simulation,
    find_simulations,
    inputs_of,
    outputs_of,
    simulators_in,
)

# With more outputs than this, the archive would be large and the emulator slow.
MOST_OUTPUTS = 3000


class Calls:
    """How to call a model whose simulators are worth emulating.

    Attributes
    ----------
    program : Program
        Writes a particle's results, then 1, then the outputs of every simulation.
    shapes : list
        Of the values that a particle carries, then of that 1 and of those outputs.
    is_cheap : array
        Says which hard constraints need no simulation.
    """

    def __init__(
        self,
        posterior: Posterior,
        prior: Prior,
        simulators: set[Apply],
        simulations: list[Simulation],
        carried: Sequence[Variable],
    ) -> None:
        graphs, self.simulations = posterior.graphs, simulations
        outputs = [value for each in simulations for value in outputs_of(graphs, each)]
        self.program = Evaluator(posterior, [*carried, pt.constant(1.0), *outputs]).density
        shapes = pilot.shapes_of(self.program, prior)
        self.carried_shapes, self.output_shapes = shapes[: len(carried)], shapes[len(carried) + 1 :]
        sizes = map(prod, self.output_shapes)
        self.output_widths = tuple(sum(islice(sizes, len(each.outputs))) for each in simulations)
        self.is_cheap = np.array(
            [simulators.isdisjoint(toposort([gap])) for gap in posterior.discrepancies.values()],
            bool,
        )
        inputs = [inputs_of(graphs, each) for each in simulations]
        self._inputs_at = pilot.Pilot(graphs, prior).interpreted(inputs)
        self.input_widths = tuple(map(len, self._inputs_at(prior.first_draws(1)[0])))

    def inputs(self, positions: np.ndarray) -> np.ndarray:
        """Return the inputs of every simulation, in a row for each position."""
        return np.array([np.concatenate(self._inputs_at(position)) for position in positions])


def expensive_simulators(posterior: Posterior, cost: float | None) -> set[Apply]:
    """Return the simulators, if they take long enough; ``cost`` is in microseconds."""
    simulators = simulators_in(posterior.results)
    is_expensive = (sum(map(cost_of, simulators)) if cost is None else cost) >= EXPENSIVE
    is_in_prior = not simulators.isdisjoint(toposort([posterior.log_prior]))
    return simulators if is_expensive and not is_in_prior else set()


def calls_for(
    posterior: Posterior,
    prior: Prior,
    simulators: set[Apply],
    constraints: Mapping[str, Apply],
    carried: Sequence[Variable],
) -> Calls | None:
    """Return how to call the simulators, or None if no emulator could learn them."""
    statements = [
        part for node in constraints.values() for part in (node.inputs[1], *node.inputs[5:])
    ]
    terms = posterior.graphs.likelihood_variables() if posterior.uses_data else []
    for whole_terms in (False, True):
        found = find_simulations(posterior.graphs, simulators, statements, terms, whole_terms)
        calls = Calls(posterior, prior, simulators, found, carried) if found else None
        if calls is None or sum(calls.output_widths) <= MOST_OUTPUTS:
            return calls
    return None
