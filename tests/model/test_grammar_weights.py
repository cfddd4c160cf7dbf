"""The weight that random models give to single points, against NumPy.

The graphs are rewritten but not compiled, so this covers a hundred structures in the time that
sampling takes for one.
"""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode, get_mode

from pymc_nonempirical.model.constraint import constraints_of
from pymc_nonempirical.model.graphs import Densities
from pymc_nonempirical.model.guards import Guards
from pymc_nonempirical.model.posterior import Posterior
from tests.grammar import Setting, Structure, World, numbers_for_slow_tests

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:No safe default")

POINTS = 150
# Far enough out, one side underflows before the other.
NEGLIGIBLE = -300
REWRITES = get_mode("NUMBA").including("local_check_parameter_to_ninf_switch")
INTERPRETED = Mode("py", REWRITES.excluding("fusion", "inplace", "numba").provided_optimizer)


class OfValues(Densities):
    """Graphs of the variables themselves, with no prior."""

    def free_value(self, rv, distribution):
        return self.inputs[rv].astype(rv.dtype)

    def log_prior(self, jacobian):
        return pt.constant(0.0)


def log_weights(model, draws):
    graphs = OfValues(model, {rv: draws[rv.name].shape[:-1] for rv in model.free_RVs})
    posterior = Posterior(graphs, constraints_of(model))
    results = [posterior.log_likelihood, *posterior.discrepancies.values()]
    inputs = [*posterior.parts, *graphs.data]
    # In Python an index that has failed raises, so it needs the guards that programs have.
    results = list(map(Guards(), results))
    function = pytensor.function(inputs, results, mode=INTERPRETED, on_unused_input="ignore")
    for point in range(POINTS):
        values = [draws[rv.name][..., point] for rv in model.free_RVs]
        weight, *gaps = function(*values, *graphs.data.values())
        yield weight if all(gap <= 0 for gap in gaps) else -np.inf


def check(number):
    structure, world = Structure(number), World(np.random.default_rng(number), POINTS)
    exact = structure.log_weights(world)
    setting = Setting(structure, {name: world[name] for name in structure.numbers})
    ours = list(log_weights(setting.model(), world))
    ours, exact = np.fmax([ours, exact], NEGLIGIBLE)
    assert ours == pytest.approx(exact, rel=1e-4, abs=1e-4), setting.source


@pytest.mark.parametrize("number", range(20))
def test_a_few_random_models(number):
    check(number)


@pytest.mark.slow
@pytest.mark.parametrize("number", numbers_for_slow_tests("0:2000"))
def test_many_random_models(number):
    check(number)
