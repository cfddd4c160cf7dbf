"""A chain between two stages, and the record of what a stage did."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pymc_nonempirical.smc.evidence import log_mean_exp
from pymc_nonempirical.smc.target import Level, Target
from pymc_nonempirical.smc.walkers import ACCEPTED, EVALUATED, FAILED, PROPOSED, Outcome

ANNEALING, COLLECTING, DONE = range(3)


class StageRecord(NamedTuple):
    """What one stage did. NaN stands for "does not apply"."""

    temperature: float
    #: The share of the particles that meet every constraint.
    constraints_met: float
    particles: float
    acceptance: float
    #: Moves per walker.
    steps: float
    #: The correlation that the slowest quantities had with their start, after those moves.
    correlation: float
    #: 1 if ``max_steps`` cut the moves short.
    capped: float
    evaluations: float
    failures: float
    ancestors: float
    log_z: float
    #: Importance estimates of log p(y, within the thresholds) and of log P(C), which run low.
    log_z_data: float
    log_z_constraints: float


@dataclass(frozen=True)
class State:
    """Everything that a chain needs to go on. It holds only numbers and arrays of numbers.

    Random numbers come from the chain's seed and the stage's index, so none are stored.
    """

    phase: int
    temperature: float
    thresholds: np.ndarray
    #: (walker, record, column). The first half of the walkers is one island, the rest the other.
    particles: np.ndarray
    #: Per walker: the prior draw that it descends from, and its parent among the last walkers.
    ancestors: np.ndarray
    parents: np.ndarray
    #: The parents' influence on the evidence.
    influence: np.ndarray
    #: Per island while annealing; one number at the end.
    log_z: np.ndarray
    variance: float
    #: Recent counts by arm.
    tally: np.ndarray
    #: Moves needed for the correlation with the start to fall by a factor e.
    memory: float
    #: Whether the last moves left the particles fit to go on from.
    settled: bool
    #: Whether the thresholds are waiting for the temperature, having found no way down.
    waiting: bool
    #: (stage, field of `StageRecord`), and the thresholds of each stage.
    history: np.ndarray
    path: np.ndarray
    #: The share of prior draws that meet each constraint, of those that meet the lower tiers.
    prior_shares: np.ndarray

    @classmethod
    def initial(cls, target: Target) -> "State":
        level, none = target.prior_level(), np.empty(0, np.int64)
        return cls(
            phase=ANNEALING,
            temperature=level.temperature,
            thresholds=level.thresholds,
            particles=np.empty((0, 1, target.width)),
            ancestors=none,
            parents=none,
            influence=np.empty(0),
            log_z=np.zeros(1),
            variance=0.0,
            tally=np.empty((0, 0)),
            memory=1.0 + target.dimension / 2,
            settled=True,
            waiting=False,
            history=np.empty((0, len(StageRecord._fields))),
            path=np.empty((0, len(target.constraints))),
            prior_shares=np.full(len(target.constraints), np.nan),
        )

    @property
    def level(self) -> Level:
        return Level(self.temperature, self.thresholds)

    @property
    def rows(self) -> np.ndarray:
        return self.particles.reshape(-1, self.particles.shape[-1])

    @property
    def stages(self) -> int:
        return len(self.history)

    @property
    def last(self) -> StageRecord:
        return StageRecord(*self.history[-1])

    @property
    def gave_up_screening(self) -> bool:
        """Whether a stage without moves followed one with them, which nothing else causes."""
        moved = ~np.isnan(self.history[:, StageRecord._fields.index("steps")])
        return bool((moved[:-1] > moved[1:]).any())

    def total(self, field: str) -> float:
        """Sum a field of `StageRecord` over the stages."""
        return float(np.nansum(self.history[:, StageRecord._fields.index(field)]))

    def after(
        self,
        target: Target,
        outcomes: list[Outcome],
        *,
        steps: float = np.nan,
        correlation: float = np.nan,
        capped: bool = False,
        **changes: Any,
    ) -> "State":
        """Return the next state, with the stage added to its history."""
        state = replace(self, **changes)
        count = lambda column: sum(outcome.count(column) for outcome in outcomes)
        rows = state.rows[:: 1 + len(state.rows) // 100_000]
        met = ~target.discrepancies(rows).any(axis=1)
        log_z = log_mean_exp(state.log_z)
        fit = np.maximum(target.log_likelihood(rows), -1e300)
        record = StageRecord(
            temperature=state.temperature,
            constraints_met=float(met.mean()),
            particles=len(state.rows),
            acceptance=count(ACCEPTED) / count(PROPOSED) if steps > 0 else np.nan,
            steps=steps,
            correlation=correlation,
            capped=capped,
            evaluations=count(EVALUATED),
            failures=count(FAILED),
            ancestors=len(np.unique(state.ancestors)),
            log_z=log_z,
            log_z_data=log_z + log_mean_exp((1 - state.temperature) * fit),
            log_z_constraints=log_z
            + log_mean_exp(np.where(met, -state.temperature * fit, -np.inf)),
        )
        return replace(
            state,
            history=np.vstack([self.history, record]),
            path=np.vstack([self.path, state.thresholds]),
            prior_shares=_prior_shares(target, state, rows),
        )


def _prior_shares(target: Target, state: State, rows: np.ndarray) -> np.ndarray:
    """Update the share of each constraint whose tier has not yet begun to be annealed."""
    shares, tiers = state.prior_shares.copy(), np.array(target.tiers)
    holds = target.discrepancies(rows)[target.log_prior(rows) > -np.inf] == 0
    for tier in set(target.tiers) if state.temperature == target.prior_level().temperature else ():
        eligible = holds[holds[:, tiers < tier].all(axis=1)]
        if len(eligible) and np.isinf(state.thresholds[tiers >= tier]).all():
            shares[tiers == tier] = eligible[:, tiers == tier].mean(axis=0)
    return shares
