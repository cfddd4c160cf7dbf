"""Matching the names of species however they were typed."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

import numpy as np


def tidy(name: object) -> str:
    """Return a name without padding or invisible characters."""
    text = unicodedata.normalize("NFC", str(name))
    return " ".join(re.sub("[\u200b\u2060\ufeff]", "", text).split())


def key(name: object) -> str:
    """Return what is left of a name once case, width and the way of joining words are ignored."""
    letters = unicodedata.normalize("NFKC", tidy(name)).casefold().replace("\u2019", "'")
    return re.sub(r"[\s_.]+", " ", letters).strip()


def indices(species: Sequence[str], names: object, context: str) -> np.ndarray:
    """Return the places of one name or several among the species."""
    places = {key(name): place for place, name in enumerate(species)}
    several = isinstance(names, Iterable) and not isinstance(names, str)
    found = []
    for name in names if several else [names]:  # type: ignore[attr-defined]
        if key(name) not in places:
            near = get_close_matches(key(name), places, 1)
            hint = f"Did you mean {species[places[near[0]]]!r}?" if near else f"It has {species}."
            raise ValueError(f"{context} names {name!r}, which is not in the network. {hint}")
        found.append(places[key(name)])
    return np.array(found, int)


def refuse_duplicates(names: Iterable[object], where: str) -> None:
    """Raise if two names are the same species."""
    seen = set()
    for name in names:
        if key(name) in seen:
            raise ValueError(
                f"The species {name!r} appears twice in {where}. Remove or rename one of them."
            )
        seen.add(key(name))
