"""Tapes as C functions, written in LLVM's assembly language.

`solver.calling` describes their arguments.
"""

import struct
from collections.abc import Mapping
from typing import NamedTuple

import pytensor.scalar as ps

from pymc_nonempirical.native.machine_code import assemble, scalar_symbol
from pymc_nonempirical.native.ops import cache_key
from pymc_nonempirical.ode.derivatives import FiniteOrZero
from pymc_nonempirical.ode.solver.calling import HEADER
from pymc_nonempirical.ode.tape import PARAMETERS, TIME, UNTOUCHED, Compute, Load, Tape

_ARGUMENTS = ("%t", "%y", "%context", "%extra", "%weights")
_PARAMETER_LIST = "ptr %out, double %t, ptr %y, ptr %context, ptr %extra, ptr %weights"
# LLVM's time on a function grows faster than its length, so a longer one is written in parts.
_LONGEST_PART = 1500
# Other functions may fuse a product with a sum. These must agree on which side of a threshold a
# state lies, to the last bit.
_UNFUSED = ("when", "then", "prepare")

_ARITHMETIC = {ps.Add: "fadd", ps.Sub: "fsub", ps.Mul: "fmul", ps.TrueDiv: "fdiv"}
_COMPARISONS = {ps.LT: "olt", ps.LE: "ole", ps.GT: "ogt", ps.GE: "oge", ps.EQ: "oeq", ps.NEQ: "une"}
_EXTREMES = {ps.Maximum: "ogt", ps.Minimum: "olt"}
_LOGIC = {ps.AND: ps.Mul, ps.OR: ps.Maximum, ps.XOR: ps.NEQ}
_INTRINSICS = {
    **{ps.Abs: "fabs", ps.Sqrt: "sqrt", ps.Exp: "exp", ps.Log: "log", ps.Log10: "log10"},
    **{ps.Sin: "sin", ps.Cos: "cos", ps.Floor: "floor", ps.Ceil: "ceil"},
}
# Hill coefficients are often whole, and then a few products are far quicker than `pow`.
_POWER = """
declare double @llvm.pow.f64(double, double)
define internal double @power(double %x, double %n) noinline {
start:
  %positive = fcmp oge double %n, 1.0
  %small = fcmp ole double %n, 12.0
  %near = and i1 %positive, %small
  %shifted = fadd double %n, 0x4330000000000000
  %rounded = fsub double %shifted, 0x4330000000000000
  %whole = fcmp oeq double %rounded, %n
  %quick = and i1 %near, %whole
  br i1 %quick, label %multiply, label %general
multiply:
  %product = phi double [%x, %start], [%next, %again]
  %left = phi double [%n, %start], [%fewer, %again]
  %more = fcmp ogt double %left, 1.0
  br i1 %more, label %again, label %end
again:
  %next = fmul double %product, %x
  %fewer = fsub double %left, 1.0
  br label %multiply
end:
  ret double %product
general:
  %result = call double @llvm.pow.f64(double %x, double %n)
  ret double %result
}"""


class Assembled(NamedTuple):
    """Functions in machine code.

    Attributes
    ----------
    addresses : dict
        By name. The function ``prepare`` computes what depends on the parameters alone.
    scratch : int
        How many numbers ``prepare`` writes just before the context, for the others to read.
    key : str or None
        Changes whenever the code does.
    """

    addresses: dict[str, int]
    scratch: int
    key: str | None


def assemble_tapes(
    tapes: Mapping[str, Tape], *, prepared: bool = False, adding: bool = False
) -> Assembled:
    """Compile tapes to functions that write their outputs, or with ``adding`` add them.

    With ``prepared``, the caller undertakes to run ``prepare`` first, with the context as ``out``.
    """
    module, shared = _Module(), list[tuple[Tape, int, int]]()
    for name, tape in tapes.items():
        slots = _invariants(tape, len(shared)) if prepared else {}
        shared += [(tape, register, slot) for register, slot in slots.items()]
        outputs = [(tape, r, place) for place, r in enumerate(tape.outputs) if r != UNTOUCHED]
        module.define(name, outputs, slots, adding)
    module.define("prepare", shared, {}, False)
    text = "\n".join([*module.declarations, *module.lines])
    return Assembled(
        assemble(text, [*tapes, "prepare"]), len(shared), cache_key(text, *module.keys)
    )


def _invariants(tape: Tape, taken: int) -> dict[int, int]:
    """Give a slot to each largest part that depends on the parameters alone."""
    is_fixed: list[bool] = []
    for step in tape.instructions:
        if isinstance(step, Compute):
            is_fixed.append(all(is_fixed[register] for register in step.registers))
        else:
            is_fixed.append(not isinstance(step, Load) or step.source == PARAMETERS)
    needed, slots = set(tape.outputs), dict[int, int]()
    for register in reversed(range(len(is_fixed))):
        if register in needed and isinstance(step := tape.instructions[register], Compute):
            if is_fixed[register]:
                slots[register] = -1 - taken - len(slots)
            else:
                needed.update(step.registers)
    return slots


def _number(value: float) -> str:
    return "0x" + struct.pack(">d", value).hex()


