"""What kind of work a node of a graph is, and roughly how expensive."""

from collections.abc import Iterable

from pytensor.compile.ops import FromFunctionOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.math import Dot
from pytensor.tensor.random.type import RandomType

from pymc_nonempirical.native.segments import is_compilable

PYTHON_COST = 1000.0


def core(op: Op) -> Op:
    """Look through vectorisation."""
    return core(op.core_op) if hasattr(op, "core_op") else op


def is_random(node: Apply) -> bool:
    """Say whether a node draws random numbers."""
    return any(isinstance(variable.type, RandomType) for variable in node.inputs)


def is_noisy(value: Variable) -> bool:
    """Say whether a graph draws random numbers."""
    return any(map(is_random, toposort([value])))


def is_opaque(op: Op) -> bool:
    """Say whether an Op is a simulator of some kind: a loop, a user's code, or an extension."""
    package = type(core(op)).__module__.partition(".")[0]
    return isinstance(core(op), FromFunctionOp | Scan) or package not in ("pytensor", "pymc")


def runs_in_python(node: Apply) -> bool:
    """Say whether a node has nothing but its ``perform`` method."""
    op = core(node.op)
    candidate = is_opaque(op) or hasattr(op, "rng_fn")
    return candidate and not isinstance(op, HasInnerGraph) and not is_compilable(op)


def cost_of(node: Apply) -> float:
    """Return rough microseconds; 0 for work that is as cheap to repeat as to pass on."""
    op = core(node.op)
    if runs_in_python(node):
        return float(getattr(op, "cost", PYTHON_COST))
    if is_opaque(op):
        return float(getattr(op, "cost", 50))
    if type(op).__module__.startswith("pytensor.tensor.linalg"):
        return 30.0 if any(word in type(op).__name__ for word in ("Eig", "SVD", "Schur")) else 3.0
    inner = total_cost(op.inner_outputs) if isinstance(op, HasInnerGraph) else 0.0
    return inner + (0.05 if is_random(node) or isinstance(op, Dot) else 0.0)


def total_cost(outputs: Iterable[Variable], known: Iterable[Variable] = ()) -> float:
    """Return the cost of computing some outputs, given others."""
    return sum(map(cost_of, toposort(list(outputs), blockers=set(known))))
