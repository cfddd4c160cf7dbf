"""Digests that tell whether parts of two models, in any two processes, are the same.

A digest covers a part's graph, its numbers, and the code of the functions in it with the numbers
that they capture. It can be compared only within one `environment`.
"""

import dis
import platform
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from hashlib import sha256
from importlib.metadata import version
from numbers import Integral, Number
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pymc as pm
from pymc.logprob.abstract import _logprob
from pytensor.compile.ops import FromFunctionOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.graph.type import Type
from scipy.sparse import issparse

from pymc_nonempirical.model.constraint import constraints_of

LIBRARIES = ("pymc", "pytensor", "pymc_nonempirical")
# Objects are followed this deep, which reaches an Op's settings but not all that they refer to.
DEEPEST = 12


@cache
def environment() -> str:
    """Name the releases on which digests depend."""
    releases = (f"{name} {version(name)}" for name in LIBRARIES)
    return ", ".join([f"Python {platform.python_version()}", *releases])


def part_digests(model: pm.Model, constraints: Mapping[str, Apply], data: bool) -> dict[str, str]:
    """Return a digest for each prior and constraint, and with ``data`` each likelihood term."""
    digest, marked = _Digester(), constraints_of(model)
    parts: dict[str, tuple] = {rv.name: (rv, model.rvs_to_transforms[rv]) for rv in model.free_RVs}
    if data:
        parts |= {rv.name: (rv, model.rvs_to_values[rv]) for rv in model.observed_RVs}
        parts |= {term.name: (term, None) for term in model.potentials if term.name not in marked}
    parts |= {
        name: (node.inputs[1], node.op.confidence, node.inputs[5:])
        for name, node in constraints.items()
    }
    return {name: digest(part)[:20] for name, part in parts.items()}


def _hash(*parts: object) -> str:
    return sha256(repr(parts).encode()).hexdigest()


def _is_installed(module: str | None) -> bool:
    """Say whether a module is a library's, so that users do not edit it between runs."""
    if (module or "").partition(".")[0] in (*LIBRARIES, *sys.stdlib_module_names):
        return module != "__main__"
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return bool(file) and Path(str(file)).is_relative_to(sysconfig.get_path("purelib"))


class _Digester:
    """Hashes things by their contents, each once."""

    def __init__(self) -> None:
        # Each thing is kept beside its digest, so that its id is not given to another.
        self._known: dict[int, tuple[Any, str]] = {}

    def __call__(self, thing: Any, depth: int = 0) -> str:
        if thing is None or isinstance(thing, Number | str | bytes | slice | np.dtype | Type):
            return repr(thing)
        if id(thing) not in self._known and depth <= DEEPEST:
            self._known[id(thing)] = thing, "cycle"
            self._known[id(thing)] = thing, _hash(*self._contents(thing, depth + 1))
        return self._known.get(id(thing), (None, "deep"))[1]

    def _contents(self, thing: Any, depth: int) -> Iterator[object]:
        inside = partial(self, depth=depth)
        thing = getattr(thing, "py_func", thing)
        if isinstance(thing, Variable):
            yield from self._graph(thing)
        elif isinstance(thing, np.ndarray | np.generic):
            yield thing.shape, thing.dtype.hasobject or sha256(thing.tobytes()).hexdigest()
        elif issparse(thing):
            yield inside(thing.tocoo().coords), inside(thing.tocoo().data)
        elif isinstance(thing, tuple | list):
            yield from map(inside, thing)
        elif isinstance(thing, set | frozenset | Mapping):
            yield sorted(map(inside, thing.items() if isinstance(thing, Mapping) else thing))
        elif isinstance(thing, CodeType):
            yield thing.co_code, thing.co_names, inside(thing.co_consts)
        elif isinstance(thing, FunctionType):
            yield thing.__qualname__ if _is_installed(thing.__module__) else inside(thing.__code__)
            yield [inside(value) for value in _captured(thing) if _defines(value)]
        elif isinstance(thing, MethodType):
            yield inside(thing.__func__), inside(thing.__self__)
        elif isinstance(thing, partial):
            yield inside(thing.func), inside(list(filter(_defines, thing.args)))
            yield inside({name: v for name, v in thing.keywords.items() if _defines(v)})
        elif isinstance(thing, type):
            yield thing.__name__
            if not _is_installed(thing.__module__) or thing.__name__.startswith(_MADE_FOR_USERS):
                members = [getattr(m, "__func__", m) for m in vars(thing).values()]
                yield [inside(member) for member in members if callable(member)]
        else:
            yield from map(inside, [type(thing), *_settings(thing)])

    def _graph(self, variable: Variable) -> Iterator[object]:
        if node := variable.owner:
            # Ancestors first, so that a long graph needs no deep recursion.
            known = [i for i in node.inputs if id(i) in self._known]
            if len(known) < len(node.inputs):
                for earlier in toposort(node.inputs, blockers=known):
                    for each in (*earlier.inputs, *earlier.outputs):
                        self(each)
            # Two draws from one distribution differ only in their names.
            name = variable.name if hasattr(node.op, "ndim_supp") else None
            yield self(node.op), [*map(self, node.inputs)], node.outputs.index(variable), name
        elif isinstance(variable, Constant | SharedVariable):
            value = variable.data if isinstance(variable, Constant) else variable.get_value()
            yield None if isinstance(value, np.random.Generator) else self(value)
        else:
            yield repr(variable.type), getattr(variable, "id", None)


