"""Edge lists: a row for each link."""

from collections.abc import Container

from pymc_nonempirical.ecosystem.reading.cells import Cell, Grid, cell_at, is_note, without_notes
from pymc_nonempirical.ecosystem.reading.names import key
from pymc_nonempirical.ecosystem.reading.words import (
    Meaning,
    links_in_words,
    unsigned_error,
    vocabulary,
    word_key,
)
from pymc_nonempirical.ecosystem.reading.written import (
    UNKNOWN,
    Link,
    Written,
    distinct,
    is_sign,
    sign_value,
)

HEADINGS = {
    "source": ("from", "source"),
    "affected": ("to", "affected", "target"),
    "sign": ("sign", "effect", "interaction", "weight", "value", "type"),
    "probability": ("probability",),
    "group": ("group",),
    "bound": ("bound",),
    "pair": ("pair",),
    "importance": ("importance",),
}
_QPRESS_TYPES = {"N": "-1", "P": "1", "U": "+/-", "Z": "none"}


def columns_of_edges(header: list[str]) -> dict[str, int]:
    """Return the place of each role in an edge list's header; nothing if this is not one."""
    texts = [key(text) for text in header]
    found = {
        role: texts.index(word)
        for role, words in HEADINGS.items()
        for word in reversed(words)
        if word in texts
    }
    return found if {"source", "affected"} <= found.keys() else {}


def edge_list(rows: Grid, columns: dict[str, int], meaning: Meaning) -> Written:
    """Read the rows below a header, given the place of each role."""
    links: list[Link] = []
    named: list[str] = []
    ends_of = lambda row: [cell_at(row, columns[end]).text for end in ("source", "affected")]
    words = vocabulary(meaning)
    if isinstance(meaning, str):
        rows, columns = _all_meaning(rows, columns, meaning)
    elif "sign" not in columns:
        raise unsigned_error([ends_of(row) for row in rows])
    listed = without_notes(rows, lambda cell: is_sign(cell) or word_key(cell.text) in words)
    species = {key(name) for row in listed for name in ends_of(row)} - {""}
    # What names a species or fills a link's three cells is a link, however far below the others.
    is_whole = lambda row: all([*ends_of(row), cell_at(row, columns["sign"]).text])
    is_link = lambda row: (
        species & set(map(key, ends_of(row))) or (is_whole(row) and not is_note(row))
    )
    strays = list(filter(is_link, rows[len(listed) :]))
    for row in listed + strays:
        cells = {role: cell_at(row, columns.get(role, len(row))) for role in HEADINGS}
        for role in ("source", "affected", "sign"):
            if not cells[role].text:
                raise ValueError(f"The link's {role} is missing at {cells[role]}. Fill it in.")
        # R writes a blank as NA, which must not become the name of a group.
        for role in ("probability", "group", "bound"):
            if cells[role].text == "NA":
                cells[role] = cells[role]._replace(text="")
        if {"group", "pair"} <= columns.keys():
            sign = cells["sign"]
            cells["sign"] = sign._replace(text=_QPRESS_TYPES.get(sign.text, sign.text))
        source, affected = ends_of(row)
        named += [source, affected]
        doubt = _doubt(cells, columns)
        sign = cells["sign"]
        if sign.text[:1].isalpha() and (word_key(sign.text) in words or not is_sign(sign)):
            links += links_in_words(
                Link(source, affected, 0.0, str(sign), *doubt), sign.text, words
            )
        elif value := _bounded(sign, cells["bound"]):
            links.append(Link(source, affected, value, str(sign), *doubt))
    return Written(distinct(named), links)


def _all_meaning(rows: Grid, columns: dict[str, int], word: str) -> tuple[Grid, dict[str, int]]:
    """Put one word in a new column of signs, in each row that has both ends."""
    width = max(*map(len, rows), *(place + 1 for place in columns.values()), 0)
    padded = [[cell_at(row, place) for place in range(width)] for row in rows]
    is_link = lambda row: row[columns["source"]].text and row[columns["affected"]].text
    signed = [[*row, row[0]._replace(text=word if is_link(row) else "")] for row in padded]
    return signed, columns | {"sign": width}


def _doubt(cells: dict[str, Cell], columns: Container[str]) -> tuple[float | None, str]:
    """Return a link's probability, and the name of the links that come and go with it."""
    chance, group, pair = cells["probability"], cells["group"], cells["pair"]
    if chance.text and not (chance.is_number and 0 < chance.number() <= 1):
        raise ValueError(f"{chance.text!r} at {chance} must be above 0 and at most 1.")
    probability = chance.number() if chance.text else None
    is_grouped = bool(group.number() if group.is_number else group.text)
    # In QPress's table, a Group above 0 is uncertain and a Pair comes and goes together.
    if "pair" in columns and group.is_number:
        name = f"pair {pair.text}" if pair.text else ""
        return (probability, name) if is_grouped or probability else (1.0, "")
    if is_grouped and "probability" not in columns:
        raise ValueError(
            f"The group {group.text!r} at {group} marks links that may be absent, but gives no "
            "probability. Add a column 'probability' or QPress's column 'Pair', or rename the "
            "column if it means something else."
        )
    if key(cells["importance"].text) in ("unknown", "uncertain"):
        return probability, group.text
    return probability or 1.0, group.text


def _bounded(sign: Cell, bound: Cell) -> float:
    """Read a sign and a bound as `Network.links` has them, where a sign of 0 is unknown."""
    value = sign_value(sign, str(sign))
    if not bound.text and sign.is_number and not value:
        raise ValueError(
            f"The sign 0 at {sign} could mean no link, or a link of unknown sign as it does in "
            "`Network.links`. Remove the row, or write +/-."
        )
    if not bound.text or sign.symbols == "none":
        return value
    if not (bound.is_number and 0 < bound.number() < float("inf")):
        raise ValueError(f"The bound {bound.text!r} at {bound} must be a positive number.")
    if not abs(value) > 0 and bound.number() != 1:
        raise ValueError(
            f"A link of unknown sign has a bound of 1, not {bound.text} as at {bound}. "
            "Bound it with `build_model(interaction=...)`."
        )
    return value * bound.number() or UNKNOWN
