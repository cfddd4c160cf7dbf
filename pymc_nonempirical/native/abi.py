"""How the sampler's loops call a model's function, and the statuses that it returns."""

import ctypes

import numba
import numpy as np

from pymc_nonempirical.native.calls import GENERATOR, INTEGERS, VECTOR, call
from pymc_nonempirical.native.jit import kernel

# A model's function: (handle, position, limits, out, rng) -> status.
MODEL_SIGNATURE = numba.float64(INTEGERS, VECTOR, VECTOR, VECTOR, GENERATOR)
# The same for a model that runs in Python: the addresses of (position, limits, out).
PYTHON_MODEL = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 3)

# Everything was computed.
COMPLETE = 0.0
# The evaluation stopped early, at a log prior below its floor or a discrepancy above its threshold.
PRIOR_REJECTED, CONSTRAINT_REJECTED = 1.0, 2.0
# The run is being stopped, or the user's Python code has raised an exception.
ABORTED = 3.0
# The model cannot be evaluated here, for a numerical reason or because of a bad index.
FAILED, OUT_OF_RANGE = 4.0, 5.0


@kernel
def invoke(
    handle: np.ndarray,
    position: np.ndarray,
    limits: np.ndarray,
    out: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Run a model's function. Its handle holds its address, 1 if it is Python, then its data."""
    if handle[1]:
        return call(handle[0], (position.ctypes.data, limits.ctypes.data, out.ctypes.data))
    return call(handle[0], (handle, position, limits, out, rng))
