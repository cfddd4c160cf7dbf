"""Turn programs into the C functions that the solver's kernels call."""

import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import carray, types

from pymc_nonempirical.native.linking import external_address
from pymc_nonempirical.native.machine_code import c_function
from pymc_nonempirical.native.ops import cache_key
from pymc_nonempirical.native.segments import compile_graph
from pymc_nonempirical.ode.assembly import Assembled, assemble_tapes
from pymc_nonempirical.ode.solver.calling import HEADER
from pymc_nonempirical.ode.tape import EXTRA, Tape

_DOUBLES = types.CPointer(types.float64)
_SIGNATURE = types.float64(_DOUBLES, types.float64, *[_DOUBLES] * 4)
# An exception cannot cross the solver's C frames.
_CALL_GRAPH = """
def entry(out, t, y, context, extra, weights):
    size = int(context[0])
    parameters = carray(context, {header} + int(context[1]))[{header}:]
    try:
        result = function(np.asarray(t), carray(y, size), parameters, {others})
        for i in range({length}):
            out[i] {assign} result[i] if result.size == {length} else np.nan
    except Exception:
        for i in range({length}):
            out[i] = np.nan
    return 0.0
"""


class Table(NamedTuple):
    """Whole numbers that stay in memory: a kernel's description of a model.

    Attributes
    ----------
    entries : ndarray
    address : callable
        Gives their address within numba, also in code that another process cached.
    key : str or None
        For the cache of that code.
    """

    entries: np.ndarray
    address: Callable[[], int]
    key: str | None


def publish(entries: Any, key: str | None) -> Table:
    """Make a table, which its caller must keep for as long as any code may read it."""
    array = np.array(entries, dtype=np.intp)
    address = array.ctypes.data
    return Table(array, external_address(f"table_{key or address}", address), key)


class Function(NamedTuple):
    """One C function: its address in this process, the same within numba, and a cache key."""

    address: int
    linked: Callable[[], int]
    key: str | None


@cache
def lower(program: Any, adding: bool = False) -> Function:
    """Compile one program."""
    addresses, _, key = lower_all({"function": program}, adding=adding)
    address = addresses["function"]
    return Function(address, external_address(f"function_{key or address}", address), key)


def lower_all(
    programs: Mapping[str, Any], *, prepared: bool = False, adding: bool = False
) -> Assembled:
    """Like `assemble_tapes`, for tapes and graphs. A program that is None has the address 0."""
    tapes = {name: program for name, program in programs.items() if isinstance(program, Tape)}
    addresses, scratch, key = assemble_tapes(tapes, prepared=prepared, adding=adding)
    for name, program in programs.items():
        if name not in tapes:
            addresses[name], own = (0, "") if program is None else _from_graph(program, adding)
            key = cache_key(key, name, own)
    return Assembled(addresses, scratch, key)


def _from_graph(frozen: Any, adding: bool) -> tuple[int, str | None]:
    graph = frozen.unfreeze()
    lengths = [variable.type.shape[0] or "size + 1" for variable in graph.inputs[EXTRA:]]
    source = _CALL_GRAPH.format(
        header=HEADER,
        others=", ".join(map("carray({}, {})".format, ("extra", "weights"), lengths, strict=False)),
        length="1 + size + parameters.size" if adding else graph.outputs[0].type.shape[0] or "size",
        assign="+=" if adding else "=",
    )
    function, key = compile_graph(graph)
    key = cache_key(key, source, sys.modules[__name__])
    namespace = {"function": function, "carray": carray, "np": np}
    return c_function(source, namespace, key, _SIGNATURE), key
