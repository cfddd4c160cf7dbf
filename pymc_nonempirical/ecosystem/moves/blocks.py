"""The moves that an ecosystem's constraints bring to the sampler."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_nonempirical.ecosystem.building.dynamics import LotkaVolterra
from pymc_nonempirical.ecosystem.building.priors import Bounds
from pymc_nonempirical.ecosystem.building.trajectories import Trajectory
from pymc_nonempirical.ecosystem.moves import proposals, walker
from pymc_nonempirical.ecosystem.moves.layout import Layout, schedule_of
from pymc_nonempirical.ecosystem.moves.walker import Level
from pymc_nonempirical.smc.moves import Move, TrainingSet

# Rough microseconds, by which the sampler weighs a block's length against the distance it covers:
# to read and write a parameter, for a move, for each species cubed in an inverse or a test of
# stability, and for each species and check of a trajectory.
READ_COST, MOVE_COST, CUBE_COST, CHECK_COST = 0.04, 0.04, 3e-4, 0.015
# Beside Lotka-Volterra's: the cost of a Bimler-Baker move, and the inverses in two of its solves.
SATURATING_MOVE, NEWTON_STEPS = 4, 20
# Blocks of these few moves survive other constraints and data.
SHORT = (2, 12)


@dataclass(frozen=True, eq=False)
class EquilibriumMoves:
    """The moves of a constraint that holds the equilibrium within bounds, or that it be stable."""

    layout: Layout
    abundance: Bounds
    #: Whether the constraint is stability. The moves then keep strictly within the bounds.
    is_stability: bool = False

    def __call__(self, slices: Mapping[str, slice], index: int) -> list[Move]:
        if not (tables := self.layout.tables(slices)):
            return []
        scale, is_linear = (
            self.layout.dynamics.scale,
            isinstance(self.layout.dynamics, LotkaVolterra),
        )
        schedule = schedule_of(tables, len(scale), shifts=not is_linear, is_linear=is_linear)
        bounds = np.column_stack([*self.abundance, scale, np.zeros((len(scale), 2))])
        table = walker.pack(tables.entries, bounds, tables.switches, tables.knots, schedule)
        level = Level(abundance=0.0) if self.is_stability else Level()
        fit = partial(
            _table_at, table, level, {"abscissa" if self.is_stability else "abundance": index}
        )

        lap, cubic = len(schedule), CUBE_COST * len(scale) ** 3
        fixed = READ_COST * len(tables.entries) + cubic * (1 if is_linear else NEWTON_STEPS)
        per_lap = MOVE_COST * lap * (1 if is_linear else SATURATING_MOVE) + cubic
        if self.is_stability:
            name, lengths = "stable web", [3 * lap, 8 * lap]
            fixed, per_lap = fixed + cubic, per_lap + cubic
        else:
            name, lengths = "web", [*SHORT, lap, 4 * lap]
        propose = proposals.lotka_volterra if is_linear else proposals.bimler_baker
        return [
            Move(f"{n} {name} moves", propose, fit, (n,), fixed + per_lap * n / lap)
            for n in lengths
        ]


@dataclass(frozen=True, eq=False)
class TrajectoryMoves:
    """The moves of one of a `Trajectory`'s constraints, which is named."""

    layout: Layout
    trajectory: Trajectory
    constraint: str

    def __call__(self, slices: Mapping[str, slice], index: int) -> list[Move]:
        trajectory, species = self.trajectory, self.layout.dynamics.network.species
        # The constraints are declared in a row. If a run leaves one out, the moves do less good.
        indices = {
            "slow_start": {"first_rates": index},
            "slow": {"abundance": index - 2, "first_rates": index - 1, "rates": index},
            "bounded": {"abundance": index} if trajectory.rate is None else {},
        }[self.constraint]
        tables = self.layout.tables(slices)
        if not (tables and indices and min(indices.values()) >= 0):
            return []
        schedule = schedule_of(tables, len(species), shifts=True, is_linear=True)
        limits, pace = trajectory.abundance_bounds(species), trajectory.rate_bounds(species)
        bounds = np.column_stack([*limits, np.ones(len(species)), *pace])
        table = walker.pack(tables.entries, bounds, tables.switches, tables.knots, schedule)

        lap, fixed = len(schedule), READ_COST * len(tables.entries)
        moves = []
        if self.constraint != "slow":
            fit = partial(_table_at, table, Level(), indices)
            for n in (*SHORT, lap, 4 * lap):
                moves.append(
                    Move(f"{n} first moves", proposals.trajectory, fit, (n,), fixed + MOVE_COST * n)
                )
        if self.constraint != "slow_start":
            level = Level(
                interval=trajectory.duration / (trajectory.checks - 1), checks=trajectory.checks
            )
            fit, test = (
                partial(_table_at, table, level, indices),
                CHECK_COST * len(species) * trajectory.checks,
            )
            for n in (3, 6, 12, 24, 48):
                cost = fixed + MOVE_COST * lap + test * (1 + max(lap // n, 1))
                moves.append(
                    Move(f"trajectory moves by {n}", proposals.trajectory, fit, (n,), cost)
                )
        return moves


def _table_at(
    table: np.ndarray, level: Level, indices: dict[str, int], stage: TrainingSet
) -> np.ndarray:
    """Return the table behind a level, which takes the stage's thresholds at these places."""
    thresholds = {name: stage.level.thresholds[index] for name, index in indices.items()}
    level = level._replace(**thresholds)
    is_unbounded = level.abundance == level.rates == np.inf
    return np.concatenate([level._replace(checks=0) if is_unbounded else level, table])
