"""The ways in which a network is written down: matrices, edge lists and QPress text."""

import re
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from pymc_nonempirical.ecosystem.cells import Cell, Grid, cell_at, filled, without_notes
from pymc_nonempirical.ecosystem.names import key, refuse_duplicates, tidy

UNKNOWN = float("nan")
SIGNS = (
    dict.fromkeys(["", "none"], 0.0)
    | dict.fromkeys(["+", "positive"], 1.0)
    | dict.fromkeys(["-", "negative"], -1.0)
    | dict.fromkeys(["+/-", "-/+", "+-", "±", "unknown"], UNKNOWN)
)
HEADINGS = {
    "source": ("from", "source"),
    "affected": ("to", "affected", "target"),
    "sign": ("sign", "effect", "interaction", "weight", "value", "type"),
    "probability": ("probability",),
    "group": ("group",),
    "bound": ("bound",),
}
_ARROW = re.compile(r"(.+?)\s*(?:(<>|<|\*)(-+)(<>|>|\*)?|(-+)(<>|>|\*))\s*([^-<>*\s][^<>*]*)")
_ENDS = {"<": 1.0, ">": 1.0, "*": -1.0, "<>": UNKNOWN}


class Link(NamedTuple):
    """An effect as it was written. Its value is NaN where the sign is unknown."""

    source: str
    affected: str
    value: float
    where: str
    #: None where the link is marked as uncertain without a number.
    probability: float | None = 1.0
    group: str = ""


class Written(NamedTuple):
    """Species in their order, and links."""

    species: list[str]
    links: list[Link]
    is_matrix: bool = False


def parse_grid(grid: Grid) -> Written:
    """Read a matrix, as if columns affect rows, or an edge list."""
    table = [row for row in grid if len(filled(row)) > 1]
    if not table:
        raise ValueError(
            "There is no table. Give a matrix with the species along the top and down the side, "
            "or an edge list with the columns from, to and sign."
        )
    for place, row in enumerate(grid):
        if found := _columns_of_edges([cell.text for cell in row]):
            return _edge_list(grid[place + 1 :], found)
    kinds = {tuple(map(is_sign, filled(row))) for row in table}
    if kinds == {(False, False, True)}:
        places = [cell.column - 1 for cell in filled(table[0])]
        return _edge_list(grid[grid.index(table[0]) :], dict(zip(HEADINGS, places, strict=False)))
    return _matrix(*_labelled(grid, table))


def parse_arrows(text: str) -> Written | None:
    """Read QPress text; return None if most lines are no arrows."""
    numbered = enumerate((tidy(line.partition("#")[0]) for line in text.splitlines()), 1)
    lines = {number: line for number, line in numbered if line}
    matches = {number: _ARROW.fullmatch(line[:500]) for number, line in lines.items()}
    if 2 * sum(map(bool, matches.values())) <= len(lines):
        return None
    # An edge list may label its rows with arrows.
    first = next(iter(lines))
    if not matches[first] and _columns_of_edges(re.split(r'[,;" ]', lines[first])):
        return None
    links, named = [], []
    for number, match in matches.items():
        if not match:
            raise ValueError(
                f"Line {number}, {lines[number]!r}, is not a link such as 'prey *-> predator'. "
                "Correct it, or start it with #."
            )
        left, tail, *shaft, right = match.groups()
        dashes, head = shaft[:2] if tail else shaft[2:]
        doubt = (None, f"{left} and {right}") if len(dashes) > 1 else (1.0, "")
        named += [left, right]
        # Both ends of a loop are one link.
        for source, affected, end in dict.fromkeys([(left, right, head), (right, left, tail)]):
            if end:
                links.append(Link(source, affected, _ENDS[end], f"line {number}", *doubt))
    return Written(_distinct(named), links)


def _columns_of_edges(header: list[str]) -> dict[str, int]:
    """Return the place of each role in an edge list's header; nothing if this is not one."""
    texts = [key(text) for text in header]
    found = {
        role: texts.index(word)
        for role, words in HEADINGS.items()
        for word in reversed(words)
        if word in texts
    }
    return found if {"source", "affected"} <= found.keys() else {}


