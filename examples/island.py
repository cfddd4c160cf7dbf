"""From a food-web spreadsheet to a forecast: what happens if we remove the cats?

The network that comes with this script is invented. Give the path of your own to use that.
"""

import argparse
from pathlib import Path

import pymc_nonempirical as pne
from pymc_nonempirical import ecosystem as eco

OWN_NETWORK = Path(__file__).with_name("island.csv")


def parse(argv):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", nargs="?", type=Path, default=OWN_NETWORK)
    parser.add_argument("--remove", help="a species; by default the cats, or else the first")
    parser.add_argument("--years", type=float, default=10)
    orientations = ["column-affects-row", "row-affects-column"]
    parser.add_argument("--orientation", choices=orientations, help="needed for most matrices")
    parser.add_argument("--magnitudes", choices=["uncertain", "bounds"])
    parser.add_argument("--self-limitation", action="store_true", help="add it where missing")
    parser.add_argument("--quick", action="store_true", help="1,000 members, not 10,000")
    parser.add_argument("--output", type=Path, default=Path("figures"))
    return parser.parse_args(argv)


def the_cats(network):
    named = [name for name in network.species if {"cat", "cats"} & set(name.lower().split())]
    return (named or network.species)[0]


def main(argv=None):
    arguments = parse(argv)
    network = eco.read_network(
        arguments.network,
        orientation=arguments.orientation,
        magnitudes=arguments.magnitudes,
        self_limitation=arguments.self_limitation,
    )
    print(network, end="\n\n")
    pest = arguments.remove or the_cats(network)

    with eco.build_model(network):
        idata = pne.sample(250 if arguments.quick else 2500, random_seed=1, progressbar=False)
        removal = eco.forecast(idata, eco.Eradicate(pest), arguments.years)
        print(pne.diagnose(idata), end="\n\n")
        print(f"What if we remove the {pest}?", removal, sep="\n", end="\n\n")
        print(f"And if we only slow the growth of the {pest}?")
        print(eco.press_responses(idata, pest, direction=-1).round(2), end="\n\n")
        print(eco.sloppiness(idata), end="\n\n")

    arguments.output.mkdir(parents=True, exist_ok=True)
    for name, figure in [("network", network.plot()), ("forecast", removal.plot(prob=0.8))]:
        path = arguments.output / f"island_{name}.png"
        figure.savefig(path, dpi=130)
        print("Saved", path)
    return removal


if __name__ == "__main__":
    main()
