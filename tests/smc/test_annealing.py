"""The rules by which a stage rescues itself, each on a population made for it."""

from dataclasses import replace

import numpy as np
import pytest

from pymc_nonempirical.errors import CalibrationError
from pymc_nonempirical.smc import annealing
from pymc_nonempirical.smc.jobs import Job, walker_seeds
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.settings import Context, Settings
from pymc_nonempirical.smc.state import Phase, Population, State
from pymc_nonempirical.smc.target import Target

TARGET = Target(1, ("c",), True, tiers=(0,))
CONTEXT = Context(TARGET, Settings(100, particles=800), None, None)


def state_with(discrepancies, temperature=1.0):
    walks = np.zeros((len(discrepancies), 1), TARGET.particle)
    walks["discrepancies"][:, 0, 0] = discrepancies
    population = Population.unrelated(walks, Level(temperature, np.array([10.0])))
    return replace(State.initial(TARGET), phase=Phase.ANNEALING, population=population)


def test_an_island_that_has_fallen_behind_sets_the_pace():
    ahead, behind, steep = np.linspace(1, 2, 400), np.linspace(5, 6, 400), Level(1.0, np.array([2]))
    level = annealing.pace_by_slower_island(CONTEXT, state_with(np.r_[ahead, behind]), steep)
    assert (behind <= level.thresholds).mean() == pytest.approx(0.4, abs=0.01)
    assert annealing.pace_by_slower_island(CONTEXT, state_with(np.r_[ahead, ahead]), steep) is steep


def test_a_population_on_a_plateau_grows_while_that_is_affordable():
    expensive = CONTEXT._replace(target=replace(TARGET, cost=1e6))
    assert annealing.size_for_a_plateau(expensive, state_with(np.ones(3200))) == 12_800
    assert annealing.size_for_a_plateau(expensive, state_with(np.ones(12_800))) is None
    assert annealing.size_for_a_plateau(CONTEXT, state_with(np.ones(12_800))) == 51_200


def test_the_temperature_leads_once_where_the_thresholds_find_no_way():
    waiting = annealing.let_temperature_lead(CONTEXT, state_with(np.ones(800), temperature=0.5))
    assert waiting.tuning.thresholds_wait
    for hopeless in (waiting, state_with(np.ones(800))):
        with pytest.raises(CalibrationError, match="Could not meet"):
            annealing.let_temperature_lead(CONTEXT, hopeless)


def test_jobs_of_one_shape_differ_in_identity(seed):
    rng, level = np.random.default_rng(seed), TARGET.final_level()
    job = Job("evaluate", level, walker_seeds(rng, 3), TARGET.particle, np.zeros((3, 1)))
    others = [replace(job, starts=np.ones((3, 1))), replace(job, level=TARGET.prior_level())]
    assert replace(job).identity == job.identity not in [other.identity for other in others]
