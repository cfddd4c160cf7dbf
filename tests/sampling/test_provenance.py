"""Nothing is mixed with another model's results."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pymc as pm
import pytest

import pymc_nonempirical as pne
from pymc_nonempirical import ecosystem as eco
from pymc_nonempirical.model.constraint import constraints_of
from pymc_nonempirical.model.identity import part_digests
from pymc_nonempirical.sampling import checkpoint
from tests.model.test_program import SMALL, python_op
from tests.stored import models

LIMIT = 0.97


def simulated(function):
    with pm.Model() as model:
        pne.Constraint("c", python_op(function)(pm.Uniform("x")) > 0.9)
    return model


def solved(rhs):
    with pm.Model() as model:
        pne.Constraint("c", pne.ode.solve(rhs, [1.0], [1.0], (pm.Uniform("k"),))[0, 0] < 0.9)
    return model


def digests(model):
    return part_digests(model, constraints_of(model), data=True)


def capped(cap):
    return lambda x: x if x <= cap else -1.0


def custom(logp):
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("x"), logp=logp, observed=1.0)
    return model


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda: simulated(capped(1.0)), lambda: simulated(capped(0.97))),
        (lambda: simulated(lambda x: min(x, 2)), lambda: simulated(lambda x: min(x, 3))),
        (lambda: solved(lambda t, y, k: -k * y), lambda: solved(lambda t, y, k: -k * y**2)),
        (lambda: custom(lambda y, x: -abs(y - x)), lambda: custom(lambda y, x: -abs(y + x))),
        (lambda: models.tail(2.0), lambda: models.tail(2.5)),
        (models.web, lambda: models.web("gompertz")),
    ],
)
def test_digests_tell_models_apart(first, second):
    assert digests(first()) == digests(first()) != digests(second())


def test_a_digest_follows_a_global_but_not_a_log(monkeypatch):
    calls = []
    model = simulated(lambda x: calls.append(x) or min(x, LIMIT))
    before = digests(model)
    calls.append(0.5)
    assert digests(model) == before
    monkeypatch.setattr(sys.modules[__name__], "LIMIT", 0.98)
    assert digests(model) != before


def test_digests_are_the_same_in_another_process():
    script = "from tests.sampling.test_provenance import *; print(every_digest())"
    options = {"cwd": Path(__file__).parents[2], "capture_output": True, "text": True}
    assert (
        subprocess.run([sys.executable, "-c", script], **options).stdout.strip() == every_digest()
    )


def every_digest():
    return str([digests(m) for m in (models.web(), models.decay(), simulated(capped(1.0)))])


def test_stored_particles_are_checked_where_the_code_cannot_tell(tmp_path, seed):
    caps, options = [1.0], SMALL | {"cores": 1, "random_seed": seed, "checkpoint": tmp_path / "run"}
    model = simulated(lambda x: x if x <= caps[0] else -1.0)
    pne.sample(model=model, **options)
    caps[0] = 0.97
    with pytest.raises(pne.CheckpointError, match="particles at which"):
        pne.sample(model=model, **options)


def test_draws_that_break_a_constraint_are_not_returned(tmp_path, seed, monkeypatch):
    options = SMALL | {"random_seed": seed, "checkpoint": tmp_path / "run"}
    pne.sample(model=models.tail(2.0), **options)
    for check in ("_check_run", "_check_particles"):
        monkeypatch.setattr(checkpoint.Checkpoint, check, lambda *arguments: None)
    with pytest.raises(pne.CalibrationError, match="break the constraint 'high'"):
        pne.sample(model=models.tail(2.5), **options)


def test_a_checkpoint_in_use_is_refused(tmp_path):
    options, errors = SMALL | {"cores": 1, "checkpoint": tmp_path / "run"}, []

    def simulate(x):
        if not errors and (tmp_path / "run").exists():
            with pytest.raises(pne.CheckpointError, match="in use") as caught:
                pne.sample(model=models.tail(), **options)
            errors.append(caught)
        return x

    pne.sample(model=simulated(simulate), **options)
    assert errors


def test_given_must_come_from_the_same_model(seed):
    options = SMALL | {"random_seed": seed}
    other = pne.sample(model=models.tail(0.0), likelihood=False, **options)
    with pytest.raises(ValueError, match=r"differ in \['high'\]"):
        pne.evidence(pne.sample(model=models.tail(2.0), **options), given=other)


def test_a_forecast_needs_the_model_that_was_sampled(seed):
    idata = pne.sample(model=models.web(), random_seed=seed, **SMALL)
    with pytest.raises(ValueError, match="does not belong to this model"):
        eco.forecast(idata, eco.Suppress("cat", 0.8), model=models.web("gompertz"))


def test_a_constrained_prior_can_be_merged_into_a_result(seed):
    with models.tail():
        idata = pne.sample(random_seed=seed, **SMALL)
        before, prior = pne.evidence(idata), pne.sample_constrained_prior(random_seed=seed)
    idata.update(prior)
    assert pne.evidence(idata) == pne.diagnose(idata).evidence == before
    assert pne.evidence(prior).log_z == pytest.approx(np.log(0.02275), abs=0.3)
