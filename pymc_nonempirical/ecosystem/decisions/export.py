"""Saving tables for a spreadsheet program, with every name kept as text."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from pymc_nonempirical.ecosystem.reading.cells import FORMULA_STARTS
from pymc_nonempirical.errors import import_extra


def write_tables(
    tables: pd.DataFrame | Mapping[str, pd.DataFrame], path: str | os.PathLike
) -> None:
    """Save a table as CSV or xlsx, or a dict of tables as the sheets of an xlsx.

    A name such as "=cats" never becomes a formula. In CSV it gains a leading apostrophe, which
    `read_network` and `read_species_table` remove.
    """
    path = Path(path)
    sheets = tables if isinstance(tables, Mapping) else {"table": tables}
    if not (sheets and all(isinstance(t, pd.DataFrame | pd.Series) for t in sheets.values())):
        raise TypeError("Pass a table, such as `comparison.table`, or a dict of tables by name.")
    if path.suffix.lower() == ".xlsx":
        _write_workbook(sheets, path)
    elif path.suffix.lower() == ".csv" and len(sheets) == 1:
        [table] = map(pd.DataFrame, sheets.values())
        escaped = table.map(_escaped).rename(index=_escaped, columns=_escaped)
        # Without the byte-order mark, Excel misreads accents.
        escaped.rename_axis(index=_escaped, columns=_escaped).to_csv(path, encoding="utf-8-sig")
    else:
        raise ValueError(f"Save one table as .csv, or any number as .xlsx, not as {path.name!r}.")


def _escaped(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value


def _write_workbook(sheets: Mapping[str, pd.DataFrame], path: Path) -> None:
    import_extra("openpyxl", "excel")
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, merge_cells=False)
            for cell in (cell for row in writer.sheets[name].iter_rows() for cell in row):
                # openpyxl takes some text for a formula or an error code.
                if cell.data_type in ("f", "e"):
                    cell.data_type = "s"
