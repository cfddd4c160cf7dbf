"""Translate libSBML's syntax trees into formulas."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

from pymc_nonempirical.biochem.formulas import OPERATORS, TIME, Formula
from pymc_nonempirical.biochem.network import UnsupportedError, rate_symbol
from pymc_nonempirical.errors import import_extra

# The most operations in a model, once its functions are written out.
MOST_OPERATIONS = 300_000
# SBML fixes Avogadro's number at its value of 2006.
_CONSTANTS = {"e": math.e, "pi": math.pi, "true": 1.0, "false": 0.0, "avogadro": 6.02214179e23}


@cache
def _kinds() -> dict[int, str]:
    """Name each type of node, as ``AST_FUNCTION_COS`` is "cos"."""
    libsbml, kinds = import_extra("libsbml", "biochem"), {}
    for group in ("", "FUNCTION_", "LOGICAL_", "RELATIONAL_", "CONSTANT_", "NAME_"):
        for name in (*OPERATORS, *_CONSTANTS, "name", "time", "function", "delay", "rate_of"):
            if (code := getattr(libsbml, f"AST_{group}{name.upper()}", None)) is not None:
                kinds[code] = name
    return kinds


class Translator:
    """Translates the formulas of one model, with its functions written out."""

    def __init__(self, model: Any) -> None:
        self._functions = {each.getId(): each for each in model.getListOfFunctionDefinitions()}
        self._operations = 0

    def __call__(self, node: Any, local: Mapping[str, Formula] | None = None) -> Formula:
        try:
            return self._translate(node, local or {})
        except RecursionError:
            raise ValueError(
                "A function of the model calls itself, or a formula is nested hundreds deep."
            ) from None

    def _translate(self, node: Any, local: Mapping[str, Formula]) -> Formula:
        self._operations += 1
        if self._operations > MOST_OPERATIONS:
            raise ValueError(
                f"The model has over {MOST_OPERATIONS:,} operations, which is the limit."
            )
        if node.isNumber():
            return float(node.getValue())
        kind = _kinds().get(node.getType())
        if kind in _CONSTANTS:
            return _CONSTANTS[kind]
        if kind in ("name", "time"):
            return TIME if kind == "time" else local.get(node.getName(), node.getName())
        if kind == "delay":
            raise UnsupportedError(
                "The model uses the function delay, and delays are not supported."
            )
        if kind is None:
            raise UnsupportedError(f"The model uses {node.getName()}, which is not supported.")
        operands = [self._translate(child, local) for child in _operands(node, kind)]
        if kind == "rate_of":
            return rate_symbol(operands[0]) if isinstance(operands[0], str) else 0.0
        if kind == "function":
            return self._call(node.getName(), operands)
        if kind in ("log", "root") and len(operands) == 1:
            return kind, 10.0 if kind == "log" else 2.0, *operands
        return kind, *operands

    def _call(self, name: str, operands: list[Formula]) -> Formula:
        function = self._functions.get(name)
        if function is None or function.getBody() is None:
            raise ValueError(f"The model calls the function {name!r}, but does not define it.")
        if "/annotations/distribution" in function.getAnnotationString():
            raise UnsupportedError(f"The function {name!r} draws random numbers (distrib).")
        names = [function.getArgument(i).getName() for i in range(function.getNumArguments())]
        if len(names) != len(operands):
            raise ValueError(f"{name!r} takes {len(names)} values, but is given {len(operands)}.")
        return self._translate(function.getBody(), dict(zip(names, operands, strict=True)))


def _operands(node: Any, kind: str) -> list:
    """libSBML nests a long sum or product to the left, as deep as it is long."""
    later: list = []
    while kind in ("plus", "times") and node.getNumChildren() == 2:
        if node.getChild(0).getType() != node.getType():
            break
        later.append(node.getChild(1))
        node = node.getChild(0)
    return [*map(node.getChild, range(node.getNumChildren())), *reversed(later)]
