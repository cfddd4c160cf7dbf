import pytest

import pymc_nonempirical as pne
from pymc_nonempirical import ecosystem as eco
from tests.ecosystem import webs


@pytest.fixture(scope="session")
def small(seed):
    """The small web's default model, and its ensemble."""
    model = eco.build_model(webs.small_web())
    return model, pne.sample(2000, chains=2, model=model, random_seed=seed, progressbar=False)
