"""Each block of moves, started from exact draws by rejection, leaves them exact."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logit

import pymc_nonempirical as pne
from pymc_nonempirical import ecosystem as eco
from pymc_nonempirical.ecosystem.moves import curves
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.smc.moves import TrainingSet
from tests.ecosystem import webs
from tests.smc.invariance import apply_move, same_distribution

slow = pytest.mark.slow
# A group of uncertain links, an unknown sign, a fixed entry, bounds, a constraint and data.
LINKS = [("cat", "cat", -1), ("rat", "cat", 1), ("cat", "rat", -1), ("rat", "rat", -1)]
LINKS += [("rat", "bird", "+/-"), ("bird", "rat", 1), ("bird", "bird", -1)]
NETWORK = eco.Network(LINKS).with_uncertain(["rat -> cat", "cat -> rat"], 0.7, together=True)
LOWER = np.array([0, -1, 0.5, -1, 0, -1, -0.5, 0, -1, -1])
UPPER = np.array([5, 2, 3, 0, 1, -0.2, -0.5, 1, 1, 0])
FREE = LOWER < UPPER
# While annealing, with the bounds met, and at the end.
THRESHOLDS = {"annealing": [1.0, 3.0, 0.3, 0], "within": [0, 0, 0.3, 0], "final": [0, 0, 0, 0]}
COUNT = 15_000


@pytest.fixture(scope="module")
def compiled():
    with eco.build_model(
        NETWORK,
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


def level_of(compiled, thresholds):
    return compiled.target.final_level()._replace(thresholds=np.array(thresholds, float))


def keeps_the_distribution(compiled, move, thresholds, seed, draw=exact, steps=8):
    rng = np.random.default_rng(seed)
    starts = draw(thresholds, COUNT, rng)
    training = TrainingSet(starts[:500], 500, level_of(compiled, thresholds))
    moved, accepted = apply_move(compiled, move, training, starts, steps, rng)
    assert accepted > steps / 6 * len(moved)
    assert (moved != starts).mean() > 0.3
    return same_distribution(moved, draw(thresholds, COUNT, rng))


def by_rejection(compiled):
    """Return a source of prior draws that the model's own evaluator admits."""

    def draw(thresholds, count, rng):
        found = []
        while sum(map(len, found)) < count:
            particles = compiled.ungated(compiled.draw(50_000, rng))
            found.append(particles["position"][(particles["discrepancies"] <= thresholds).all(1)])
        return np.concatenate(found)[:count]

    return draw


@pytest.mark.parametrize(
    ("place", "level"),
    [
        (0, "annealing"),
        (3, "annealing"),
        (8, "annealing"),
        (1, "final"),
        (10, "within"),
        (10, "final"),
    ],
)
def test_a_block_keeps_the_distribution(compiled, place, level, seed):
    assert keeps_the_distribution(compiled, compiled.target.moves[place], THRESHOLDS[level], seed)


def test_a_block_is_exact_where_it_knows_only_part_of_the_level(compiled, seed):
    move = compiled.target.moves[3]
    stricter = lambda training: np.append(0.0, move.fit(training)[1:])
    assert keeps_the_distribution(
        compiled, replace(move, fit=stricter), THRESHOLDS["annealing"], seed
    )


SHAPED = {
    "growth_rate": pm.TruncatedNormal.dist([1, 2, 3], 2, upper=4),
    "interaction": pm.Normal.dist(0.2, 0.5),
}
HEAVY = {"growth_rate": pm.LogNormal.dist(0, 1), "interaction": pm.Gamma.dist(0.7, 2)}
PACED = eco.Trajectory(2, (0.5, 4), (-3, 3), checks=5)
FREE_PACED = eco.Trajectory(2, (0.5, 6), initial=pm.LogNormal.dist(0.5, 0.5), checks=5)
# The options, then each move to test with the thresholds to test it at.
KINDS = {
    "folded priors": (SHAPED, {3: [1, np.inf], 5: [0, 0]}),
    "skewed priors": (HEAVY, {1: [1, np.inf], 5: [0, 0]}),
    "saturating": ({"dynamics": "bimler-baker"}, {3: [1, np.inf], 1: [0, 0], 5: [0, 0]}),
    "saturating, shaped": ({"dynamics": "bimler-baker"} | SHAPED, {5: [0, 0]}),
    "paced": (
        {"trajectory": PACED},
        {3: [np.inf, 0.5, np.inf], 5: [1, 0.5, 2], 6: [1, 0.5, 2], 7: [0.1, 0, 0]},
    ),
    "unpaced": ({"trajectory": FREE_PACED} | HEAVY, {-2: [0]}),
}


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_the_blocks_of_other_models(kind, seed):
    options, cases = KINDS[kind]
    compiled = CompiledModel(eco.build_model(NETWORK, abundance_scale=1, **options), var_names=[])
    for place, thresholds in cases.items():
        move, draw = compiled.target.moves[place], by_rejection(compiled)
        assert keeps_the_distribution(compiled, move, thresholds, seed, draw, 20), move.name


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (pm.LogNormal.dist(0, [0.1, 2]), stats.lognorm([0.1, 2])),
        (pm.Normal.dist([1000, 0], 0.01), stats.norm([1000, 0], 0.01)),
        (pm.Beta.dist([0.6, 5], 2), stats.beta([0.6, 5], 2)),
        (pm.StudentT.dist(4, shape=2), stats.t([4, 4])),
    ],
)
def test_a_prior_is_tabulated(ours, theirs):
    with pm.Model() as model:
        variable = model.register_rv(ours, "x")
    found = curves.tabulate(variable, model.rvs_to_transforms[variable])
    np.testing.assert_allclose([found.lower, found.upper], theirs.support())
    for k, choice in enumerate(found.choice):
        values, shares, _ = found.tables[choice].T
        np.testing.assert_allclose(theirs.cdf(values[:, None])[:, k], shares, atol=1e-3)


def test_the_moves_step_aside_where_they_do_not_apply():
    factory = lambda **options: (
        eco.build_model(webs.small_web(), **options)["feasible"].owner.op.moves
    )
    slices = {"growth_rate": slice(0, 4), "interaction": slice(4, 18)}
    assert factory()(slices, 0)
    assert not factory()({"interaction": slice(0, 14)}, 0)
    assert not factory(growth_rate=pm.Poisson.dist(3))(slices, 0)
    assert not factory(growth_rate=pm.Censored.dist(pm.Normal.dist(), 0, 5))(slices, 0)
