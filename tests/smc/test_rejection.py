"""Screened rejection, on cheap models that are passed off as expensive and slow to mix."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import special

import pymc_nonempirical as pne
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.smc.settings import Context, Settings
from pymc_nonempirical.smc.stage import stage
from pymc_nonempirical.smc.state import Phase, State
from tests.smc.invariance import runner

RADII = np.array([0.3, 0.2])


def two_balls(x):
    """Balls of unequal volume, at opposite corners of the cube."""
    gaps = [((x - centre) ** 2).sum() / r**2 for centre, r in zip((0.3, 0.8), RADII, strict=True)]
    return pm.math.minimum(*gaps) <= 1


def stripes(x):
    """Too fine for a network to learn."""
    return (1e4 * x.sum()) % 1 <= 0.002


def run_chain(statement, time, seed):
    """Return the states of a chain that believes its moves to be this slow."""
    with pm.Model() as model:
        pne.Constraint("inside", statement(pm.Uniform("x", shape=6)))
    compiled = CompiledModel(model, var_names=[])
    target, rng = replace(compiled.target, cost=1e4), np.random.default_rng(seed)

    states = [State.initial(target)]
    while (state := states[-1]).phase != Phase.DONE:
        if state.phase != Phase.START and not state.tuning.screening_failed:
            state = replace(state, tuning=replace(state.tuning, autocorrelation_time=time))
        states.append(stage(Context(target, Settings(draws=3000), rng, runner(compiled)), state))
    return states


def test_weights_undo_the_screen(seed):
    *_, before, last = run_chain(two_balls, 100, seed)
    volumes = np.pi**3 / 6 * RADII**6
    assert not before.level.is_final
    assert np.sqrt(last.evidence.variance) < 0.025
    assert last.history.last.log_z == pytest.approx(
        np.log(volumes.sum()), abs=4 * np.sqrt(last.evidence.variance)
    )
    assert last.history.last.evaluations < 0.1 * 3000 / volumes.sum()

    x = special.expit(last.particles["position"])
    small = x.mean(axis=1) > 0.6
    assert small.mean() == pytest.approx(volumes[1] / volumes.sum(), abs=4 * 0.27 / 1500**0.5)
    # The screen is least sure near the surface, so wrong weights would show in this uniform.
    depth = (np.linalg.norm(x[~small] - 0.3, axis=1) / RADII[0]) ** 6
    assert depth.mean() == pytest.approx(0.5, abs=4 * 0.29 / 1500**0.5)


@pytest.mark.slow
def test_annealing_goes_on_where_nothing_can_be_learned(seed):
    last = run_chain(stripes, 40, seed)[-1]
    assert last.tuning.screening_failed
    assert last.history.last.log_z == pytest.approx(
        np.log(0.002), abs=4 * np.sqrt(last.evidence.variance)
    )
    assert special.expit(last.particles["position"]).mean() == pytest.approx(0.5, abs=0.02)
