import numpy as np
import pytest
from numpy.testing import assert_allclose

from examples import adaptation_extended, raf_inhibition, virtual_population

pytestmark = pytest.mark.slow


def test_quick_raf_covers_the_truth_and_matches_the_closed_form(tmp_path):
    draws = raf_inhibition.main(["--quick", "--output", str(tmp_path)]).posterior
    for name, truth in raf_inhibition.TRUTH.items():
        assert draws[name].min() < truth < draws[name].max()
    k3, k5 = (10 ** draws[name].values[..., None] for name in raf_inhibition.TRUTH)
    dose = raf_inhibition.DOSES
    # The total of RAF is quadratic in the free monomer.
    square, linear = 0.08 * (1 + k3 * dose * (1 + k5 * dose)), 1 + 20 * dose
    free = 100 / (linear + np.sqrt(linear**2 + 200 * square))
    assert_allclose(draws["activity"], 0.04 * free**2 * (1 + k3 * dose), rtol=1e-3)


def test_quick_population_matches_superposed_doses(tmp_path):
    draws = virtual_population.main(["--quick", "--output", str(tmp_path)]).posterior
    rate, clearance, volume = (
        draws[name].values[..., None, None] for name in virtual_population.MEDIANS
    )
    since = (virtual_population.HOURS[:, None] - np.arange(0, 120, 12)).clip(0)
    loss = clearance / volume
    each = 240 / volume * rate / (rate - loss) * (np.exp(-loss * since) - np.exp(-rate * since))
    assert_allclose(draws["twice a day"], each.sum(axis=-1), atol=1e-3)
    assert each.sum(axis=-1)[..., virtual_population.LAST_DAY].min() > 2 - 1e-3


def test_quick_adaptation_returns_to_rest(tmp_path):
    for idata in adaptation_extended.main(["--quick", "--output", str(tmp_path)]).values():
        late = idata.posterior["output"].values[..., adaptation_extended.END]
        assert np.abs(late.mean(axis=-1) - 1).max() < 0.031
    assert len(list(tmp_path.glob("*.png"))) == 3