class _Module:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.keys: list[str | None] = []
        self._flags = ""

    def define(
        self, name: str, outputs: list[tuple[Tape, int, int]], slots: dict[int, int], adding: bool
    ) -> None:
        """Write a function whose parts pass their results on through the stack."""
        steps, self._flags = _schedule(outputs, slots), "" if name in _UNFUSED else "contract"
        parts = [steps[at : at + _LONGEST_PART] for at in range(0, len(steps), _LONGEST_PART)]
        kept: dict[tuple, int] = {}
        for part in parts:
            made = {(id(tape), register) for tape, register, place in part if place is None}
            for tape, register, place in part:
                for used in [register] if place is not None else tape.instructions[register][1]:
                    if _is_computed(tape, used, slots) and (id(tape), used) not in made:
                        kept.setdefault((id(tape), used), len(kept))
        for index, part in enumerate(parts):
            self.lines.append(
                f"define internal void @{name}.{index}({_PARAMETER_LIST}, ptr %kept) {{"
            )
            self._write_part(part, slots, kept, adding)
            self.lines += ["ret void", "}"]
        self.lines += [
            f'define double @{name}({_PARAMETER_LIST}) "probe-stack"="inline-asm" {{',
            f"%kept = alloca double, i64 {len(kept)}",
            *(f"call void @{name}.{i}({_PARAMETER_LIST}, ptr %kept)" for i in range(len(parts))),
            "ret double 0.0",
            "}",
        ]

    def _write_part(self, part: list, slots: dict, kept: dict, adding: bool) -> None:
        values: dict[tuple, str] = {}

        def value(tape: Tape, register: int) -> str:
            step, name = tape.instructions[register], (id(tape), register)
            if name in values:
                return values[name]
            if register in slots:
                values[name] = self._load("%context", slots[register])
            elif isinstance(step, Compute):
                values[name] = self._load("%kept", kept[name])
            elif not isinstance(step, Load):
                values[name] = _number(step)
            elif step.source == TIME:
                values[name] = "%t"
            else:
                offset = HEADER * (step.source == PARAMETERS)
                values[name] = self._load(_ARGUMENTS[step.source], offset + step.element)
            return values[name]

        for tape, register, place in part:
            if place is not None:
                result = value(tape, register)
                if adding:
                    result = self._apply(ps.Add, [self._load("%out", place), result])
                self._store(result, "%out", place)
                continue
            step, name = tape.instructions[register], (id(tape), register)
            values[name] = self._compute(step, [value(tape, r) for r in step.registers])
            if name in kept:
                self._store(values[name], "%kept", kept[name])

    def _emit(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def _element(self, array: str, index: int) -> str:
        return self._emit(f"getelementptr double, ptr {array}, i64 {index}")

    def _load(self, array: str, index: int) -> str:
        return self._emit(f"load double, ptr {self._element(array, index)}")

    def _store(self, value: str, array: str, index: int) -> None:
        element = self._element(array, index)
        self.lines.append(f"store double {value}, ptr {element}")

    def _choose(self, test: str, left: str, right: str, then: str, otherwise: str) -> str:
        holds = self._emit(f"fcmp {test} double {left}, {right}")
        return self._emit(f"select i1 {holds}, double {then}, double {otherwise}")

    def _call(self, function: str, operands: list[str]) -> str:
        kinds = ", ".join(["double"] * len(operands))
        self.declarations[f"declare double @{function}({kinds})"] = None
        return self._emit(f"call double @{function}({', '.join(f'double {x}' for x in operands)})")

    def _compute(self, step: Compute, operands: list[str]) -> str:
        """Registers all hold doubles, with 0 and 1 for false and true."""
        kind, is_logic = type(step.op), set(step.dtypes) == {"bool"}
        if is_logic and kind is ps.Invert:
            return self._apply(ps.EQ, ["0.0", *operands])
        if kind is ps.Cast and step.op.o_type.dtype == "float64":
            return operands[0]
        if result := self._apply(_LOGIC.get(kind, kind) if is_logic else kind, operands):
            return result
        symbol, key = scalar_symbol(step.op, step.dtypes)
        self.keys.append(key)
        return self._call(symbol, operands)

    def _apply(self, kind: type, operands: list[str]) -> str:
        """Write one of the common operations, or return an empty string."""
        first, *others = operands
        if kind in _ARITHMETIC:
            for other in others:
                first = self._emit(f"{_ARITHMETIC[kind]} {self._flags} double {first}, {other}")
            return first
        if kind in _EXTREMES:
            for other in others:
                extreme = self._choose(_EXTREMES[kind], first, other, first, other)
                first = self._choose("uno", first, first, first, extreme)
            return first
        if kind in _COMPARISONS:
            return self._choose(_COMPARISONS[kind], first, others[0], "1.0", "0.0")
        if kind in _INTRINSICS:
            return self._call(f"llvm.{_INTRINSICS[kind]}.f64", operands)
        if kind is ps.Pow:
            self.declarations[_POWER] = None
            return self._emit(f"call double @power(double {first}, double {others[0]})")
        if kind is ps.Switch:
            return self._choose("une", first, "0.0", *others)
        if kind is FiniteOrZero:
            size = self._apply(ps.Abs, operands)
            return self._choose("olt", size, _number(float("inf")), first, "0.0")
        if kind is ps.Neg:
            return self._emit(f"fneg double {first}")
        return self._apply(ps.Mul, [first, first]) if kind is ps.Sqr else ""


def _is_computed(tape: Tape, register: int, slots: dict[int, int]) -> bool:
    return isinstance(tape.instructions[register], Compute) and register not in slots


def _schedule(outputs: list[tuple[Tape, int, int]], slots: dict[int, int]) -> list[tuple]:
    """List the steps (tape, register, None) that the outputs need, each before its first store."""
    steps: list[tuple] = []
    done: set[tuple] = set()
    for tape, output, place in outputs:
        needed, pending = [], [output]
        while pending:
            register = pending.pop()
            if _is_computed(tape, register, slots) and (id(tape), register) not in done:
                done.add((id(tape), register))
                needed.append(register)
                pending += tape.instructions[register].registers  # type: ignore[union-attr]
        steps += [*((tape, register, None) for register in sorted(needed)), (tape, output, place)]
    return steps
