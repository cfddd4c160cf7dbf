"""The record of what each stage of a chain did."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pymc_nonempirical.smc.attempt import Attempt
from pymc_nonempirical.smc.branches import effective_thresholds
from pymc_nonempirical.smc.evaluation import ACCEPTED, EVALUATED, FAILED, PROPOSED, VIOLATED
from pymc_nonempirical.smc.evidence import log_mean_exp
from pymc_nonempirical.smc.jobs import Outcome
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.particles import meet_constraints, possible
from pymc_nonempirical.smc.target import Target

# A stage's statistics are taken from at most about this many of its particles.
MOST_SUMMARISED = 100_000


class Mixing(NamedTuple):
    """What the moves of a stage achieved."""

    #: Moves per walker.
    steps: float
    #: The correlation that the slowest quantities had with their start, after those moves.
    correlation: float
    #: Whether ``max_steps`` cut the moves short.
    capped: bool


class StageRecord(NamedTuple):
    """What one stage did. NaN stands for "does not apply"."""

    temperature: float
    #: The share of the particles that meet every constraint.
    constraints_met: float
    particles: float
    acceptance: float
    #: The fields of `Mixing`.
    steps: float
    correlation: float
    capped: float
    evaluations: float
    failures: float
    ancestors: float
    log_z: float
    #: Importance estimates of log p(y, within the thresholds) and of log P(C), which run low.
    log_z_data: float
    log_z_constraints: float
    attempt: float


@dataclass(frozen=True)
class History:
    """The stages so far, and what they showed of each constraint."""

    #: (stage, field of `StageRecord`)
    records: np.ndarray
    #: (stage, constraint)
    thresholds: np.ndarray
    #: The share of prior draws that meet each constraint, of those that meet the lower tiers.
    prior_shares: np.ndarray
    #: The number of evaluations that broke each constraint.
    violations: np.ndarray
    #: The evaluations made for all chains together, as by the search. The first chain counts them.
    between_stages: float = 0.0

    @classmethod
    def empty(cls, target: Target) -> History:
        count = len(target.constraints)
        records = np.empty((0, len(StageRecord._fields)))
        return cls(records, np.empty((0, count)), np.full(count, np.nan), np.zeros(count))

    @property
    def stages(self) -> int:
        return len(self.records)

    @property
    def last(self) -> StageRecord:
        return StageRecord(*self.records[-1])

    def total(self, field: str, attempt: int | None = None) -> float:
        """Sum a field of `StageRecord` over the stages of one attempt, or of all."""
        column = self.records[:, StageRecord._fields.index(field)]
        return float(np.nansum(column if attempt is None else column[self.stages_of(attempt)]))

    def stages_of(self, attempt: int) -> np.ndarray:
        """Say which stages belong to an attempt."""
        return self.records[:, StageRecord._fields.index("attempt")] == attempt

    @property
    def evaluations(self) -> float:
        return self.total("evaluations") + self.between_stages

    def charged(self, evaluations: float) -> History:
        """Add some evaluations that no stage made."""
        return replace(self, between_stages=self.between_stages + evaluations)


def record_stage(
    history: History,
    target: Target,
    outcomes: list[Outcome],
    mixing: Mixing | None,
    particles: np.ndarray,
    level: Level,
    ancestors: int,
    log_z: float,
    attempt: Attempt,
) -> History:
    """Add a stage that ran some jobs, and left these particles at this level."""
    count = lambda column: sum(outcome.count(column) for outcome in outcomes)
    thinned = particles[:: 1 + len(particles) // MOST_SUMMARISED]
    met, fit = meet_constraints(thinned), np.maximum(thinned["log_likelihood"], -1e300)
    # These estimates of other evidences hold only on a path from the prior.
    boost, is_from_prior = level.log_boost(thinned), not len(attempt.reference)
    from_prior = log_z if is_from_prior else np.nan
    record = StageRecord(
        level.temperature,
        float(met.mean()),
        len(particles),
        count(ACCEPTED) / count(PROPOSED) if mixing else np.nan,
        *(mixing or Mixing(np.nan, np.nan, False)),
        evaluations=count(EVALUATED),
        failures=count(FAILED),
        ancestors=ancestors,
        log_z=log_z,
        log_z_data=from_prior + log_mean_exp((1 - level.temperature) * fit - boost),
        log_z_constraints=from_prior
        + log_mean_exp(np.where(met, -level.temperature * fit - boost, -np.inf)),
        attempt=attempt.index,
    )
    return History(
        np.vstack([history.records, record]),
        np.vstack([history.thresholds, effective_thresholds(target, level)]),
        _prior_shares(history.prior_shares, target, thinned, level)
        if is_from_prior
        else history.prior_shares,
        history.violations + sum(outcome.counts[:, VIOLATED:].sum(axis=0) for outcome in outcomes),
        history.between_stages,
    )


def _prior_shares(
    known: np.ndarray, target: Target, particles: np.ndarray, level: Level
) -> np.ndarray:
    """Update the share of each constraint whose tier has not yet begun to be annealed."""
    shares, tiers = known.copy(), np.array(target.tiers)
    thresholds = effective_thresholds(target, level)
    holds = possible(particles)["discrepancies"] == 0
    for tier in set(target.tiers) if level.temperature == target.prior_level().temperature else ():
        eligible = holds[holds[:, tiers < tier].all(axis=1)]
        if len(eligible) and np.isinf(thresholds[tiers >= tier]).all():
            shares[tiers == tier] = eligible[:, tiers == tier].mean(axis=0)
    return shares
