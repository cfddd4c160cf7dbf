"""Formulas as plain trees, and their values as tensors.

A formula is a float, the id of a symbol, a tensor, or a tuple of an operator's MathML name and its
operands. No text is ever run as code.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

type Formula = Any

#: The symbol for time, which no id can spell.
TIME = "<time>"

COMPARISONS = {"lt": pt.lt, "leq": pt.le, "gt": pt.gt, "geq": pt.ge, "eq": pt.eq, "neq": pt.neq}
LOGIC: dict[str, Any] = {
    "and": lambda *x: reduce(pt.and_, x, pt.constant(True)),
    "or": lambda *x: reduce(pt.or_, x, pt.constant(False)),
    "xor": lambda *x: reduce(pt.xor, x, pt.constant(False)),
    "not": lambda x: ~x,
    "implies": lambda premise, conclusion: ~premise | conclusion,
}


def _trigonometry(name: str, reciprocal: str) -> dict[str, Callable]:
    function, inverse = getattr(pt, name), getattr(pt, f"arc{name}")
    return {
        name: lambda x: function(x),
        reciprocal: lambda x: 1 / function(x),
        f"arc{name}": lambda x: inverse(x),
        f"arc{reciprocal}": lambda x: inverse(1 / x),
    }


ARITHMETIC: dict[str, Callable] = {
    "plus": lambda *x: pt.add(*x) if x else number(0.0),
    "times": lambda *x: pt.mul(*x) if x else number(1.0),
    "minus": lambda x, y=None: -x if y is None else x - y,
    "divide": lambda x, y: x / y,
    "power": lambda x, y: x**y,
    "root": lambda degree, x: pt.sqrt(x) if getattr(degree, "data", 0) == 2 else x ** (1 / degree),
    "log": lambda base, x: pt.log10(x) / pt.log10(base),
    "quotient": lambda x, y: pt.trunc(x / y),
    "rem": lambda x, y: pt.sign(x) * (abs(x) % abs(y)),
    "factorial": lambda x: pt.round(pt.gamma(x + 1)),
    "max": lambda first, *x: reduce(pt.maximum, x, first),
    "min": lambda first, *x: reduce(pt.minimum, x, first),
    **{"ln": pt.log, "exp": pt.exp, "abs": abs, "sign": pt.sign},
    **{"floor": pt.floor, "ceiling": pt.ceil},
}
for _name, _reciprocal in (("cos", "sec"), ("sin", "csc"), ("tan", "cot")):
    ARITHMETIC |= _trigonometry(_name, _reciprocal) | _trigonometry(f"{_name}h", f"{_reciprocal}h")
OPERATORS = {"piecewise", *COMPARISONS, *LOGIC, *ARITHMETIC}


def number(value: Any) -> TensorVariable:
    """Convert a float or a tensor, which may be true or false, to float64."""
    return pt.constant(np.float64(value)) if isinstance(value, float) else value.astype("float64")


def truth(value: TensorVariable) -> TensorVariable:
    """Convert a tensor to true or false."""
    return value if value.dtype == "bool" else pt.neq(value, 0)


def _apply(name: str, operands: list[TensorVariable]) -> TensorVariable:
    if name in LOGIC:
        return LOGIC[name](*map(truth, operands))
    if name in COMPARISONS:
        return reduce(pt.and_, [COMPARISONS[name](*pair) for pair in pairwise(operands)])
    if name != "piecewise":
        return ARITHMETIC[name](*map(number, operands))
    result = number(operands[-1] if len(operands) % 2 else np.nan)
    for value, condition in reversed(list(zip(operands[::2], operands[1::2], strict=False))):
        result = pt.switch(truth(condition), number(value), result)
    return result


def walk(
    formula: Formula, definitions: Mapping[str, Formula], done: Any = ()
) -> Iterator[tuple[Any, Formula]]:
    """Yield each part once, after its own parts, with a key. Symbols stand for their definitions.

    Parts whose keys are in `done` are passed over.
    """
    pending, begun, finished = [(formula, False)], set(), set()
    while pending:
        part, is_ready = pending.pop()
        key = _key(part)
        if is_ready:
            finished.add(key)
            yield key, part
        elif key in begun and key not in finished:
            circle = ", ".join(name for name, ready in pending if ready and isinstance(name, str))
            raise ValueError(f"The model defines {circle} in terms of each other, in a circle.")
        elif key not in begun and key not in done:
            begun.add(key)
            pending += [(part, True), *((each, False) for each in _parts(part, definitions))]


def _key(part: Formula) -> Any:
    return part if isinstance(part, str) else id(part)


def _parts(part: Formula, definitions: Mapping[str, Formula]) -> tuple:
    if isinstance(part, str):
        return (definitions[part],) if part in definitions else ()
    return part[1:] if isinstance(part, tuple) else ()


def symbols_in(formula: Formula, definitions: Mapping[str, Formula]) -> set[str]:
    """Return the symbols that a formula uses, directly or through these definitions."""
    return {part for _, part in walk(formula, definitions) if isinstance(part, str)}


class Scope:
    """Evaluates formulas, given a formula for each symbol. No part is evaluated twice."""

    def __init__(self, definitions: Mapping[str, Formula]) -> None:
        self.definitions = definitions
        # Each part is kept beside its value, so that its id is not given to another.
        self._known: dict[Any, tuple[Formula, TensorVariable]] = {}

    def __call__(self, formula: Formula) -> TensorVariable:
        for key, part in walk(formula, self.definitions, self._known):
            operands = [self._known[_key(each)][1] for each in _parts(part, self.definitions)]
            self._known[key] = part, self._value(part, operands)
        return self._known[_key(formula)][1]

    def _value(self, part: Formula, operands: list[TensorVariable]) -> TensorVariable:
        if isinstance(part, str):
            if not operands:
                raise ValueError(
                    f"The model uses {part!r} but gives it no value. Set one in the model, or "
                    "pass it in `parameters`."
                )
            return operands[0]
        if not isinstance(part, tuple):
            return number(part)
        try:
            return _apply(part[0], operands)
        except TypeError as error:
            raise ValueError(f"The model applies {part[0]} to {len(operands)} values.") from error
