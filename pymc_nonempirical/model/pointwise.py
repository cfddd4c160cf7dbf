"""A model's log density in PyMC's own unconstrained space, for the steps of ``pm.sample``."""

from collections.abc import Mapping, Sequence
from math import isfinite

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.type import TensorType
from pytensor.xtensor.type import XTensorType

from pymc_nonempirical.model.constraint import constraints_of
from pymc_nonempirical.model.coordinates import is_discrete
from pymc_nonempirical.model.costs import is_noisy
from pymc_nonempirical.model.gradients import with_gradient
from pymc_nonempirical.model.graphs import Substitution, total
from pymc_nonempirical.model.lowering import with_dims_of
from pymc_nonempirical.model.program import Program
from pymc_nonempirical.model.statement import Grader
from pymc_nonempirical.smc.native import COMPLETE


class _AtValues(Substitution):
    """Rebuilds graphs of value variables as graphs of real inputs, with no `Marker` or refusal."""

    def __init__(self, model: pm.Model, shapes: Mapping[Variable, tuple[int, ...]]) -> None:
        super().__init__(model)
        self.parts = {v: pt.tensor(dtype="float64", shape=shape) for v, shape in shapes.items()}

    def of(self, graph: Variable) -> Variable:
        values = {
            value: with_dims_of(
                value, (pt.floor(x + 0.5) if is_discrete(value) else x).astype(value.dtype)
            )
            for value, x in self.parts.items()
        }
        return self(graph_replace(graph, values, strict=False))


class PointDensity:
    """The log density at a flat position, which holds ``moved`` and then the other variables.

    A discrete variable is a real number that the model rounds.
    """

    def __init__(
        self,
        model: pm.Model,
        moved: Sequence[Variable],
        point: Mapping[str, np.ndarray],
        gradient: bool,
    ) -> None:
        self.variables = [*moved, *(v for v in model.value_vars if v not in moved)]
        self.shapes = {v.name: np.shape(point[v.name]) for v in self.variables}
        graphs = _AtValues(model, {v: self.shapes[v.name] for v in self.variables})
        parts, source = list(graphs.parts.values()), model.logp()
        log_density = graphs.of(source).astype("float64")
        self.noisy = is_noisy(log_density)
        outputs = with_gradient(log_density, parts[: len(moved)]) if gradient else [log_density]
        if outputs is None:
            raise ValueError(
                "Langevin needs a gradient, and this model is noisy or has none. "
                "Use `pne.AdaptiveMetropolis` or `pne.sample`."
            )
        self.width = (
            sum(int(np.prod(part.type.shape)) for part in parts[: len(moved)]) * gradient + 1
        )
        self.program = Program(parts, graphs.data, [], outputs)
        self.program.load()

        hard = [node for node in constraints_of(model).values() if node.op.confidence == 1]
        statements = model.replace_rvs_by_values([node.inputs[1] for node in hard]) if hard else []
        discrepancy = total(Grader()(graphs.of(statement)) for statement in statements)
        # Compiled only if a chain starts outside a constraint.
        self._discrepancy = Program(parts, graphs.data, [], [discrepancy])
        self._data = {
            variable: variable.get_value()
            for variable in ancestors([source])
            if isinstance(variable, SharedVariable)
            and isinstance(variable.type, TensorType | XTensorType)
        }

    @property
    def outdated(self) -> bool:
        """Whether ``pm.set_data`` has changed the model since it was compiled."""
        same = lambda shared, value: np.array_equal(shared.get_value(), value, equal_nan=True)
        return not all(same(*pair) for pair in self._data.items())

    def flatten(self, point: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([point[name] for name in self.shapes], axis=None, dtype=float)

    def __call__(self, position: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the log density, then any gradient. A failure has a log density of -inf."""
        out = np.empty(self.width)
        status = self.program.call(position, out[:0], out, rng)
        if status != COMPLETE or not isfinite(out[0]):
            out[:], out[0] = 0, -np.inf
        elif self.width > 1 and not np.isfinite(out).all():
            # As in a branch of `switch` that is not taken. Any drift keeps a Langevin move exact.
            out[~np.isfinite(out)] = 0
        return out

    def discrepancy(self, position: np.ndarray, rng: np.random.Generator) -> float:
        """Return how far the constraints are from holding."""
        out = np.full(1, np.nan)
        self._discrepancy.call(position, out[:0], out, rng)
        return float(np.nan_to_num(out[0], nan=np.inf, posinf=np.inf))
