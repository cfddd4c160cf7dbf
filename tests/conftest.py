import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# These compile the most models. `make test` leaves them to `make test-thorough`.
THOROUGH = {
    "biochem": "published",
    "cil": "terms",
    "ecosystem": "forecasting moves",
    "examples": "cil_examples",
    "model": "coordinates doubt failure grammar_weights priors recipes",
    "sampling": (
        "emulation errors executors fits flow grammar large long_runs provenance reports review "
        "steps"
    ),
    "smc": "hamiltonian",
    "tests": "docs",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.stem.removeprefix("test_") in THOROUGH.get(item.path.parent.name, "").split():
            item.add_marker(pytest.mark.thorough)


@pytest.fixture(scope="session")
def seed():
    """One seed for every test; set PNE_SEED to check that none depends on it."""
    return int(os.environ.get("PNE_SEED", "1"))


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party data beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("third-party data is not beside the checkout")
    return folder
