"""A network as it was written down, before its orientation and magnitudes are settled."""

from typing import Literal, NamedTuple

from pymc_nonempirical.ecosystem.reading.cells import Cell
from pymc_nonempirical.ecosystem.reading.names import key

Orientation = Literal["column-affects-row", "row-affects-column"]

MOST_SPECIES = 300  # the moves hold dense matrices, whose cost grows as the cube of this
UNKNOWN = float("nan")
SIGNS = (
    dict.fromkeys(["", "none"], 0.0)
    | dict.fromkeys(["+", "positive"], 1.0)
    | dict.fromkeys(["-", "negative"], -1.0)
    | dict.fromkeys(["+/-", "-/+", "+-", "±", "unknown"], UNKNOWN)
)


class Link(NamedTuple):
    """An effect as it was written. Its value is NaN where the sign is unknown."""

    source: str
    affected: str
    value: float
    where: str
    #: None where the link is marked as uncertain without a number.
    probability: float | None = 1.0
    group: str = ""
    #: Whether it is one side of a relation such as predation, which other links may overlap.
    is_implied: bool = False


class Written(NamedTuple):
    """A network as it was parsed: its species in their order, and its links."""

    species: list[str]
    links: list[Link]
    is_matrix: bool = False
    #: The orientation that a matrix's corner cell states.
    orientation: Orientation | None = None


def distinct(names: list[str]) -> list[str]:
    """Return each species once, as it was first spelled."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(key(name), name)
    return list(first.values())


def is_sign(cell: Cell) -> bool:
    """Say whether a cell could be an entry of a matrix: a number, a symbol or a blank."""
    return cell.is_number or cell.symbols in SIGNS


def sign_value(cell: Cell, where: str) -> float:
    """Return the number that a sign stands for."""
    if cell.symbols in SIGNS:
        return SIGNS[cell.symbols]
    if not (cell.is_number and abs(cell.number()) < float("inf")):
        raise ValueError(
            f"{cell.text!r} at {where} is not a sign. Write 1 or -1, 0 or nothing for no link, "
            "or +/- for a link of unknown sign."
        )
    return cell.number()
