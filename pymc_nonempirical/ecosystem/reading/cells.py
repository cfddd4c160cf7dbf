"""CSV files, workbooks and DataFrames as a grid of cells that know where they came from."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from pymc_nonempirical.ecosystem.reading.limits import MOST_BYTES, check_archive, check_size
from pymc_nonempirical.ecosystem.reading.names import tidy
from pymc_nonempirical.errors import import_extra

MOST_CELLS = 2 * 10**6  # far beyond any web
MOST_WORDS = 5  # in the name of a species; a longer text is a remark
SPLIT_SHARE = 0.7  # of the lines, which a separator must split; titles and notes have none
#: A spreadsheet runs text that starts so, unless an apostrophe comes first.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
WORKBOOKS = (".xlsx", ".xlsm")

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([ ',.])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
_DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"))


class Cell(NamedTuple):
    """Text, with its row and column counted from 1."""

    text: str
    row: int
    column: int
    #: Marks that could be a decimal point or could group thousands.
    doubtful_marks: str = ","
    #: What to call its place, in a source that has no rows.
    place: str = ""

    def __str__(self) -> str:
        return self.place or f"row {self.row}, column {self.column}"

    @property
    def symbols(self) -> str:
        """The text in lower case, with every kind of dash as a minus sign."""
        return self.text.translate(_DASHES).casefold()

    @property
    def is_number(self) -> bool:
        return bool(_NUMBER.fullmatch(self.symbols) or _GROUPED.fullmatch(self.symbols))

    def number(self) -> float:
        """Return the value of a cell that `is_number`."""
        text = self.symbols
        if grouped := _GROUPED.fullmatch(text):
            mark, more_groups, decimals = grouped.groups()
            if more_groups or decimals or mark in " '":
                text = text.replace(mark, "")
            elif mark in self.doubtful_marks:
                raise ValueError(
                    f"{self.text!r} at {self} could have a decimal mark or a thousands mark. "
                    f"Write {text.replace(mark, '')}, or {text}0 for the decimal."
                )
        return float(text.replace(",", "."))


Grid = list[list[Cell]]


def grid_of(rows: Iterable[Iterable[Any]], doubtful_marks: str = ",") -> Grid:
    """Return the rows that hold anything."""
    grid, count = [], 0
    for i, row in enumerate(rows, 1):
        cells = [Cell(_text(value), i, j, doubtful_marks) for j, value in enumerate(row, 1)]
        if (count := count + len(cells)) > MOST_CELLS:
            raise ValueError(f"The table has over {MOST_CELLS:,} cells. Copy out the part to read.")
        if any(cell.text for cell in cells) and not re.match(r"```|sep=.?$", cells[0].text):
            grid.append(cells)
    return grid


def is_comment(row: list[Cell]) -> bool:
    """Say whether a row starts with "# ", or is one cell that starts with "#" and no digit."""
    return bool(re.match(r"#+ " if len(filled(row)) > 1 else r"#(?!\d)", row[0].text))


def without_comments(grid: Grid) -> Grid:
    """Drop the comments, and refuse a row that could be either a comment or a species."""
    rows = [row for row in grid if not is_comment(row)]
    names = {cell.text for row in rows for cell in row[1:]}
    for first, *_ in rows:
        if re.match(r"#+[^#\d]", first.text) and first.text not in names:
            raise ValueError(
                f"The '#' of {first.text!r} at {first} could start a name or a comment. "
                "Write a name without it, or put a space after it for a comment."
            )
    return rows


def grid_of_frame(frame: pd.DataFrame) -> Grid:
    """Return a DataFrame as it would be saved, with its labels where it has any."""
    rows = frame.to_numpy(object).tolist()
    named = not isinstance(frame.index, pd.RangeIndex)
    if named:
        rows = [[name, *row] for name, row in zip(frame.index, rows, strict=True)]
    if not isinstance(frame.columns, pd.RangeIndex):
        rows.insert(0, [*[frame.index.name] * named, *frame.columns])
    return grid_of(rows)


def filled(row: list[Cell]) -> list[Cell]:
    """Return the cells that are not blank."""
    return [cell for cell in row if cell.text]


def cell_at(row: list[Cell], place: int) -> Cell:
    """Return a cell, which is blank if the row ends before it."""
    return row[place] if place < len(row) else Cell("", row[0].row, place + 1)


def is_note(row: list[Cell]) -> bool:
    """Say whether a row starts with something that reads as a remark, and not as a name."""
    text = filled(row)[0].text
    return ":" in text or text.count(" ") >= MOST_WORDS


def without_notes(rows: Grid, is_value: Callable[[Cell], bool]) -> Grid:
    """Drop the text below a table's last value, from a gap or from a line that reads as a note."""
    last = max((i for i, row in enumerate(rows) if any(map(is_value, filled(row)))), default=0)
    for place in range(last + 1, len(rows)):
        gap = lambda i: rows[i][0].row - rows[i - 1][0].row
        apart = gap(place) > (gap(place - 1) if place > 1 else 1)
        if apart or is_note(rows[place]):
            return rows[:place]
    return rows


