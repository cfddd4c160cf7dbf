from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_nonempirical as pne
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.smc import densities
from pymc_nonempirical.smc.moves import RANDOM_WALK, Guide, Move, moves_for
from pymc_nonempirical.smc.native import reseed, reseedable_generator
from pymc_nonempirical.smc.target import Level, Target
from tests.smc.invariance import apply_move, same_distribution

LEVEL = Level(0.5, np.array([0.3]))
BOUNDED = (True, True, False, True)
ARMS = [
    replace(move, scales=(scale,))
    for move in [*moves_for(Target(4, (), True, bounded=BOUNDED)), RANDOM_WALK]
    for scale in move.scales
]


@pytest.fixture(scope="module")
def compiled():
    with pm.Model() as model:
        x = pm.Normal("x", shape=4)
        pne.Constraint("curved", x[0] + x[1] ** 2 >= 0.8)
        pm.Normal("y", x[2] - x[3], 0.5, observed=1.0)
    return CompiledModel(model, lambda graphs: {}, record_constraints=False)


def exact(count, rng):
    x = rng.normal(size=(8 * count, 4))
    weight = np.exp(-0.5 * 0.5 * ((x[:, 2] - x[:, 3] - 1) / 0.5) ** 2)
    return x[(x[:, 0] + x[:, 1] ** 2 >= 0.5) & (rng.random(len(x)) < weight)][:count]


def badly_fitted(rng):
    points = exact(1000, rng) @ np.triu(np.full((4, 4), 0.6)) + [0.5, -0.3, 0, 0.4]
    return Guide(points, 1000, LEVEL, bounded=BOUNDED)


@pytest.mark.parametrize("move", ARMS, ids=lambda move: f"{move.name} {move.scales[0]}")
def test_a_move_keeps_the_distribution(compiled, move, seed):
    rng = np.random.default_rng(seed)
    moved, accepted = apply_move(compiled, move, badly_fitted(rng), exact(10_000, rng), 20, rng)
    assert accepted > len(moved) / 2
    assert same_distribution(moved, exact(10_000, rng))


def forgets_its_ratio(here, there, scale, table, rng):
    there[0] = 0.9 * here[0] + 0.4 * rng.standard_normal()
    return 0.0


def test_a_wrong_move_is_caught(compiled, seed):
    rng = np.random.default_rng(seed)
    move = Move("wrong", forgets_its_ratio, lambda guide: np.empty(0))
    moved, _ = apply_move(compiled, move, badly_fitted(rng), exact(10_000, rng), 20, rng)
    assert not same_distribution(moved, exact(10_000, rng))


@pytest.mark.parametrize("space", ["plain", "copula", "natural"])
def test_a_fitted_density_is_that_of_its_draws(space, seed):
    rng = np.random.default_rng(seed)
    guide = badly_fitted(rng)
    table = guide.density(space, mixture=True)
    points = densities.draw_from(table, 100_000, 4, rng)
    narrow = stats.multivariate_normal(guide.points.mean(axis=0), np.cov(guide.points.T) / 4)
    weights = np.exp(narrow.logpdf(points) - densities.log_density(table, points))
    weights[np.isnan(weights)] = 0
    assert table[0] > 1
    assert weights.mean() == pytest.approx(1, abs=4 * weights.std() / len(weights) ** 0.5)
    assert weights.std() < 10


def test_reseeding_in_place_equals_setting_the_state():
    rng, state = reseedable_generator()
    rng.integers(10, dtype=np.uint32)
    words = np.array([1, 2, 3, 4], np.uint64)
    reseed(state, words)
    bits = np.random.SFC64()
    bits.state = bits.state | {"state": {"state": words}}
    draw = lambda generator: generator.integers(2**31, size=5, dtype=np.uint32).tolist()
    assert draw(rng) == draw(np.random.Generator(bits))