_MADE_FOR_USERS = ("CustomDist", "Simulator")


def _settings(thing: Any) -> Iterator[Any]:
    """Yield what defines an object: an Op's properties, graph and functions, or its numbers."""
    if isinstance(thing, FromFunctionOp):
        yield thing._FromFunctionOp__fn
    if isinstance(thing, Op) and type(thing).__name__.startswith(_MADE_FOR_USERS):
        yield _logprob.dispatch(type(thing))
    graph = getattr(thing, "fgraph", thing)
    if hasattr(graph, "toposort"):
        yield list(graph.outputs), getattr(thing, "info", None)
    elif isinstance(thing, Op) and getattr(thing, "__props__", None) is not None:
        yield [getattr(thing, name) for name in thing.__props__]
    elif not isinstance(thing, ModuleType):
        is_frozen = getattr(getattr(thing, "__dataclass_params__", None), "frozen", False)
        for name, value in getattr(thing, "__dict__", {}).items():
            is_cache = isinstance(getattr(type(thing), name, None), cached_property)
            is_state = name.startswith("_") or isinstance(value, Integral) or not _defines(value)
            if not is_cache and (is_frozen or not is_state):
                yield value


def _defines(value: Any) -> bool:
    """Tell a captured setting or function from a counter, a log or a path."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "f" and value.size > 1
    if isinstance(value, dict):
        return bool(value) and all(
            isinstance(key, str) and isinstance(entry, float) for key, entry in value.items()
        )
    if isinstance(value, tuple):
        return all(map(_defines, value))
    is_code = isinstance(getattr(value, "py_func", value), FunctionType | MethodType | partial)
    is_own = not _is_installed(
        value.__module__ if isinstance(value, type) else type(value).__module__
    )
    return isinstance(value, Number | Variable | Op) or is_code or is_own


def _captured(function: FunctionType) -> Iterator[Any]:
    """Yield a function's defaults, and the outer names that it reads and never assigns."""
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    read: list[str] = []
    codes, assigned = [function.__code__], set()
    for code in codes if not _is_installed(function.__module__) else ():
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        read += code.co_names
        stores = ("STORE_GLOBAL", "STORE_DEREF")
        assigned |= {step.argval for step in dis.get_instructions(code) if step.opname in stores}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name not in assigned:
            with suppress(ValueError):
                yield cell.cell_contents
    for name in read:
        value = None if name in assigned else function.__globals__.get(name)
        if isinstance(value, ModuleType) and not _is_installed(value.__name__):
            yield from map(vars(value).get, read)
        yield value
