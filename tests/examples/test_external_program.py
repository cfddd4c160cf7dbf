import numpy as np
import pytensor.tensor as pt
import pytest

from examples import external_program
from tests.problems import PROBLEMS, standard_errors


def test_a_crash_and_a_timeout_are_failures_and_other_errors_are_not(monkeypatch):
    run = lambda *parameters: external_program.run_program(pt.as_tensor(np.array(parameters))).eval(
        mode="FAST_COMPILE"
    )
    assert np.isfinite(run(0.2, 70, 2)).all()
    monkeypatch.setattr(external_program, "TIMEOUT", 0.2)
    assert np.isnan([run(0.5, 70, 2), run(0.2, 70, 0)]).all()
    monkeypatch.setattr(external_program.sys, "executable", "no such program")
    with pytest.raises(FileNotFoundError):
        run(0.2, 70, 2)


@pytest.mark.slow
def test_quick_run():
    idata = external_program.main(["--quick"])
    assert idata["sample_stats"]["evaluations"].sum() < 2000
    assert np.abs(standard_errors(idata, PROBLEMS["coral_both"].moments)[0]).max() < 0.35
