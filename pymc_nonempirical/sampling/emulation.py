"""Sampling an expensive model in rounds: fit an emulator, sample it, and call where that leads.

The last round's size is fixed beforehand. Its calls are weighted by the true model over the
proposal and resampled, so the emulator decides how many calls are needed and not what is returned.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np

from pymc_nonempirical.emulation import plan
from pymc_nonempirical.emulation.archive import FROM_PRIOR, INHERITED, PROPOSED
from pymc_nonempirical.emulation.coverage import Coverage, coverage_of
from pymc_nonempirical.emulation.draws import finished_chains
from pymc_nonempirical.emulation.ladder import ladder
from pymc_nonempirical.emulation.pool import Pool, log_ratios, pool_of
from pymc_nonempirical.emulation.proposal import Proposal, judge, proposal_for
from pymc_nonempirical.errors import UnfinishedError
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.model.emulated import Emulators
from pymc_nonempirical.sampling.dispatch import Dispatcher
from pymc_nonempirical.sampling.emulated_runs import sample_stages
from pymc_nonempirical.sampling.inheritance import Inheritance, Sample
from pymc_nonempirical.sampling.reading import Reading
from pymc_nonempirical.smc.annealing import draw_prior
from pymc_nonempirical.smc.attempt import Attempt
from pymc_nonempirical.smc.jobs import Job, walker_seeds
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.particles import as_particles, positions_of
from pymc_nonempirical.smc.preparation import prepare
from pymc_nonempirical.smc.resampling import relative_weights, resample
from pymc_nonempirical.smc.settings import Context, Settings
from pymc_nonempirical.smc.state import Learning, State

# An emulator needs this many calls that work, and more for each input, within so many batches.
FEWEST_WORKING, PER_INPUT, MOST_PRIOR_BATCHES = 20, 4, 5
# Fewer draws than this would leave the evidence too rough.
FEWEST_DRAWS = 300
# An emulated chain's particles while learning and for the sample.
LEARNING_PARTICLES, SAMPLE_PARTICLES = 400, 1000
# Its moves between draws are capped, since a pool has draws to spare and an emulator has pockets.
STEPS, PER_PARAMETER = 40, 6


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
        #: The level that calls are made at, and the same in the emulated model.
        self.level = Level(self.model.target.prior_level().temperature, thresholds)
        self.widest = self.level._replace(thresholds=np.append(thresholds, np.inf))

    def advance(self, context: Context, states: Sequence[State], hints: np.ndarray) -> list[State]:
        """Make one round, after which the chains may be done, or left to the ordinary engine."""
        learning = states[0].learning
        context = context._replace(rng=context.rng.spawn(learning.rounds + 1)[-1])
        calls = self._archived(learning)
        is_ready = calls["works"].sum() >= FEWEST_WORKING + PER_INPUT * self.inputs
        if plan.is_hopeless(learning) or (not is_ready and learning.rounds >= MOST_PRIOR_BATCHES):
            first, *others = prepare(context, states, hints)
            history = first.history.charged(learning.spent)
            learning = replace(learning, has_ended=True)
            return [replace(first, history=history, learning=learning), *others]
        if not is_ready:
            learning = self._call_prior(context, learning, calls)
            return [replace(states[0], learning=learning), *states[1:]]

        draws = context.settings.effort * max(context.settings.draws * len(states), FEWEST_DRAWS)
        is_noisy = context.target.is_noisy
        size = learning.planned or plan.batch_size(self.inputs, learning.spent)
        emulated = self._fit(calls)
        coverage = coverage_of(calls, context.target, self.level, self.inputs, context.rng)
        pool, proposal = self._propose(context, emulated, learning, coverage, size, hints)
        if learning.planned and self.inheritance.samples:
            size = self.inheritance.top_up(pool, proposal, size, context.rng)
        picked = proposal.draw(pool, size, context.rng)
        batch, counts = self._call(context, positions_of(picked), PROPOSED, learning)
        batch["log_weight"] = -proposal.log_ratio(picked)
        after = learning.after(np.concatenate([calls, self._distinct(batch)]), counts)

        if learning.planned:
            drawn_by = (emulated, self.emulators.tables, proposal, size)
            sample = Sample(batch, partial(self._log_intensity, *drawn_by))
            counted, log_weights = self._weighted(emulated, sample)
            if plan.is_enough(learning, draws, relative_weights(log_weights), is_noisy):
                self.inheritance.samples += [sample] * (not is_noisy)
                is_prior = (calls["origin"] == FROM_PRIOR) & ~self.calls.is_cheap.any()
                ends = (calls["particle"][is_prior], counted, log_weights, pool.variance)
                return finished_chains(context, len(states), after, counts, *ends)

        verdict = judge(proposal, picked, batch["particle"])
        after = plan.after_batch(after, draws, size, verdict, coverage.depth)
        if not verdict.is_right and (calls["origin"] == INHERITED).any():
            # The simulator may have been edited, and only the prior shows what else has changed.
            fresh = replace(after, may_leap=True, planned=0)
            after = self._call_prior(context, fresh, self._distinct(batch))
        return [replace(states[0], learning=after), *states[1:]]

    def _propose(
        self,
        context: Context,
        emulated: CompiledModel,
        learning: Learning,
        coverage: Coverage,
        size: int,
        hints: np.ndarray,
    ) -> tuple[Pool, Proposal]:
        """Sample the emulated model and the fitted density, and return how to pick among them."""
        target, given, rng, _ = context
        particles = given.particles or (
            SAMPLE_PARTICLES if learning.planned else LEARNING_PARTICLES
        )
        steps = given.max_steps or ceil(given.effort * (STEPS + PER_PARAMETER * target.dimension))
        draws = plan.pool_draws(learning, size)
        settings = replace(given, draws=draws, particles=particles, max_steps=steps)
        horizon = emulated.target.final_level()
        if not (learning.may_leap or learning.planned or coverage.horizon.is_final):
            horizon = coverage.horizon._replace(
                thresholds=np.append(coverage.horizon.thresholds, np.inf)
            )
        emulated.target = replace(emulated.target, leeway=learning.leeway * horizon.is_final)
        until = None if learning.planned else horizon
        stages = sample_stages(emulated, settings, until, hints, rng, self.cores, self._watch)
        run = Context(emulated.target, settings, rng, emulated.run)
        if len(coverage.reference):
            start = stages[0].restarted(emulated.target, Attempt(reference=coverage.reference))
            stages.append(draw_prior(run, start, 2 * plan.DRAWS_PER_CALL * min(size, draws)))
        if count := plan.prior_draws(learning, size):
            stages.append(draw_prior(run, State.initial(emulated.target), count))
        pool = pool_of(stages)
        levels = ladder(pool, self.widest, horizon, emulated.target.leeway, rng)
        return pool, proposal_for(pool, levels, coverage.reference, learning.shares)

    def _call_prior(self, context: Context, learning: Learning, kept: np.ndarray) -> Learning:
        positions = self._from_prior(context, plan.batch_size(self.inputs, 0))
        batch, counts = self._call(context, positions, FROM_PRIOR, learning)
        return learning.after(np.concatenate([batch, kept]), counts)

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
        hints = np.empty((0, cheap.target.dimension))
        stages = sample_stages(cheap, Settings(count), None, hints, rng, self.cores, self._watch)
        pool = pool_of(stages)
        weights = pool.weights_at(cheap.target.final_level())
        return positions_of(pool.particles[resample(weights + 1e-300, count, rng)])

    def _call(
        self, context: Context, positions: np.ndarray, origin: int, learning: Learning
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the call at each position, and the counts. Only a noisy model is asked twice."""
        asked, which = positions, np.arange(len(positions))
        if not self.model.target.is_noisy:
            asked, which = np.unique(positions, axis=0, return_inverse=True)
        seeds = walker_seeds(context.rng, len(asked))
        outcome = context.run(Job("call", self.level, seeds, self.archive.returned, asked))
        calls = self.archive.calls(outcome.results[:, 0], self.calls.inputs(asked), origin)
        calls["round"] = learning.rounds
        return calls[which], outcome.counts

    def _distinct(self, calls: np.ndarray) -> np.ndarray:
        """Return each call once, with the weight of all its copies."""
        if self.model.target.is_noisy:
            return calls
        positions = calls["particle"]["position"]
        _, first, copies = np.unique(positions, axis=0, return_index=True, return_counts=True)
        calls = calls[first]
        calls["log_weight"] += np.log(copies)
        return calls[np.argsort(first)]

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

    def _weighted(self, emulated: CompiledModel, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        """Return the particles of all samples, with weights that add up to the evidence."""
        particles = sample.calls["particle"]
        log_intensity = np.log(len(particles)) - sample.calls["log_weight"]
        if self.inheritance.samples:
            old = np.concatenate([each.calls for each in self.inheritance.samples])
            old = self._replayed(emulated, old[old["works"] > 0])
            log_intensity = np.append(log_intensity, sample.log_intensity(positions_of(old)))
            particles = np.concatenate([particles, old])
            log_intensity = np.logaddexp(
                log_intensity, self.inheritance.log_intensity(positions_of(particles))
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
