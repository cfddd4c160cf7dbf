"""Everything that leans on the insides of PyTensor's numba backend."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.aliasing import Supervisor, add_supervisor_to_fgraph
from pytensor.compile.io import In
from pytensor.compile.mode import get_mode
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import graph_rewriter
from pytensor.graph.traversal import toposort
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch import basic, random
from pytensor.tensor.random.op import RandomVariable, RandomVariableWithCoreShape
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import TensorType

from pymc_nonempirical.native.jit import graph_function
from pymc_nonempirical.native.lapack import drop_unused_eigenvectors
from pymc_nonempirical.native.rewritten import is_describable, kept_on_disk

BEFORE_FUSION = 48.0
# Their numba code raises on a matrix that is not finite, and an exception leaks memory.
RAISE_ON_NAN = {"MatrixInverse", "MatrixPinv", "Det", "SLogDet", "Eig", "SVD", "Expm"}

_loaded: dict[str, Any] = {}


def is_compilable(op: Op) -> bool:
    """Say whether numba has an implementation of an Op."""
    tables = [basic.numba_funcify, basic.numba_funcify_and_cache_key]
    if isinstance(op, RandomVariable):
        tables = [random.numba_core_rv_funcify]
    return any(table.dispatch(type(op)) is not table.dispatch(object) for table in tables)


class Segment:
    """A graph, rewritten for numba. It is called with its inputs, then its ``constants``."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        stand_ins = {variable: variable.type() for variable in inputs}
        graph = FunctionGraph(
            list(stand_ins.values()),
            pytensor.graph.clone_replace(list(outputs), stand_ins),
            clone=True,
        )
        drop_unused_eigenvectors(graph)
        graph.attach_feature(
            Supervisor(i for i in graph.inputs if not isinstance(i.type, RandomType))
        )
        mode = get_mode("NUMBA").including(
            "random_make_inplace", "local_check_parameter_to_ninf_switch"
        )
        # Late, so as not to hide these operations from the rewrites that make them stable.
        mode = mode.register((_nan_for_nan, BEFORE_FUSION))
        with pytensor.config.change_flags(mode=mode), warnings.catch_warnings():
            _ignore_object_mode()
            mode.optimizer.rewrite(graph)
        self.graph = graph
        self.constants = _lift_constants(graph)
        self._function: tuple[Any, str | None] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_function": None}

    @property
    def function(self) -> Any:
        return self._funcify()[0]

    @property
    def key(self) -> str | None:
        """Identifies the compiled code; None if it calls Python or cannot be cached."""
        return self._funcify()[1]

    @property
    def advances_generators(self) -> bool:
        """Whether it draws from generators in place, where other graphs draw from copies."""
        return all(
            isinstance(node.op, RandomVariableWithCoreShape) and node.op.destroy_map
            for node in self.graph.apply_nodes
            if any(isinstance(variable.type, RandomType) for variable in node.inputs)
        )

    def for_python(self) -> Callable[..., tuple]:
        """Return the function in a form that Python can call."""
        source = "def segment(*inputs):\n    return function(*inputs)"
        jit = lambda function, cache: numba.njit(function, cache=cache)
        return compile_source(source, "segment", {"function": self.function}, [self.key], jit)

    def _funcify(self) -> tuple[Any, str | None]:
        if self._function is None:
            with warnings.catch_warnings():
                _ignore_object_mode()
                self._function = basic.numba_funcify_ensure_cache(self.graph)
        return self._function


