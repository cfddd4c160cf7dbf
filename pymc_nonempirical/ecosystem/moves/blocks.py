"""The moves that an ecosystem's constraints bring to the sampler."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_nonempirical.ecosystem.building.dynamics import LotkaVolterra
from pymc_nonempirical.ecosystem.building.priors import Bounds
from pymc_nonempirical.ecosystem.building.trajectories import Trajectory
from pymc_nonempirical.ecosystem.moves import proposals, walker
from pymc_nonempirical.ecosystem.moves.common import NUDGE, SCALE_COLUMN, SCALE_ROW, SHIFT
from pymc_nonempirical.ecosystem.moves.layout import Layout, schedule_of
from pymc_nonempirical.ecosystem.moves.walker import Level
from pymc_nonempirical.smc.moves import Move, TrainingSet

# Rough microseconds, by which the sampler weighs a block's length against the distance it covers:
# to read and write a parameter, for a move, for each species cubed in an inverse or a test of
# stability, and for each species and check of a trajectory.
READ_COST, MOVE_COST, CUBE_COST, CHECK_COST = 0.04, 0.05, 4e-4, 0.02
# Beside Lotka-Volterra's: the cost of a Bimler-Baker move, and the inverses in two of its solves.
SATURATING_MOVE, NEWTON_STEPS = 4, 20
# Blocks of these few moves survive other constraints and data.
SHORT = (2, 10, 40)
# A long block keeps this share of the proposals, which it would take several stages to earn.
LONG_SHARE = 0.3
# For a trajectory: the moves between its tests, and whether they keep to its equilibrium.
RUNS = ((12, False), (12, True), (36, True))
# The level of a species with many links is the slowest thing to change, so it gets most tries.
TRAJECTORY_LAP = (SCALE_COLUMN, SHIFT, NUDGE, SHIFT, SHIFT)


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
        scale = self.layout.dynamics.scale
        is_linear = isinstance(self.layout.dynamics, LotkaVolterra)
        by_species = (SCALE_COLUMN,) if is_linear else (SCALE_COLUMN, SCALE_ROW, SHIFT)
        schedule = schedule_of(tables, len(scale), by_species=by_species, is_linear=is_linear)
        table = walker.pack(*tables, np.column_stack([*self.abundance, scale]), schedule)

        lap, cubic = len(schedule), CUBE_COST * len(scale) ** 3
        fixed = READ_COST * len(tables.entries) + cubic * (1 if is_linear else NEWTON_STEPS)
        per_lap = MOVE_COST * lap * (1 if is_linear else SATURATING_MOVE) + cubic
        propose = proposals.lotka_volterra if is_linear else proposals.bimler_baker

        def move(length: int, fit: Callable, tests: float = 0, share: float = 0) -> Move:
            name = f"{length} {'stable ' * self.is_stability}web moves"
            cost = fixed + per_lap * length / lap + tests * cubic
            return Move(name, propose, fit, (length,), cost, share=share)

        if self.is_stability:
            fit = partial(_table_at, table, Level(abundance=0.0), {"abscissa": index})
            return [move(3 * lap, fit, 4, LONG_SHARE), move(8 * lap, fit, 9)]
        fit = partial(_table_at, table, Level(), {"abundance": index})
        until_met = partial(_until_met, fit, index)
        long = [move(lap, until_met, share=LONG_SHARE), move(4 * lap, until_met)]
        return [*(move(n, fit) for n in SHORT), *long]


@dataclass(frozen=True, eq=False)
class TrajectoryMoves:
    """The moves of one of a `Trajectory`'s constraints, which is named."""

    layout: Layout
    trajectory: Trajectory
    constraint: str

    def __call__(self, slices: Mapping[str, slice], index: int) -> list[Move]:
        trajectory, dynamics = self.trajectory, self.layout.dynamics
        # The constraints are declared in a row. If a run leaves one out, the moves do less good.
        indices = {
            "slow_start": {"first_rates": index},
            "slow": {"path": index - 2, "first_rates": index - 1, "rates": index},
            "bounded": {"path": index} if trajectory.rate is None else {},
        }[self.constraint]
        if not (indices and min(indices.values()) >= 0 and (tables := self.layout.tables(slices))):
            return []
        species, size = dynamics.network.species, len(dynamics.scale)
        schedule = schedule_of(tables, size, by_species=TRAJECTORY_LAP, is_linear=True)
        limits = *trajectory.abundance_bounds(species), *trajectory.rate_bounds(species)
        bounds = np.column_stack([np.zeros((size, 2)), dynamics.scale, *limits])
        table, lap = walker.pack(*tables, bounds, schedule), len(schedule)
        fixed, level = READ_COST * len(tables.entries), Level(abundance=0.0, abscissa=0.0)

        def move(name: str, length: int, level: Level, cost: float) -> Move:
            fit = partial(_table_at, table, level, indices)
            return Move(f"{length} {name}", proposals.trajectory, fit, (length,), fixed + cost)

        moves = []
        if self.constraint != "slow":
            lengths = [*SHORT, lap, 4 * lap]
            moves += [move("first moves", n, level, 2 * MOVE_COST * n) for n in lengths]
        if self.constraint != "slow_start":
            checks, duration = trajectory.checks, trajectory.duration
            level = level._replace(interval=duration / (checks - 1), checks=checks)
            for n, is_anchored in RUNS:
                cost = 2 * MOVE_COST * lap + CHECK_COST * size * checks * (1 + max(lap // n, 1))
                name = "anchored moves at a time" if is_anchored else "moves at a time"
                moves.append(move(name, n, level._replace(is_anchored=is_anchored), cost))
        return moves


def _table_at(
    table: np.ndarray, level: Level, indices: dict[str, int], stage: TrainingSet
) -> np.ndarray | None:
    """Return the table behind a level, which takes the stage's thresholds at these places.

    A block sits out while the constraints that it would test are yet to be annealed.
    """
    thresholds = {name: stage.level.thresholds[index] for name, index in indices.items()}
    level = level._replace(**thresholds)
    if thresholds.get("abscissa") == np.inf or (
        level.checks and level.path == level.rates == np.inf
    ):
        return None
    return np.concatenate([level, table])


def _until_met(fit: Callable, index: int, stage: TrainingSet) -> np.ndarray | None:
    """Sit out once the constraint is met, if a later one can bring blocks that know more."""
    own, *later = stage.level.thresholds[index:]
    return fit(stage) if own or np.isinf(later).all() else None
