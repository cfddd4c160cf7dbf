"""Where the eCDF is evaluated, and which of those places are kept."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from pymc_nonempirical.cil.inputs import checked_count

type RadiiLike = Literal["quantile", "geometric", "linear"] | ArrayLike | Sequence[ArrayLike]
# The radii of each distance.
type Radii = list[np.ndarray]

_MOST_RADII = 1000  # the covariance of the eCDF has the square of this many entries
_DEFAULT_COUNTS = {"quantile": 10, "geometric": 13, "linear": 13}


class RadiusRule:
    """The ``radii`` and ``n_radii`` settings, checked, for `n_distances` distances."""

    def __init__(self, radii: RadiiLike, n_radii: int | Sequence[int] | None, n_distances: int):
        self.fixed: Radii | None = None
        if isinstance(radii, str):
            if radii not in _DEFAULT_COUNTS:
                raise ValueError(
                    f"radii must be one of {tuple(_DEFAULT_COUNTS)} or numbers, not {radii!r}."
                )
            self.spacing = radii
            counts: Any = _DEFAULT_COUNTS[radii] if n_radii is None else n_radii
            counts = counts if np.ndim(counts) else [counts] * n_distances
            self.counts = [checked_count("n_radii", count, 1) for count in counts]
        else:
            if n_radii is not None:
                raise ValueError("Give the radii as numbers or give n_radii, not both.")
            self.fixed = _checked_radii(radii)
            self.counts = [len(each) for each in self.fixed]
        if len(self.counts) != n_distances:
            raise ValueError(
                f"There are {n_distances} distances, but radii for {len(self.counts)}. "
                "Give a list with one entry for each distance."
            )
        self.total = sum(self.counts)
        if self.total > _MOST_RADII:
            raise ValueError(
                f"{self.total} radii are over the limit of {_MOST_RADII}; 10 is usual."
            )

    def place(self, values: list[np.ndarray]) -> Radii:
        """Choose each distance's radii from a sample of its values."""
        if self.fixed is not None:
            return self.fixed
        return [self._spaced(v, count) for v, count in zip(values, self.counts, strict=True)]

    def _spaced(self, values: np.ndarray, count: int) -> np.ndarray:
        values = np.sort(values[np.isfinite(values)])
        positive = values[values > 0]
        if not len(positive):
            return positive
        if self.spacing == "geometric":
            return np.unique(np.geomspace(positive[0], positive[-1], count))
        if self.spacing == "linear":
            return np.unique(np.linspace(values[0], values[-1], count))
        ranks = (np.arange(count) + 0.5) / count * (len(values) - 1)
        below, above = values[np.floor(ranks).astype(int)], values[np.ceil(ranks).astype(int)]
        radii = below + (ranks % 1) * (above - below)
        # A radius on a tie would leave its count to rounding, so it moves into the gap below.
        first, last = (np.searchsorted(values, radii, side) for side in ("left", "right"))
        return np.unique(
            np.where(last - first > 1, (values[np.maximum(first - 1, 0)] + radii) / 2, radii)
        )


def _checked_radii(radii: Any) -> Radii:
    entries = list(radii) if np.iterable(radii) else []
    if not entries:
        raise ValueError(f"radii must be a list of numbers, not {radii!r}; n_radii sets a count.")
    lists = [np.array(each, dtype=float) for each in (entries if np.ndim(entries[0]) else [radii])]
    for each in lists:
        if each.ndim != 1 or not (np.isfinite(each).all() and (np.diff(each, prepend=0) > 0).all()):
            raise ValueError(f"radii must be positive, finite and increasing, not {each}.")
    return lists


def prune(radii: Radii, vectors: np.ndarray, saturated: float = 0.0) -> tuple[Radii, np.ndarray]:
    """Drop radii that repeat another's column, or where the eCDF cannot be Gaussian.

    That is where it never varies, or is 0 or 1 in more than the share `saturated` of the vectors.
    """
    keep = ((vectors == 0) | (vectors == 1)).mean(axis=0) <= saturated
    keep &= np.ptp(vectors, axis=0) > 0
    seen = set()
    for k in np.flatnonzero(keep):
        column = vectors[:, k].tobytes()
        keep[k] = column not in seen
        seen.add(column)
    masks = np.split(keep, np.cumsum([len(each) for each in radii])[:-1])
    return [each[mask] for each, mask in zip(radii, masks, strict=True)], vectors[:, keep]
