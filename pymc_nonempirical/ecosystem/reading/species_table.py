"""Tables of numbers by species, such as bounds on growth or abundance."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd

from pymc_nonempirical.ecosystem.reading.cells import (
    Cell,
    Grid,
    cell_at,
    filled,
    is_note,
    read_grid,
    without_comments,
    without_notes,
)
from pymc_nonempirical.ecosystem.reading.names import key, refuse_duplicates

BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "-", "?")


def read_species_table(
    path: str | os.PathLike, *, sheet: str | int | None = None, encoding: str = "utf-8-sig"
) -> pd.DataFrame:
    """Read a CSV or xlsx table with a row of numbers for each species.

    Blank cells become NaN, for which `build_model` uses its default. Without a header the
    columns are numbered from 0. ``sheet`` and ``encoding`` are as in `read_network`.
    """
    path = Path(path)
    try:
        return _table(without_comments(read_grid(path, sheet, encoding)))
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None


def _table(grid: Grid) -> pd.DataFrame:
    has_number = lambda row: any(cell.is_number for cell in row)
    numeric = [i for i, row in enumerate(grid) if has_number(row) and len(filled(row)) > 1]
    width = max(map(len, grid), default=0)
    places = [j for j in range(width) if has_number([cell_at(grid[i], j) for i in numeric])]
    texts = [j for j in range(width) if any(cell_at(grid[i], j).text for i in numeric)]
    if texts == places:
        raise ValueError("There is no table with a column of species' names and one of numbers.")

    headers = [
        i for i in range(numeric[0]) if any(_is_heading(cell_at(grid[i], j)) for j in places)
    ]
    header = grid[headers[-1]] if headers else None
    start = headers[-1] + 1 if headers else numeric[0]
    # Above the first number, a lone cell is a species unless it is set apart as a title.
    while not headers and start and grid[start - 1][0].row + 1 == grid[start][0].row:
        if is_note(grid[start - 1]):
            break
        start -= 1
    rows = without_notes(grid[start:], lambda cell: cell.is_number)

    candidates = [j for j in texts if j not in places]
    headed = [j for j in candidates if header and key(cell_at(header, j).text) == "species"]
    species = [cell_at(row, (headed or candidates)[0]).text for row in rows]
    for name, row in zip(species, rows, strict=True):
        if key(name) in ("", "total"):
            raise ValueError(f"Row {row[0].row} has no species' name. Name it, or remove it.")
    refuse_duplicates(species, "the table")
    if header:
        is_blank = lambda j: all(cell_at(row, j).symbols in BLANKS for row in rows)
        places = sorted({*places, *filter(is_blank, (c.column - 1 for c in filled(header)))})
    columns = [cell_at(header, place).text for place in places] if header else None
    values = [
        [_number(cell_at(row, place), name) for place in places]
        for name, row in zip(species, rows, strict=True)
    ]
    return pd.DataFrame(values, pd.Index(species, name="species"), columns)


def _is_heading(cell: Cell) -> bool:
    """Tell a heading from a blank or a spoilt number, such as "#DIV/0!" or "about 0.3"."""
    spoilt = re.fullmatch(r"(\S+ )?\d*[.,]?\d+|inf|infinity", cell.symbols)
    return cell.text[:1].isalpha() and cell.symbols not in BLANKS and not spoilt


def _number(cell: Cell, species: str) -> float:
    if cell.symbols in BLANKS:
        return np.nan
    if not cell.is_number:
        raise ValueError(
            f"{cell.text!r} at {cell} ({species!r}) is not a number. Correct it or leave it blank."
        )
    return cell.number()
