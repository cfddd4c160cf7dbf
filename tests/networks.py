"""Food webs as plain PyMC models, with nothing from `pne.ecosystem`."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import pymc_nonempirical as pne


def read_signs(shared, name):
    return pd.read_csv(shared / "data" / "networks" / f"{name}.csv", index_col=0).to_numpy()


def reference_moments(shared, name):
    """Return the mean and sd of the growth rates, then of the interactions' magnitudes."""
    table = pd.read_csv(shared / "reference" / f"{name}_moments.csv")
    return table["mean"].abs().to_numpy(), table["sd"].to_numpy()


def plain_model(signs, *, walls=False):
    """Lotka-Volterra, feasible and stable: by two Constraints, or by a -inf Potential."""
    rows, columns = np.nonzero(signs)
    with pm.Model() as model:
        growth = pm.Uniform("growth", 0, 5, shape=len(signs))
        strength = pm.Uniform("strength", 0, 1, shape=len(rows))
        matrix = pt.zeros(signs.shape)[rows, columns].set(signs[rows, columns] * strength)
        equilibrium = -pt.linalg.solve(matrix, growth)
        rates = pt.real(pt.linalg.eig(equilibrium[:, None] * matrix)[0])
        if walls:
            pm.Potential("wall", pt.switch((equilibrium > 0).all() & (rates < 0).all(), 0, -np.inf))
        else:
            pne.Constraint("feasible", equilibrium > 0)
            pne.Constraint("stable", rates < 0)
    return model
