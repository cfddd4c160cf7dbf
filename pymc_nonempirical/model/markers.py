"""Ops that pass a log density through, and say something about it.

Rewrites remove them, so that other samplers see an ordinary Potential.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.mode import optdb
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.graph.traversal import graph_inputs
from pytensor.raise_op import CheckAndRaise

from pymc_nonempirical.smc.moves import Move

#: Makes a constraint's own moves, given the slice of the position that each free variable takes
#: and the constraint's index among the thresholds. It returns none where they do not apply.
MoveFactory = Callable[[Mapping[str, slice], int], Sequence[Move]]


class PassThrough(Op):
    """Returns its first input."""

    view_map = {0: [0]}  # noqa: RUF012

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [inputs[0].type()])

    def perform(self, node: Apply, inputs: list, outputs: list) -> None:
        outputs[0][0] = inputs[0]

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return shapes[:1]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[index == 0] for index in range(len(node.inputs))]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        return [cotangents[0], *(DisconnectedType()() for _ in inputs[1:])]


class Marker(PassThrough):
    """Keeps the live graph of a constraint, through every copy of its model.

    The inputs are: log density, statement, value, lower bound, upper bound, and any tolerance.
    """

    def __init__(
        self, dims: tuple[str, ...] | None, confidence: np.ndarray, moves: MoveFactory | None
    ) -> None:
        self.dims, self.confidence, self.moves = dims, confidence, moves

    def __str__(self) -> str:
        return "Constraint"


class Noisy(PassThrough):
    """Marks a log density that holds a stochastic simulation, to refuse it to other samplers."""

    def __init__(self, label: str) -> None:
        self.label = label

    def __str__(self) -> str:
        return "Noisy"


@node_rewriter([PassThrough])
def _remove(fgraph: Any, node: Apply) -> list[Variable]:
    density = node.inputs[0]
    # A sampler passes the parameters in. `pm.draw` does not, and may go ahead.
    given = lambda: any(
        not isinstance(i, Constant | SharedVariable) for i in graph_inputs([density])
    )
    if isinstance(node.op, Noisy) and given():
        message = (
            f"{node.op.label} holds a stochastic simulation, which this sampler would draw again "
            "at every evaluation. Use `pne.sample()`, `pm.sample_smc(kernel=pne.SMCFeatures)` or "
            "`pm.sample(step=pne.AdaptiveMetropolis())`."
        )
        return [CheckAndRaise(ValueError, message)(density, pt.constant(False))]
    return [density]


optdb.register(
    "remove_nonempirical_markers",
    dfs_rewriter(_remove),
    "fast_run",
    "fast_compile",
    position=0.05,
    overwrite_existing=True,
)