class _Recipe:
    """A graph that equals any other with the same operations, wiring and constants."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.graph = inputs, outputs
        numbers = {variable: number for number, variable in enumerate(inputs)}
        name = lambda v: numbers[v] if v in numbers else _contents(v)
        steps, self.is_describable = [], True
        for node in toposort(outputs, blockers=inputs):
            self.is_describable &= is_describable(node)
            steps.append((node.op, *map(name, node.inputs), *(o.type for o in node.outputs)))
            for output in node.outputs:
                numbers.setdefault(output, len(numbers))
        self.key = (*(i.type for i in inputs), None, *steps, None, *map(name, outputs))

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Recipe) and self.key == other.key


def _contents(constant: Constant) -> Hashable:
    # An array's own signature would follow it if the user changed it in place.
    if isinstance(constant.data, np.ndarray):
        return constant.type, constant.data.shape, sha256(constant.data.tobytes()).digest()
    return constant.signature()


@lru_cache(maxsize=24)
def _segment_of(recipe: _Recipe) -> Segment:
    build = lambda: Segment(*recipe.graph)
    is_kept = recipe.is_describable and pytensor.config.numba__cache
    return kept_on_disk(recipe.key, build) if is_kept else build()


def segment_for(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Segment:
    """Return a `Segment`, reusing one of the same graph."""
    return _segment_of(_Recipe(list(inputs), list(outputs)))


def compile_graph(graph: FunctionGraph) -> tuple[Callable, str | None]:
    """Rewrite a graph of one output, and return its numba function with a cache key."""
    add_supervisor_to_fgraph(graph, [In(variable) for variable in graph.inputs])
    get_mode("NUMBA").optimizer.rewrite(graph)
    return basic.numba_funcify_ensure_cache(graph, squeeze_output=True)


def compile_node(node: Apply) -> tuple[Callable, str | None]:
    """Return the numba function of one node, which takes a tuple of operands, and its key."""
    function, key = basic.numba_funcify_and_cache_key(node.op, node=node)
    return graph_function(lambda operands: function(*operands)), key


def compile_source(
    source: str,
    name: str,
    namespace: dict[str, Any],
    keys: Sequence[str | None],
    jit: Callable[[Callable, bool], Any],
) -> Any:
    """Compile generated source, cached in this process and on disk under the keys of its parts."""
    # numba imports a function's module by name when it loads the function from its cache.
    namespace = namespace | {"__name__": __name__}
    if None in keys:
        return jit(compile_numba_function_src(source, name, namespace), False)
    key = sha256(
        repr((__name__, source, list(namespace), keys, pytensor.config.numba__fastmath)).encode()
    ).hexdigest()
    if key not in _loaded:
        function = compile_numba_function_src(source, name, namespace, cache_key=key)
        _loaded[key] = jit(function, pytensor.config.numba__cache)
    return _loaded[key]


@graph_rewriter
def _nan_for_nan(graph: FunctionGraph) -> None:
    """Make linear algebra on a matrix that is not finite return NaN."""
    for node in graph.toposort():
        if type(getattr(node.op, "core_op", node.op)).__name__ in RAISE_ON_NAN:
            [matrix] = node.inputs
            finite, identity = pt.isfinite(matrix).all(), pt.eye(*tuple(matrix.shape)[-2:])
            harmless = pt.switch(finite, matrix, identity.astype(matrix.dtype))
            for old, new in zip(node.outputs, node.op.make_node(harmless).outputs, strict=True):
                new = pt.switch(finite, new, np.array(np.nan, new.dtype))
                graph.replace(old, old.type.filter_variable(new), reason="NaN for NaN")


def _ignore_object_mode() -> None:
    warnings.filterwarnings("ignore", message="Numba will use object mode")


def _lift_constants(graph: FunctionGraph) -> list[np.ndarray]:
    """Turn arrays of data into inputs: new data then needs no compilation, and any size caches."""
    values = []
    for variable in dict.fromkeys(i for node in graph.toposort() for i in node.inputs):
        if isinstance(variable, Constant) and isinstance(variable.type, TensorType):
            value = variable.data
            if value.size > (1 if value.dtype.kind == "f" else 10_000):
                graph.replace(variable, variable.type(), import_missing=True, reason="lift")
                values.append(np.array(value, order="C"))
    return values
