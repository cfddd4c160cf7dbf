"""The correlation-integral statistic, trained on the data."""

import warnings
from collections.abc import Sequence
from math import comb
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pymc_nonempirical.cil.comparison import Comparison, Prepared, subset
from pymc_nonempirical.cil.distances import DistanceLike
from pymc_nonempirical.cil.gaussian import Gaussian
from pymc_nonempirical.cil.inputs import UnusableSamplesError, check_table_size, checked_count
from pymc_nonempirical.cil.radii import Radii, RadiiLike, RadiusRule, prune
from pymc_nonempirical.cil.tables import disjoint_groups, resampled_vectors, with_replacement
from pymc_nonempirical.errors import CalibrationWarning

_FEWEST_SAMPLES, _ADVISED_SAMPLES = 20, 40  # fewer estimate the eCDF's covariance poorly
_BLOCKS_FROM = 1000  # samples, from which disjoint blocks replace the bootstrap
_FEWEST_BLOCKS, _DEFAULT_BLOCKS = 4, 40  # each pair of blocks gives one training vector
_MOST_BLOCK_PAIRS = 20_000  # bounds the time of training, which grows as blocks squared
# Radii are placed among the distances of at most this many pairs of blocks, and rows of each.
_PILOT_PAIRS, _PILOT_ROWS = 20, 64


