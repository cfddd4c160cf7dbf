"""Learning from the last moves how often to use each proposal, and how many moves to make."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_nonempirical.smc.evaluation import ACCEPTED, EVALUATED, PROPOSED, REFRESHED, VIOLATED
from pymc_nonempirical.smc.moves.generic import is_global, moves_for, reference_step
from pymc_nonempirical.smc.moves.hamiltonian import hamiltonian
from pymc_nonempirical.smc.moves.interface import Move
from pymc_nonempirical.smc.target import Target

# The share of the effort that is spread over all proposals, to notice when another becomes best.
EXPLORATION = 0.1
# Global proposals that are seldom accepted leave a few particles stuck for very long, too few to
# show in the counts. Local ones then keep up to this share of the effort, to free them.
LOCAL_SHARE = 0.35
# In a large model only trajectories go in every direction. A move along one line may seem to
# refresh all coordinates for far less, so they keep this share of the effort.
TRAJECTORY_SHARE = 0.5
# A proposal that was never tried counts as tried this often, in vain.
PSEUDO_COUNT = 10
# Old counts are halved at each stage, and fade faster if that would keep more tries than this.
TRIES_REMEMBERED = 300
# A few stuck particles make the measured autocorrelation time erratic, so in one stage the time
# in use may only halve, or about triple.
MOST_FALL, MOST_RISE = 0.5, 3
# The first guess of the autocorrelation time of Hamiltonian moves.
HAMILTONIAN_TIME = 1.5


@dataclass(frozen=True)
class Tuning:
    """What a chain has learned about how to go on."""

    #: Recent counts, with a row for each proposal.
    counts: np.ndarray
    #: The moves that make a particle's correlation with its start fall by a factor e.
    autocorrelation_time: float
    #: The longest that this time has been, while no branches were kept apart.
    longest_time: float = 0.0
    #: Whether that time has been measured, and is no longer a guess.
    is_measured: bool = False
    #: Whether the last moves left the particles fit to go on from.
    is_mixed: bool = True
    #: Whether the thresholds wait for the temperature, having found no way down.
    thresholds_wait: bool = False

    @classmethod
    def initial(cls, target: Target) -> Tuning:
        proposals = sum(len(move.scales) for move in moves_for(target))
        # A model's own moves may change every parameter at once, and cost accordingly.
        time = 1.0 + (np.sqrt(target.dimension) if target.moves else target.dimension) / 2
        if target.relies_on_gradient:
            time = HAMILTONIAN_TIME
        return cls(np.zeros((proposals, VIOLATED)), time)

    @classmethod
    def explored(cls, target: Target) -> Tuning:
        """Start by trusting what an exploration has made: its dynamics, or else its reference."""
        trusted = hamiltonian if target.relies_on_gradient else reference_step
        proposals = [(move.propose, scale) for move in moves_for(target) for scale in move.scales]
        counts = np.zeros((len(proposals), VIOLATED))
        row = counts[proposals.index((trusted, 1))]
        row[[PROPOSED, EVALUATED, ACCEPTED, REFRESHED]] = PSEUDO_COUNT
        return cls(counts, HAMILTONIAN_TIME)

    def after_moves(self, counts: np.ndarray, measured_time: float) -> Tuning:
        """Take in the counts and the autocorrelation time of some moves."""
        time, kept = self.autocorrelation_time, TRIES_REMEMBERED / (self.counts[:, [PROPOSED]] + 1)
        bounds = MOST_FALL * time * self.is_measured, MOST_RISE * time + MOST_RISE
        return replace(
            self,
            counts=np.minimum(0.5, kept) * self.counts + counts[:, :VIOLATED],
            autocorrelation_time=float(np.clip(measured_time, *bounds)),
            is_measured=True,
        )

    def costs(self, target: Target, moves: Sequence[Move]) -> np.ndarray:
        """Return the cost of each proposal, in model evaluations."""
        own = np.array([move.cost for move in moves for _ in move.scales])
        # Even a proposal that the prior rejects has its log prior computed, in microseconds.
        own += 0.2 + 0.03 * target.dimension
        return own / target.cost + (self.counts[:, EVALUATED] + 1) / (self.counts[:, PROPOSED] + 1)

    def cost_of_a_move(self, target: Target) -> float:
        """Return the average cost of the recent moves, in model evaluations."""
        costs = self.costs(target, moves_for(target))
        return float(np.average(costs, weights=self.counts[:, PROPOSED] + 1e-300))

    def probabilities(self, target: Target, moves: Sequence[Move]) -> np.ndarray:
        """Shift effort towards the proposals that refreshed the particles most for their cost."""
        counts, costs = self.counts, self.costs(target, moves)
        spent = (counts[:, PROPOSED] + PSEUDO_COUNT) * costs
        # The first factor keeps one lucky stage from handing everything to a rarely tried proposal.
        merit = spent**0.5 * ((counts[:, REFRESHED] + 1e-9) / spent) ** 1.5
        kept, reserved = self._reserved(target, moves)
        effort = (1 - reserved) * merit / merit.sum() + reserved * merit * kept / (merit @ kept)
        probabilities = ((1 - EXPLORATION) * effort + EXPLORATION / len(costs)) / costs
        probabilities /= probabilities.sum()
        for move, end in zip(moves, np.cumsum([len(move.scales) for move in moves]), strict=True):
            own = probabilities[end - len(move.scales) : end]
            others = probabilities.sum() - own.sum()
            own *= max(1, move.share / (1 - move.share) * others / own.sum())
        return probabilities / probabilities.sum()

    def _reserved(self, target: Target, moves: Sequence[Move]) -> tuple[np.ndarray, float]:
        """Return the proposals whose worth the counts understate, and the effort that they keep."""
        proposals = [(move, scale) for move in moves for scale in move.scales]
        if target.relies_on_gradient:
            is_trajectory = np.array([move.propose is hamiltonian for move, _ in proposals])
            return is_trajectory, TRAJECTORY_SHARE
        local = np.array([not is_global(*proposal) for proposal in proposals])
        far = self.counts[~local].sum(axis=0)
        return local, LOCAL_SHARE * max(0, 1 - 2 * far[ACCEPTED] / (far[EVALUATED] + 1))
