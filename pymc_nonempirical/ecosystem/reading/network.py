"""`Network`: who affects whom, and how sure that is."""

import os
from collections.abc import Iterable, Sequence
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from pymc_nonempirical.ecosystem.reading import names
from pymc_nonempirical.ecosystem.reading.orientation import oriented
from pymc_nonempirical.ecosystem.reading.sources import parse_data, parse_file
from pymc_nonempirical.ecosystem.reading.words import Meaning, merged
from pymc_nonempirical.ecosystem.reading.written import MOST_SPECIES, Link, Orientation, Written

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Magnitudes = Literal["uncertain", "bounds"] | None

ARROW = " -> "
VERBS = {1: "benefits", -1: "harms", 0: "benefits or harms"}


class Network:
    """A signed food web. Its links are in the row order of the matrix's non-zero entries.

    Parameters
    ----------
    data : DataFrame, array, list, str or networkx.Graph
        A matrix of signs; an edge list, as ``(from, to, sign)`` or a DataFrame with those
        columns and optionally ``probability`` and ``group``; another network's `links`; a graph
        whose edges have those attributes; or QPress text. A sign is 1 or -1, ``"+/-"`` if it is
        unknown, or in an edge list a word such as ``"predator-prey"``.
    species : list of str, optional
        Names for a matrix that has none.
    orientation : {"column-affects-row", "row-affects-column"}
        How to read a matrix. With None, the matrix must show it, as in `read_network`.
    magnitudes : {"uncertain", "bounds"}, optional
        What entries other than 1 and -1 mean: that the link may be absent, or the upper bound
        of its strength. Required if there are any.
    probability : float, default 0.5
        The prior probability that a link marked as uncertain is present.
    self_limitation : bool, default False
        Add a negative effect on itself for each species that has no such link.
    meaning : str or dict, optional
        One word for every edge of a list or graph, such as ``"prey-predator"``. Or a dict of your
        own words, each with a sign or with a pair: the effect of "from" on "to", and the reverse.

    Attributes
    ----------
    species : tuple of str
    source, affected : ndarray
        For each link, the places of its two species.
    sign, bound : ndarray
        For each link, 1, -1 or 0 for unknown; and the default upper bound of its strength.
    group : ndarray
        For each link, its place in ``group_names`` and ``group_probabilities``; -1 if certain.
    """

    def __init__(
        self,
        data: Any,
        species: Sequence[str] | None = None,
        *,
        orientation: Orientation | None = "column-affects-row",
        magnitudes: Magnitudes = None,
        probability: float = 0.5,
        self_limitation: bool = False,
        meaning: Meaning = None,
    ) -> None:
        _check_probability(probability)
        written = parse_data(data, meaning)
        if not 0 < len(written.species) <= MOST_SPECIES:
            raise ValueError(
                f"A network takes 1 to {MOST_SPECIES} species, not {len(written.species):,}."
            )
        self.species = tuple(_renamed(written, species))
        links = _interpreted(oriented(written, orientation), magnitudes)
        place = {names.key(name): place for place, name in enumerate(written.species)}
        by_entry: dict[tuple[int, int], Link] = {}
        for link in links:
            entry = place[names.key(link.affected)], place[names.key(link.source)]
            by_entry[entry] = merged(by_entry[entry], link) if entry in by_entry else link
        for i, name in enumerate(self.species if self_limitation else ()):
            by_entry.setdefault((i, i), Link(name, name, -1.0, ""))
        if not by_entry:
            raise ValueError("The network has no links.")

        entries = sorted(by_entry)
        links = [by_entry[entry] for entry in entries]
        values = np.array([link.value for link in links])
        self.affected, self.source = np.array(entries).T
        self.sign = np.sign(np.nan_to_num(values)).astype(int)
        self.bound = abs(np.nan_to_num(values, nan=1.0))
        self._set_doubts([(link.probability or probability, link.group) for link in links])

    @property
    def labels(self) -> list[str]:
        """Each link as "source -> affected"."""
        pairs = zip(self.source, self.affected, strict=True)
        return [f"{self.species[j]}{ARROW}{self.species[i]}" for j, i in pairs]

    @property
    def links(self) -> pd.DataFrame:
        """A row for each link. The sign is 0 where it is unknown."""
        species = np.array(self.species, object)
        columns = {
            "source": species[self.source],
            "affected": species[self.affected],
            "sign": self.sign,
            "bound": self.bound,
            "probability": np.append(self.group_probabilities, 1.0)[self.group],
            "group": np.array([*self.group_names, ""], object)[self.group],
        }
        return pd.DataFrame(columns, pd.Index(self.labels, name="link"))

    @property
    def signs(self) -> pd.DataFrame:
        """The effect of each column on each row; "+/-" where a link's sign is unknown."""
        signs, unknown = self.matrix(self.sign), self.matrix(self.sign == 0) > 0
        return pd.DataFrame(
            # NaN would be saved as a blank, which is no link.
            np.where(unknown, "+/-", signs.astype(object)) if unknown.any() else signs,
            pd.Index(self.species, name="affected"),
            pd.Index(self.species, name="source"),
        )

    def matrix(self, interaction: Any) -> np.ndarray:
        """Arrange values (..., link), such as posterior draws, as (..., affected, source)."""
        values, size = np.asarray(interaction), len(self.species)
        matrices = np.zeros((*values.shape[:-1], size, size))
        matrices[..., self.affected, self.source] = values
        return matrices

    def find(self, link: str | tuple[str, str]) -> int:
        """Return the place of a link, given as "source -> affected" or as that pair."""
        ends = link.split(ARROW.strip()) if isinstance(link, str) else link
        if len(ends) != 2:
            raise ValueError(f"Name a link as 'source -> affected' or as a pair, not {link!r}.")
        j, i = names.indices(self.species, ends, f"The link {link!r}")
        found = np.flatnonzero((self.source == j) & (self.affected == i))
        if not len(found):
            raise ValueError(
                f"The network has no effect of {self.species[j]!r} on {self.species[i]!r}. "
                "A link is named with its source first."
            )
        return int(found[0])

    def with_uncertain(
        self, links: Network | Iterable[Any], probability: float = 0.5, *, together: bool = False
    ) -> Network:
        """Return a copy in which these links may be absent, each by itself or all ``together``."""
        _check_probability(probability)
        listed = links.labels if isinstance(links, Network) else links
        places = [self.find(link) for link in ([listed] if isinstance(listed, str) else listed)]
        doubts = list(zip(self.links["probability"], self.links["group"], strict=True))
        labels = self.labels
        for place in places:
            doubts[place] = probability, " & ".join(labels[p] for p in places) if together else ""
        changed = copy(self)
        changed._set_doubts(doubts)
        return changed

    def plot(self, ax: Axes | None = None) -> Figure:
        """Draw the species by trophic level, with an arrow from each food to its eater."""
        from pymc_nonempirical.plots.webs import draw_network  # matplotlib is optional

        links = zip(self.source, self.affected, self.sign, self.group >= 0, strict=True)
        return draw_network(self.species, {(j, i): rest for j, i, *rest in links}, ax)

    def describe(self, most: int | None = None) -> str:
        """Say in words what the links are: all, or ``most`` that are spread over the network."""
        loops = self.source == self.affected
        counts = {
            "species": len(self.species),
            "links": len(loops),
            "uncertain": (self.group >= 0).sum(),
            "of unknown sign": (self.sign == 0).sum(),
        }
        lines = ["Network: " + ", ".join(f"{n} {what}" for what, n in counts.items() if n)]
        limiting = loops & (self.sign < 0) & (self.group < 0)
        between = self.links[~limiting]
        shown = between.iloc[:: -(-len(between) // most) or 1] if most else between
        for link in shown.itertuples():
            doubt = f" (with probability {link.probability:g})" if link.group else ""
            lines.append(f"  {link.source} {VERBS[link.sign]} {link.affected}{doubt}")
        if len(shown) < len(between):
            lines.append(f"  and {len(between) - len(shown)} more: see `describe()`")
        limited = set(self.source[loops & (self.sign <= 0)])
        if others := ", ".join(name for i, name in enumerate(self.species) if i not in limited):
            lines.append(f"Not self-limited: {others}")
        else:
            certain = limiting.sum() == len(self.species)
            lines.append(f"Every species {'limits' if certain else 'may limit'} itself.")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.describe(most=8)

    def _set_doubts(self, doubts: list[tuple[float, str]]) -> None:
        """Take each link's probability and group; an uncertain link with no group is its own."""
        chances: dict[str, float] = {}
        groups = []
        for label, (chance, group) in zip(self.labels, doubts, strict=True):
            groups.append(group or label)
            if chances.setdefault(groups[-1], chance) != chance:
                raise ValueError(f"The links of group {group!r} must share one probability.")
        self.group_names = tuple(name for name, chance in chances.items() if chance < 1)
        self.group_probabilities = np.array([chances[name] for name in self.group_names])
        self.group = pd.Index(self.group_names, object).get_indexer(groups)


def read_network(
    path: str | os.PathLike,
    *,
    orientation: Orientation | None = None,
    sheet: str | int | None = None,
    variable: str | None = None,
    encoding: str = "utf-8-sig",
    **options: Any,
) -> Network:
    """Read a network from a file.

    That is a matrix or an edge list in CSV or xlsx, QPress text, a Dia drawing, GraphML, a Mental
    Modeler ``.mmp``, or a matrix in ``.mat``, ``.rda``, ``.RData`` or ``.rds``.

    Parameters
    ----------
    path : path
    orientation : {"column-affects-row", "row-affects-column"}, optional
        Required for a matrix, unless it is symmetric or its corner cell names the rows and then
        the columns, as ``to \\ from`` or ``from \\ to``. A saved `Network.signs` needs none.
    sheet : str or int, optional
        Needed only if several sheets hold tables.
    variable : str, optional
        Needed only if a MATLAB or R file holds several matrices.
    encoding : str
        Of a text file.
    **options
        ``magnitudes``, ``probability``, ``self_limitation``, ``meaning`` or ``species``, as in
        `Network`.
    """
    path = Path(path)
    try:
        written = parse_file(path, sheet, variable, encoding, options.pop("meaning", None))
        return Network(written, orientation=orientation, **options)
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None


def _renamed(written: Written, species: Sequence[str] | None) -> list[str]:
    chosen = written.species if species is None else [names.tidy(name) for name in species]
    if species is not None and written.species != [f"species {i + 1}" for i in range(len(chosen))]:
        raise ValueError(
            f"`species` names a matrix that has no names, with one for each row. It has "
            f"{len(chosen)}, and the network has {written.species}."
        )
    names.refuse_duplicates(chosen, "`species`")
    for name in chosen:
        if ARROW.strip() in name:
            raise ValueError(f"Rename the species {name!r}: an arrow marks a link.")
    return chosen


def _interpreted(links: list[Link], magnitudes: Magnitudes) -> list[Link]:
    if magnitudes not in (None, "uncertain", "bounds"):
        raise ValueError(f'`magnitudes` is "uncertain" or "bounds", not {magnitudes!r}.')
    is_odd = lambda link: abs(link.value) < 1 or abs(link.value) > 1
    if magnitudes is None and (odd := next(filter(is_odd, links), None)):
        raise ValueError(
            f'{odd.value:g} at {odd.where} is not 1 or -1. Pass magnitudes="uncertain" if such a '
            'link may be absent, or magnitudes="bounds" if that is the most its strength can be.'
        )
    # A probability that the link already has is kept.
    chance = lambda link: None if link.probability == 1 else link.probability
    doubted = lambda link: link._replace(value=np.sign(link.value), probability=chance(link))
    return [doubted(k) if magnitudes == "uncertain" and is_odd(k) else k for k in links]


def _check_probability(probability: float) -> None:
    if not 0 < probability <= 1:
        raise ValueError(f"`probability` must be above 0 and at most 1, not {probability}.")
