"""A PyMC model, read once and compiled for the sampler."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import replace

import cloudpickle
import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_nonempirical.emulation.archive import Archive
from pymc_nonempirical.model import pilot, values
from pymc_nonempirical.model.calls import calls_for, expensive_simulators
from pymc_nonempirical.model.constraint import check_constraints, select_constraints
from pymc_nonempirical.model.coordinates import is_discrete
from pymc_nonempirical.model.costs import is_noisy, total_cost
from pymc_nonempirical.model.emulated import Emulated, Emulators
from pymc_nonempirical.model.evaluator import Evaluator
from pymc_nonempirical.model.gradients import Gradients, with_gradients
from pymc_nonempirical.model.graphs import Densities
from pymc_nonempirical.model.hierarchy import hierarchy_of
from pymc_nonempirical.model.pickling import dumps
from pymc_nonempirical.model.posterior import Posterior
from pymc_nonempirical.model.prior import Prior
from pymc_nonempirical.model.prior_checks import unfit_prior
from pymc_nonempirical.model.program import Program
from pymc_nonempirical.model.residuals import residuals_of
from pymc_nonempirical.model.solver_error import has_solver_error
from pymc_nonempirical.model.values import Key, Value
from pymc_nonempirical.native.abi import OUT_OF_RANGE
from pymc_nonempirical.native.streams import reseedable_generator
from pymc_nonempirical.smc.jobs import Job, Outcome, walker_seeds
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.particles import as_particles, as_rows
from pymc_nonempirical.smc.search import climbing_job
from pymc_nonempirical.smc.target import Target
from pymc_nonempirical.smc.tasks import Task
from pymc_nonempirical.smc.walkers import Machine

# Without a gradient, the fits take memory and time that grow with the square of the dimension.
MOST_PARAMETERS, MOST_WITHOUT_GRADIENT = 50_000, 5000
# Up to this many microseconds, many fits of a model take less time than an emulator of it.
MOST_FITTED_COST = 3000
# With fewer parameters, annealing from the prior is quick, and finds more modes than fits would.
FEWEST_FITTED = 6
NO_HANDLE = np.empty(0, np.int64)


def _check_size(dimension: int, limit: int, reason: str) -> None:
    if dimension > limit:
        raise ValueError(
            f"The model has {dimension:,} parameters, and the limit is {limit:,}{reason}. Use a "
            "coarser grid or a basis, or integrate some of them out."
        )


def _residuals_to_fit(posterior: Posterior) -> Variable | None:
    graphs = posterior.graphs
    is_rough = any(map(is_noisy, posterior.results)) or any(map(is_discrete, graphs.inputs))
    return None if is_rough or graphs.stand_ins() else residuals_of(posterior)


class CompiledModel:
    """A model's prior draws, its evaluator, and the values that a result holds.

    It works in the sampler's coordinates: a *position* is one vector of real numbers for all the
    free variables. It pickles without its compiled code.

    Parameters
    ----------
    model : Model
    likelihood, constraints, var_names
        As for `sample`.
    include_transformed : bool
        Whether to record free variables in PyMC's unconstrained space too.
    in_tiers : bool
        Whether constraints may be taken apart: expensive ones left untested until the cheap ones
        hold, and each branch of an "or" given a gap of its own.
    jacobian : bool
        False makes the log prior that of the model's own variables, as an optimiser wants it.
    hamiltonian : bool
        Whether to build gradients for Hamiltonian moves, and residuals, where they exist and pay.
    cost : float, optional
        Microseconds for one evaluation, in place of the guess from the graph.
    emulable : bool
        Whether to build `calls`, where the model is expensive and an emulator could learn it.
    emulators : Emulators, optional
        Makes this the emulated model, which has no named values.
    """

    def __init__(
        self,
        model: pm.Model,
        *,
        likelihood: bool = True,
        constraints: Collection[str] | None = None,
        var_names: Collection[str] | None = None,
        include_transformed: bool = False,
        in_tiers: bool = True,
        jacobian: bool = True,
        hamiltonian: bool = False,
        cost: float | None = None,
        emulable: bool = False,
        emulators: Emulators | None = None,
    ) -> None:
        variables = values.chosen_variables(model, var_names)
        chosen = select_constraints(model, constraints)
        check_constraints(model, chosen)
        self.prior = prior = Prior(model)
        _check_size(prior.dimension, MOST_PARAMETERS, "")
        parts = dict(zip(model.free_RVs, prior.shapes, strict=True))
        graphs = Emulated(model, parts, emulators) if emulators else Densities(model, parts)
        posterior = Posterior(
            graphs,
            chosen,
            likelihood=likelihood,
            pilot=pilot.Pilot(graphs, prior),
            branching=in_tiers,
            jacobian=jacobian,
        )
        self.uses_data, self.constraint_names = posterior.uses_data, list(chosen)

        named = values.named_values(
            posterior, variables, {} if emulators else chosen, include_transformed
        )
        emulable &= not graphs.stand_ins() and not any(node.op.moves for node in chosen.values())
        residuals = (
            _residuals_to_fit(posterior)
            if hamiltonian and prior.dimension >= FEWEST_FITTED
            else None
        )
        if residuals is not None and cost is None:
            emulable &= total_cost(posterior.results) > MOST_FITTED_COST
        simulators = expensive_simulators(posterior, cost) if emulable else set()
        carried = values.needing_the_same_simulation(named, posterior.results, simulators)
        later = {key: value for key, value in named.items() if key not in carried}
        along = list(carried.values())
        self.evaluator = Evaluator(posterior, along, in_tiers and not emulators, residuals)
        self.calls = calls = (
            calls_for(posterior, prior, simulators, chosen, along) if simulators else None
        )
        self.caller = calls.program if calls else None
        self.recorder = Program(posterior.parts, graphs.data, [], list(later.values()))
        self.keys = list(named)
        self._types = {key: value.dtype for key, value in named.items()}
        shapes = calls.carried_shapes if calls else pilot.shapes_of(self.evaluator.density, prior)
        #: Where each value lies in a particle's ``carried``.
        self.carried = values.lay_out({key: self._types[key] for key in carried}, shapes)

        indices = {name: index for index, name in enumerate(posterior.discrepancies)}
        self.hierarchy, families = hierarchy_of(graphs)
        self.target = Target(
            dimension=prior.dimension,
            constraints=tuple(indices),
            has_likelihood=posterior.has_likelihood,
            carried=values.width_of(self.carried),
            cost=self.evaluator.cost if cost is None else cost,
            prior_cost=prior.cost,
            branches=posterior.branches,
            tiers=tuple(self.evaluator.tiers),
            bounded=graphs.bounded(),
            normalised=prior.normalised,
            is_noisy=self.evaluator.is_noisy,
            has_solver=not self.evaluator.is_noisy
            and any(map(has_solver_error, posterior.results)),
            residuals=0 if residuals is None else residuals.type.shape[0],
            families=families,
            improper=graphs.stand_ins(),
            has_evidence=not graphs.is_improper(),
            moves=tuple(
                move
                for name, node in chosen.items()
                if node.op.moves and name in indices
                for move in node.op.moves(graphs.slices, indices[name])
            ),
        )

        self.archive = (
            Archive(self.target.particle, calls.input_widths, calls.output_widths)
            if calls
            else None
        )

        if not likelihood and self.target.improper and self.target.has_evidence:
            name = next(iter(self.target.improper.values()))
            raise unfit_prior(name, "is part of an observation", "Sample it with the likelihood.")
        found = with_gradients(self.evaluator, prior, self.target) if hamiltonian else None
        self.gradients: Gradients | None = found[0] if found else None
        self.target = found[1] if found else self.target
        # A large model starts near its data, far from where a long series may explode.
        if prior.overflow and not (self.target.relies_on_gradient and self.uses_data):
            raise prior.overflow
        if not found:
            _check_size(prior.dimension, MOST_WITHOUT_GRADIENT, " where there is no gradient")
        elif self.target.relies_on_gradient and not prior.normalised:
            # In many dimensions, a prior's missing constant cannot be measured.
            self.target = replace(self.target, has_evidence=False)

    def __getstate__(self) -> bytes:
        # Only the process that read the model needs its graphs.
        return dumps(vars(self) | {"calls": None})

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def load(self) -> None:
        """Compile everything now, rather than on first use."""
        evaluator = self.evaluator
        for program in (
            self.prior.program,
            self.caller or evaluator.density,
            evaluator.gradient,
            self.recorder,
            self.hierarchy,
            *(self.gradients or ()),
        ):
            if program:
                program.load()

    def recorded(self, position: np.ndarray | None = None) -> dict[Key, Value]:
        """Return the layout of a ``"record"`` job's rows, found at a position or in the prior."""
        rng = np.random.default_rng(0)
        shapes = None if position is None else self.recorder.shapes(position.copy(), rng)
        dtypes = {key: dtype for key, dtype in self._types.items() if key not in self.carried}
        return values.lay_out(dtypes, shapes or pilot.shapes_of(self.recorder, self.prior))

    def try_recording(self) -> dict[Key, Value]:
        """Before a run, raise for any bad index in the values; return the layout of those known."""
        try:
            layout = self.recorded()
            if self.recorder.may_index_badly:
                pilot.try_out(self.recorder, self.prior, values.width_of(layout))
        except IndexError:
            raise
        except Exception:
            # A Deterministic need only work where the constraints hold.
            return self.carried
        return self.carried | layout

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the valid positions among some prior draws, without evaluating the model."""
        drawn = np.full((count, self.target.dimension), np.nan)
        for position in drawn:
            self.prior.program.call(position[:0], position[:0], position, rng)
        return drawn[np.isfinite(drawn).all(axis=1)]

    def evaluate(
        self, positions: np.ndarray, rng: np.random.Generator, level: Level | None = None
    ) -> np.ndarray:
        """Return a particle at each position. The likelihood is -inf beyond the level's limits."""
        level, seeds = level or self.target.final_level(), walker_seeds(rng, len(positions))
        job = Job("evaluate", level, seeds, self.target.particle, np.ascontiguousarray(positions))
        return self.run(job).results[:, 0]

    def climb(self, start: np.ndarray, scale: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the best particle that the search's optimiser finds from a position."""
        return self.run(climbing_job(self.target, start[None], scale, rng)).results[:, 0]

    def parameters(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        """Return the free variables at some positions."""
        return self.prior.parameters(positions)

    def program_for(self, job: Job) -> Program:
        """Return the program that a job calls."""
        others = {"record": self.recorder, "gradient": self.evaluator.gradient, "call": self.caller}
        return others.get(job.kind) or self.evaluator.density

    def run(
        self,
        job: Job,
        stop: np.ndarray | None = None,
        allowance: int = 2**62,
        should_stop: Callable[[], bool] = bool,
    ) -> Outcome:
        """Run a job with at most one mixture of proposals on this thread."""
        target, program, dimension = self.target, self.program_for(job), self.target.dimension
        rng, rng_state = reseedable_generator()
        stop, culprit = np.zeros(1, bool) if stop is None else stop, np.empty(dimension)
        is_density = program is self.evaluator.density
        written = job.returns.itemsize // 8 - dimension * (job.kind == "call")
        written = target.width - dimension if is_density else written
        written += target.residuals * (job.kind == "fit")
        sizes = (dimension, 1 + len(target.constraints), written)
        with ExitStack() as stack:

            def handle(each: Program | None, *sizes: int) -> np.ndarray:
                arguments = (sizes, rng, should_stop, self.prior.describe)
                return stack.enter_context(each.handle(*arguments)) if each else NO_HANDLE

            own, prior = handle(program, *sizes), handle(self.prior.program, 0, 0, dimension)
            limits = len(target.branches.owners), stop, allowance, culprit
            machine = Machine(own, prior, dimension, target.has_likelihood, rng, rng_state, *limits)
            walls, (gradient, gaps, normals) = (
                len(target.walls.owners),
                self.gradients or [None] * 3,
            )
            handles = [
                handle(gradient, *sizes[:2], dimension),
                handle(gaps, dimension, 0, walls),
                handle(normals, dimension, walls, dimension),
                handle(self.hierarchy, dimension, 0, 2 * dimension),
            ]
            outcome, status = Task(job, target, machine, handles).run()
        if status == OUT_OF_RANGE:
            error = program.fault()
            error.add_note(self.prior.describe(culprit))
            raise error
        return outcome

    def behaviour(self, positions: np.ndarray) -> np.ndarray:
        """Return particles with every result computed; none if that is not repeatable."""
        first, second = self.ungated(positions), self.ungated(positions)
        return first if np.array_equal(as_rows(first), as_rows(second), True) else first[:0]

    def ungated(self, positions: np.ndarray) -> np.ndarray:
        """Return particles with every result computed, by the same random numbers every time."""
        width = self.target.width - self.target.dimension
        results = pilot.ungated(self.evaluator.density, self.prior, width, positions)
        return as_particles(np.hstack([positions, results]), self.target.particle)

    def explain_failure(self, position: np.ndarray) -> Exception | None:
        """Return the exception, if any, that made the evaluation of a position fail."""
        try:
            out = np.zeros(self.target.width)
            self.evaluator.density.raise_failure(position.copy(), out, np.random.default_rng(0))
        except Exception as error:
            return error
        return None