def _distinct(names: list[str]) -> list[str]:
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(key(name), name)
    return list(first.values())


def is_sign(cell: Cell) -> bool:
    """Say whether a cell could be an entry of a matrix: a number, a symbol or a blank."""
    return cell.is_number or cell.symbols in SIGNS


def _value(cell: Cell, where: str) -> float:
    if cell.symbols in SIGNS:
        return SIGNS[cell.symbols]
    if not (cell.is_number and abs(cell.number()) < float("inf")):
        raise ValueError(
            f"{cell.text!r} at {where} is not a sign. Write 1 or -1, 0 or nothing for no link, "
            "or +/- for a link of unknown sign."
        )
    return cell.number()


def _edge_list(rows: Grid, columns: dict[str, int]) -> Written:
    if "sign" not in columns:
        raise ValueError("The edge list has no column of signs. Head that column 'sign'.")
    links: list[Link] = []
    named: list[str] = []
    for row in without_notes(rows, is_sign):
        cells = {role: cell_at(row, columns.get(role, len(row))) for role in HEADINGS}
        for role in ("source", "affected", "sign"):
            if not cells[role].text:
                raise ValueError(f"The link's {role} is missing at {cells[role]}. Fill it in.")
        # R writes a blank as NA, which must not become the name of a group.
        for role in ("probability", "group", "bound"):
            if cells[role].text == "NA":
                cells[role] = cells[role]._replace(text="")
        chance = cells["probability"]
        if chance.text and not (chance.is_number and 0 < chance.number() <= 1):
            raise ValueError(f"{chance.text!r} at {chance} must be above 0 and at most 1.")
        ends, where = (cells["source"].text, cells["affected"].text), str(cells["sign"])
        named += ends
        doubt = chance.number() if chance.text else 1.0, cells["group"].text
        if value := _bounded(_value(cells["sign"], where), cells["bound"]):
            links.append(Link(*ends, value, where, *doubt))
    return Written(_distinct(named), links)


def _bounded(value: float, bound: Cell) -> float:
    """Read a sign and a bound as `Network.links` has them, where a sign of 0 is unknown."""
    if not bound.text:
        return value
    if not (bound.is_number and 0 < bound.number() < float("inf")):
        raise ValueError(f"The bound {bound.text!r} at {bound} must be a positive number.")
    if not abs(value) > 0 and bound.number() != 1:
        raise ValueError(
            f"A link of unknown sign has a bound of 1, not {bound.text} as at {bound}. "
            "Bound it with `build_model(interaction=...)`."
        )
    return value * bound.number() or UNKNOWN


def _labelled(grid: Grid, table: Grid) -> tuple[dict[int, str], list[tuple[str, list[Cell]]]]:
    """Find the names of the columns by their places, and the rows with their names."""
    headers = [_names_in(row, numbered=row[0].row <= table[0][0].row) for row in grid[:50]]
    down = [{key(cell_at(row, j).text) for row in grid} for j in range(max(map(len, grid)))]
    # The header and the column of names share more than the cell at which they cross.
    overlap = lambda i, j: len(headers[i] & down[j]) - (key(cell_at(grid[i], j).text) in headers[i])
    top, label = max(np.ndindex(len(headers), len(down)), key=lambda place: overlap(*place))
    if overlap(top, label) < 1:
        return _partly_labelled(grid, table, min(filled(row)[0].column for row in table) - 1)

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
    return kept, list(zip(names, _cleared(rows, ignored), strict=True))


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


def _matrix(columns: dict[int, str], body: list[tuple[str, list[Cell]]]) -> Written:
    _check_names(columns, body)
    cells = [cell for _, row in body for cell in filled(row)]
    symbols = {cell.symbols for cell in cells}
    if "-" in symbols and any(cell.is_number and cell.number() for cell in cells):
        dash = next(cell for cell in cells if cell.symbols == "-")
        raise ValueError(f"The dash at {dash} could mean a negative effect or none. Write -1 or 0.")
    links = []
    for name, row in body:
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
            if value := _value(cell, where):
                links.append(Link(columns[cell.column - 1], name, value, where))
    return Written([name for name, _ in body], links, is_matrix=True)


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
