"""The models behind the files here, which release 0.2.0 (commit 048663e) wrote.

To write them again, run this file with that release installed.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pymc as pm

import pymc_nonempirical as pne
from pymc_nonempirical import ecosystem as eco

FOLDER = Path(__file__).parent
OPTIONS = {"chains": 2, "particles": 128, "cores": 1, "random_seed": 4, "progressbar": False}


def tail(bound=2.0):
    with pm.Model() as model:
        x = pm.Normal("x")
        pne.Constraint("high", x >= bound)
        pm.Normal("y", x, 1, observed=1.0)
    return model


def either():
    with pm.Model() as model:
        x = pm.Normal("x")
        pne.Constraint("either", (x <= -3) | (x >= 3.2))
        pne.Constraint("doubted", x > 0, confidence=0.8)
    return model


def decay():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 2)
        level = pne.ode.solve(lambda t, y, k: -k * y, [1.0], [1.0, 2.0], (rate,))[:, 0]
        pne.Constraint("low", level[-1] <= 0.2)
        pm.Normal("y", level, 0.1, observed=[0.4, 0.15])
    return model


def web(dynamics="lotka-volterra"):
    signs = np.array([[-1, 1, 1], [-1, -1, 1], [-1, -1, -1]])
    return eco.build_model(eco.Network(signs, ["cat", "rat", "bird"]), dynamics)


# The model of each checkpoint, the draws asked for, and the evaluations that it was allowed.
CHECKPOINTS = {
    "in_the_prior": (tail, 1000, 60),
    "annealing": (tail, 1000, 1200),
    "collecting": (tail, 1000, 5000),
    "either_annealing": (either, 1000, 1200),
    "finished": (tail, 40, None),
    "either_finished": (either, 40, None),
    "ode_finished": (decay, 40, None),
}

if __name__ == "__main__":
    for name, (build, draws, most) in CHECKPOINTS.items():
        (path := FOLDER / f"{name}.npz").unlink(missing_ok=True)
        with suppress(pne.UnfinishedError):
            idata = pne.sample(
                draws, model=build(), checkpoint=path, max_evaluations=most, **OPTIONS
            )
            idata.to_netcdf(FOLDER / f"{name}.nc")
    prior = pne.sample_constrained_prior(40, model=tail(), random_seed=4)
    prior.to_netcdf(FOLDER / "prior.nc")
    pne.sample(20, model=web(), **OPTIONS).to_netcdf(FOLDER / "web.nc")