def read_text(path: Path, encoding: str) -> str:
    """Return a file's text."""
    check_size(path)
    try:
        return path.read_text(encoding=encoding)
    except UnicodeError as error:
        raise ValueError(
            f"It is not {encoding} text ({error}). Save it as 'CSV UTF-8' or .xlsx, or pass its "
            'encoding, such as encoding="cp1252" or "utf-16".'
        ) from None


def read_grid(path: Path, sheet: str | int | None, encoding: str) -> Grid:
    """Return the cells of a workbook's sheet or of delimited text."""
    if path.suffix.lower() in WORKBOOKS:
        return _read_workbook(path, sheet)
    text = read_text(path, encoding)

    def split(separator: str) -> list[list[str]]:
        return list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))

    try:
        tables = {separator: split(separator) for separator in "\t;|,"}
        # Decimal commas can outnumber the true separator, but cannot be on more lines.
        lines_split = {s: sum(len(row) > 1 for row in rows) for s, rows in tables.items()}
        enough = max(*lines_split.values(), sum(map(bool, tables[","])) / 2) * SPLIT_SHARE
        separator = next((s for s, count in lines_split.items() if count >= enough), " ")
        if separator == " ":
            # The space that marks a comment separates nothing.
            text = re.sub(r"(?m)^(#+) +", "\\1\u00a0", text)
        return grid_of(split(separator), ",." if separator == ";" else ",")
    except csv.Error as error:
        raise ValueError(f"It is not a table ({error}). Look for an unclosed quote.") from None


def _read_workbook(path: Path, sheet: str | int | None) -> Grid:
    check_archive(path)
    grids = {}
    with _workbook(path, data_only=False) as book:
        for place, page in enumerate(book.worksheets):
            if sheet in (page.title, place) or (sheet is None and page.sheet_state == "visible"):
                grids[page.title] = grid_of(map(_as_typed, row) for row in _rows(page))
        if not grids:
            raise ValueError(f"It has no sheet {sheet!r}. Its sheets are {book.sheetnames}.")
    tables = {name: g for name, g in grids.items() if sum(len(filled(r)) > 1 for r in g) > 1}
    if len(tables) > 1:
        raise ValueError(f"It has tables on the sheets {list(tables)}. Choose one with `sheet=`.")
    title, grid = next(iter((tables or grids).items()))
    if formulas := {(c.row, c.column) for row in grid for c in row if c.text == "="}:
        grid = _calculated(path, title, formulas)
    width = max(map(len, grid), default=0)
    return [[cell_at(row, place) for place in range(width)] for row in grid]


def _calculated(path: Path, title: str, formulas: set[tuple[int, int]]) -> Grid:
    """Return a sheet with the stored value of each formula."""
    with zipfile.ZipFile(path) as archive, archive.open("xl/workbook.xml") as part:
        # A writer that cannot calculate stores nothing or 0, and asks Excel to do it on opening.
        pending = re.search(rb'fullCalcOnLoad="(1|true)"', part.read(MOST_BYTES))
    with _workbook(path, data_only=True) as book:
        rows = list(_rows(book[title]))
    for i, j in sorted(formulas):
        cell = rows[i - 1][j - 1]
        is_empty_text = cell.data_type == "str"
        if (cell.value is None and not is_empty_text) or (pending and cell.value == 0):
            raise ValueError(
                f"The formula in cell {cell.coordinate} (row {i}, column {j}) has no stored value. "
                "Recalculate and save the workbook in a spreadsheet program, or type the value."
            )
    return grid_of([cell.value for cell in row] for row in rows)


def _workbook(path: Path, *, data_only: bool) -> Any:
    openpyxl = import_extra("openpyxl", "excel")
    file = io.BytesIO(path.read_bytes())
    try:
        return closing(openpyxl.load_workbook(file, read_only=True, data_only=data_only))
    except Exception as error:
        raise ValueError(f"It is not an Excel workbook ({error}). Save it again.") from None


def _as_typed(cell: Any) -> Any:
    """Return a cell's value, or "=" for a formula of any kind."""
    return "=" if cell.data_type == "f" else cell.value


def _rows(page: Any) -> Iterable:
    # Some programs record a sheet's extent wrongly.
    page.reset_dimensions()
    return page.iter_rows()


def _text(value: Any) -> str:
    if pd.isna(value):
        return ""
    text = tidy(int(value) if isinstance(value, float) and value.is_integer() else value)
    return text[1:] if text[:1] == "'" and text[1:].startswith(FORMULA_STARTS) else text
