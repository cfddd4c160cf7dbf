"""The ways in which a network is written down: matrices, edge lists and QPress text."""

import re
from collections.abc import Container

import numpy as np

from pymc_nonempirical.ecosystem.reading.cells import (
    Cell,
    Grid,
    cell_at,
    filled,
    without_comments,
    without_notes,
)
from pymc_nonempirical.ecosystem.reading.edges import HEADINGS, columns_of_edges, edge_list
from pymc_nonempirical.ecosystem.reading.names import key, refuse_duplicates, tidy
from pymc_nonempirical.ecosystem.reading.words import Meaning
from pymc_nonempirical.ecosystem.reading.written import (
    UNKNOWN,
    Link,
    Orientation,
    Written,
    distinct,
    is_sign,
    sign_value,
)

LONGEST_ARROW = 500  # characters matched of a line, which bounds the time that a pattern takes
HEADER_ROWS = 50  # searched for a header, which only a title and notes precede
# The corner that pandas saves for `Network.signs`, and for its transpose.
_AXES: dict[str, Orientation] = {"affected": "column-affects-row", "source": "row-affects-column"}
_ARROW = re.compile(r"(.+?)\s*(?:(<>|<|\*)(-+)(<>|>|\*)?|(-+)(<>|>|\*))\s*([^-<>*\s][^<>*]*)")
# A "#" that starts a line or stands alone, unless a name's number follows it.
_COMMENT = re.compile(r"^#(?!\d.*(-[<>*]|[<>*]-)).*|\s#+(?! \d+\s*($|[-<*#]))(\s.*|$)")
_ENDS = {"<": 1.0, ">": 1.0, "*": -1.0, "<>": UNKNOWN}


def parse_grid(grid: Grid, meaning: Meaning = None) -> Written:
    """Read a matrix, as if columns affect rows, or an edge list."""
    grid = without_comments([_uncommented_header(row) for row in grid])
    table = [row for row in grid if len(filled(row)) > 1]
    if not table:
        raise ValueError(
            "There is no table. Give a matrix with the species along the top and down the side, "
            "or an edge list with the columns from, to and sign."
        )
    for place, row in enumerate(grid):
        if found := columns_of_edges([cell.text for cell in row]):
            return edge_list(grid[place + 1 :], found, meaning)
    kinds = {tuple(map(is_sign, filled(row))) for row in table}
    if kinds == {(False, False, True)}:
        places = [cell.column - 1 for cell in filled(table[0])]
        return edge_list(
            grid[grid.index(table[0]) :], dict(zip(HEADINGS, places, strict=False)), meaning
        )
    return _matrix(*_labelled(grid, table))


def _uncommented_header(row: list[Cell]) -> list[Cell]:
    """Restore a header that NumPy wrote as a comment: it says which end of a link comes first."""
    bare = [row[0]._replace(text=row[0].text.lstrip("# ")), *row[1:]]
    is_header = row[0].text.startswith("#") and all(
        any(key(cell.text) in words for words in HEADINGS.values()) for cell in filled(bare)
    )
    return bare if is_header and columns_of_edges([cell.text for cell in bare]) else row


def parse_arrows(text: str) -> Written | None:
    """Read QPress text; return None if most lines are no arrows."""
    numbered = enumerate((_COMMENT.sub("", tidy(line)) for line in text.splitlines()), 1)
    lines = {number: line for number, line in numbered if line}
    matches = {number: _ARROW.fullmatch(line[:LONGEST_ARROW]) for number, line in lines.items()}
    if 2 * sum(map(bool, matches.values())) <= len(lines):
        return None
    # An edge list may label its rows with arrows.
    first = next(iter(lines))
    if not matches[first] and columns_of_edges(re.split(r'[,;" ]', lines[first])):
        return None
    links: list[Link] = []
    named: list[str] = []
    for number, match in matches.items():
        if not match or re.search(r"-[<>*]|[<>*]-|[<>*]$", match[1]):
            raise ValueError(
                f"Line {number}, {lines[number]!r}, is not one link such as 'prey *-> predator'. "
                "Correct it, or start it with '# '."
            )
        left, tail, *shaft, right = match.groups()
        dashes, head = shaft[:2] if tail else shaft[2:]
        group = f"{left} and {right}"
        # Each line comes and goes by itself, though another may join the same two species.
        if len(dashes) > 1 and any(link.group == group for link in links):
            group += f", line {number}"
        doubt = (None, group) if len(dashes) > 1 else (1.0, "")
        named += [left, right]
        # Both ends of a loop are one link.
        for source, affected, end in dict.fromkeys([(left, right, head), (right, left, tail)]):
            if end:
                links.append(Link(source, affected, _ENDS[end], f"line {number}", *doubt))
    _check_hashes(links)
    return Written(distinct(named), links)


