from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy.special import logit

import pymc_nonempirical as pne
from pymc_nonempirical import ecosystem as eco
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.moves import TrainingSet
from tests.ecosystem import webs
from tests.smc.invariance import apply_move, same_distribution

# A group of uncertain links, an unknown sign, a fixed entry, bounds, a constraint and data.
LINKS = [("cat", "cat", -1), ("rat", "cat", 1), ("cat", "rat", -1), ("rat", "rat", -1)]
LINKS += [("rat", "bird", "+/-"), ("bird", "rat", 1), ("bird", "bird", -1)]
LOWER = np.array([0, -1, 0.5, -1, 0, -1, -0.5, 0, -1, -1])
UPPER = np.array([5, 2, 3, 0, 1, -0.2, -0.5, 1, 1, 0])
FREE = LOWER < UPPER
THRESHOLDS = {"annealing": [1.0, 3.0, 0.3, 0], "final": [0, 0, 0, 0]}


@pytest.fixture(scope="module")
def compiled():
    network = eco.Network(LINKS).with_uncertain(["rat -> cat", "cat -> rat"], 0.7, together=True)
    with eco.build_model(
        network,
        growth_rate=(LOWER[:3], UPPER[:3]),
        interaction={"cat -> rat": (0.2, 1), "rat -> rat": (0.5, 0.5)},
        abundance={"bird": (1, 20)},
        abundance_scale=1,
    ) as model:
        pne.Constraint("few_cats", model["equilibrium"][0] < 10)
        pm.Normal("survey", model["growth_rate"][0], 2, observed=1.0)
    return CompiledModel(model, var_names=[])


def exact(thresholds, count, rng):
    """Positions by rejection."""
    shares, present = rng.random((20 * count, 10)), rng.random(20 * count) < 0.7
    values = LOWER + shares * (UPPER - LOWER)
    matrices = np.zeros((len(values), 3, 3))
    matrices[:, [0, 0, 1, 1, 1, 2, 2], [0, 1, 0, 1, 2, 1, 2]] = values[:, 3:]
    matrices[:, [0, 1], [1, 0]] *= present[:, None]
    state = webs.root(values[:, :3], matrices)
    outside = lambda low, high: (np.maximum(low - state, 0) + np.maximum(state - high, 0)).sum(1)
    kept = outside(0, np.inf) <= thresholds[0]
    kept &= outside([0, 0, 1], [np.inf, np.inf, 20]) <= thresholds[1]
    kept &= (state[:, 0] < 10) & (rng.random(len(kept)) < np.exp(-((values[:, 0] - 1) ** 2) / 8))
    kept[kept] = webs.is_stable(state[kept, :, None] * matrices[kept] - thresholds[2] * np.eye(3))
    switch = present + rng.uniform(-0.5, 0.5, len(present))
    return np.column_stack([logit(shares[:, FREE]), switch])[kept][:count]


def keeps_the_distribution(compiled, move, thresholds, seed):
    rng = np.random.default_rng(seed)
    starts = exact(thresholds, 15_000, rng)
    training = TrainingSet(starts[:500], 500, Level(1.0, np.array(thresholds, float)))
    moved, accepted = apply_move(compiled, move, training, starts, 12, rng)
    assert accepted > 2 * len(moved)
    return same_distribution(moved, exact(thresholds, 15_000, rng))


@pytest.mark.parametrize("level", THRESHOLDS)
@pytest.mark.parametrize("place", [0, 2, 6], ids=["short", "long", "long within bounds"])
def test_a_block_keeps_the_distribution(compiled, place, level, seed):
    move = compiled.target.moves[place]
    assert keeps_the_distribution(compiled, move, THRESHOLDS[level], seed)


def test_a_block_is_exact_where_it_knows_only_part_of_the_level(compiled, seed):
    move = compiled.target.moves[2]
    stricter = lambda training: np.append(0.0, move.fit(training)[1:])
    assert keeps_the_distribution(
        compiled, replace(move, fit=stricter), THRESHOLDS["annealing"], seed
    )


def test_the_moves_step_aside_when_a_parameter_is_replaced():
    factory = eco.build_model(webs.small_web())["feasible"].owner.op.moves
    assert factory({"growth_rate": slice(0, 4), "interaction": slice(4, 18)}, 0)
    assert not factory({"interaction": slice(0, 14)}, 0)
