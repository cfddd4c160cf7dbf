"""Correlation-integral likelihoods as terms of a PyMC model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.graph.basic import Variable
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.variable import shared_rng
from pytensor.tensor.variable import TensorVariable

from pymc_nonempirical.cil.gaussian import SingularCovarianceError
from pymc_nonempirical.cil.likelihoods import CorrelationLikelihood, NoisyLikelihood, Simulator
from pymc_nonempirical.cil.synthetic import MixedModeLikelihood, SyntheticLikelihood
from pymc_nonempirical.extending import Noisy


class NoisyLogLikelihood(RandomVariable):
    """Draws one estimate of a log-likelihood."""

    __props__ = (*RandomVariable.__props__, "likelihood")

    def __init__(self, likelihood: NoisyLikelihood, **props: Any):
        super().__init__(**props)
        self.likelihood = likelihood

    def __str__(self) -> str:
        return type(self.likelihood).__name__

    def rng_fn(self, rng: np.random.Generator, *args: Any) -> np.ndarray:
        *params, size = args
        params = [np.asarray(p) for p in params]
        if size or [p.ndim for p in params] != list(self.ndims_params):
            return self._draw_batch(rng, params, size)
        return np.asarray(self._draw(rng, params))

    def _draw(self, rng: np.random.Generator, params: list) -> float:
        values = [p.copy() if p.ndim else p.item() for p in params]
        try:
            return self.likelihood.log_likelihood(rng, *values)
        except SingularCovarianceError:
            # One degenerate pool should not end a run: the sampler counts and reports NaN.
            return np.nan

    def _draw_batch(self, rng: np.random.Generator, params: list, size: Any) -> np.ndarray:
        splits = [p.ndim - n for p, n in zip(params, self.ndims_params, strict=True)]
        shape = size or np.broadcast_shapes(
            *(p.shape[:k] for p, k in zip(params, splits, strict=True))
        )
        params = [
            np.broadcast_to(p, (*shape, *p.shape[k:])) for p, k in zip(params, splits, strict=True)
        ]
        draws = [self._draw(rng, [p[index] for p in params]) for index in np.ndindex(*shape)]
        return np.reshape(draws, shape)


def _as_parameter(value: Any) -> TensorVariable:
    if isinstance(value, Variable):
        return pt.as_tensor(value, allow_xtensor_conversion=True)
    return pt.as_tensor(value)


def _register(name: str, likelihood: NoisyLikelihood, params: tuple) -> TensorVariable:
    tensors = [_as_parameter(p) for p in params]
    cores = (",".join(f"p{i}_{k}" for k in range(t.ndim)) for i, t in enumerate(tensors))
    signature = ",".join(f"({core})" for core in cores) + "->()"
    op = NoisyLogLikelihood(likelihood, name="cil", signature=signature, dtype="float64")
    _, value = op(*tensors, rng=shared_rng(seed=None), return_next_rng=True)
    return pm.Potential(name, Noisy(f"The term '{name}'")(value))


def _check_call(params: tuple) -> None:
    pm.modelcontext(None)
    if not params:
        raise ValueError("Give the simulator's parameters after it: (name, simulate, *params).")


def CIL(
    name: str,
    simulate: Simulator,
    *params: Any,
    observed: ArrayLike,
    block_size: int | None = None,
    **settings: Any,
) -> TensorVariable:
    """Add a correlation-integral likelihood to the model, for about 50 samples or more.

    The data are compared with themselves once, to learn how the eCDF of distances between two
    blocks varies. Each proposal simulates one block and is scored by how far its eCDF falls from
    that law. The value is noisy: sample the model with `pymc_nonempirical.sample`.

    Parameters
    ----------
    name : str
        The name of the term.
    simulate : callable
        ``simulate(rng, *params, size)`` returns `size` samples along the first axis, as `observed`
        holds them. It gets Python numbers for scalars and arrays otherwise, and `size` by keyword.
        A flat or non-finite result, or an arithmetic error, has zero likelihood.
    *params : tensor_like
        Model variables, expressions or constants.
    observed : array_like
        Samples along the first axis: points of an attractor, or whole patterns.
    block_size : int, optional
        Samples simulated for each proposal. It sets the posterior's width.
    **settings
        ``repeats`` and ``compared_blocks`` of `CorrelationLikelihood`; ``distance``, ``radii``,
        ``bootstrap`` and the other settings of `Statistic`.

    Returns
    -------
    TensorVariable
        A Potential holding -f/2, or the log of the mean of several exp(-f/2).
    """
    _check_call(params)
    likelihood = CorrelationLikelihood(simulate, observed, block_size=block_size, **settings)
    return _register(name, likelihood, params)


def SCIL(
    name: str,
    simulate: Simulator,
    *params: Any,
    observed: ArrayLike,
    mixed_mode: bool = False,
    **settings: Any,
) -> TensorVariable:
    """Add a synthetic correlation-integral likelihood to the model, down to one snapshot.

    Each proposal simulates a pool of samples, learns from it how the eCDF of distances between a
    data set and the pool varies, and scores the real data by that law.

    Parameters
    ----------
    name, simulate, *params
        As for `CIL`.
    observed : array_like
        Samples along the first axis. Give a single snapshot as ``snapshot[None]``.
    mixed_mode : bool, default False
        For parameters that give more than one kind of pattern, such as spots or stripes.
    **settings
        ``pool_size``, ``distance`` and the other settings of `SyntheticLikelihood`, or with
        `mixed_mode` of `MixedModeLikelihood`.

    Returns
    -------
    TensorVariable
        A Potential holding the noisy log-likelihood.
    """
    _check_call(params)
    kind = MixedModeLikelihood if mixed_mode else SyntheticLikelihood
    return _register(name, kind(simulate, observed, **settings), params)


def likelihood_of(term: TensorVariable | NoisyLikelihood) -> NoisyLikelihood:
    """Return the likelihood behind a `CIL` or `SCIL` term, to evaluate it or inspect its radii.

    Parameters
    ----------
    term : TensorVariable
        What `CIL` or `SCIL` returned, or ``model[name]``.

    Returns
    -------
    CorrelationLikelihood, SyntheticLikelihood or MixedModeLikelihood
    """
    if isinstance(term, NoisyLikelihood):
        return term
    node = getattr(term, "owner", None)
    op = node.inputs[0].owner.op if node and isinstance(node.op, Noisy) else None
    if not isinstance(op, NoisyLogLikelihood):
        raise TypeError(f"Expected a term made by CIL or SCIL, such as model[name], not {term!r}.")
    return op.likelihood