def _check_hashes(links: list[Link]) -> None:
    """Allow "#" in a name only before a number, and where the name means nothing without it."""
    known = {key(name) for link in links for name in link[:2]}
    for link in links:
        for name in link[:2]:
            stem, mark, rest = name.partition("#")
            if mark and (not rest.strip()[:1].isdigit() or key(stem) in known):
                raise ValueError(
                    f"The '#' of {name!r} at {link.where} could be part of a name or start a "
                    "comment. Write a name without it, or a comment as ' # words'."
                )


def _labelled(grid: Grid, table: Grid) -> tuple[dict[int, str], list[tuple[str, list[Cell]]], str]:
    """Find the names of the columns by their places, the rows with their names, and the corner."""
    headers = [_names_in(row, numbered=row[0].row <= table[0][0].row) for row in grid[:HEADER_ROWS]]
    down = [{key(cell_at(row, j).text) for row in grid} for j in range(max(map(len, grid)))]
    # The header and the column of names share more than the cell at which they cross.
    overlap = lambda i, j: len(headers[i] & down[j]) - (key(cell_at(grid[i], j).text) in headers[i])
    top, label = max(np.ndindex(len(headers), len(down)), key=lambda place: overlap(*place))
    if overlap(top, label) < 1:
        return *_partly_labelled(grid, table, min(filled(row)[0].column for row in table) - 1), ""

    header = grid[top]
    rows = without_notes(grid[top + 1 :], is_sign)
    names = [cell_at(row, label).text for row in rows]
    keys = set(map(key, names)) - {""}
    # R leaves out the corner cell, so that the header starts above the rows' names.
    shift = key(cell_at(header, label).text) in keys and len(header) < max(map(len, rows))
    columns = {cell.column - 1 + shift: cell.text for cell in filled(header)}
    ignored = {label}
    for j in range(len(down)):
        cells = filled([cell_at(row, j) for row in rows])
        is_remark = cells and not any(map(is_sign, cells))
        is_count = j < label and all(cell.text.isdigit() for cell in cells)
        if key(columns.get(j, "")) not in keys and (is_remark or is_count):
            ignored.add(j)
    kept = {j: name for j, name in columns.items() if j not in ignored}
    corner = "" if shift else cell_at(header, label).text
    return kept, list(zip(names, _cleared(rows, ignored), strict=True)), corner


def _cleared(rows: Grid, places: Container[int]) -> Grid:
    return [[c._replace(text="") if c.column - 1 in places else c for c in row] for row in rows]


def _names_in(row: list[Cell], *, numbered: bool) -> set[str]:
    """Return what could be names. Numbers can, if they are distinct and follow a corner cell."""
    numbers = [cell.text for cell in filled(row) if is_sign(cell)]
    counting = all(text.isdecimal() and int(text) for text in numbers) and not row[0].is_number
    numbered = numbered and counting and len(set(numbers)) == len(numbers)
    return {key(cell.text) for cell in filled(row) if numbered or not is_sign(cell)}


