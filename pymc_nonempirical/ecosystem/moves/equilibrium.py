"""Proposals for the sampler, each a block of the equilibrium-preserving moves of `walk`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_nonempirical.ecosystem.building.priors import Bounds
from pymc_nonempirical.ecosystem.moves import walk
from pymc_nonempirical.ecosystem.reading.network import Network
from pymc_nonempirical.smc.moves import Move, TrainingSet

# Rough microseconds, by which the sampler weighs a block's length against the distance it covers.
READ_COST, INVERSE_COST = 0.03, 3e-4  # of a block: per parameter, and per species cubed
MOVE_COST, UPDATE_COST = 0.05, 2e-4  # of a move: fixed, and per species squared
INVERTING_SHARE = 0.03  # of the moves, which switch a link and so invert the matrix afresh


@dataclass(frozen=True, eq=False)
class EquilibriumMoves:
    """The moves of a constraint that holds -A^-1 r / scale within bounds.

    They know only that constraint and the uniform priors. The sampler's own test of the whole
    model corrects for everything else, so they stay exact under further constraints and data.
    """

    network: Network
    growth: Bounds
    strength: Bounds
    #: The free variables of the growth rates, the links' strengths and their switches.
    names: tuple[str, str, str]
    abundance: Bounds
    scale: np.ndarray

    def __call__(self, slices: Mapping[str, slice], index: int) -> list[Move]:
        size, odds = len(self.scale), self.network.group_probabilities
        free = [self.growth.is_free, self.strength.is_free, np.ones(len(odds), bool)]
        slots = [np.full(len(mask), -1) for mask in free]
        for name, mask, slot in zip(self.names, free, slots, strict=True):
            part = slices.get(name, slice(0, 0))
            if part.stop - part.start != mask.sum():
                return []
            slot[mask] = np.arange(part.start, part.stop)

        network = self.network
        growth = [np.arange(size), np.full(size, size), *self.growth, slots[0], np.full(size, -1)]
        links = [network.affected, network.source, *self.strength, slots[1], network.group]
        table = walk.pack(
            np.vstack([np.column_stack(growth), np.column_stack(links)]),
            np.column_stack([*self.abundance, 1 / self.scale]),
            np.column_stack([slots[2], np.log(odds / (1 - odds))]),
        )
        count = size + len(network.source)
        setting_up = READ_COST * count + INVERSE_COST * size**3
        per_move = (
            MOVE_COST + UPDATE_COST * size**2 + INVERTING_SHARE * setting_up * bool(len(odds))
        )
        fit = partial(_with_threshold, table, index)
        # Short blocks survive other constraints and data; long ones change every parameter.
        return [
            Move(f"{length} web moves", walk.walk, fit, (length,), setting_up + length * per_move)
            for length in (2, 12, 2 * count, 6 * count)
        ]


def _with_threshold(table: np.ndarray, index: int, stage: TrainingSet) -> np.ndarray:
    return np.append(stage.level.thresholds[index], table)
