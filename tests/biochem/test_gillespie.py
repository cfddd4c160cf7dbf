import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_nonempirical as pne
from pymc_nonempirical import biochem

RUNS = 4000
IMMIGRATION = "=> X; birth; X => ; X; X = 0; birth = 6"


def draw(tensor, seed, draws=1):
    return pm.draw(tensor, draws, random_seed=seed, mode="FAST_COMPILE")


def assert_follows(counts, distribution):
    """Compare frequencies by a chi-squared test, with the rare counts pooled."""
    edges = np.r_[-1, np.arange(*distribution.ppf([0.01, 0.99])), np.inf]
    observed = np.histogram(counts, edges + 0.5)[0]
    assert stats.chisquare(observed, len(counts) * np.diff(distribution.cdf(edges))).pvalue > 1e-4


def test_immigration_and_death_are_poisson_for_each_rate_of_a_batch(seed):
    paths = biochem.read_model(IMMIGRATION).simulate([0, 0.5, 3], {"birth": [6, 20]}, size=RUNS)
    counts = draw(paths["X"], seed)
    assert counts.shape == (RUNS, 2, 3)
    assert not counts[..., 0].any()
    assert_follows(counts[:, 0, 1], stats.poisson(6 * -np.expm1(-0.5)))
    assert_follows(counts[:, 1, 2], stats.poisson(20 * -np.expm1(-3)))


def test_a_population_that_mostly_dies_out_follows_kendalls_distribution(seed):
    model = biochem.read_model("X => 2 X; X; X => ; 1.1 * X; X = 100")
    counts, shrunk = draw(model.simulate(50.0, size=RUNS)["X"], seed), np.exp(-0.1 * 50)
    # Each founder's line survives with some chance, and then has a geometric size.
    ratio = (1 - shrunk) / (1.1 - shrunk)
    lines, sizes = np.arange(1, 30)[:, None], np.arange(1000)
    chances = stats.binom.pmf(lines, 100, 1 - 1.1 * ratio) * stats.nbinom.pmf(
        sizes - lines, lines, 1 - ratio
    )
    chances = chances.sum(axis=0)
    chances[0] = 1 - chances.sum()
    assert_follows(counts, stats.rv_discrete(values=(sizes, chances)))


def test_concentrations_are_counts_over_the_volume(seed):
    model = biochem.read_model("compartment c = 4; species A in c = 10, B in c; A => 2 B; c * A")
    paths = model.simulate(1.0, size=RUNS)
    left, made = draw([paths["A"], paths["B"]], seed)
    assert (2 * left + made == 20).all()
    assert_follows(4 * left, stats.binom(40, np.exp(-1)))


def test_events_follow_time_and_the_counts(seed):
    text = "=> X; k; X = 0; k = 0; at time >= 1.5: k = 10; n = 0; at X >= 2: X = 0, n = n + 1"
    paths = biochem.read_model(text).simulate([1.5, 2.5], size=RUNS)
    assert draw(paths["k"], seed).min() == 10
    assert_follows(draw(paths["X"] + 2 * paths["n"], seed)[:, 1], stats.poisson(10))


def test_a_seed_repeats_its_draws_and_draws_differ(seed):
    path = biochem.read_model(IMMIGRATION).simulate(np.arange(20))["X"]
    first, second = draw(path, seed, 2)
    assert first.shape == (20,)
    assert (first != second).any()
    assert (draw(path, seed, 2)[1] == second).all()


@pytest.mark.parametrize("birth", [-1, np.nan, 1e9])
def test_a_failed_run_is_nan(birth, seed):
    path = biochem.read_model(IMMIGRATION).simulate([0, 1], {"birth": birth}, max_steps=1000)
    assert np.isnan(draw(path["X"], seed)).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A -> B; c * (2 * A - B); A = 5; c = 1", "reversible"),
        ("A => ; A * time; A = 5", "depends on time"),
        ("A' = 1; A = 5", "rate rule"),
        ("A => ; A; A = 0.002", "numbers of molecules"),
        ("A => ; A; A = 5; at sin(time) > 0: A = 1", "not linear in time"),
    ],
)
def test_what_is_no_jump_process_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        biochem.read_model(text).simulate(1)


@pytest.mark.slow
def test_a_constraint_on_a_simulation_gives_the_exact_posterior(seed):
    with pm.Model():
        birth = pm.Exponential("birth", 1)
        count = biochem.read_model("=> X; birth").simulate(1.0, {"birth": birth})["X"]
        pne.Constraint("many", count >= 7)
        options = {"chains": 4, "random_seed": seed, "progressbar": False}
        idata, again = (pne.sample(1000, cores=cores, **options) for cores in (1, 2))
    assert idata["posterior"].equals(again["posterior"])
    # The count is geometric, and given n of them the rate is Gamma(n + 1, 2).
    found = pne.evidence(idata)
    assert found.log_z == pytest.approx(-7 * np.log(2), abs=min(4 * found.se, 0.5))
    assert idata["posterior"]["birth"].mean() == pytest.approx(4.5, abs=0.25)
