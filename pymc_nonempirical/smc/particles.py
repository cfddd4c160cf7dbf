"""The layout of a particle. Python reads its fields by name, and kernels as one row of floats."""

import numpy as np

# A row is the position, followed by the results of its evaluation at these offsets.
LOG_PRIOR, LOG_LIKELIHOOD, DISCREPANCIES = range(3)


def particle_type(dimension: int, discrepancies: int, branches: int, carried: int) -> np.dtype:
    """Return the structured type of a particle.

    ``gaps`` holds the signed distance to each branch of an "or" or a doubt, which is 0 or less
    inside it. ``carried`` holds simulated values that must travel with the particle, as a second
    run might differ. A failed or skipped test leaves a discrepancy of infinity or a log density
    of minus infinity.
    """
    return np.dtype(
        [
            ("position", float, (dimension,)),
            ("log_prior", float),
            ("log_likelihood", float),
            ("discrepancies", float, (discrepancies,)),
            ("gaps", float, (branches,)),
            ("carried", float, (carried,)),
        ]
    )


def as_rows(particles: np.ndarray) -> np.ndarray:
    """View particles as floats, with one more axis."""
    return np.ascontiguousarray(particles)[..., None].view(float)


def as_particles(rows: np.ndarray, kind: np.dtype) -> np.ndarray:
    """Invert `as_rows`."""
    return np.ascontiguousarray(rows).view(kind)[..., 0]


def positions_of(particles: np.ndarray) -> np.ndarray:
    """Return a copy of the positions, which kernels can read."""
    return np.array(particles["position"], order="C")


def possible(particles: np.ndarray) -> np.ndarray:
    """Return the particles that have a prior density."""
    is_possible = particles["log_prior"] > -np.inf
    return particles if is_possible.all() else particles[is_possible]


def log_posterior(particles: np.ndarray) -> np.ndarray:
    """Return the log of prior times likelihood, without the constraints."""
    return particles["log_prior"] + particles["log_likelihood"]


def meet_constraints(particles: np.ndarray) -> np.ndarray:
    """Say which particles meet every constraint."""
    return ~particles["discrepancies"].any(axis=-1)
