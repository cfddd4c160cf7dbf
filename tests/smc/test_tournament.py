import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pymc_nonempirical.smc.moves import tournament

TIMES = st.floats(allow_nan=False)


@numba.njit
def winner_after(tree, index, value):
    tournament.play(tree)
    tournament.replay(tree, index, value)
    return tournament.winner(tree)


@given(st.lists(TIMES, min_size=1, max_size=40), st.integers(0, 1000), TIMES)
def test_the_least_number_wins_after_a_change(numbers, place, value):
    tree, index = np.append(np.zeros(len(numbers)), numbers), place % len(numbers)
    numbers[index] = value
    assert numbers[winner_after(tree, index, value)] == tree[1] == min(numbers)
