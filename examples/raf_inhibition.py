"""RAF inhibition from qualitative statements alone, after Mitra et al. (2018).

An inhibitor binds RAF and also promotes its dimers, which are active. All that is known is whether
each dose raises the activity, lowers it, or leaves it about the same. Those statements were made
from a model with K3 = 4000 and K5 = 0.1 per µM, so the posterior should cover these values.
"""

import argparse
from pathlib import Path

import numpy as np
import pymc as pm

import pymc_nonempirical as pne

# Three of the six bindings close cycles, so detailed balance gives their constants.
MODEL = """
2 R -> RR; R^2 - RR / K1
R + $I -> RI; 10 * (R * I - RI / K2)
RR + $I -> RIR; 10 * (RR * I - RIR / K3)
RI + R -> RIR; RI * R - RIR * K2 / (K1 * K3)
RIR + $I -> RIRI; 10 * (RIR * I - RIRI / K5)
2 RI -> RIRI; RI^2 - RIRI * K2^2 / (K1 * K3 * K5)
R = 50; RR = 0; RI = 0; RIR = 0; RIRI = 0; I = 0
K1 = 0.04; K2 = 20; K3 = 4000; K5 = 0.1
activity := RR + RIR
"""
TRUTH = {"log10 K3": np.log10(4000), "log10 K5": -1.0}
DOSES = np.logspace(-4, 2, 13)  # µM of free inhibitor
UNTREATED, MARGIN = 15.24, 1.5
UNCHANGED, RAISED, LOWERED = [0, 9], slice(1, 9), slice(10, 13)


def build_model():
    raf = pne.biochem.read_model(MODEL)
    with pm.Model(coords={"dose": DOSES}) as model:
        K3, K5 = (10 ** pm.Uniform(name, -5, 5) for name in TRUTH)
        at_rest = raf.steady_state({"K3": K3, "K5": K5, "I": DOSES})
        activity = pm.Deterministic("activity", at_rest["activity"], dims="dose")
        pne.Constraint("unchanged", abs(activity[UNCHANGED] - UNTREATED) < MARGIN)
        pne.Constraint("raised", activity[RAISED] > UNTREATED)
        pne.Constraint("lowered", activity[LOWERED] < UNTREATED)
    return model


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small run, for testing")
    parser.add_argument("--output", type=Path, default=Path("figures"))
    arguments = parser.parse_args(argv)
    small = {"draws": 200, "chains": 1, "particles": 200} if arguments.quick else {}
    idata = pne.sample(model=build_model(), random_seed=1, **small)
    for name, truth in TRUTH.items():
        low, high = np.quantile(idata.posterior[name], [0.005, 0.995])
        print(f"{name}: 99% between {low:.2f} and {high:.2f}; the truth is {truth:.2f}")

    activity = pne.plots.forecast(idata, "activity")
    activity.axes[0].set(xscale="log", xlabel="inhibitor (µM)")
    arguments.output.mkdir(parents=True, exist_ok=True)
    activity.savefig(arguments.output / "raf_activity.png")
    pne.plots.pairs(idata, list(TRUTH)).savefig(arguments.output / "raf_constants.png")
    return idata


if __name__ == "__main__":
    main()
