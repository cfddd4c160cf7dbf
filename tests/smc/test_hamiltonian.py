"""Trajectories keep the distribution in corners and at curved walls, with a poor metric."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest

import pymc_nonempirical as pne
from pymc_nonempirical.model import gradients
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.moves import TrainingSet
from pymc_nonempirical.smc.moves.hamiltonian import hamiltonian_move
from tests.smc.invariance import apply_move, same_distribution

# The gaps of each kind of wall, for a tensor and for rows of draws alike.
GAPS = {
    "corner": lambda x: [x[..., :2] - x[..., 1:], 0.2 - x[..., :1]],
    "curved": lambda x: [x[..., :2] ** 2 + x[..., 1:] ** 2 - 3, 0.3 - x[..., :1] * x[..., 2:]],
}


@pytest.mark.parametrize("correlated", [0, 0.8])
@pytest.mark.parametrize("threshold", [0, 0.3])
@pytest.mark.parametrize("walls", GAPS)
def test_a_trajectory_keeps_the_distribution(walls, threshold, correlated, seed, monkeypatch):
    monkeypatch.setattr(gradients, "LARGE", 1)
    with pm.Model() as model:
        x = pm.Normal("x", shape=3)
        first, second = GAPS[walls](x)
        pne.Constraint("inside", (first <= 0).all() & (second <= 0).all())
        pm.Normal("y", x[2], observed=1.0)
    compiled, rng = (
        CompiledModel(model, var_names=[], hamiltonian=True),
        np.random.default_rng(seed),
    )
    assert (compiled.target.walls.matrix is None) == (walls == "curved")

    def exact(count):
        x = rng.normal(size=(100 * count, 3))
        is_inside = np.hstack(GAPS[walls](x)).clip(0).sum(axis=1) <= threshold
        return x[is_inside & (rng.random(len(x)) < np.exp(-((x[:, 2] - 1) ** 2) / 4))][:count]

    points = rng.normal(size=(1000, 3)) @ (np.diag([0.3, 1, 0.6]) + np.eye(3, k=1) * correlated)
    training = TrainingSet(points, 1000, Level(0.5, np.array([float(threshold)])))
    move = replace(hamiltonian_move(compiled.target), scales=(0.4,))
    moved, accepted = apply_move(compiled, move, training, exact(5000), 5, rng)
    assert accepted > 2 * len(moved)
    assert same_distribution(moved, exact(5000))
