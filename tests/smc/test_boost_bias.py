"""Boosts that are fitted on the particles which they weigh leave the mean weight too low."""

import numpy as np
import pytest

from pymc_nonempirical.smc.boost_bias import boost_bias
from pymc_nonempirical.smc.level import Branching, Level
from pymc_nonempirical.smc.particles import particle_type
from pymc_nonempirical.smc.state import Population


def test_the_correction_matches_the_bias_over_many_samples(seed):
    rng, count, choices, mass, odds = np.random.default_rng(seed), 1000, 10, 0.05, 0.08
    starts, errors, corrections = 2 * np.arange(choices), [], []
    before = Level(0.0, np.empty(0), branching=Branching(*np.zeros((2, 2 * choices)), starts))
    for _ in range(2000):
        is_rare = rng.random((count, choices)) < mass
        walks = np.zeros((count, 1), particle_type(1, 0, 2 * choices, 0))
        walks["gaps"][:, 0, 0::2], walks["gaps"][:, 0, 1::2] = ~is_rare, is_rare
        boosts = np.zeros(2 * choices)
        # A rare branch's boost gives it fixed odds among the particles, as at its floor.
        boosts[0::2] = np.log(odds * (~is_rare).sum(axis=0) / is_rare.sum(axis=0))
        level = Level(1.0, np.empty(0), branching=before.branching._replace(log_boosts=boosts))
        log_weights = level.log_boost(walks[:, 0])
        exact = np.log1p(mass * np.expm1(boosts[0::2])).sum()
        errors.append(np.log(np.exp(log_weights).mean()) - exact)
        corrections.append(boost_bias(Population.unrelated(walks, before), log_weights, level))
    assert np.mean(corrections) == pytest.approx(-np.mean(errors), rel=0.25)
