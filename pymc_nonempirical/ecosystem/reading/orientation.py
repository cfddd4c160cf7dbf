"""Which way the links of a matrix point."""

from pymc_nonempirical.ecosystem.reading.names import key
from pymc_nonempirical.ecosystem.reading.written import Link, Orientation, Written

ORIENTATIONS = ("column-affects-row", "row-affects-column")


def oriented(written: Written, given: Orientation | None) -> list[Link]:
    """Return the links as the user or the corner cell directs them. Raise if neither does."""
    if given not in (None, *ORIENTATIONS):
        raise ValueError(
            f'`orientation` is "column-affects-row" or "row-affects-column", not {given!r}.'
        )
    if not written.is_matrix:
        if given == "row-affects-column":
            raise ValueError("`orientation` is for matrices. This network states its directions.")
        return written.links
    stated = written.orientation
    if given and stated and given != stated:
        raise ValueError(
            f'The corner of the matrix, which names its rows, says "{stated}" and `orientation` '
            f'is "{given}". Pass orientation="{stated}", or clear the corner if it is wrong.'
        )
    if not (given or stated) and (telling := _asymmetric(written.links)):
        readings = [telling[:2], map(_reversed, telling[:2])]
        choices = [
            f'  orientation="{name}" if {" and ".join(map(_in_words, links))}'
            for name, links in zip(ORIENTATIONS, readings, strict=True)
        ]
        raise ValueError("\n".join(["The matrix does not say which way it points. Pass", *choices]))
    is_transposed = (given or stated) == "row-affects-column"
    return list(map(_reversed, written.links)) if is_transposed else written.links


def _asymmetric(links: list[Link]) -> list[Link]:
    """Return the links that differ from their reverse, with different pairs of species first."""
    ends = lambda link: (key(link.source), key(link.affected))
    # As text, so that two unknown signs are equal.
    values = {ends(link): str(link.value) for link in links}
    found = [link for link in links if values[ends(link)] != values.get(ends(link)[::-1])]
    return sorted(found, key=lambda link: ends(link)[::-1] in values and link.value < 0)


def _reversed(link: Link) -> Link:
    return link._replace(source=link.affected, affected=link.source)


def _in_words(link: Link) -> str:
    verb = "benefits" if link.value > 0 else "harms" if link.value < 0 else "benefits or harms"
    size = f" ({link.value:g})" if abs(link.value) > 0 and abs(link.value) != 1 else ""
    return f"{link.source} {verb} {link.affected}{size}"
