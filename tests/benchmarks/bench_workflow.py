"""Diagnostics and plots on 100,000 draws of 110 parameters, beside the time to sample them."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_nonempirical as pne
from tests.benchmarks.contest import ours
from tests.benchmarks.harness import report, timed


def rendered(plot, *args):
    plot(*args).savefig(io.BytesIO(), format="png", dpi=60)
    plt.close("all")


def main():
    with pm.Model(coords={"step": np.arange(110)}) as model:
        x = pm.Normal("x", dims="step")
        pne.Constraint("high", x.sum() >= 35)
    ours(model, 10, 0, chains=1, max_steps=2)
    idata, sampling, _ = timed(ours, model, 25_000, 1)
    small = {"draws": 250, "random_seed": 1, "model": model, "chains": 1}
    calls = {
        "diagnose": (pne.diagnose, idata),
        "plots.forecast": (rendered, pne.plots.forecast, idata, "x"),
        "plots.marginals": (rendered, pne.plots.marginals, idata),
        "plots.pairs": (rendered, pne.plots.pairs, idata),
        "plots.margins": (rendered, pne.plots.margins, idata),
        "plots.annealing": (rendered, pne.plots.annealing, idata),
        "sample_constrained_prior, 250 draws": (lambda: pne.sample_constrained_prior(**small),),
        "sensitivity, 2 bounds": (lambda: pne.sensitivity("high", lower=[10, 20], **small),),
    }
    rows = [{"call": "sample", "seconds": sampling}]
    for name, call in calls.items():
        _, seconds, megabytes = timed(*call)
        rows.append(
            {
                "call": name,
                "seconds": seconds,
                "% of sampling": 100 * seconds / sampling,
                "MB": megabytes,
            }
        )
    report("The workflow on a large result", rows)


if __name__ == "__main__":
    main()
