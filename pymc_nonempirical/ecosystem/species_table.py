"""Tables of numbers by species, such as bounds on growth or abundance."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from pymc_nonempirical.ecosystem.cells import Cell, Grid, cell_at, filled, read_grid, without_notes
from pymc_nonempirical.ecosystem.names import refuse_duplicates

BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?")


def read_species_table(
    path: str | os.PathLike, *, sheet: str | int | None = None, encoding: str = "utf-8-sig"
) -> pd.DataFrame:
    """Read a CSV or xlsx table with a species at the start of each row, and then numbers.

    Blank cells become NaN, for which `build_model` uses its default. Without a header the
    columns are numbered from 0. ``sheet`` and ``encoding`` are as in `read_network`.
    """
    path = Path(path)
    try:
        return _table(read_grid(path, sheet, encoding))
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None


def _table(grid: Grid) -> pd.DataFrame:
    numeric = [i for i, row in enumerate(grid) if any(c.is_number for c in filled(row)[1:])]
    if not numeric:
        raise ValueError("There is no table of species followed by numbers.")
    side = min(filled(grid[i])[0].column for i in numeric) - 1
    is_heading = lambda row: any(c.symbols not in BLANKS for c in row[side + 1 :])
    headers = [i for i in range(numeric[0]) if is_heading(grid[i])]
    # Above the first number, a lone cell is a species only if no gap sets it apart as a title.
    start = headers[-1] + 1 if headers else numeric[0]
    while not headers and start and grid[start - 1][0].row + 1 == grid[start][0].row:
        start -= 1
    rows = without_notes(grid[start:], lambda cell: cell.is_number)
    header = grid[headers[-1]] if headers else None
    used = [*rows, header] if header else rows
    places = sorted({c.column - 1 for row in used for c in filled(row[side + 1 :])})

    for row in rows:
        if not cell_at(row, side).text:
            raise ValueError(f"Row {row[0].row} has no species name. Name it, or remove it.")
    species = [row[side].text for row in rows]
    refuse_duplicates(species, "the table")
    columns = [cell_at(header, place).text for place in places] if header else None
    if columns and len(set(columns) - {""}) < len(columns):
        raise ValueError(f"Each column of numbers needs a heading of its own, but has {columns}.")
    values = [[_number(cell_at(row, place), row[side].text) for place in places] for row in rows]
    return pd.DataFrame(values, pd.Index(species, name="species"), columns)


def _number(cell: Cell, species: str) -> float:
    if cell.symbols in BLANKS:
        return np.nan
    if not cell.is_number:
        raise ValueError(
            f"{cell.text!r} at {cell} ({species!r}) is not a number. Correct it or leave it blank."
        )
    return cell.number()
