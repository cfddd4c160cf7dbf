"""Sampling an expensive model in rounds: fit an emulator, sample it, and call where that leads.

The last round's size is fixed beforehand. Its calls are weighted by the true model over the
proposal and resampled, so the emulator decides how many calls are needed and not what is returned.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from pymc_nonempirical.diagnostics.groups import CALLS, group_of, has_group
from pymc_nonempirical.emulation import plan
from pymc_nonempirical.emulation.archive import FROM_PRIOR, INHERITED, PROPOSED
from pymc_nonempirical.emulation.draws import finished_chains
from pymc_nonempirical.emulation.pool import Pool, log_ratios
from pymc_nonempirical.emulation.proposal import Proposal, best_shares, proposal_for
from pymc_nonempirical.errors import UnfinishedError
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.model.emulated import Emulators
from pymc_nonempirical.model.start import Start
from pymc_nonempirical.sampling.dispatch import Dispatcher
from pymc_nonempirical.sampling.emulated_runs import sample_pool
from pymc_nonempirical.sampling.reading import Reading
from pymc_nonempirical.smc.exploration import prepare
from pymc_nonempirical.smc.jobs import Job, walker_seeds
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.particles import as_particles, positions_of
from pymc_nonempirical.smc.resampling import effective_size, relative_weights, resample
from pymc_nonempirical.smc.settings import Context, Settings
from pymc_nonempirical.smc.state import Learning, State

# An emulator needs this many calls that work, and more for each input, within so many batches.
FEWEST_WORKING, PER_INPUT, MOST_PRIOR_BATCHES = 20, 4, 5
# Inherited calls are dropped after a batch of less than this efficiency.
INHERITED_EFFICIENCY = 0.2
# The particles of an emulated chain while learning, and for the sample; and its draws for each call.
LEARNING_PARTICLES, SAMPLE_PARTICLES, DRAWS_PER_CALL = 400, 1000, 2
# The shares of its planned size that a sample may have, if other samples serve it too.
TOP_UPS = np.linspace(0.05, 1, 20)
# Draws that judge how well those other samples serve.
JUDGES = 2000


class Sample(NamedTuple):
    """Calls that count, and the density that they were drawn from."""

    calls: np.ndarray
    #: Returns the log of their number times their density over the prior's, at some positions.
    log_intensity: Callable[[np.ndarray], np.ndarray]


@dataclass
class Inheritance:
    """What earlier runs leave to this one."""

    #: A result, or points.
    start: Start | None = None
    #: Their samples, if they are known to differ from this run in one bound alone.
    samples: list[Sample] = field(default_factory=list)

    @classmethod
    def of(cls, start: Start | str | os.PathLike | None) -> "Inheritance":
        if isinstance(start, str | os.PathLike):
            with xr.open_datatree(start) as stored:
                return cls(stored.load())
        return cls(start)

    def calls(self) -> list[np.ndarray]:
        """Return the inputs and the outputs of the result's calls, and whether each worked."""
        if not isinstance(self.start, xr.DataTree) or not has_group(self.start, CALLS):
            return []
        return [group_of(self.start, CALLS)[name].values for name in ("inputs", "outputs", "works")]


