"""Links that are given in words, such as "predator-prey"."""

import re
from collections.abc import Mapping
from typing import Any

from pymc_nonempirical.ecosystem.reading.names import key
from pymc_nonempirical.ecosystem.reading.written import SIGNS, UNKNOWN, Link

#: One word for every edge, or the user's own words with their signs.
type Meaning = str | Mapping[str, Any] | None
#: For each word, the effect of "from" on "to", and that of "to" on "from".
type Vocabulary = dict[str, tuple[float, float]]

# A word that leaves its direction open, as "predation" does, is not among them.
WORDS = {
    (1.0, 0.0): ("benefits", "habitat"),
    (-1.0, 0.0): ("harms", "limits", "limiting", "self limiting", "self limitation"),
    (-1.0, 1.0): ("predator prey", "eats", "preys on"),
    (1.0, -1.0): ("prey predator", "eaten by", "is eaten by"),
    (0.0, 1.0): ("scavenging", "scavenges"),
    (-1.0, -1.0): ("competition", "competes with"),
    (1.0, 1.0): ("mutualism",),
}


def word_key(word: object) -> str:
    """Return a word without its case, and with any dash or slash as a space."""
    return key(re.sub("[-/\u2010-\u2014\u2212]", " ", str(word)))


def vocabulary(meaning: Meaning) -> Vocabulary:
    """Return the usual words, with the user's own."""
    words = {word: signs for signs, listed in WORDS.items() for word in listed}
    for word, given in meaning.items() if isinstance(meaning, Mapping) else ():
        pair = given if isinstance(given, tuple | list) else (given, 0)
        signs = [SIGNS.get(sign, sign) if isinstance(sign, str) else sign for sign in pair]
        if len(signs) != 2 or not all(sign in (-1, 0, 1, UNKNOWN) for sign in signs):
            raise ValueError(
                f'`meaning` gives {word!r} the value {given!r}. Give 1, -1, 0 or "+/-", or a pair '
                'of them: the effect of "from" on "to", and that of "to" on "from".'
            )
        words[word_key(word)] = float(signs[0]), float(signs[1])
    if isinstance(meaning, str) and word_key(meaning) not in {*words, "positive", "negative"}:
        raise ValueError(
            f'`meaning` is a word such as "prey-predator" or "predator-prey", not {meaning!r}.'
        )
    return words


def links_in_words(link: Link, word: str, words: Vocabulary) -> list[Link]:
    """Return the one or two effects that a word stands for. They come and go together."""
    if word_key(word) not in words:
        raise ValueError(
            f"{word!r} at {link.where} is not a sign, or a word that says which way it acts. "
            f"Write 1, -1 or +/-, or pass meaning={{{word!r}: (a, b)}}, where a is the sign of "
            f"the effect of {link.source!r} on {link.affected!r}, and b that of the reverse, or 0."
        )
    forward, back = words[word_key(word)]
    if key(link.source) == key(link.affected):
        # A species that eats its own kind loses more than it gains.
        forward, back = min(forward or back, back or forward), 0.0
    if forward and back and link.probability != 1:
        link = link._replace(group=link.group or f"{link.source} and {link.affected}")
    link = link._replace(is_implied=bool(back))
    reverse = link._replace(source=link.affected, affected=link.source, value=back)
    return [each for each in (link._replace(value=forward), reverse) if each.value]


def merged(first: Link, second: Link) -> Link:
    """Join two statements of one effect. Where their signs differ, the net sign is unknown."""
    if not (first.is_implied or second.is_implied):
        raise ValueError(
            f"The effect of {second.source!r} on {second.affected!r} is given twice, at "
            f"{first.where} and at {second.where}. Keep one."
        )
    surer = max(first, second, key=lambda link: link.probability or 0)
    return surer._replace(value=surer.value if first.value * second.value > 0 else UNKNOWN)


def unsigned_error(ends: list[list[str]]) -> ValueError:
    """Build the error for edges that have no signs, with the first put in words both ways."""
    source, target = next((pair for pair in ends if pair[0] != pair[1]), ["from", "to"])
    return ValueError(
        "The edges have no column of signs. Add one named 'sign', or if they show who eats whom, "
        f'pass\n  meaning="prey-predator" if {target} eats {source}\n'
        f'  meaning="predator-prey" if {source} eats {target}'
    )
