"""Named values of a model: which a result holds, and where each lies in a row."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort

from pymc_nonempirical.model.costs import is_random, runs_in_python
from pymc_nonempirical.model.lowering import as_plain
from pymc_nonempirical.model.posterior import Posterior

#: A group of the result and a name in it.
Key = tuple[str, str]


class Value(NamedTuple):
    """Where a named value lies in a row."""

    columns: slice
    shape: tuple[int, ...]
    dtype: str

    def read(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, self.columns].reshape(len(rows), *self.shape)


def lay_out(dtypes: Mapping[Any, str], shapes: Sequence[tuple[int, ...]]) -> dict[Any, Value]:
    """Place values one after the other."""
    layout, start = {}, 0
    for (key, dtype), shape in zip(dtypes.items(), shapes, strict=True):
        stop = start + int(np.prod(shape))
        layout[key], start = Value(slice(start, stop), shape, dtype), stop
    return layout


def width_of(layout: Mapping[Any, Value]) -> int:
    """Return the number of columns up to the end of the last value."""
    return max((value.columns.stop for value in layout.values()), default=0)


def chosen_variables(model: pm.Model, var_names: Collection[str] | None) -> list[Variable]:
    """Return the free variables and Deterministics of these names; by default, all."""
    variables = {variable.name: variable for variable in model.free_RVs + model.deterministics}
    wanted = [var_names] if isinstance(var_names, str) else var_names
    if unknown := sorted(set(wanted or ()) - variables.keys()):
        raise ValueError(f"`var_names` holds {unknown}, but the model has only {list(variables)}.")
    return [variable for name, variable in variables.items() if wanted is None or name in wanted]


def named_values(
    posterior: Posterior,
    variables: Sequence[Variable],
    constraints: Mapping[str, Apply],
    include_transformed: bool,
) -> dict[Key, Variable]:
    """Return the graphs of some variables, and the values and margins of some constraints."""
    graphs, model = posterior.graphs, posterior.graphs.model
    named = {("posterior", variable.name): as_plain(graphs(variable)) for variable in variables}
    for rv in variables if include_transformed else ():
        if model.rvs_to_transforms.get(rv) is not None:
            named["posterior", model.rvs_to_values[rv].name] = graphs.pymc_value(rv)
    for name, node in constraints.items():
        named["constraints", name] = pt.second(posterior.statements[name], graphs(node.inputs[2]))
        named["constraint_margins", name] = posterior.margin(name)
        if name in posterior.doubted:
            named["statements_hold", name] = posterior.holds(name)
    return named


def needing_the_same_simulation(
    named: Mapping[Key, Variable], density: Sequence[Variable], expensive: set[Apply]
) -> dict[Key, Variable]:
    """Return the values that travel with a particle, as a second run might differ or be slow."""
    simulations = expensive | {
        node for node in toposort(density) if is_random(node) or runs_in_python(node)
    }
    if not simulations:
        return {}
    return {key: v for key, v in named.items() if not simulations.isdisjoint(toposort([v]))}
