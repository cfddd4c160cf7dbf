"""Running a job, or a part of one, on this thread."""

from collections.abc import Sequence
from functools import partial

import numba
import numpy as np

from pymc_nonempirical.native.abi import ABORTED, COMPLETE, invoke
from pymc_nonempirical.native.calls import GENERATOR, VECTOR, entry_point
from pymc_nonempirical.native.coarseness import coarsened
from pymc_nonempirical.smc import adaptation, walkers
from pymc_nonempirical.smc.evaluation import EVALUATOR, Evaluator
from pymc_nonempirical.smc.jobs import Job, Outcome
from pymc_nonempirical.smc.least_squares import fit
from pymc_nonempirical.smc.moves.hamiltonian import trajectory
from pymc_nonempirical.smc.moves.reflection import drift_among_curved_walls
from pymc_nonempirical.smc.optimiser import climb
from pymc_nonempirical.smc.particles import as_particles, as_rows
from pymc_nonempirical.smc.reference import log_reference_by_address
from pymc_nonempirical.smc.tangents import fit_tangent
from pymc_nonempirical.smc.target import Target
from pymc_nonempirical.smc.walkers import Machine

BY_ADDRESS = numba.float64(VECTOR, VECTOR)
PAIR, TIMES = numba.types.UniTuple(VECTOR, 2), numba.types.UniTuple(numba.float64, 3)
TRAJECTORY = numba.float64(VECTOR, VECTOR, EVALUATOR, PAIR, TIMES, PAIR, GENERATOR)
CURVED_DRIFT = numba.float64(VECTOR, VECTOR, EVALUATOR, VECTOR, VECTOR, numba.float64, GENERATOR)


class _AbortedError(Exception):
    pass


