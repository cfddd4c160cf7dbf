"""A virtual population under repeated dosing.

Patients who take a drug twice a day are known to stay within its therapeutic window once they have
settled. The constraints turn broad priors into a population of such patients, who are then given a
new regimen: the same daily amount in one dose.
"""

import argparse
from pathlib import Path

import numpy as np
import pymc as pm

import pymc_nonempirical as pne

MODEL = """
gut => blood; absorption * gut
blood => ; clearance * level
level := blood / V
gut = 0; blood = 0; absorption = 1; clearance = 4; V = 50
"""
MEDIANS = {"absorption": 1, "clearance": 4, "V": 50}  # per hour, litres an hour, litres
HOURS = np.linspace(0, 120, 241)
LAST_DAY = HOURS >= 96
LOWEST, HIGHEST = 2, 8  # mg per litre


def build_model():
    drug = pne.biochem.read_model(MODEL)
    with pm.Model(coords={"hour": HOURS}) as model:
        patient = {
            name: pm.LogNormal(name, np.log(median), 0.7) for name, median in MEDIANS.items()
        }
        for name, interval in [("twice a day", 12), ("once a day", 24)]:
            doses = pne.ode.Dose("gut", 20 * interval, at=np.arange(0, 120, interval))
            pm.Deterministic(name, drug.solve(HOURS, patient, [doses])["level"], dims="hour")
        pne.Constraint("window", model["twice a day"][LAST_DAY], lower=LOWEST, upper=HIGHEST)
        covered = pne.features.time_above(model["once a day"][LAST_DAY], HOURS[LAST_DAY], LOWEST)
        pm.Deterministic("hours covered", covered)
    return model


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small run, for testing")
    parser.add_argument("--output", type=Path, default=Path("figures"))
    arguments = parser.parse_args(argv)
    idata = pne.sample(100 if arguments.quick else 1000, model=build_model(), random_seed=1)
    share = float((idata.posterior["hours covered"] > 23.99).mean())
    print(f"On one dose a day, {share:.0%} of the patients stay above {LOWEST} mg per litre.")

    regimens = {name: idata.posterior[name] for name in ("twice a day", "once a day")}
    figure = pne.plots.forecast(regimens, prob=0.9)
    figure.axes[0].set(ylabel="level (mg per litre)")
    arguments.output.mkdir(parents=True, exist_ok=True)
    figure.savefig(arguments.output / "virtual_population.png")
    return idata


if __name__ == "__main__":
    main()
