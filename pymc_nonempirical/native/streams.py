"""Random generators that compiled code can restart from a seed."""

import ctypes

import numpy as np

from pymc_nonempirical.native.jit import kernel


class _SpawnFromStream(np.random.SeedSequence):
    """Makes ``rng.spawn`` in a simulator follow the walker's stream, and not the first seed."""

    bits: np.random.BitGenerator

    def spawn(self, n_children: int) -> list:
        return np.random.SeedSequence(self.bits.random_raw(4)).spawn(n_children)


def reseedable_generator() -> tuple[np.random.Generator, np.ndarray]:
    """Return a generator and a view of its four words of state, for kernels to overwrite.

    Every walker gets a stream of its own this way, so results do not depend on how walkers are
    grouped into tasks.
    """
    seed = _SpawnFromStream(0)
    seed.bits = bits = np.random.SFC64(seed)
    words = (ctypes.c_uint64 * 5).from_address(bits.ctypes.state_address)
    return np.random.Generator(bits), np.ctypeslib.as_array(words)


@kernel
def reseed(state: np.ndarray, seed: np.ndarray) -> None:
    """Start a stream from four random words."""
    for i in range(4):
        state[i] = seed[i]
    state[4] = 0  # NumPy keeps half of a word here between 32-bit draws
