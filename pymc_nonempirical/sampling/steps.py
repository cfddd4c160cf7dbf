"""`AdaptiveMetropolis` and `Langevin`: steps for ``pm.sample``."""

from collections.abc import Callable, Sequence
from math import inf, sqrt
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike
from pymc.model.core import modelcontext
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.graph.basic import Variable
from rich.progress import TextColumn
from rich.table import Column

from pymc_nonempirical.errors import CalibrationError
from pymc_nonempirical.flows.markov import Kernel, MarkovChain, Point, find_start
from pymc_nonempirical.model.coordinates import is_discrete
from pymc_nonempirical.sampling.points import PointDensity
from pymc_nonempirical.smc.settings import check_count

MOST_PARAMETERS = 2000
START_TRIES = 20_000
Values = dict[str, np.ndarray]


class _ChainStep(BlockedStep):
    """Runs a `MarkovChain` on some of a model's variables."""

    stats_dtypes_shapes: ClassVar[dict[str, tuple[type, list]]] = {
        name: (np.float64, []) for name in ("accept", "scaling", "model_logp")
    }
    _state_class = StepMethodState
    uses_gradient = False
    kernel: Kernel
    moves: int

    def __init__(
        self,
        vars: Sequence[Variable] | Variable | None,
        *,
        model: pm.Model | None = None,
        rng: Any = None,
        initial_point: Values | None = None,
        compile_kwargs: dict[str, Any] | None = None,
        blocked: bool = True,
    ) -> None:
        # `BlockedStep.__new__` reads `blocked`, and `compile_kwargs` has nothing to set.
        self.model = model = modelcontext(model)
        self.vars = model.value_vars if vars is None else get_value_vars_from_user_vars(vars, model)
        self.rng, self.tune = get_random_generator(rng), True
        point = initial_point or model.initial_point()
        sizes = [np.size(point[v.name]) for v in self.vars]
        self.dimension = sum(sizes)
        if self.dimension > MOST_PARAMETERS:
            raise ValueError(
                f"This step learns a full covariance, for up to {MOST_PARAMETERS:,} parameters, "
                f"but was given {self.dimension:,}. Use `pm.NUTS`, or a step per block of `vars`."
            )
        self._rounded = np.flatnonzero(np.repeat([is_discrete(v) for v in self.vars], sizes))
        if self.uses_gradient and self._rounded.size:
            raise ValueError(
                f"Langevin cannot move {[v.name for v in self.vars if is_discrete(v)]}, which are "
                "discrete. Give it only the continuous variables, as `vars`."
            )
        self.density = PointDensity(model, self.vars, point, self.uses_gradient)
        if self.density.noisy and len(self.vars) < len(model.value_vars):
            raise ValueError(
                "The model is noisy, and its accepted value can be kept only by a step that moves "
                "every variable. Leave out `vars`."
            )
        ends = np.cumsum(sizes)
        self._layout = [
            (v.name, slice(end - size, end), np.shape(point[v.name]), v.dtype)
            for v, size, end in zip(self.vars, sizes, ends, strict=True)
        ]
        self._chain: MarkovChain | None = None
        self._tune_draws = 0

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Forget what the last chain learned."""
        super().setup_chain(rng, tune, draws)
        self._chain, self._tune_draws = None, tune

    def stop_tuning(self) -> None:
        """Freeze the proposal."""
        self.tune, self._tune_draws = False, 0
        if self._chain is not None:
            self._chain.tune = 0

    def step(self, point: Values) -> tuple[Values, list[dict[str, float]]]:
        """Make ``moves`` moves."""
        if self._chain is None:
            if self.density.outdated:
                self.density = PointDensity(self.model, self.vars, point, self.uses_gradient)
            tune = self._tune_draws * self.moves
            self._chain = MarkovChain(self.kernel, self._evaluate, tune, self.rng)
            self._left_at = b""
        position = self.density.flatten(point)
        # Only another step can have changed the point. Otherwise its value, noise and all, stands.
        if position.tobytes() != self._left_at:
            self._here = self._start(position)
        chances = 0.0
        for _ in range(self.moves):
            self._here, chance = self._chain.move(self._here)
            chances += chance
        position[: self.dimension] = self._here.position
        if self._rounded.size:
            position[self._rounded] = np.floor(position[self._rounded] + 0.5)
        point = point | {
            name: position[columns].reshape(shape).astype(dtype)
            for name, columns, shape, dtype in self._layout
        }
        self._left_at = position.tobytes()
        stats = {"accept": chances / self.moves, "scaling": self._chain.scale}
        return point, [stats | {"model_logp": self._here.log_density}]

    def _evaluate(self, own: np.ndarray) -> Point:
        return Point(own, *self.density(self._whole(own), self.rng))

    def _whole(self, own: np.ndarray) -> np.ndarray:
        return np.concatenate([own, self._others]) if self._others.size else own

    def _start(self, position: np.ndarray) -> Point:
        """Evaluate a point that the chain was handed; if it has no density, find one that has."""
        own, self._others = position[: self.dimension].copy(), position[self.dimension :].copy()
        own[self._rounded] += self.rng.uniform(-0.5, 0.5, self._rounded.size)
        start = self._evaluate(own)

        def shortfall(trial: np.ndarray) -> float:
            nonlocal start
            start = self._evaluate(trial)
            if start.log_density > -inf:
                return 0.0
            return self.density.discrepancy(self._whole(trial), self.rng) or inf

        if start.log_density == -inf and find_start(shortfall, own, self.rng, START_TRIES) is None:
            raise CalibrationError(
                f"None of {START_TRIES:,} points around the start meets the constraints and has a "
                "finite density. Pass `initvals` that do, or use `pne.sample`."
            )
        return start

    def _covariance(self, covariance: ArrayLike | None) -> np.ndarray:
        size = self.dimension
        matrix = np.array(1.0 if covariance is None else covariance, float)
        if matrix.shape in [(), (size,)]:
            matrix = np.diag(np.broadcast_to(matrix, size))
        try:
            valid = matrix.shape == (size, size) and np.allclose(matrix, matrix.T)
            valid = valid and bool(np.isfinite(np.linalg.cholesky(matrix)).all())
        except np.linalg.LinAlgError:
            valid = False
        if not valid:
            raise ValueError(
                f"`covariance` must be a positive number, {size} variances, or a symmetric "
                f"positive definite matrix of shape ({size}, {size})."
            )
        return matrix

    @staticmethod
    def competence(var: Variable, has_grad: bool) -> Competence:
        """Never be chosen unasked."""
        return Competence.INCOMPATIBLE

    @staticmethod
    def _progressbar_config(n_chains: int = 1) -> tuple[list[TextColumn], dict[str, list]]:
        column = TextColumn(
            "{task.fields[accept_rate]:0.2f}", table_column=Column("Accept Rate", ratio=1)
        )
        return [column], {"accept_rate": [0.0] * n_chains}

    @staticmethod
    def _make_progressbar_update_functions() -> tuple[Callable[[dict], dict]]:
        return (lambda stats: {"accept_rate": stats["accept"]},)


def _check_settings(moves: int | None, name: str, size: float | None) -> None:
    if moves is not None:
        check_count("moves", moves)
    if size is not None and not (isinstance(size, Real) and 0 < size < inf):
        raise ValueError(f"`{name}` must be a positive number, not {size!r}.")


class AdaptiveMetropolis(_ChainStep):
    """Random-walk Metropolis that learns the posterior's covariance (Haario et al. 2001).

    It needs no gradient, and the proposal is frozen after tuning. On a noisy model (CIL, SCIL, a
    stochastic `Constraint`) it keeps the accepted value, and so samples the same distribution as
    `sample`. A start that breaks a constraint is first moved to a point that meets them all.

    Parameters
    ----------
    vars : list of variables, optional
        By default, all. They may be discrete.
    covariance : number, vector or matrix, default 1
        A first guess at the posterior's, in unconstrained space and in the order of ``vars``.
    adapt : bool, default True
        False keeps ``covariance``, for a plain random walk.
    scale : float, optional
        Fixes the proposal's covariance at ``scale**2 * covariance``. By default it starts from
        2.38 / sqrt(parameters) and is tuned.
    moves : int, optional
        Proposals per draw; by default, one per parameter.
    recompute_after : int, optional
        Simulate the current point again after this many rejections in a row. That frees a stuck
        chain on a noisy model, but changes the distribution sampled.
    **step_options
        ``model``, ``rng``, ``initial_point``, ``compile_kwargs`` and ``blocked``, as for PyMC's
        steps. The model is always compiled by numba.
    """

    name = "adaptive_metropolis"

    def __init__(
        self,
        vars: Sequence[Variable] | Variable | None = None,
        *,
        covariance: ArrayLike | None = None,
        adapt: bool = True,
        scale: float | None = None,
        moves: int | None = None,
        recompute_after: int | None = None,
        **step_options: Any,
    ) -> None:
        _check_settings(moves, "scale", scale)
        if recompute_after is not None:
            check_count("recompute_after", recompute_after)
        super().__init__(vars, **step_options)
        self.moves = moves or self.dimension
        self.kernel = Kernel(
            self._covariance(covariance),
            scale or 2.38 / sqrt(self.dimension),
            acceptance=None if scale else 0.234 + 0.206 / self.dimension,
            learns_covariance=adapt,
            noisy=self.density.noisy,
            recompute_after=recompute_after or inf,
        )


class Langevin(_ChainStep):
    """Langevin dynamics, preconditioned by a learned covariance C and Metropolis-adjusted.

    It proposes ``x + step_size * C @ score + sqrt(2 * step_size) * Normal(0, C)``.

    Parameters
    ----------
    vars : list of continuous variables, optional
        By default, all.
    adjusted : bool, default True
        False accepts, after tuning, every proposal that has a density. The draws are then biased:
        a standard normal gets a variance of 1 / (1 - step_size / 2).
    step_size : float, optional
        By default it is tuned to an acceptance of 0.574; without adjustment, to 0.99.
    covariance, adapt
        As for `AdaptiveMetropolis`.
    moves : int, optional
        Proposals per draw; by default 2, plus one for every 4 parameters.
    **step_options
        ``model``, ``rng``, ``initial_point``, ``compile_kwargs`` and ``blocked``, as for PyMC's
        steps. The model is always compiled by numba.
    """

    name = "langevin"
    uses_gradient = True

    def __init__(
        self,
        vars: Sequence[Variable] | Variable | None = None,
        *,
        adjusted: bool = True,
        step_size: float | None = None,
        covariance: ArrayLike | None = None,
        adapt: bool = True,
        moves: int | None = None,
        **step_options: Any,
    ) -> None:
        _check_settings(moves, "step_size", step_size)
        super().__init__(vars, **step_options)
        self.moves = moves or 2 + self.dimension // 4
        usual, acceptance = (1.65, 0.574) if adjusted else (0.4, 0.99)
        self.kernel = Kernel(
            self._covariance(covariance),
            sqrt(2 * step_size) if step_size else usual / self.dimension ** (1 / 6),
            acceptance=None if step_size else acceptance,
            learns_covariance=adapt,
            langevin=True,
            adjusted=adjusted,
        )
