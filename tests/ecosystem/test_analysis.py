"""Press responses, sloppiness and the figure of a network."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from pymc_nonempirical import ecosystem as eco
from pymc_nonempirical.ecosystem.building.structure import can_respond
from pymc_nonempirical.plots.webs import trophic_levels
from tests.ecosystem import webs


def test_press_responses_match_a_small_press(small):
    model, idata = small
    growth = webs.flat(idata, "growth_rate")
    matrices = model.ecosystem.network.matrix(webs.flat(idata, "interaction"))
    moved = webs.root(growth - [0, 0.01, 0, 0], matrices) - webs.root(growth, matrices)
    table = eco.press_responses(idata, "rat", direction=-1, model=model)
    np.testing.assert_allclose(table["rises"], (moved > 0).mean(axis=0))
    np.testing.assert_allclose(eco.press_responses(idata, model=model)["rat"], table["falls"])


@given(st.integers(0, 10**6))
def test_exact_zeros_of_an_inverse(entropy):
    rng = np.random.default_rng(entropy)
    pattern = (rng.random((6, 6)) < 0.15) | rng.permutation(np.eye(6, dtype=bool))
    inverses = np.linalg.inv(pattern * rng.uniform(1, 2, (9, 6, 6)))
    assert np.array_equal(can_respond(pattern), np.median(abs(inverses), axis=0) > 1e-9)


def test_a_response_with_no_path_cannot_be_observed():
    with eco.build_model(eco.Network("grass -> rabbit", self_limitation=True)):
        eco.observe_press("grass", rises="rabbit")
        with pytest.raises(ValueError, match="'grass' cannot respond"):
            eco.observe_press("rabbit", falls="grass")


def test_sloppiness_finds_a_planted_combination(seed):
    rng = np.random.default_rng(seed)
    model = eco.build_model(network := webs.small_web(), growth_rate={"cat": (1, 2)})
    growth, links = rng.uniform([1, 0, 0, 0], [2, 5, 5, 5], (100_000, 4)), rng.random((100_000, 14))

    def analysed(kept):
        values = {"growth_rate": ("species", growth), "interaction": ("link", links * network.sign)}
        variables = {k: (("chain", "draw", dim), v[None, kept]) for k, (dim, v) in values.items()}
        posterior = xr.Dataset(variables, {k: list(v) for k, v in model.coords.items()})
        return eco.sloppiness(xr.DataTree.from_dict({"posterior": posterior}), model=model)

    free = analysed(slice(2000))
    assert free.stiffness[0] == pytest.approx(free.noise, rel=0.15)
    planted = analysed(abs(np.log(growth[:, 0] / links[:, 1] ** 0.5) - 0.7) < 0.02)
    assert planted.combination() == "r[cat] * A[rat -> cat]^-0.50"
    assert planted.stiffness[0] > 100


def test_the_figure_has_an_arrow_for_each_meal_and_plain_names():
    network = eco.Network("$x^$ *--> b\nb -<> c", self_limitation=True)
    figure = network.plot()
    figure.canvas.draw()
    assert len(figure.axes[0].patches) == 2
    heights = {text.get_text(): text.get_position()[1] for text in figure.axes[0].texts}
    assert heights[r"\$x^\$"] < heights["b"]


def test_trophic_levels():
    chain = eco.Network("grass *-> vole\nvole *-> owl\nmoss -> snail\nowl -* wren\nowl <-> ivy")
    assert trophic_levels(chain.matrix(chain.sign)) == pytest.approx([1, 2, 3, 1, 2, 2, 1])
