"""Digests that tell whether two models, in any two processes, are the same."""

import re
from hashlib import sha256

import numpy as np
import pymc as pm
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort


def model_digests(model: pm.Model) -> dict[str, str]:
    """Return one digest of the operations that define the posterior, and one of the numbers."""
    observations = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    named = [*model.basic_RVs, *model.potentials]
    transforms = [type(model.rvs_to_transforms[rv]).__name__ for rv in model.free_RVs]
    structure, data = sha256(repr(([v.name for v in named], transforms)).encode()), sha256()
    numbers: dict[Variable, int] = {}

    def visit(variable: Variable) -> int:
        if variable not in numbers and isinstance(variable, Constant | SharedVariable):
            value = variable.data if isinstance(variable, Constant) else variable.get_value()
            if isinstance(value, np.ndarray | np.number):
                data.update(repr(value.shape).encode() + value.tobytes())
        return numbers.setdefault(variable, len(numbers))

    for node in toposort([*named, *observations]):
        operation = re.sub(r"0x[0-9a-f]+", "", str(node.op))
        structure.update(repr((operation, [*map(visit, node.inputs + node.outputs)])).encode())
    for observation in observations:
        visit(observation)
    return {"model": structure.hexdigest(), "data or bounds": data.hexdigest()}
