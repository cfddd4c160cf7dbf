"""One function of the position that computes its results in steps and stops as soon as it can.

The graph is cut into steps: compiled segments, and nodes that only Python can run. Expensive
intermediate values pass from step to step, so nothing is simulated twice. The same generated
source is compiled by numba if every step can be, and otherwise run by Python.
"""

import ctypes
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import batched
from math import prod
from typing import Any

import numba
import numpy as np
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor.random.type import RandomType

from pymc_nonempirical.model.costs import is_random
from pymc_nonempirical.model.cutting import Step, cut_into_steps
from pymc_nonempirical.model.guards import Guards
from pymc_nonempirical.model.python_steps import PythonStep, failing_quietly, fresh_stream
from pymc_nonempirical.native.abi import (
    ABORTED,
    COMPLETE,
    FAILED,
    MODEL_SIGNATURE,
    OUT_OF_RANGE,
    PYTHON_MODEL,
    invoke,
)
from pymc_nonempirical.native.caching import source_digest
from pymc_nonempirical.native.calls import as_pointer
from pymc_nonempirical.native.checks import last_fault, out_of_range, take_fault
from pymc_nonempirical.native.jit import kernel
from pymc_nonempirical.native.segments import Segment, compile_source, segment_for
from pymc_nonempirical.smc.particles import LOG_PRIOR

# Entries of a handle. In the modes after NORMAL no gate stops the function.
ADDRESS, IS_PYTHON, MODE, DATA = range(4)
NORMAL, UNGATED, SHAPES = range(3)
# Checkpoints store what the other modes return, so those keep to streams of their own.
WALKERS_STREAM = f"(rng if mode == {NORMAL} else fresh(rng))"
# What a simulator raises when it fails at some parameters, as opposed to a bug in it.
NUMERICAL_FAILURES = (ArithmeticError, np.linalg.LinAlgError)


@dataclass(frozen=True)
class Gate:
    """Values to write into ``out``, by index, and the checks that may then end the evaluation."""

    results: Mapping[int, Variable]
    #: Pairs of a condition, as source, and the status to return if it is true.
    exits: Sequence[tuple[str, float]] = ()
    #: The same for checks that come first, and make any fault on the way irrelevant.
    excuses: Sequence[tuple[str, float]] = ()


@kernel
def put(out: np.ndarray, at: int, value: np.ndarray, shapes_only: bool) -> int:
    """Append an array, or its shape, to ``out``; return where the next one goes."""
    if shapes_only:
        for length in (value.ndim, *value.shape):
            out[at] = length
            at += 1
        return at
    if at + value.size > len(out):
        raise ValueError("The shape of a value changed with the parameters.")
    # numba's `flat` reads stray memory for a 0-d array that is not typed as contiguous.
    for element in np.atleast_1d(value).flat:
        out[at] = element
        at += 1
    return at


