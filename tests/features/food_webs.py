import numpy as np


def random_jacobians(rng, count, size, decades):
    """Sparse predator-prey Jacobians, some unstable, with abundances spread over `decades`."""
    shape = (count, size, size)
    links = np.triu(rng.random(shape) < 4 / size, 1)
    interaction = links * rng.random(shape) - links.mT * rng.random(shape)
    interaction -= np.eye(size) * (rng.random((count, size, 1)) - 0.05)
    return 10 ** rng.uniform(0, decades, (count, size, 1)) * interaction
