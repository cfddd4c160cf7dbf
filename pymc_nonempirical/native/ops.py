"""The base of the Ops whose only implementation is a numba function."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from hashlib import sha256
from types import ModuleType
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor.blockwise import Blockwise

from pymc_nonempirical.native.caching import source_digest


class CompiledOp(Op):
    """An Op with float64 inputs and outputs that runs in numba under every backend.

    Attributes
    ----------
    public_name : str
        What error messages call it.
    cost : int
        Rough microseconds per call, by which the sampler orders its evaluations.
    """

    public_name: str
    cost: int

    def compile(self) -> tuple[Callable, str | None]:
        """Return the numba function, and a key that changes whenever its code does."""
        raise NotImplementedError

    def broadcast(self, *inputs: Any) -> Any:
        """Apply the Op, looping over any leading axes beyond those of its signature."""
        looped = Blockwise(self)
        pairs = zip(inputs, looped.inputs_sig, strict=True)
        return (looped if any(x.ndim > len(core) for x, core in pairs) else self)(*inputs)

    def perform(self, node: Apply, inputs: list, output_storage: list) -> None:
        results = _python_callable(self)(*(np.array(value, order="C") for value in inputs))
        results = results if len(output_storage) > 1 else [results]
        for storage, result in zip(output_storage, results, strict=True):
            storage[0] = result

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        # PyMC takes this error as the cue to choose a step that needs no gradient.
        raise NotImplementedError(
            f"{self.public_name} has no gradient. Use a sampler that needs none, such as "
            "pne.sample or pm.sample(step=pne.AdaptiveMetropolis())."
        )

    pushforward = pullback


def cache_key(*parts: object) -> str | None:
    """Hash the source of modules and the repr of anything else; None if any part is None."""
    texts = [_source(part) if isinstance(part, ModuleType) else part for part in parts]
    return None if any(t is None for t in texts) else sha256(repr(texts).encode()).hexdigest()


def _source(module: ModuleType) -> str | None:
    """A notebook has no file, and what it defines is not cached."""
    file = getattr(module, "__file__", None)
    return file and source_digest(file)


@register_funcify_and_cache_key(CompiledOp)
def _funcify(op: CompiledOp, node: Apply | None = None, **_: Any) -> tuple[Callable, str | None]:
    function, key = op.compile()
    return function, cache_key(key, inspect.getmodule(type(op)), type(op).__name__)


@lru_cache(maxsize=64)
def _python_callable(op: CompiledOp) -> Callable:
    function, key = _funcify(op)
    entry = compile_numba_function_src(
        "def perform(*inputs): return function(*inputs)",
        "perform",
        {"function": function, "__name__": __name__},
        cache_key=key,
    )
    return numba_njit(entry, final_function=True, cache=key is not None, nogil=True)