def _partly_labelled(
    grid: Grid, table: Grid, side: int
) -> tuple[dict[int, str], list[tuple[str, list[Cell]]]]:
    """Name the rows after the columns, the columns after the rows, or both by number."""
    has_header = not any(map(is_sign, filled(table[0])))
    numeric = lambda row: any(map(is_sign, filled(row)))
    start = (
        grid.index(table[0]) + 1
        if has_header
        else next(i for i, r in enumerate(grid) if numeric(r))
    )
    rows = without_notes(grid[start:], is_sign)
    has_names = bool(rows) and not any(is_sign(cell_at(row, side)) for row in rows)
    first = side + has_names
    width = max((filled(row)[-1].column for row in rows), default=first) - first
    down = [cell_at(row, side).text for row in rows] if has_names else None
    across = [cell.text for cell in filled(table[0][first:])] if has_header else None
    if len(rows) != (width := len(across) if across else width):
        raise ValueError(
            f"The matrix is not square: it has {len(rows)} rows and {width} columns. "
            "If it is an edge list, head its columns from, to and sign."
        )
    names = across or down or [f"species {number + 1}" for number in range(width)]
    cleared = _cleared(rows, range(first))
    return dict(enumerate(names, first)), list(zip(down or names, cleared, strict=True))


def _stated_by(corner: str) -> Orientation | None:
    r"""Read a corner such as "to \ from", or the name that `Network.signs` gives its rows."""
    rows, _, columns = map(key, corner.partition("\\"))
    sources, affected = HEADINGS["source"], HEADINGS["affected"]
    if rows in affected and columns in sources:
        return "column-affects-row"
    if rows in sources and columns in affected:
        return "row-affects-column"
    return _AXES.get(key(corner))


def _matrix(columns: dict[int, str], body: list[tuple[str, list[Cell]]], corner: str) -> Written:
    _check_names(columns, body)
    cells = [cell for _, row in body for cell in filled(row)]
    symbols = {cell.symbols for cell in cells}
    if "-" in symbols and any(cell.is_number and cell.number() for cell in cells):
        dash = next(cell for cell in cells if cell.symbols == "-")
        raise ValueError(f"The dash at {dash} could mean a negative effect or none. Write -1 or 0.")
    links = []
    for name, row in body:
        # Files that were saved from `Network.signs` with NaN for an unknown sign.
        blanks = [cell for cell in row if not cell.text and cell.column - 1 in columns]
        if blanks and key(corner) in _AXES and symbols & {"0", "0.0"}:
            raise ValueError(
                f"The matrix has zeros, so the blank at {blanks[0]} could mean no link or one of "
                "unknown sign. Write 0 or +/-."
            )
        if len(row) <= max(columns) and "0" in symbols:
            raise ValueError(
                f"The matrix is not square: row {row[0].row} ({name!r}) ends before the column "
                f"{columns[max(columns)]!r}. Give it a cell for each species."
            )
        for cell in filled(row):
            if cell.column - 1 not in columns:
                raise ValueError(
                    f"The matrix is not square: {cell.text!r} at {cell} ({name!r}) has no species "
                    "above it. Name that column, or clear it."
                )
            where = f"{cell} (row {name!r}, column {columns[cell.column - 1]!r})"
            if value := sign_value(cell, where):
                links.append(Link(columns[cell.column - 1], name, value, where))
    return Written(
        [name for name, _ in body], links, is_matrix=True, orientation=_stated_by(corner)
    )


def _check_names(columns: dict[int, str], body: list[tuple[str, list[Cell]]]) -> None:
    for name, row in body:
        if not name:
            raise ValueError(f"Row {row[0].row} has no species name. Name it, or remove it.")
    down, across = [name for name, _ in body], list(columns.values())
    refuse_duplicates(down, "the rows")
    refuse_duplicates(across, "the columns")
    unmatched = []
    for names, others, what in [(down, across, "column"), (across, down, "row")]:
        known = set(map(key, others))
        unmatched += [f"{name!r} has no {what}" for name in names if key(name) not in known]
    if unmatched:
        shape = f"The matrix is not square: it has {len(down)} rows and {len(across)} columns"
        raise ValueError(
            f"{shape if len(down) != len(across) else 'The rows and columns do not match'}. "
            f"{'; '.join(unmatched[:8])}. Give each species one of each, spelled alike."
        )
