from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_nonempirical as pne
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.smc import densities
from pymc_nonempirical.smc.attempt import Region, fitted_parts, mixed_reference
from pymc_nonempirical.smc.evaluation import ACCEPTED, EVALUATED
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.moves import Move, TrainingSet, log_density
from pymc_nonempirical.smc.moves.generic import RANDOM_WALK, moves_for
from pymc_nonempirical.smc.reference import log_references, reference_draws
from pymc_nonempirical.smc.target import Target
from tests.smc.invariance import apply_move, same_distribution, walk

LEVEL = Level(0.5, np.array([0.3]))
BOUNDED = (True, True, False, True)
TARGET = Target(4, (), True, bounded=BOUNDED)
PROPOSALS = [
    replace(move, scales=(scale,))
    for move in [*moves_for(TARGET), RANDOM_WALK]
    for scale in move.scales
]


@pytest.fixture(scope="module")
def compiled():
    with pm.Model() as model:
        x = pm.Normal("x", shape=4)
        pne.Constraint("curved", x[0] + x[1] ** 2 >= 0.8)
        pm.Normal("y", x[2] - x[3], 0.5, observed=1.0)
    return CompiledModel(model, var_names=[])


def exact(count, rng):
    x = rng.normal(size=(8 * count, 4))
    weight = np.exp(-0.5 * 0.5 * ((x[:, 2] - x[:, 3] - 1) / 0.5) ** 2)
    return x[(x[:, 0] + x[:, 1] ** 2 >= 0.5) & (rng.random(len(x)) < weight)][:count]


def badly_fitted(rng):
    points = exact(1000, rng) @ np.triu(np.full((4, 4), 0.6)) + [0.5, -0.3, 0, 0.4]
    points[:, 3] += 0.3 * points[:, 0] ** 2
    training = TrainingSet(points, 1000, LEVEL, bounded=BOUNDED)
    region = Region(TrainingSet(points[:100] / 2, 100, LEVEL).density("plain", mixture=False), 0.0)
    return replace(
        training, reference=mixed_reference(fitted_parts(TARGET, training), [region], 0.0)
    )


@pytest.mark.parametrize("move", PROPOSALS, ids=lambda move: f"{move.name} {move.scales[0]}")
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
    move = Move("wrong", forgets_its_ratio, lambda training: np.empty(0))
    moved, _ = apply_move(compiled, move, badly_fitted(rng), exact(10_000, rng), 20, rng)
    assert not same_distribution(moved, exact(10_000, rng))


def better_of_two(here, there, scale, table, rng, evaluator):
    """Multiple-try Metropolis (Liu et al. 2000) in one coordinate, which weighs its own tries."""
    j, heights, tries = int(rng.random() * len(here)), np.empty(4), np.empty(2)
    for i in range(2):
        there[j] = tries[i] = here[j] + scale * rng.standard_normal()
        heights[i] = np.exp(log_density(evaluator, there, rng))
    picked = int(rng.random() * (heights[0] + heights[1]) > heights[0])
    there[j] = tries[picked] + scale * rng.standard_normal()
    heights[2] = np.exp(log_density(evaluator, there, rng))
    heights[3] = np.exp(log_density(evaluator, here, rng))
    there[j] = tries[picked]
    return np.log(heights[:2].sum() / heights[2:].sum() * heights[3] / heights[picked])


def test_a_move_may_call_the_evaluator_and_is_charged_for_it(compiled, seed):
    rng = np.random.default_rng(seed)
    move = Move("two tries", better_of_two, lambda training: np.empty(0), evaluations=4)
    outcome = walk(compiled, move, badly_fitted(rng), exact(10_000, rng), 20, rng)
    assert outcome.count(ACCEPTED) > 50_000
    assert 4 * 200_000 < outcome.count(EVALUATED) <= 5 * 200_000
    assert same_distribution(outcome.results["position"][:, 0], exact(10_000, rng))


@pytest.mark.parametrize("space", ["plain", "copula", "natural"])
def test_a_fitted_density_is_that_of_its_draws(space, seed):
    rng = np.random.default_rng(seed)
    training = badly_fitted(rng)
    table = training.density(space, mixture=True)
    points = densities.draw_from(table, 100_000, 4, rng)
    narrow = stats.multivariate_normal(training.points.mean(axis=0), np.cov(training.points.T) / 4)
    weights = np.exp(narrow.logpdf(points) - densities.log_density(table, points))
    weights[np.isnan(weights)] = 0
    assert table[0] > 1
    assert weights.mean() == pytest.approx(1, abs=4 * weights.std() / len(weights) ** 0.5)
    assert weights.std() < 10


def test_a_reference_is_the_density_of_its_draws(seed):
    rng = np.random.default_rng(seed)
    training = badly_fitted(rng)
    points = reference_draws(training.reference, 100_000, 4, rng)
    narrow = stats.multivariate_normal(training.points.mean(axis=0), np.cov(training.points.T) / 4)
    weights = np.nan_to_num(
        np.exp(narrow.logpdf(points) - log_references(training.reference, points))
    )
    assert weights.mean() == pytest.approx(1, abs=4 * weights.std() / len(weights) ** 0.5)
    assert weights.std() < 10


@pytest.mark.parametrize("scale", [0, 1])
def test_switching_keeps_the_distribution(scale, seed):
    rng = np.random.default_rng(seed)
    with pm.Model() as model:
        x = pm.Normal("x", shape=3)
        pne.Constraint("either", (x[0] > 1) | (x[0] + x[1] > 2) | (x[2] ** 2 > 3))
    compiled = CompiledModel(model, var_names=[])
    gaps = lambda x: np.column_stack([1 - x[:, 0], 2 - x[:, 0] - x[:, 1], 3 - x[:, 2] ** 2])
    draw = lambda: (x := rng.normal(size=(50_000, 3)))[gaps(x).min(axis=1) < 0][:10_000]
    points, level = draw()[:1000], compiled.target.final_level()
    training = TrainingSet(1.2 * points + 0.2, 1000, level, gaps=gaps(points))
    move = replace(moves_for(compiled.target)[-1], scales=(scale,))
    moved, accepted = apply_move(compiled, move, training, draw(), 20, rng)
    assert move.name == "switch branch" and accepted > len(moved)
    assert same_distribution(moved, draw())
