"""`sample_flow`: gradient flows of particles."""

import time
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from joblib import cpu_count
from pymc.model.core import modelcontext
from rich.table import Table
from threadpoolctl import threadpool_limits

from pymc_nonempirical.errors import CalibrationError, CalibrationWarning
from pymc_nonempirical.flows import blob, surrogate
from pymc_nonempirical.flows.cloud import Cloud
from pymc_nonempirical.flows.flow import METHODS, Flow
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.model.coordinates import is_discrete
from pymc_nonempirical.sampling import correction
from pymc_nonempirical.sampling.chains import Chain
from pymc_nonempirical.sampling.dispatch import Budget, Dispatcher
from pymc_nonempirical.sampling.progress import show_table
from pymc_nonempirical.sampling.reading import Reading
from pymc_nonempirical.sampling.recording import record_draws
from pymc_nonempirical.sampling.workers import open_workers
from pymc_nonempirical.smc.evaluation import EVALUATED, FAILED
from pymc_nonempirical.smc.jobs import Job, walker_seeds
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.particles import log_posterior, meet_constraints
from pymc_nonempirical.smc.settings import check_count
from pymc_nonempirical.smc.state import Population, State

FEWEST_PARTICLES = 32
MOST_PARTICLES = {"svgd": 100_000, "blob": 5000}
MOST_PARAMETERS = 1000
MAX_STEPS = {"svgd": 1000, "blob": 8}


def sample_flow(
    particles: int = 200,
    *,
    method: str = "svgd",
    correct: bool | None = None,
    surrogate: bool | None = None,
    max_steps: int | None = None,
    cores: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    model: pm.Model | None = None,
    var_names: Collection[str] | None = None,
    idata_kwargs: Mapping[str, Any] | None = None,
) -> xr.DataTree:
    """Move particles from the prior to the posterior along a deterministic gradient flow.

    The flow whitens the particles, chooses its step and bandwidth, and stops when their moments
    stop changing. Constraints guide it by a smooth penalty. Separated modes may be lost or wrongly
    weighted: use `sample` for those, and for the evidence.

    Parameters
    ----------
    particles : int, default 200
        At least 32, and more than twice the number of parameters.
    method : {"svgd", "blob"}
        Stein variational gradient descent, or the blob method (up to 5 parameters).
    correct : bool, optional
        By default, exact Metropolis moves test the flow's particles, and replace them if they
        shift a moment, or if the flow cannot be right, as under a constraint. True always replaces
        them. False makes no exact moves, which saves their evaluations.
    surrogate : bool, optional
        Whether to flow on a smooth fit to the likelihood (up to 20 parameters). By default, only
        if the model is noisy or has no gradient.
    max_steps : int, optional
        By default 1,000 for SVGD, and 8 rounds of L-BFGS for the blob method.
    cores, random_seed, progressbar, model, var_names, idata_kwargs
        As for `sample`.

    Returns
    -------
    xarray.DataTree
        ArviZ InferenceData with one chain, whose draws are the particles: R-hat does not apply.
        ``sample_stats`` holds ``steps``, ``converged``, ``gradients``, ``evaluations``,
        ``failures``, ``violating_share``, ``surrogate_error``, ``shift`` and ``corrected``.

    Raises
    ------
    CalibrationError
        If the constraints cannot be met, or the model cannot be evaluated.
    """
    started = time.monotonic()
    model, cores = modelcontext(model), cpu_count() if cores is None else cores
    _check_arguments(model, particles, method, max_steps, cores)
    # A penalty needs every discrepancy, also where a cheaper constraint is broken.
    reading = Reading(model, True, None, var_names, idata_kwargs, in_tiers=False)
    compiled = reading.compiled
    needs_surrogate = _differentiate(compiled, surrogate)
    _check_model(compiled, needs_surrogate, particles, method, correct)
    compiled.load()

    flow, rng = Flow(method, max_steps or MAX_STEPS[method]), np.random.default_rng(random_seed)
    with threadpool_limits(1, "blas"), open_workers(compiled, cores, None) as workers:
        run = _Run(Dispatcher(workers, Budget()), needs_surrogate, flow, rng)
        with show_table(run.table, progressbar) as flow.watch:
            run.follow(particles)
            problem = run.finish(correct)
        arrays = record_draws([run.chain], particles, run.dispatcher)

    attrs = {"method": method, "sampling_time": time.monotonic() - started}
    idata = reading.result([run.chain], arrays, particles, attrs)
    # A flow has no annealing path, and no estimate of the evidence.
    del idata["smc"]
    stats = idata["sample_stats"].to_dataset()
    stats = stats.drop_vars(
        [*stats.data_vars.keys() - {"data_logp"}, "constraint"], errors="ignore"
    )
    idata["sample_stats"] = stats.assign({k: ("chain", [float(v)]) for k, v in run.stats.items()})
    if problem:
        warnings.warn(problem, CalibrationWarning, stacklevel=2)
    return idata


