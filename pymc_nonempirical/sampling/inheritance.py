"""What an earlier run leaves to a later one: a place to look, calls to learn from, and samples."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from pymc_nonempirical.diagnostics.groups import CALLS, group_of, has_group
from pymc_nonempirical.emulation.pool import Pool
from pymc_nonempirical.emulation.proposal import SHARPEST, Proposal
from pymc_nonempirical.model.start import Start
from pymc_nonempirical.smc.particles import positions_of
from pymc_nonempirical.smc.resampling import resample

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
    def of(cls, start: Start | str | os.PathLike | None) -> Inheritance:
        if isinstance(start, str | os.PathLike):
            with xr.open_datatree(start) as stored:
                return cls(stored.load())
        return cls(start)

    def calls(self) -> list[np.ndarray]:
        """Return the inputs and the outputs of the result's calls, and whether each worked."""
        if not isinstance(self.start, xr.DataTree) or not has_group(self.start, CALLS):
            return []
        return [group_of(self.start, CALLS)[name].values for name in ("inputs", "outputs", "works")]

    def log_intensity(self, positions: np.ndarray) -> np.ndarray:
        """Return that of all its samples together."""
        each = [sample.log_intensity(positions) for sample in self.samples]
        return logsumexp([np.full(len(positions), -np.inf), *each], axis=0)

    def top_up(self, pool: Pool, proposal: Proposal, size: int, rng: np.random.Generator) -> int:
        """Return the fewest calls that, with the earlier samples, do as well as a whole sample."""
        judges = pool.particles[resample(pool.weights_at(proposal.levels[0]), JUDGES, rng)]
        posterior = proposal.by_part(judges)[:, SHARPEST]
        own = np.exp(proposal.log_ratio(judges) - posterior)
        earlier = np.exp(self.log_intensity(positions_of(judges)) - posterior)
        variances = np.mean(1 / (earlier + size * TOP_UPS[:, None] * own), axis=1)
        return round(size * TOP_UPS[np.argmax(variances <= np.mean(1 / (size * own)))])
