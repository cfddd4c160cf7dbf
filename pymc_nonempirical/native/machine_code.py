"""Machine code from LLVM's assembly language, in milliseconds where numba takes seconds."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numba
import numpy as np
import pytensor.scalar as ps
from llvmlite import binding
from numba.core.compiler_lock import global_compiler_lock

from pymc_nonempirical.native.segments import compile_node, compile_source

# Whatever owns code whose address has been given out.
_owners: list[Any] = []


def assemble(text: str, names: Iterable[str]) -> dict[str, int]:
    """Compile a module for this processor, and return the addresses of some of its functions."""
    with global_compiler_lock:
        # numba's settings, so that NUMBA_CPU_NAME governs this code too.
        features = numba.config.CPU_FEATURES
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            cpu=numba.config.CPU_NAME or binding.get_host_cpu_name(),
            features=binding.get_host_cpu_features().flatten() if features is None else features,
            opt=1,
            jit=True,
        )
        engine = binding.create_mcjit_compiler(binding.parse_assembly(text), machine)
        engine.finalize_object()
        _owners.append(engine)
        return {name: engine.get_function_address(name) for name in names}


def c_function(source: str, namespace: dict[str, Any], key: str | None, signature: Any) -> int:
    """Compile the function ``entry`` of some source with numba, and return its address."""
    jit = lambda entry, cached: numba.cfunc(signature, cache=cached, error_model="numpy")(entry)
    _owners.append(compile_source(source, "entry", namespace, [key], jit))
    return _owners[-1].address


@cache
def scalar_symbol(op: Any, dtypes: tuple[str, ...]) -> tuple[str, str | None]:
    """Name a C function of doubles that applies any scalar Op, and return its cache key too."""
    function, key = compile_node(op.make_node(*(ps.get_scalar_type(dtype)() for dtype in dtypes)))
    names = [f"x{i}" for i in range(len(dtypes))]
    cast = "".join(f"np.{np.dtype(t).name}({x}), " for t, x in zip(dtypes, names, strict=True))
    source = f"def entry({', '.join(names)}):\n    return function(({cast}))"
    signature = numba.float64(*[numba.float64] * len(dtypes))
    address = c_function(source, {"function": function, "np": np}, key, signature)
    symbol = f"pymc_nonempirical_scalar_{key or address}_{'_'.join(dtypes)}"
    binding.add_symbol(symbol, address)
    return symbol, key