class Emulation:
    """The rounds of one run. The first chain's state holds all that they have learned."""

    def __init__(
        self, reading: Reading, dispatcher: Dispatcher, cores: int, inheritance: Inheritance
    ) -> None:
        self.reading, self.dispatcher, self.cores = reading, dispatcher, cores
        self.model, self.inheritance = reading.compiled, inheritance
        assert self.model.calls and self.model.archive
        self.calls, self.archive = self.model.calls, self.model.archive
        self.inputs = max(self.archive.input_widths)
        self.emulators = Emulators(self.calls.simulations, self.calls.output_shapes)
        self._emulated: dict[bool, CompiledModel] = {}
        thresholds = np.where(self.calls.is_cheap, 0, np.inf)
        #: The level that a call is made at, and the same with the emulated model's extra constraint.
        self.level = Level(self.model.target.prior_level().temperature, thresholds)
        self.widest = self.level._replace(thresholds=np.append(thresholds, np.inf))

    def advance(self, context: Context, states: Sequence[State], hints: np.ndarray) -> list[State]:
        """Make one round, after which the chains may be done, or left to the ordinary engine."""
        learning, draws = states[0].learning, context.settings.draws * len(states)
        context = context._replace(rng=context.rng.spawn(learning.rounds + 1)[-1])
        calls = self._archived(learning)
        is_ready = calls["works"].sum() >= FEWEST_WORKING + PER_INPUT * self.inputs
        if plan.is_hopeless(learning, learning.spent) or (
            not is_ready and learning.rounds >= MOST_PRIOR_BATCHES
        ):
            first, *others = prepare(context, states, hints)
            return [replace(first, history=first.history.charged(learning.spent)), *others]

        size = learning.planned or plan.batch_size(self.inputs, learning.spent)
        if not is_ready:
            batch, counts = self._call(context, self._from_prior(context, size), FROM_PRIOR)
            learning = learning.after(np.concatenate([calls, batch]), counts)
            return [replace(states[0], learning=learning), *states[1:]]

        emulated = self._fit(calls)
        particles = SAMPLE_PARTICLES if learning.planned else LEARNING_PARTICLES
        given = context.settings
        settings = replace(
            given, draws=DRAWS_PER_CALL * size, particles=given.particles or particles
        )
        pool = sample_pool(emulated, settings, hints, context.rng, self.cores, self._watch)
        proposal = proposal_for(pool, self.widest, learning.shares, context.rng)
        if learning.planned and self.inheritance.samples:
            size = self._top_up(pool, proposal, size, context.rng)
        picked = proposal.draw(pool, size, context.rng)
        batch, counts = self._call(context, positions_of(picked), PROPOSED)
        log_ratio, final = proposal.log_ratio(picked), self.model.target.final_level()
        after = learning.after(np.concatenate([calls, self._distinct(batch)]), counts)

        if learning.planned:
            sample = Sample(
                batch, partial(self._log_intensity, emulated, self.emulators.tables, proposal, size)
            )
            counted, log_weights = self._weighted(emulated, sample, log_ratio + np.log(size))
            if plan.is_enough(learning, draws, effective_size(relative_weights(log_weights))):
                self.inheritance.samples += [sample] * (not self.model.target.is_noisy)
                prior = calls["particle"][
                    (calls["origin"] == FROM_PRIOR) & ~self.calls.is_cheap.any()
                ]
                ends = (after, counts, prior, counted, log_weights, pool.variance)
                return finished_chains(context, len(states), *ends)

        log_weights = log_ratios(batch["particle"], final) - log_ratio
        shares, efficiency = best_shares(proposal, picked, log_weights)
        after = plan.after_batch(
            replace(after, shares=shares), draws, size, efficiency, after.spent
        )
        if efficiency < INHERITED_EFFICIENCY and (calls["origin"] == INHERITED).any():
            # The simulator may have been edited, and only the prior shows what else has changed.
            drawn, counts = self._call(context, self._from_prior(context, size), FROM_PRIOR)
            after = after.after(np.concatenate([drawn, self._distinct(batch)]), counts)
        return [replace(states[0], learning=after), *states[1:]]

    def _archived(self, learning: Learning) -> np.ndarray:
        if learning.rounds:
            return as_particles(learning.calls, self.archive.call)
        given = self.inheritance.calls()
        return self.archive.inherited(*given) if given else np.zeros(0, self.archive.call)

    def _watch(self) -> None:
        self.dispatcher.budget.check_time()
        if self.dispatcher.workers.stop[0]:
            raise UnfinishedError("Stopped.")

    def _from_prior(self, context: Context, count: int) -> np.ndarray:
        """Return draws from the prior that meet the constraints which need no simulation."""
        names = np.array(self.model.target.constraints, object)[self.calls.is_cheap]
        if not len(names):
            return self.model.draw(count, context.rng)
        cheap, rng = self.reading.without_simulators(list(names)), context.rng
        pool = sample_pool(
            cheap,
            Settings(count),
            np.empty((0, cheap.target.dimension)),
            rng,
            self.cores,
            self._watch,
        )
        weights = relative_weights(
            pool.log_weights + log_ratios(pool.particles, cheap.target.final_level())
        )
        return positions_of(pool.particles[resample(weights + 1e-300, count, rng)])

    def _call(
        self, context: Context, positions: np.ndarray, origin: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the call at each position, and the counts. Only a noisy model is asked twice."""
        asked, which = positions, np.arange(len(positions))
        if not self.model.target.is_noisy:
            asked, which = np.unique(positions, axis=0, return_inverse=True)
        seeds = walker_seeds(context.rng, len(asked))
        outcome = context.run(Job("call", self.level, seeds, self.archive.returned, asked))
        calls = self.archive.calls(outcome.results[:, 0], self.calls.inputs(asked), origin)
        return calls[which], outcome.counts

    def _distinct(self, calls: np.ndarray) -> np.ndarray:
        _, first = np.unique(calls["inputs"], axis=0, return_index=True)
        return calls if self.model.target.is_noisy else calls[np.sort(first)]

    def _fit(self, calls: np.ndarray) -> CompiledModel:
        """Return the emulated model, with emulators that are fitted on some calls."""
        is_inherited = bool((calls["origin"] == INHERITED).any())
        if is_inherited not in self._emulated:
            # Building it measures units under the prior, and a resumed run must find the same.
            self.emulators.use(self.archive.emulators(calls[calls["origin"] != PROPOSED]))
            self._emulated[is_inherited] = self.reading.emulated(self.emulators)
        self.emulators.use(self.archive.emulators(calls))
        return self._emulated[is_inherited]

    def _log_intensity(
        self,
        emulated: CompiledModel,
        tables: Sequence[np.ndarray],
        proposal: Proposal,
        size: int,
        positions: np.ndarray,
    ) -> np.ndarray:
        self.emulators.use(tables)
        particles = emulated.evaluate(positions, np.random.default_rng(0), self.widest)
        return np.log(size) + proposal.log_ratio(particles)

    def _earlier_intensity(self, positions: np.ndarray) -> np.ndarray:
        each = [sample.log_intensity(positions) for sample in self.inheritance.samples]
        return logsumexp([np.full(len(positions), -np.inf), *each], axis=0)

    def _top_up(self, pool: Pool, proposal: Proposal, size: int, rng: np.random.Generator) -> int:
        """Return the fewest calls that, with the earlier samples, do as well as a whole sample."""
        sharpest = log_ratios(pool.particles, proposal.levels[0])
        picked = resample(relative_weights(pool.log_weights + sharpest), JUDGES, rng)
        judges, sharpest = pool.particles[picked], sharpest[picked]
        own = np.exp(proposal.log_ratio(judges) - sharpest + proposal.log_z[0])
        earlier = np.exp(
            self._earlier_intensity(positions_of(judges)) - sharpest + proposal.log_z[0]
        )
        variances = np.mean(1 / (earlier + size * TOP_UPS[:, None] * own), axis=1)
        return round(size * TOP_UPS[np.argmax(variances <= np.mean(1 / (size * own)))])

    def _weighted(
        self, emulated: CompiledModel, sample: Sample, log_intensity: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the particles of all samples, with weights that add up to the evidence."""
        particles = sample.calls["particle"]
        if self.inheritance.samples:
            old = np.concatenate([each.calls for each in self.inheritance.samples])
            old = self._replayed(emulated, old[old["works"] > 0])
            log_intensity = np.append(log_intensity, sample.log_intensity(positions_of(old)))
            particles = np.concatenate([particles, old])
            log_intensity = np.logaddexp(
                log_intensity, self._earlier_intensity(positions_of(particles))
            )
        return particles, log_ratios(particles, self.model.target.final_level()) - log_intensity

    def _replayed(self, emulated: CompiledModel, calls: np.ndarray) -> np.ndarray:
        """Return the particles that this model makes of the outputs of another bound's calls."""
        particles, rng = calls["particle"].copy(), np.random.default_rng(0)
        for index, (position, outputs) in enumerate(
            zip(positions_of(particles), calls["outputs"], strict=True)
        ):
            self.emulators.use(self.archive.replaying(outputs))
            [found] = emulated.evaluate(position[None], rng)
            particles["log_likelihood"][index] = found["log_likelihood"]
            particles["discrepancies"][index] = found["discrepancies"][:-1]
        for (group, _), value in self.model.carried.items():
            if group == "constraint_margins":
                particles["carried"][:, value.columns] = np.nan
        return particles
