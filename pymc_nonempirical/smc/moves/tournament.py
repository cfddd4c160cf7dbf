"""Keeping track of the least of many changing numbers, at a cost that grows with their logarithm.

The second half of a tree holds the numbers. Before it, node i holds the lesser of 2i and 2i + 1, so
node 1 holds the least of all. Indices are unsigned, which spares numba a test of each.
"""

import numpy as np

from pymc_nonempirical.native.jit import subroutine

ONE, TWO = np.uint64(1), np.uint64(2)


@subroutine
def play(tree: np.ndarray) -> None:
    """Fill in the first half of a tree from its second."""
    for signed in range(len(tree) // 2 - 1, 0, -1):
        node = np.uint64(signed)
        tree[node] = min(tree[TWO * node], tree[TWO * node + ONE])


@subroutine
def winner(tree: np.ndarray) -> int:
    """Return the index of the least number."""
    node, count = ONE, np.uint64(len(tree) // 2)
    while node < count:
        node = TWO * node + np.uint64(tree[TWO * node + ONE] < tree[TWO * node])
    return int(np.int64(node - count))


@subroutine
def replay(tree: np.ndarray, index: int | np.int64, value: float) -> None:
    """Change one of the numbers."""
    node = np.uint64(len(tree) // 2 + index)
    tree[node] = value
    while node > ONE:
        value, node = min(value, tree[node ^ ONE]), node >> ONE
        tree[node] = value
