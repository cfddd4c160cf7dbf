"""A way for compiled code to report a fault without raising it.

numba frees nothing when an exception passes through a function, and cannot tell one exception
from another. So a guard notes its fault in the thread's own storage and lets the evaluation go
on with harmless values; whoever started the evaluation then reads the note.
"""

import ctypes
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

# The slots of a note: its status and label, then for a bad index its value and the axis's length.
# The last slot serves `coarseness`.
STATUS, LABEL, INDEX, LENGTH, COARSENESS = SLOTS = range(5)
_SYMBOL = "pymc_nonempirical_fault_{}"
_POINTER = ir.IntType(8).as_pointer()


def _register() -> None:
    api = ctypes.PyDLL(None, handle=ctypes.pythonapi._handle)
    api.PyThread_tss_alloc.restype = ctypes.c_void_p
    for slot in SLOTS:
        key = api.PyThread_tss_alloc()
        api.PyThread_tss_create(ctypes.c_void_p(key))
        binding.add_symbol(_SYMBOL.format(slot), key)
    for name in ("get", "set"):
        address = ctypes.cast(api[f"PyThread_tss_{name}"], ctypes.c_void_p).value
        binding.add_symbol(_SYMBOL.format(name), address)


_register()


def _call(builder: Any, name: str, returned: Any, slot: int, *values: Any) -> Any:
    symbol = _SYMBOL.format(slot)
    key = builder.module.globals.get(symbol) or ir.GlobalVariable(
        builder.module, ir.IntType(8), symbol
    )
    kind = ir.FunctionType(returned, [_POINTER] * (1 + len(values)))
    function = cgutils.get_or_insert_function(builder.module, kind, _SYMBOL.format(name))
    return builder.call(function, [key, *values])


@intrinsic(prefer_literal=True)
def note(typing_context: Any, slot: Any, value: Any) -> Any:
    """Write an integer into a slot of this thread's note."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        stored = builder.inttoptr(values[1], _POINTER)
        _call(builder, "set", ir.IntType(32), slot.literal_value, stored)

    return numba.none(slot, numba.int64), generate


@intrinsic(prefer_literal=True)
def noted(typing_context: Any, slot: Any) -> Any:
    """Read a slot of this thread's note."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = _call(builder, "get", _POINTER, slot.literal_value)
        return builder.ptrtoint(stored, ir.IntType(64))

    return numba.int64(slot), generate