class Statistic:
    """How unlike the data a set of samples is, judged by the distances between the two.

    Parameters
    ----------
    observed : array_like
        Samples along the first axis: points of an attractor, or whole patterns.
    block_size : int, optional
        How many samples are compared at a time, N. The default is half the data under the
        bootstrap, and otherwise gives 40 blocks, or two per radius if that is more. Samples that
        do not fill a last block are left out.
    distance : Distance, str, callable or a list of them, default "euclidean"
        A string names a metric of `scipy.spatial.distance.cdist`. A callable takes two samples and
        must be symmetric. Several distances share one covariance.
    radii : {"quantile", "geometric", "linear"} or array_like, default "quantile"
        How to space the radii among the data's distances, or the radii themselves (one array for
        each distance). Radii where the eCDF reaches 0 or 1, or repeats another, are dropped.
    n_radii : int or list of int, optional
        Radii per distance before any are dropped: 10 quantiles, or 13 of the other spacings.
    bootstrap : bool, optional
        Train on resampled halves of the data, not on pairs of blocks. By default, do so below
        1,000 samples, unless a given `block_size` leaves more pairs of blocks than radii.
    resamples : int, default 1000
        Training vectors under the bootstrap.
    stretch : int, default 1
        Resample this many consecutive samples as one, for a correlated series.
    random_seed : int or Generator, default 0
        Seeds the bootstrap. It is fixed so that the same data give the same likelihood.

    Attributes
    ----------
    radii : list of ndarray
        The radii kept, for each distance. Their total number M is `size`.
    vectors, mean, covariance : ndarray
        The training eCDF vectors, one per row, and their moments.
    """

    def __init__(
        self,
        observed: ArrayLike,
        *,
        block_size: int | None = None,
        distance: DistanceLike | Sequence[DistanceLike] = "euclidean",
        radii: RadiiLike = "quantile",
        n_radii: int | Sequence[int] | None = None,
        bootstrap: bool | None = None,
        resamples: int = 1000,
        stretch: int = 1,
        random_seed: int | np.random.Generator | None = 0,
    ):
        self.comparison = Comparison(observed, distance)
        rule = RadiusRule(radii, n_radii, self.comparison.count)
        self._n = len(self.comparison.observed)
        self._stretch = checked_count("stretch", stretch, 1)
        self.bootstrap, self.block_size = self._layout(bootstrap, block_size, rule.total)
        self.n_blocks = self._n // self.block_size
        rng = np.random.default_rng(random_seed)
        if self.bootstrap:
            training = self._resample(rule, checked_count("resamples", resamples, 2), rng)
        else:
            training = self._pair_blocks(rule, rng)
        self.radii, self.vectors = prune(*training)
        self._gaussian = Gaussian(self.vectors)
        self.mean, self.covariance = self._gaussian.mean, self._gaussian.covariance
        self.size = self._gaussian.size
        self._warn_if_thin()

    def _layout(
        self, bootstrap: bool | None, block_size: int | None, n_radii: int
    ) -> tuple[bool, int]:
        n, stretch = self._n, self._stretch
        if n // stretch < _FEWEST_SAMPLES:
            raise ValueError(
                f"Too few samples: CIL needs at least {_FEWEST_SAMPLES * stretch} along the first "
                f"axis of observed, and has {n}. SCIL works down to one."
            )
        if block_size is not None:
            block_size = checked_count("block_size", block_size, 2)
            if bootstrap is None:
                too_few = comb(n // block_size, 2) <= n_radii or n // block_size < _FEWEST_BLOCKS
                bootstrap = too_few and n < _BLOCKS_FROM
        else:
            if bootstrap is None:
                bootstrap = n < _BLOCKS_FROM
            blocks = 2 if bootstrap else max(_DEFAULT_BLOCKS, 2 * n_radii)
            block_size = max(2, max(1, n // blocks // stretch) * stretch)
        needed = block_size * (2 if bootstrap else _FEWEST_BLOCKS)
        if n < needed:
            raise ValueError(
                f"Too few samples: block_size={block_size} needs at least {needed}, and observed "
                f"has {n}. Lower block_size, or use {'SCIL' if bootstrap else 'bootstrap=True'}."
            )
        if block_size % stretch:
            raise ValueError(f"block_size={block_size} must be a multiple of stretch={stretch}.")
        return bootstrap, block_size

    def _blocks(self, start: int, stop: int) -> Prepared:
        return subset(self.comparison.data, slice(start * self.block_size, stop * self.block_size))

    def _around(self, samples: Prepared, first: int, count: int, radii: Radii) -> np.ndarray:
        """Return the vectors between samples and consecutive blocks, wrapping past the last."""
        stop = min(first + count, self.n_blocks)
        vectors = self.comparison.vectors(
            self._blocks(first, stop), samples, radii, self.block_size
        )
        if len(vectors) == count:
            return vectors
        return np.concatenate([vectors, self._around(samples, 0, count - len(vectors), radii)])

    def _pair_blocks(self, rule: RadiusRule, rng: np.random.Generator) -> tuple[Radii, np.ndarray]:
        n, half = self.n_blocks, self.n_blocks // 2
        every, values = np.arange(min(self.block_size, _PILOT_ROWS)), []
        whole = len(every) == self.block_size
        rows = slice(None) if whole else every * self.block_size // len(every)
        for i in np.unique(np.linspace(0, half - 1, _PILOT_PAIRS).astype(int)):
            a, b = (subset(self._blocks(k, k + 1), rows) for k in (i, i + half))
            values.append([t.values(every, every) for t in self.comparison.tables(a, b)])
        radii = rule.place([np.concatenate(each) for each in zip(*values, strict=True)])

        if comb(n, 2) <= _MOST_BLOCK_PAIRS:
            runs = [(i, i + 1, n - 1 - i) for i in range(n - 1)]
        else:
            own = np.arange(max(n, _MOST_BLOCK_PAIRS)) % n
            others = (own + rng.integers(1, n, len(own))) % n
            runs = [(i, j, 1) for i, j in zip(own.tolist(), others.tolist(), strict=True)]
        vectors = [self._around(self._blocks(i, i + 1), j, count, radii) for i, j, count in runs]
        return radii, np.concatenate(vectors)

    def _resample(
        self, rule: RadiusRule, resamples: int, rng: np.random.Generator
    ) -> tuple[Radii, np.ndarray]:
        check_table_size(self._n**2 * self.comparison.count, "Use bootstrap=False.")
        tables = self.comparison.tables(self.comparison.data, self.comparison.data)
        stretches = self._n // self._stretch
        halves = disjoint_groups(rng, stretches, stretches // 2, resamples)
        pilot = [self._members(half[0]) for half in halves]
        radii = rule.place([table.values(*pilot) for table in tables])
        size = self.block_size // self._stretch
        rows, columns = (self._members(with_replacement(rng, half, size)) for half in halves)
        return radii, resampled_vectors(tables, radii, rows, columns)

    def _members(self, stretches: np.ndarray) -> np.ndarray:
        members = stretches[..., None] * self._stretch + np.arange(self._stretch)
        return members.reshape(*stretches.shape[:-1], -1)

    def _warn_if_thin(self) -> None:
        if self.bootstrap and self._n // self._stretch < _ADVISED_SAMPLES:
            message = (
                f"The bootstrap is meant for about 50 independent samples or more, and has "
                f"{self._n // self._stretch}. Consider SCIL."
            )
        elif not self.bootstrap and self.n_blocks < 2 * self.size:
            message = (
                f"{self.n_blocks} blocks are too few for {self.size} radii: costs will be too high "
                f"even at the true parameters. Lower block_size to get {2 * self.size} blocks, "
                "lower n_radii, or use bootstrap=True."
            )
        else:
            return
        warnings.warn(message, CalibrationWarning, skip_file_prefixes=(str(Path(__file__).parent),))

    def _vectors(self, samples: ArrayLike, blocks: int, rng: np.random.Generator) -> np.ndarray:
        prepared = self.comparison.prepare(samples, self.block_size)
        if not self.bootstrap:
            first = int(rng.random() * self.n_blocks)
            return self._around(prepared, first, blocks, self.radii)
        # Random blocks overlap, so each stretch in any of them is compared once.
        size = self.block_size // self._stretch
        chosen = np.array([rng.permutation(self._n // self._stretch)[:size] for _ in range(blocks)])
        used, places = np.unique(chosen, return_inverse=True)
        data = subset(self.comparison.data, self._members(used))
        return self.comparison.vectors(data, prepared, self.radii, self._stretch)[places].mean(1)

    def vector(
        self, samples: ArrayLike, rng: int | np.random.Generator | None = None
    ) -> np.ndarray:
        """Return the eCDF vector y between `block_size` samples and a random block of the data."""
        return self._vectors(samples, 1, np.random.default_rng(rng))[0]

    def cost(self, samples: ArrayLike, rng: int | np.random.Generator | None = None) -> float:
        """Return f, the squared Mahalanobis distance of `vector` from the training mean.

        It is about chi-squared with `size` degrees of freedom for samples like the data, and
        infinite for flat or non-finite ones.
        """
        return float(self.costs(samples, 1, rng)[0])

    def costs(
        self, samples: ArrayLike, blocks: int, rng: int | np.random.Generator | None = None
    ) -> np.ndarray:
        """Return the `cost` against each of this many random blocks, or all if there are fewer."""
        if blocks < 1:
            raise ValueError(f"blocks must be at least 1, not {blocks!r}.")
        blocks = blocks if self.bootstrap else min(blocks, self.n_blocks)
        try:
            return self._gaussian.costs(self._vectors(samples, blocks, np.random.default_rng(rng)))
        except UnusableSamplesError:
            return np.full(blocks, np.inf)
