"""Recover the jump parameter of a cellular automaton in which solid cells gather into clusters.

The parameter is a whole number, so the CIL is scanned over 0 to 10. Three features are combined:
the Hamming distance, the difference in mean cluster size, and the cluster sizes themselves.
"""

import argparse
from functools import cache, partial
from pathlib import Path

import matplotlib.pyplot as plt
import numba
import numpy as np

from pymc_nonempirical import cil

TRUTH = 5
JUMPS, REPEATS = np.arange(11), 20
SOLID_SHARE, STEPS = 0.3, 5
# More than any cluster can gain from contacts, so an overlap is never chosen.
TAKEN = 10**6


@cache
def reachable(side, radius):
    """For each site of a periodic lattice, those within a Manhattan radius, nearest first."""
    span = range(-radius, radius + 1)
    shifts = sorted((abs(i) + abs(j), i, j) for i in span for j in span)
    _, down, right = np.array([shift for shift in shifts if shift[0] <= radius]).T
    rows, columns = np.divmod(np.arange(side * side)[:, None], side)
    return ((rows + down) % side * side + (columns + right) % side).astype(np.uint16)


@numba.njit
def find_clusters(solid, sites):
    """Return the solid cells grouped by edge-connected cluster, and where each group starts."""
    unseen = solid.copy()
    cells, starts = np.empty(solid.sum(), np.int64), np.zeros(len(solid) + 1, np.int64)
    found = visited = clusters = 0
    for seed in range(len(solid)):
        if unseen[seed]:
            unseen[seed], cells[found] = False, seed
            found += 1
            while visited < found:
                for edge in range(1, 5):
                    site = sites[cells[visited], edge]
                    if unseen[site]:
                        unseen[site], cells[found] = False, site
                        found += 1
                visited += 1
            clusters += 1
            starts[clusters] = found
    return cells, starts[: clusters + 1]


@numba.njit(inline="always")
def change(appeal, sites, cell, sign):
    """Add or remove a solid. A site's appeal is its solid neighbours, and negative if taken."""
    appeal[cell] -= sign * TAKEN
    for edge in range(1, 5):
        appeal[sites[cell, edge]] += sign


@numba.njit(inline="always")
def move(rng, appeal, sites, cells, start, stop, radius, ties):
    """Shift cells[start:stop] rigidly to where they touch most solids, breaking ties at random."""
    for k in range(start, stop):
        change(appeal, sites, cells[k], -1)
    best, n_ties = 0, 0
    for shift in range(2 * radius * (radius + 1) + 1):
        contacts = 0
        for k in range(start, stop):
            contacts += appeal[sites[cells[k], shift]]
        if contacts >= best:
            n_ties = n_ties + 1 if contacts == best else 1
            best, ties[n_ties - 1] = contacts, shift
    shift = ties[int(rng.random() * n_ties)]
    for k in range(start, stop):
        cells[k] = sites[cells[k], shift]
        change(appeal, sites, cells[k], 1)


@numba.njit
def random_order(rng, n):
    return np.argsort(rng.random(n))


@numba.njit
def evolve(rng, solid, sites, jump):
    """Run the automaton from a flattened lattice."""
    cells = np.flatnonzero(solid)
    starts = np.arange(len(cells) + 1)  # at first each cell is its own cluster
    appeal, ties = np.zeros(len(solid), np.int64), np.empty(sites.shape[1], np.int64)
    for cell in cells:
        change(appeal, sites, cell, 1)
    for _ in range(STEPS):
        for cluster in random_order(rng, len(starts) - 1):
            start, stop = starts[cluster], starts[cluster + 1]
            if stop - start > 1:
                radius = int(max(1, jump / np.sqrt(stop - start)))
                move(rng, appeal, sites, cells, start, stop, radius, ties)
        for cluster in random_order(rng, len(starts) - 1):
            for k in range(starts[cluster], starts[cluster + 1]):
                move(rng, appeal, sites, cells, k, k + 1, max(1, jump), ties)
        cells, starts = find_clusters(appeal < 0, sites)
    return appeal < 0


def simulate(rng, jump, size, side=50):
    sites = reachable(side, max(1, int(jump)))
    solid = np.arange(side * side) < round(SOLID_SHARE * side * side)
    runs = [evolve(rng, rng.permutation(solid), sites, int(jump)) for _ in range(size)]
    return np.reshape(runs, (size, side, side))


def cluster_sizes(image):
    _, starts = find_clusters(image.ravel() > 0, reachable(len(image), 1))
    return starts[1:] - starts[:-1]


def mean_cluster_sizes(images):
    return images.sum(axis=(1, 2)) / [len(cluster_sizes(image)) for image in images]


def build_likelihood(observed, block_size, n_radii=(20, 8, 10), repeats=1):
    features = ["hamming", cil.Feature(mean_cluster_sizes), cil.Pooled(cluster_sizes)]
    return cil.CorrelationLikelihood(
        partial(simulate, side=observed.shape[1]),
        observed,
        block_size=block_size,
        distance=features,
        n_radii=n_radii,
        repeats=repeats,
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="a small lattice, for testing")
    parser.add_argument("--output", type=Path, default=Path("figures"))
    args = parser.parse_args(argv)
    rng = np.random.default_rng(args.seed)

    side, block_size, n_radii, repeats = (
        (25, 25, 6, 5) if args.quick else (50, 100, (20, 8, 10), REPEATS)
    )
    # Two blocks per radius keep the cost near chi-squared.
    blocks = 2 * np.broadcast_to(n_radii, 3).sum()
    observed = simulate(rng, TRUTH, blocks * block_size, side)
    likelihood = build_likelihood(observed, block_size, n_radii, repeats)
    result = cil.scan(likelihood, {"jump": JUMPS}, random_seed=rng)
    print(result.to_pandas().round(3))
    calibration = cil.check_calibration(likelihood, TRUTH, draws=2 * block_size, random_seed=rng)
    print("At the truth:", calibration)

    figure, axes = plt.subplot_mosaic([["data", "check", "scan"]], figsize=(11, 3.4))
    axes["data"].imshow(observed[0], cmap="gray_r")
    axes["data"].set(title=f"one of {len(observed)} observed lattices", xticks=[], yticks=[])
    calibration.plot(axes["check"])
    axes["scan"].bar(JUMPS, result.posterior)
    axes["scan"].set(xlabel="jump", ylabel="posterior", title=f"truth: {TRUTH}", xticks=JUMPS)
    figure.tight_layout()
    args.output.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.output / "automaton.png")
    plt.close(figure)
    return result


if __name__ == "__main__":
    main()
