"""Likelihoods for few samples, trained on simulations in place of the data."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pymc_nonempirical.cil.comparison import Comparison, Prepared, subset
from pymc_nonempirical.cil.distances import DistanceLike
from pymc_nonempirical.cil.gaussian import Gaussian, SingularCovarianceError
from pymc_nonempirical.cil.inputs import (
    UnusableSamplesError,
    check_table_size,
    checked_count,
    checked_positive,
)
from pymc_nonempirical.cil.likelihoods import FAILED, NoisyLikelihood, Score, Simulator
from pymc_nonempirical.cil.radii import Radii, RadiiLike, RadiusRule, prune
from pymc_nonempirical.cil.tables import (
    Table,
    block_vectors,
    disjoint_groups,
    resampled_vectors,
    with_replacement,
)

type Scorer = Callable[[Prepared], Score]

# A calibration check scores this many simulated data sets against each pool.
_DRAWS_PER_POOL = 20
_MIXED_RADII, _MIXED_ANCHORS = 13, 100  # mixed mode's defaults; anchors set its cost


class _PoolLikelihood(NoisyLikelihood):
    """Simulates a pool of samples at each call, and learns from it what data should look like."""

    def __init__(
        self,
        simulate: Simulator,
        comparison: Comparison,
        rule: RadiusRule,
        pool_size: int,
        repeats: int,
    ):
        super().__init__(simulate, repeats)
        self.comparison, self._rule = comparison, rule
        self.pool_size = checked_count("pool_size", pool_size, 1)
        self._n_observed = len(comparison.observed)
        needed = 2 * max(rule.total, self._n_observed, 5)
        if self.pool_size < needed:
            raise ValueError(
                f"Too few samples: pool_size={pool_size} must be at least {needed}, for "
                f"{rule.total} radii and {self._n_observed} observed samples. Raise it, or lower "
                "n_radii. Give a single snapshot as observed=snapshot[None]."
            )
        check_table_size(self.pool_size**2 * comparison.count, "Lower pool_size.")

    def _draw(self, rng: np.random.Generator, params: tuple, size: int) -> Prepared:
        return self.comparison.prepare(self._run(rng, params, size), size)

    @abstractmethod
    def _train(self, rng: np.random.Generator, pool: Prepared) -> Scorer:
        """Return the function that scores a data set against this pool."""

    def _score(self, rng: np.random.Generator, params: tuple) -> Score:
        return self._train(rng, self._draw(rng, params, self.pool_size))(self.comparison.data)

    def scorer(self, rng: np.random.Generator, *params: Any) -> Callable[[ArrayLike], Score]:
        """Simulate one pool, and return a function that scores any data shaped as `observed`."""
        try:
            score = self._train(rng, self._draw(rng, params, self.pool_size))
        except UnusableSamplesError:
            return lambda samples: FAILED
        return lambda samples: score(self.comparison.prepare(samples, self._n_observed))

    def null_scores(self, rng: np.random.Generator, params: tuple, draws: int) -> list[Score]:
        scores: list[Score] = []
        for draw in range(draws):
            if draw % _DRAWS_PER_POOL == 0:
                score = self.scorer(rng, *params)
            try:
                scores.append(score(self._run(rng, params, self._n_observed)))
            except UnusableSamplesError:
                scores.append(FAILED)
        return scores


class SyntheticLikelihood(_PoolLikelihood):
    """The likelihood behind `SCIL`, for use outside a model.

    Parameters
    ----------
    simulate : callable
        ``simulate(rng, *params, size)`` returns `size` independent samples along the first axis.
    observed : array_like
        One or more samples along the first axis.
    pool_size : int, default 1000
        Samples simulated for each evaluation.
    distance, radii, n_radii
        As for `Statistic`. Radii are placed among the distances within each pool.
    saturation : float, default 0.1
        Drop a radius if the eCDF there is 0 or 1 in more than this share of the training vectors.
        The published method has 0, which for a single snapshot can leave few radii or none.
    resamples : int, default 1000
        Training vectors drawn from each pool.
    log_determinant : bool, default False
        Subtract half the log-determinant of the covariance from the log-likelihood. Determinants
        are comparable only at fixed radii, so this needs `pilot`, or `radii` as numbers.
    pilot : tuple, optional
        Parameters near the best fit. Radii are placed and pruned there once, then kept.
    repeats : int, default 1
        Average the likelihood over this many pools.
    random_seed : int or Generator, default 0
        Seeds the pilot.
    """

    def __init__(
        self,
        simulate: Simulator,
        observed: ArrayLike,
        *,
        pool_size: int = 1000,
        distance: DistanceLike | Sequence[DistanceLike] = "euclidean",
        radii: RadiiLike = "quantile",
        n_radii: int | Sequence[int] | None = None,
        saturation: float = 0.1,
        resamples: int = 1000,
        log_determinant: bool = False,
        pilot: Sequence[Any] | None = None,
        repeats: int = 1,
        random_seed: int | np.random.Generator | None = 0,
    ):
        comparison = Comparison(observed, distance)
        rule = RadiusRule(radii, n_radii, comparison.count)
        super().__init__(simulate, comparison, rule, pool_size, repeats)
        self.resamples = checked_count("resamples", resamples, rule.total + 1)
        if not 0 <= saturation < 1:
            raise ValueError(f"saturation must be at least 0 and below 1, not {saturation!r}.")
        self.saturation, self.log_determinant = saturation, log_determinant
        self._frozen: Radii | None = None
        if pilot is not None:
            self._frozen = self._pilot_radii(np.random.default_rng(random_seed), pilot)
        elif log_determinant:
            if rule.fixed is None:
                raise ValueError(
                    "log_determinant=True needs radii that do not move with the parameters. "
                    "Give pilot=(parameters near the best fit), or the radii as numbers."
                )
            self._frozen = rule.fixed

    def _pilot_radii(self, rng: np.random.Generator, pilot: Sequence[Any]) -> Radii:
        if not np.iterable(pilot):
            raise TypeError(f"pilot must hold one value for each parameter, as in ({pilot!r},).")
        try:
            pool = self._draw(rng, tuple(pilot), self.pool_size)
        except UnusableSamplesError as error:
            raise ValueError(f"Choose another pilot than {pilot!r}. {error}") from None
        return self._fit(rng, self.comparison.tables(pool, pool))[0]

    def _fit(self, rng: np.random.Generator, tables: list[Table]) -> tuple[Radii, Gaussian]:
        stand_ins, others = disjoint_groups(rng, self.pool_size, self._n_observed, self.resamples)
        others = with_replacement(rng, others, self.pool_size)
        if self._frozen is None:
            halves = np.array_split(np.arange(self.pool_size), 2)
            radii = self._rule.place([table.values(*halves) for table in tables])
            radii, vectors = prune(
                radii, resampled_vectors(tables, radii, stand_ins, others), self.saturation
            )
            return radii, Gaussian(vectors)
        try:
            return self._frozen, Gaussian(
                resampled_vectors(tables, self._frozen, stand_ins, others)
            )
        except SingularCovarianceError as error:
            raise UnusableSamplesError("The pool's distances miss the fixed radii.") from error

    def _train(self, rng: np.random.Generator, pool: Prepared) -> Scorer:
        radii, gaussian = self._fit(rng, self.comparison.tables(pool, pool))
        log_determinant = gaussian.log_determinant if self.log_determinant else 0.0

        def score(data: Prepared) -> Score:
            [cost] = gaussian.costs(self.comparison.vectors(data, pool, radii, self._n_observed))
            return Score(float(cost), gaussian.size, log_determinant)

        return score


class MixedModeLikelihood(_PoolLikelihood):
    """The likelihood behind ``SCIL(mixed_mode=True)``, for use outside a model.

    Each of a few simulated anchors has its own law for its distances to the pool. A snapshot is
    scored by the anchor that it resembles most, so a rare kind of pattern is not an outlier.
    The costs of several snapshots are added. The cost is not chi-squared.

    Parameters
    ----------
    simulate, observed, distance, radii, repeats
        As for `SyntheticLikelihood`.
    pool_size : int, default 800
        Samples simulated for each evaluation.
    anchors : int, optional
        How many of them are anchors: 100, or all if the pool is smaller.
    n_radii : int or list of int, default 13
        Radii for each distance and anchor.
    cost_scale : float, default 0.1
        Multiplies the smallest cost. The published fits use 1/50 and 1/250. To bring the mean
        cost to M, divide this by the ``ratio`` of `check_calibration`.
    """

    def __init__(
        self,
        simulate: Simulator,
        observed: ArrayLike,
        *,
        pool_size: int = 800,
        anchors: int | None = None,
        distance: DistanceLike | Sequence[DistanceLike] = "euclidean",
        radii: RadiiLike = "quantile",
        n_radii: int | Sequence[int] | None = None,
        cost_scale: float = 0.1,
        repeats: int = 1,
    ):
        comparison = Comparison(observed, distance)
        if n_radii is None and isinstance(radii, str):
            n_radii = _MIXED_RADII
        rule = RadiusRule(radii, n_radii, comparison.count)
        super().__init__(simulate, comparison, rule, pool_size, repeats)
        self.cost_scale = checked_positive("cost_scale", cost_scale)
        self.anchors = checked_count(
            "anchors", min(_MIXED_ANCHORS, pool_size) if anchors is None else anchors, 1
        )
        if self.anchors > pool_size:
            raise ValueError(f"anchors={anchors} cannot exceed pool_size={pool_size}.")

    def _fit_anchor(self, tables: list[Table], anchor: int) -> tuple[Radii, Gaussian]:
        tables = [table.row(anchor) for table in tables]
        others = np.delete(np.arange(self.pool_size), anchor)[:, None]
        own = np.zeros_like(others)
        radii = self._rule.place([table.values(own[0], others[:, 0]) for table in tables])
        radii, vectors = prune(radii, resampled_vectors(tables, radii, own, others), saturated=1)
        # A resampled eCDF is an average of these one-pair vectors, so its moments are known
        # exactly without resampling.
        return radii, Gaussian(vectors, averaged=len(others))

    def _train(self, rng: np.random.Generator, pool: Prepared) -> Scorer:
        # A simulator may return its samples sorted by kind.
        pool = subset(pool, rng.permutation(self.pool_size))
        tables = self.comparison.tables(subset(pool, slice(self.anchors)), pool)
        laws = []
        for anchor in range(self.anchors):
            with suppress(SingularCovarianceError):
                laws.append(self._fit_anchor(tables, anchor))
        if not laws:
            raise SingularCovarianceError(
                "The covariance is singular for every anchor. Lower n_radii or raise pool_size."
            )

        sizes = np.array([law.size for _, law in laws])

        def score(data: Prepared) -> Score:
            tables = self.comparison.tables(data, pool)
            costs = np.array([law.costs(block_vectors(tables, radii, 1)) for radii, law in laws])
            cost, size = costs.min(axis=0).sum(), sizes[costs.argmin(axis=0)].sum()
            return Score(self.cost_scale * float(cost), int(size))

        return score