class Task:
    """A job with at most one mixture of proposals. ``handles`` are those of `Evaluator`."""

    def __init__(
        self, job: Job, target: Target, machine: Machine, handles: Sequence[np.ndarray]
    ) -> None:
        self.job, self.target, self.machine, self.handles = job, target, machine, handles
        self.outcome, self.limits = job.blank(), np.append(-np.inf, job.level.thresholds)
        self.rows = as_rows(self.outcome.results)

    def run(self) -> tuple[Outcome, float]:
        """Return the outcome and the status."""
        kinds = {"walk": self._walk, "climb": self._climb, "fit": self._fit, "adapt": self._adapt}
        kinds |= {"gradient": self._record, "record": self._record, "tangents": self._tangents}
        try:
            with coarsened(self.job.coarseness):
                status = kinds.get(self.job.kind, self._fill)()
        except _AbortedError:
            status = ABORTED
        self.outcome.done[:] = status == COMPLETE
        return self.outcome, status

    def _evaluator(self) -> Evaluator:
        job, (gradient, gaps, normals, hierarchy) = self.job, self.handles
        thresholds, boosts, starts = job.level.branching
        branching = np.column_stack([thresholds, boosts, np.isin(np.arange(len(boosts)), starts)])
        is_tilted = len(job.table) and job.level.temperature < 1
        address = entry_point(log_reference_by_address, BY_ADDRESS) if is_tilted else 0
        level = (self.limits, float(job.level.temperature), branching.ravel(), address, job.table)
        row, counts = np.empty(self.target.width), self.outcome.counts[0]
        moving = self._hamiltonian_addresses()
        return Evaluator(
            self.machine.program, *level, gradient, gaps, normals, hierarchy, *moving, row, counts
        )

    def _hamiltonian_addresses(self) -> tuple[int, int]:
        if not self.target.has_gradient:
            return 0, 0
        walls, thresholds = self.target.walls, self.job.level.thresholds[self.target.walls.owners]
        is_curved = (walls.matrix is None or thresholds.any()) and np.isfinite(thresholds).any()
        curved = entry_point(drift_among_curved_walls, CURVED_DRIFT) if is_curved else 0
        return entry_point(trajectory, TRAJECTORY), curved

    def _fill(self) -> float:
        job = self.job
        where = (job.starts, job.seeds, self.rows, self.outcome.counts)
        return walkers.fill(self.machine, self.limits, job.kind == "reject", *where)

    def _record(self) -> float:
        job = self.job
        controls = np.append(job.level.temperature, job.level.thresholds)
        return walkers.record(self.machine, controls, job.starts, job.seeds, self.rows)

    def _walk(self) -> float:
        job, [mixture] = self.job, self.job.proposals
        settings = (job.level.pooled, job.steps, np.empty((3, self.target.width)))
        where = (job.starts, job.seeds, self.rows, self.outcome.counts)
        return walkers.walk(
            self.machine, mixture.for_kernels(), self._evaluator(), settings, *where
        )

    def _evaluate(
        self, positions: np.ndarray, seed: np.ndarray, more: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the particles at some positions, and so many more results of each."""
        width, seeds = self.target.width, np.tile(seed, (len(positions), 1))
        rows = np.zeros((len(positions), 1, width + more))
        rows[..., width:] = np.nan
        where = (positions, seeds, rows, self.outcome.counts)
        if walkers.fill(self.machine, self.limits, False, *where) == ABORTED:
            raise _AbortedError
        return as_particles(rows[:, 0, :width], self.target.particle), rows[:, 0, width:]

    def _fit(self) -> float:
        spread, penalties = np.split(self.job.table, [self.target.dimension])
        steps = self.job.steps // (1 + self.target.dimension) - 1
        for walker, (row, seed) in enumerate(zip(self.job.starts, self.job.seeds, strict=True)):
            evaluate = partial(self._evaluate, seed=seed, more=self.target.residuals)
            start, anchor = np.split(row, 2)
            self.outcome.results[walker, 0] = fit(evaluate, start, anchor, spread, penalties, steps)
        return COMPLETE

    def _climb(self) -> float:
        job, machine = self.job, self.machine
        per_step = 1 if self.target.has_gradient else 1 + machine.dimension
        evaluate = lambda positions, seed: self._evaluate(positions, seed)[0]

        def gradient(position: np.ndarray) -> np.ndarray:
            slope = np.zeros(len(position))
            invoke(self.handles[0], position, np.ones(len(self.limits)), slope, machine.rng)
            return slope

        slope_at = gradient if self.target.has_gradient else None
        for walker, (row, seed) in enumerate(zip(job.starts, job.seeds, strict=True)):
            (start, scale), steps = np.split(row, 2), job.steps // per_step
            found = climb(partial(evaluate, seed=seed), start, scale, steps, slope_at)
            self.outcome.results[walker] = found
        return COMPLETE

    def _adapt(self) -> float:
        job, machine, evaluator = self.job, self.machine, self._evaluator()
        rough = np.setdiff1d(np.arange(machine.dimension), self.target.smooth)
        others = (rough, self.target.families.ravel())
        for start, seed, rows in zip(job.starts.copy(), job.seeds, self.rows, strict=True):
            inputs = (evaluator, job.table, start[: machine.dimension])
            adaptation.push_inside(
                *inputs, len(self.target.walls.owners), np.random.default_rng(seed)
            )
            stream = (machine.rng, machine.rng_state, seed)
            if not adaptation.adapt(
                evaluator, job.table, others, job.steps, start, stream, rows, machine.stop
            ):
                return ABORTED
        return COMPLETE

    def _tangents(self) -> float:
        (_, gaps, normals, _), rng = self.handles, self.machine.rng
        points, tangents = self.job.table, self.outcome.results[0]

        def gap_at(wall: int, point: np.ndarray) -> np.ndarray:
            out = np.full(len(tangents), np.nan)
            invoke(gaps, point, point[:0], out, rng)
            return out[wall]

        def normal_at(wall: int, point: np.ndarray) -> np.ndarray:
            out = np.full(len(point), np.nan)
            invoke(normals, point, np.eye(1, len(tangents), wall)[0], out, rng)
            return out

        mean = points.mean(axis=0)
        for wall, tangent in enumerate(tangents):
            if self.machine.stop[0]:
                return ABORTED
            with np.errstate(all="ignore"):
                fit_tangent(points, mean, partial(gap_at, wall), partial(normal_at, wall), tangent)
        return COMPLETE
