"""Rescaling a family keeps the distribution, and carries standard scores along."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest

from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.smc.moves import TrainingSet
from pymc_nonempirical.smc.moves.rescaling import rescaling_move
from tests.smc.invariance import apply_move, same_distribution


def nested():
    means = pm.Normal("means", pm.Uniform("mu", -3, 3), pm.HalfNormal("between"), shape=3)
    pm.StudentT("x", 4, mu=means[[0, 0, 1, 2]], sigma=pm.Exponential("within", 1))


def several_kinds():
    scale = pm.HalfNormal("scale")
    pm.LogNormal("positive", 1, scale, shape=3)
    pm.ZeroSumNormal("balanced", scale, shape=4)
    pm.GaussianRandomWalk("walk", sigma=scale, init_dist=pm.Normal.dist(), steps=4)


def with_dims():
    pmd.Normal("x", pmd.Normal("mu"), pmd.HalfNormal("tau"), dims="site")


@pytest.mark.parametrize(("build", "families"), [(nested, 4), (several_kinds, 3), (with_dims, 2)])
def test_rescaling_keeps_the_prior(build, families, seed):
    with pm.Model(coords={"site": range(5)}) as model:
        build()
    compiled, rng = CompiledModel(model, var_names=[]), np.random.default_rng(seed)
    target = compiled.target
    assert len(target.families) == families
    training = TrainingSet(compiled.draw(1000, rng), 1000, target.final_level())
    move = rescaling_move(target.families, target.dimension)
    moved, accepted = apply_move(compiled, move, training, compiled.draw(5000, rng), 10, rng)
    assert accepted > 3 * len(moved)
    assert same_distribution(moved, compiled.draw(5000, rng))


def test_a_known_scale_needs_no_rescaling():
    with pm.Model() as model:
        pm.Normal("x", pm.Normal("mu"), 2, shape=5)
    assert CompiledModel(model).hierarchy is None