class Program:
    """A function ``(handle, position, limits, out, rng) -> status``.

    Parameters
    ----------
    parts : sequence of tensors
        Inputs with static shapes, read one after the other from the position.
    data : mapping
        Other inputs, with their values.
    gates : sequence of Gate
        Computed in order.
    outputs : sequence of tensors
        Computed last, flattened, and written into ``out`` after the gates' results.
    shared : collection of tensors
        Cheap values that should nevertheless be computed only once.
    controls : vector, optional
        An input that stands for ``limits``.
    optional : vector, optional
        A last output, of a static length, which is computed only if ``out`` has room for it.
    """

    def __init__(
        self,
        parts: Sequence[Variable],
        data: Mapping[Variable, np.ndarray],
        gates: Sequence[Gate],
        outputs: Sequence[Variable],
        shared: Collection[Variable] = (),
        controls: Variable | None = None,
        optional: Variable | None = None,
    ) -> None:
        self.steps: list[Segment | PythonStep] = []
        self.data: list[Any] = []
        self.offset = sum(prod(v.type.shape) for gate in gates for v in gate.results.values())
        self.static_shapes = [output.type.shape for output in outputs]
        self._lines: list[str] = []
        names: dict[Variable, str] = {} if controls is None else {controls: "limits"}

        def name(variable: Variable, in_place: bool = False) -> str:
            made_here = variable.owner and not is_random(variable.owner)
            if isinstance(variable.type, RandomType) and not made_here:
                return WALKERS_STREAM if in_place else "fresh(rng)"
            if variable not in names:
                names[variable] = self._add_data(
                    variable.data if isinstance(variable, Constant) else data[variable]
                )
            return names[variable]

        start = 0
        for part in parts:
            stop = start + int(np.prod(part.type.shape))
            names[part] = f"part{len(names)}"
            self._lines.append(
                f"{names[part]} = position[{start}:{stop}].reshape({part.type.shape})"
            )
            start = stop

        def add_steps(plan: list[Step]) -> None:
            for node, inputs, results in plan:
                step = PythonStep(node) if node else segment_for(inputs, results)
                arguments = [name(variable, step.advances_generators) for variable in inputs]
                arguments += map(self._add_data, step.constants)
                returned = [f"value{len(self.steps)}_{i}" for i in range(len(results))]
                names.update(zip(results, returned, strict=True))
                self._lines.append(
                    f"{', '.join(returned)}, = step{len(self.steps)}({_listed(arguments)})"
                )
                self.steps.append(step)

        guards = Guards()
        outputs, shared = list(map(guards, outputs)), set(map(guards, shared))
        extras = [] if optional is None else [guards(optional)]
        gates = [replace(g, results={i: guards(v) for i, v in g.results.items()}) for g in gates]
        self.labels = guards.labels
        wanted = [list(gate.results.values()) for gate in gates]
        wanted = [*wanted[:-1], [*wanted[-1], *outputs]] if gates else [list(outputs)]
        *plans, extra_plan = cut_into_steps([*wanted, extras], shared)
        for gate, plan in zip(gates or [Gate({})], plans, strict=True):
            add_steps(plan)
            self._lines += [
                f"put(out, {i}, {name(v)}, False)" if v.ndim else f"out[{i}] = {name(v)}.item()"
                for i, v in gate.results.items()
            ]
            self._lines += ["fault = take_fault()"] * bool(self.labels)
            self._lines += [f"if mode == {NORMAL} and ({c}): return {s}" for c, s in gate.excuses]
            spoilt = [
                f"out[{i}:{i + prod(v.type.shape)}] = np.nan; "
                for i, v in gate.results.items()
                if i != LOG_PRIOR
            ]
            self._lines += [f"if fault: {''.join(spoilt)}return fault"] * bool(self.labels)
            self._lines += [f"if mode == {NORMAL} and ({c}): return {s}" for c, s in gate.exits]
        self._lines.append(f"at = {self.offset}")
        self._lines += [f"at = put(out, at, {name(v)}, mode == {SHAPES})" for v in outputs]
        for extra in extras:
            self._lines.append(f"if len(out) != at + {extra.type.shape[0]}: return {COMPLETE}")
            add_steps(extra_plan)
            self._lines.append(f"put(out, at, {name(extra)}, False)")
        self._lines.append(f"return {COMPLETE}")

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in self.__dict__.items() if k not in ("_compiled", "_python")}

    @cached_property
    def is_native(self) -> bool:
        """Whether it runs without Python, and so on threads."""
        return all(isinstance(s, Segment) and s.advances_generators for s in self.steps) and all(
            step.key for step in self.steps
        )

    @property
    def may_index_badly(self) -> bool:
        """Whether it holds an index that could not be checked beforehand."""
        return any(kind is IndexError for kind, _ in self.labels.values())

    def load(self) -> None:
        """Compile, or load from the cache."""
        _ = self._compiled if self.is_native else self._python

    @contextmanager
    def handle(
        self,
        sizes: Sequence[int],
        rng: np.random.Generator,
        should_stop: Callable[[], bool],
        describe: Callable[[np.ndarray], str],
    ) -> Iterator[np.ndarray]:
        """Yield a handle for `invoke`, for a position, limits and output of these sizes.

        An exception cannot cross compiled code. One from the user's code aborts the caller, and
        is raised on leaving the context with a note made by ``describe(position)``.
        """
        if self.is_native:
            yield self._native_handle(NORMAL)
            return
        raised: list[BaseException] = []
        types = [ctypes.c_double * size for size in sizes]

        @lru_cache(maxsize=1)
        def arrays_at(*addresses: int) -> list[np.ndarray]:
            return [np.frombuffer(t.from_address(a)) for t, a in zip(types, addresses, strict=True)]

        def callback(*addresses: int) -> float:
            position, limits, out = arrays_at(*addresses)
            try:
                return ABORTED if should_stop() else self.call(position, limits, out, rng)
            except BaseException as error:
                raised.append(error)
                failed_at[:] = position
                return ABORTED

        failed_at = np.empty(sizes[0])
        pointer = PYTHON_MODEL(callback)
        yield np.array([ctypes.cast(pointer, ctypes.c_void_p).value, 1])
        if raised:
            if isinstance(raised[0], Exception) and len(failed_at):
                raised[0].add_note(describe(failed_at))
            raise raised[0]

    def call(
        self,
        position: np.ndarray,
        limits: np.ndarray,
        out: np.ndarray,
        rng: np.random.Generator,
        mode: int = NORMAL,
    ) -> float:
        """Evaluate one position from Python, and return the status."""
        if self.is_native:
            return invoke(self._native_handle(mode), position, limits, out, rng)
        try:
            return self._python(mode, position, limits, out, rng)
        except NUMERICAL_FAILURES:
            return take_fault() or FAILED

    def fault(self) -> Exception:
        """Return the exception for the fault that this thread's last evaluation reported."""
        label, index, length = last_fault()
        kind, text = self.labels[label]
        return out_of_range(text, index, length) if kind is IndexError else kind(text)

    def shapes(
        self, position: np.ndarray, rng: np.random.Generator
    ) -> list[tuple[int, ...]] | None:
        """Return the shapes of the outputs, or None if they depend on a failed evaluation."""
        if all(None not in shape for shape in self.static_shapes):
            return self.static_shapes
        out = np.zeros(self.offset + sum(1 + len(shape) for shape in self.static_shapes))
        if (status := self.call(position, out[:0], out, rng, SHAPES)) == OUT_OF_RANGE:
            raise self.fault()
        if status != COMPLETE:
            return None
        lengths = iter(out[self.offset :].astype(int).tolist())
        return [tuple(next(lengths) for _ in range(ndim)) for ndim in lengths]

    def raise_failure(
        self, position: np.ndarray, out: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Evaluate step by step from Python, letting any exception through."""
        program = self._build_python(lambda step: step.for_python())
        if program(UNGATED, position, out[:0], out, rng) != COMPLETE:
            raise self.fault()

    def _add_data(self, value: Any) -> str:
        self.data.append(value if value is None else np.array(value, order="C"))
        return f"data{len(self.data) - 1}"

    def _native_handle(self, mode: int) -> np.ndarray:
        return np.array([self._compiled.address, 0, mode, *(a.ctypes.data for a in self.data)])

    @cached_property
    def _compiled(self) -> Any:
        views = [
            f"data{i} = carray(as_pointer(handle[{DATA + i}]), {a.shape}, "
            f"np.{a.dtype.name.replace('bool', 'bool_')})"
            for i, a in enumerate(self.data)
        ]
        body = [f"mode = handle[{MODE}]", *views, *self._lines]
        source = "def program(handle, position, limits, out, rng):\n    try:\n"
        source += "".join(f"        {line.replace(WALKERS_STREAM, 'rng')}\n" for line in body)
        source += f"    except Exception:\n        return take_fault() or {FAILED}\n"
        namespace = {"np": np, "put": put, "carray": numba.carray, "as_pointer": as_pointer}
        namespace |= {"take_fault": take_fault}
        namespace |= {f"step{i}": step.function for i, step in enumerate(self.steps)}  # type: ignore[union-attr]
        keys = [source_digest(__file__), *(step.key for step in self.steps)]
        jit = lambda function, cache: numba.cfunc(MODEL_SIGNATURE, cache=cache)(function)
        return compile_source(source, "program", namespace, keys, jit)

    @cached_property
    def _python(self) -> Callable[..., float]:
        return self._build_python(failing_quietly)

    def _build_python(self, callable_of: Callable[[Any], Callable]) -> Callable[..., float]:
        namespace: dict[str, Any] = {"np": np, "put": put, "fresh": fresh_stream}
        namespace |= {"take_fault": take_fault}
        namespace |= {f"step{i}": callable_of(step) for i, step in enumerate(self.steps)}
        namespace |= {f"data{i}": value for i, value in enumerate(self.data)}
        source = "def program(mode, position, limits, out, rng):\n"
        exec(source + "".join(f"    {line}\n" for line in self._lines), namespace)
        return namespace["program"]


def _listed(arguments: Sequence[str], most: int = 30) -> str:
    """Write a call's arguments. Python gathers more than 30 in a list, which numba cannot type."""
    if len(arguments) <= most:
        return ", ".join(arguments)
    groups = (f"({', '.join(group)},)" for group in batched(arguments, most, strict=False))
    return f"*({' + '.join(groups)})"
