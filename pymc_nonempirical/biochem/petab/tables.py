"""PEtab's files as data frames, and its formulas as trees."""

import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pymc_nonempirical.biochem.documents import read_text
from pymc_nonempirical.biochem.formulas import OPERATORS, TIME, Formula
from pymc_nonempirical.biochem.network import UnsupportedError
from pymc_nonempirical.errors import import_extra

_NUMERIC = ("time", "measurement", "lowerBound", "upperBound", "nominalValue")
# SymPy's names for operators, where they are not MathML's in lower case.
_RENAMED = {
    **{"Add": "plus", "Mul": "times", "Pow": "power", "log": "ln"},
    **{"StrictLessThan": "lt", "LessThan": "leq", "StrictGreaterThan": "gt", "GreaterThan": "geq"},
    **{"Equality": "eq", "Unequality": "neq"},
    **{f"a{name[3:]}": name for name in OPERATORS if name.startswith("arc")},
}


def located(folder: Path, name: Any) -> Path:
    """Return a file that a problem lists. Nothing is downloaded."""
    if not (path := folder / str(name).replace("\\", "/")).is_file():
        raise FileNotFoundError(f"The problem lists {name}, which is not a file in {folder}.")
    return path


def read_tables(
    folder: Path, names: Iterable[str] | None, required: Sequence[str], optional: Sequence[str] = ()
) -> pd.DataFrame:
    """Join some tables. Cells are text, or floats in numeric columns, and NaN if empty."""
    frames = [_read_table(located(folder, name), required, optional) for name in names or ()]
    return (
        pd.concat(frames, ignore_index=True)
        if frames
        else pd.DataFrame(columns=[*required, *optional])
    )


def _read_table(path: Path, required: Sequence[str], optional: Sequence[str]) -> pd.DataFrame:
    text = io.StringIO(read_text(path))
    try:
        cells = pd.read_csv(text, sep="\t", header=None, dtype=str, keep_default_na=False)
    except ValueError as error:
        raise ValueError(
            f"{path.name} is not a table with tabs between its columns: {error}"
        ) from error
    cells = cells.fillna("").map(str.strip).astype(object)
    cells = cells.loc[(cells != "").any(axis=1), (cells != "").any()]
    spelling = {column.lower(): column for column in (*required, *optional)}
    header = [spelling.get(name.lower(), name) for name in cells.iloc[0]] if len(cells) else []
    if missing := [column for column in required if column not in header]:
        raise ValueError(
            f"{path.name} has no column {missing[0]}. It must be UTF-8 text with tabs between its "
            f"columns and their names in the first row, which reads {header}."
        )
    if repeated := [name for name in header if header.count(name) > 1 or not name]:
        raise ValueError(
            f"Each column of {path.name} needs a name of its own, unlike {repeated[0]!r}."
        )
    table = cells[1:].set_axis(header, axis=1)
    table = table.mask(table.isin(["", "NaN", "nan", "NAN"]), np.nan)
    table = table.reindex(columns=[*header, *(c for c in optional if c not in header)]).astype(
        object
    )
    for column in set(_NUMERIC) & set(spelling.values()):
        table[column] = [_number(cell, f"{path.name}: the {column}") for cell in table[column]]
    return table


def _number(cell: Any, label: str) -> float:
    try:
        return float(cell)
    except ValueError:
        raise ValueError(
            f"{label} {cell!r} is not a number. Write it as in 1500.25 or 1e-3."
        ) from None


def rows_by_id(table: pd.DataFrame, column: str) -> dict[str, dict[str, Any]]:
    """Return each row's filled cells, by its id."""
    if table[column].isna().any() or table[column].duplicated().any():
        twice = table[column][table[column].duplicated()].tolist() or ["an empty one"]
        raise ValueError(f"Each row needs a {column} of its own, unlike {twice[0]}.")
    return {row.pop(column): row for row in filled_rows(table)}


def filled_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return each row without its empty cells."""
    return [{k: v for k, v in row.items() if not pd.isna(v)} for row in table.to_dict("records")]


def numbers(cell: str, label: str) -> tuple[float, ...]:
    """Read a list like ``0;1``."""
    return tuple(_number(part, label) for part in cell.split(";") if part.strip())


def parse(text: str, aliases: Mapping[str, str] | None = None) -> Formula:
    """Read a formula with PEtab's own grammar."""
    try:
        return float(text) if not text.strip().isidentifier() else _symbol(text.strip(), aliases)
    except ValueError:
        pass
    sympify = import_extra("petab.v1.math", "biochem").sympify_petab
    try:
        return _translate(sympify(text.replace("**", "^")), aliases)
    except (AssertionError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"The formula {text[:200]!r} cannot be read: {error}") from error


def _symbol(name: str, aliases: Mapping[str, str] | None) -> Formula:
    reserved = {"time": TIME, "inf": np.inf, "true": 1.0, "false": 0.0}
    return (aliases or {}).get(name, reserved.get(name, name))


def _translate(expression: Any, aliases: Mapping[str, str] | None) -> Formula:
    kind = type(expression).__name__
    if expression.is_Symbol:
        return _symbol(expression.name, aliases)
    if kind in ("BooleanTrue", "BooleanFalse"):
        return float(bool(expression))
    if expression.is_number:
        return float(expression)
    parts = (
        [x for pair in expression.args for x in pair] if kind == "Piecewise" else expression.args
    )
    operands = [_translate(part, aliases) for part in parts]
    if kind == "ITE":
        return "piecewise", operands[1], operands[0], operands[2]
    if (name := _RENAMED.get(kind, kind.lower())) not in OPERATORS:
        raise UnsupportedError(f"The function {kind} is not supported.")
    return name, *operands


def parse_list(cell: str, aliases: Mapping[str, str] | None = None) -> list[Formula]:
    """Read a list like ``scale;0.5``."""
    return [parse(part, aliases) for part in cell.split(";") if part.strip()]


def choice(
    name: str, row: Mapping[str, str], column: str, allowed: Iterable[str], default: str = ""
) -> str:
    """Read a cell that holds one of a few words, in any case."""
    spelling = {word.lower(): word for word in allowed}
    if (cell := row.get(column, default)).lower() not in spelling:
        words = ", ".join(spelling.values())
        raise ValueError(f"The {column} of {name} is {cell!r}, but must be one of {words}.")
    return spelling[cell.lower()]


def is_estimated(name: str, row: Mapping[str, Any]) -> bool:
    """Read a row of the parameter table, in which a fixed parameter must have a value."""
    truths = {"1": True, "0": False, "true": True, "false": False, "1.0": True, "0.0": False}
    found = truths[choice(name, row, "estimate", truths)]
    if not found and "nominalValue" not in row:
        raise ValueError(f"{name} is not estimated, so it needs a nominalValue.")
    return found
