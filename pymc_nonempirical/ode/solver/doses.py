"""The doses of a solve, which travel at the end of its parameters.

They take three blocks of equal length (times, amounts and the indices of states), and then that
length.
"""

import numpy as np

from pymc_nonempirical.native.jit import subroutine

# The columns of a schedule. The last is the dose's place in each block.
WHEN, AMOUNT, TARGET, NUMBER = range(4)


@subroutine
def split_off_doses(parameters: np.ndarray, has_doses: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the model's own parameters, and a schedule with a row for each dose, in time order."""
    count = int(parameters[-1]) if has_doses else 0
    first = parameters.size - (NUMBER * count + has_doses)
    schedule = np.empty((count, NUMBER + 1))
    for number in range(count):
        # By insertion, since doses mostly come sorted and ties must keep their order.
        row = number
        while row and schedule[row - 1, WHEN] > parameters[first + number]:
            for column in range(NUMBER + 1):
                schedule[row, column] = schedule[row - 1, column]
            row -= 1
        for column in range(NUMBER):
            schedule[row, column] = parameters[first + column * count + number]
        schedule[row, NUMBER] = number
    return parameters[:first], schedule
