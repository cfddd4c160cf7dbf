"""Levels of an emulated model, evenly spaced from the prior to some horizon."""

import numpy as np

from pymc_nonempirical.emulation.pool import Pool
from pymc_nonempirical.smc import schedule
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.resampling import resample

# Each level keeps this share of the last one's effective size, as judged by this many particles.
KEEP, JUDGES, MOST_LEVELS = 0.5, 1000, 60
# Between the last two levels come these shares of the softer one's thresholds and heat.
FINE_STEPS = (0.3, 0.08)


def ladder(
    pool: Pool, widest: Level, horizon: Level, leeway: np.ndarray, rng: np.random.Generator
) -> list[Level]:
    """Return the levels from the sharpest to the softest. They end where the pool does."""
    levels = [widest]
    while not levels[-1].reaches(horizon) and len(levels) < MOST_LEVELS:
        judges = pool.particles[resample(pool.weights_at(levels[-1]), JUDGES, rng)]
        level = schedule.next_level(judges, levels[-1], KEEP)
        temperature, thresholds = schedule.in_step(level, levels[-1], leeway)[:2]
        level = Level(
            min(temperature, horizon.temperature), np.maximum(thresholds, horizon.thresholds)
        )
        if not pool.weights_at(level := horizon if levels[-1].reaches(level) else level).any():
            break
        levels.append(level)
    if len(levels) > 1 and levels[-1].is_final:
        levels[-1:-1] = [_between(pool, levels[-2], share) for share in FINE_STEPS]
        levels[-1:-1] = _without_each(levels[-1], leeway)
    return levels[::-1]


def _without_each(level: Level, leeway: np.ndarray) -> list[Level]:
    """Drop one constraint at a time, since an emulator may be blind to slivers where it holds."""
    emulated = np.flatnonzero(leeway)
    return [
        level._replace(thresholds=np.where(np.arange(len(leeway)) == k, np.inf, 0))
        for k in (emulated if len(emulated) > 1 else ())
    ]


def _between(pool: Pool, level: Level, share: float) -> Level:
    discrepancies = pool.particles["discrepancies"]
    is_near = (discrepancies <= level.thresholds) & np.isfinite(discrepancies)
    thresholds = np.max(discrepancies, axis=0, where=is_near, initial=0)
    return Level(1 - share * (1 - level.temperature), share * thresholds)
