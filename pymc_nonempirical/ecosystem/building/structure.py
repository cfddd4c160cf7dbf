"""Checks of stability, feasibility and response that need only the signs of the links."""

import numpy as np
from scipy.sparse import csgraph, csr_array

from pymc_nonempirical.ecosystem.reading.network import Network
from pymc_nonempirical.errors import CalibrationError

# Random matrices tried before the determinant's sign counts as fixed, and the sd of their log
# strengths: very different sizes let each term of the determinant dominate in turn.
_TRIALS, _LOG_SPREAD = 2000, 3
_SELF_LIMITATION = "Add self-limitation: -1 on the diagonal, or `self_limitation=True`."


def can_respond(pattern: np.ndarray) -> np.ndarray:
    """Say which entries of the inverse of a matrix with this pattern can be other than zero."""
    partner = csgraph.maximum_bipartite_matching(csr_array(pattern), perm_type="row")
    reach = np.zeros(pattern.shape, bool)
    # Once the diagonal is full, an entry of the inverse needs a path.
    paths = csgraph.shortest_path(csr_array(pattern[partner]), unweighted=True)
    reach[:, partner] = np.isfinite(paths)
    return reach


def check_can_be_stable(network: Network) -> None:
    """Raise if the signs rule out a stable equilibrium, whatever the strengths."""
    species, pattern = np.array(network.species), network.matrix(np.ones(len(network.sign)))
    blocks = csgraph.connected_components(csr_array(pattern), connection="strong")[1]
    loops = (network.source == network.affected) & (network.sign <= 0)
    limited = np.isin(np.arange(len(species)), network.source[loops])
    for block in range(blocks.max() + 1):
        inside = blocks == block
        reason = None if limited[inside].all() else _obstacle(network, inside, limited)
        if reason:
            raise CalibrationError(
                f"This web can never be stable. Among {species[inside].tolist()}, {reason}. "
                + _SELF_LIMITATION
            )


def _obstacle(network: Network, inside: np.ndarray, limited: np.ndarray) -> str | None:
    """Test the signs that the trace and the determinant of a feedback block must have."""
    if not limited[inside].any():
        return "none limits itself, and no feedback joins them to a species that does"
    block = np.ix_(inside, inside)
    pattern = csr_array(network.matrix(np.ones(len(network.sign)))[block])
    if (csgraph.maximum_bipartite_matching(pattern) < 0).any():
        return "more species lack self-limitation than there are others to regulate them"
    rng = np.random.default_rng(0)
    for _ in range(_TRIALS):
        signs = np.where(network.sign, network.sign, rng.choice([-1, 1], len(network.sign)))
        strengths = signs * rng.lognormal(0, _LOG_SPREAD, len(signs))
        if np.linalg.slogdet(-network.matrix(strengths)[block]).sign > 0:
            return None
    return "the overall feedback is positive"


def check_can_be_feasible(network: Network, least_growth: np.ndarray) -> None:
    """Raise if nothing holds back a Lotka-Volterra species that cannot decline by itself."""
    harmed = np.isin(np.arange(len(least_growth)), network.affected[network.sign <= 0])
    for i in np.flatnonzero(~harmed & (least_growth >= 0)):
        raise CalibrationError(
            f"This web can never be feasible and stable: nothing harms {network.species[i]!r}, "
            f"and its growth rate is never negative. {_SELF_LIMITATION} Or let its `growth_rate` "
            "be negative."
        )