class _Run:
    """Connects a flow to a compiled model, and keeps count."""

    def __init__(
        self, dispatcher: Dispatcher, needs_surrogate: bool, flow: Flow, rng: np.random.Generator
    ) -> None:
        self.model, self.dispatcher, self.flow, self.rng = (
            dispatcher.workers.model,
            dispatcher,
            flow,
            rng,
        )
        self.target, self.needs_surrogate, self.phase = (
            self.model.target,
            needs_surrogate,
            "flowing",
        )
        self.chain = Chain(rng.integers(2**63, size=2).tolist(), State.initial(self.target))
        self.stats = dict.fromkeys(["gradients", "evaluations", "failures"], 0.0)

    def follow(self, count: int) -> None:
        """Run the flow from the prior, and make its particles the chain's."""
        target, flow, points = self.target, self.flow, self._from_prior(count)
        with np.errstate(all="ignore"):
            if self.needs_surrogate:
                cloud = flow.follow_surrogate(self._unpenalised, self._fit_and_gaps, points)
            else:
                cloud = flow.follow_gradients(self._gradients, points, len(target.constraints))
        particles, level = (
            self._evaluate(cloud.points),
            target.prior_level()._replace(temperature=1),
        )
        population = Population.unrelated(particles[:, None], level)
        self.chain.state = self.chain.state.after(target, [], population=population)
        self.stats |= {
            "steps": flow.steps,
            "converged": flow.converged,
            "surrogate_error": flow.surrogate_error,
            "violating_share": 1 - meet_constraints(particles).mean(),
            "shift": np.nan,
            "corrected": False,
        }

    def finish(self, correct: bool | None) -> str | None:
        """Test the particles by exact moves, and keep the better set. Return what to warn of."""
        flowed, doubt = self.chain.state, self._doubt()
        impossible = not np.isfinite(log_posterior(flowed.particles)).all()
        if correct is not None and not correct:
            if impossible:
                raise CalibrationError(
                    "The flow left particles where the density is zero. Leave out `correct=False`."
                )
            self.phase = "done"
            return doubt and f"{doubt} Leave out `correct=False`, so that exact moves mend it."

        self.phase = "exact moves"
        certain = bool(correct or impossible or _is_constrained(self.model))
        certain |= self.flow.surrogate_error > surrogate.TRUSTED_ERROR
        found = correction.correct(self.chain, self.dispatcher, not certain, self.flow.watch)
        for name in ("evaluations", "failures"):
            self.stats[name] += self.chain.state.history.total(name)
        self.stats |= {"shift": found.shift, "corrected": certain or found.disagrees}
        if not self.stats["corrected"]:
            self.chain.state = flowed
        self.phase = "done"
        if not found.settled:
            return (
                "The exact moves did not come to rest, so the result is in doubt. Use `pne.sample`."
            )
        return None

    def table(self, seconds: float) -> Table:
        columns = ("Method", "Phase", "Steps", "Temperature", "Gradients", "Evaluations")
        table = Table(*columns, box=None, caption=f"{seconds:.0f} s", caption_justify="left")
        moving = self.chain.state.history.total("evaluations") if self.phase == "exact moves" else 0
        counts = (
            f"{n:,.0f}" for n in (self.stats["gradients"], self.stats["evaluations"] + moving)
        )
        flow = self.flow
        table.add_row(flow.method, self.phase, str(flow.steps), f"{flow.temperature:.3g}", *counts)
        return table

    def _doubt(self) -> str | None:
        if (error := self.flow.surrogate_error) > surrogate.TRUSTED_ERROR:
            return f"The surrogate misses the log likelihood by {error:.2g}, noise included."
        if not self.flow.converged:
            return f"The flow was still moving after `max_steps`={self.flow.max_steps}."
        return None

    def _from_prior(self, count: int) -> np.ndarray:
        """Return prior draws that have a gradient, passing over those far out in heavy tails."""
        found = np.empty((0, self.target.dimension))
        for factor in (2, 8, 64):
            drawn = self.model.draw(factor * count, self.rng)
            found = np.vstack([found, drawn[Cloud.at(self._unpenalised, drawn).usable]])
            if len(found) >= count:
                low, middle, high = np.quantile(found, [0.16, 0.5, 0.84], axis=0)
                distance = (abs(found - middle) / (high - low + 1e-300)).max(axis=1)
                return found[np.argsort(np.maximum(distance, 2), kind="stable")[:count]]
        raise CalibrationError(
            f"The density or its gradient is not finite at nearly all draws from the prior: only "
            f"{len(found)} can start a flow. Check the model, or use `pne.sample`."
        )

    def _gradients(
        self, points: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        unused_seeds, returns = np.ones((len(points), 4), np.uint64), self.model.evaluator.returns
        job = Job(
            "gradient", Level(1.0, weights), unused_seeds, returns, np.array(points, order="C")
        )
        found = self.dispatcher.complete(job, job.blank()).results[:, 0]
        self.stats["gradients"] += 0 if self.needs_surrogate else len(found)
        penalty = np.square(weights * found["discrepancies"]).sum(axis=1)
        return log_posterior(found) - penalty, found["position"], found["discrepancies"]

    def _unpenalised(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_density, scores, _ = self._gradients(points, np.zeros(len(self.target.constraints)))
        return log_density, scores

    def _fit_and_gaps(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        particles = self._evaluate(points)
        return particles["log_likelihood"], particles["discrepancies"]

    def _evaluate(self, points: np.ndarray) -> np.ndarray:
        seeds, level = walker_seeds(self.rng, len(points)), self.target.prior_level()
        job = Job("evaluate", level, seeds, self.target.particle, np.ascontiguousarray(points))
        outcome = self.dispatcher.complete(job, job.blank())
        self.stats["evaluations"] += outcome.count(EVALUATED)
        self.stats["failures"] += outcome.count(FAILED)
        return outcome.results[:, 0]


def _differentiate(model: CompiledModel, surrogate: bool | None) -> bool:
    """Give a model a gradient; say whether it is only the prior's, so that it needs a surrogate."""
    if not surrogate and model.evaluator.differentiate(penalised=True):
        return False
    if surrogate is False:
        raise ValueError(
            "The model is noisy or has no gradient, so a flow needs a surrogate of it. "
            "Leave out `surrogate=False`."
        )
    if not model.evaluator.differentiate(prior_only=True):
        raise ValueError(
            "A flow needs the gradient of the prior, which has none. Use `pne.sample`."
        )
    return True


def _is_constrained(model: CompiledModel) -> bool:
    """Say whether a model has a `Constraint`, hard or doubted, or an ordering."""
    return bool(model.constraint_names or model.target.constraints)


def _check_arguments(
    model: pm.Model, particles: int, method: str, max_steps: int | None, cores: int
) -> None:
    if method not in METHODS:
        raise ValueError(f"Unknown method {method!r}. Use one of {list(METHODS)}.")
    check_count("particles", particles, FEWEST_PARTICLES)
    check_count("cores", cores)
    if max_steps is not None:
        check_count("max_steps", max_steps)
    if particles > MOST_PARTICLES[method]:
        raise ValueError(
            f"method={method!r} takes up to {MOST_PARTICLES[method]:,} `particles`, not "
            f"{particles:,}. For more draws, use `pne.sample`."
        )
    if discrete := [rv.name for rv in model.free_RVs if is_discrete(rv)]:
        raise ValueError(f"A flow cannot move the discrete variables {discrete}. Use `pne.sample`.")


def _check_model(
    model: CompiledModel, needs_surrogate: bool, particles: int, method: str, correct: bool | None
) -> None:
    dimension = model.target.dimension
    for applies, what, limit in [
        (method == "blob", "The blob method collapses", blob.MOST_DIMENSIONS),
        (needs_surrogate, "A surrogate of the likelihood fails", surrogate.MOST_DIMENSIONS),
        (True, "Whitening is too slow", MOST_PARAMETERS),
    ]:
        if applies and dimension > limit:
            other = 'method="svgd" or ' if limit == blob.MOST_DIMENSIONS else ""
            raise ValueError(
                f"{what} beyond {limit:,} parameters, and the model has {dimension:,}. "
                f"Use {other}`pne.sample`."
            )
    if particles <= 2 * dimension:
        raise ValueError(
            f"{particles} particles cannot span {dimension} parameters. "
            f"Ask for at least {2 * dimension + 1} `particles`."
        )
    if correct is not None and not correct:
        if _is_constrained(model):
            raise ValueError(
                "Only exact moves honour a constraint or an ordering. Leave out `correct=False`."
            )
        if method == "blob" and dimension > 2:
            raise ValueError(
                "Beyond 2 parameters the blob method is too narrow without exact moves. "
                'Leave out `correct=False`, or use method="svgd".'
            )
