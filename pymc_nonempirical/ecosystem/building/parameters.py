"""The parameters that a prior stands for: as variables of a model, or as draws."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.tensor import TensorVariable

from pymc_nonempirical.ecosystem.building.dynamics import Dynamics
from pymc_nonempirical.ecosystem.building.priors import Bounds, Prior
from pymc_nonempirical.ecosystem.reading.network import Network

#: The variable that says which uncertain links are there.
SWITCHES = "present"
#: The one that gives their signs to links of unknown sign, unless their priors are uniform.
SIGNS = "positive"


def declare(name: str, prior: Prior, dim: str) -> tuple[TensorVariable, str]:
    """Add a vector to the current model; return it and the name of its free variable."""
    model = pm.modelcontext(None)
    if not isinstance(prior, Bounds):
        variable = free = model.register_rv(prior, name, dims=dim)
    elif prior.is_free.all():
        variable = free = pm.Uniform(name, *prior, dims=dim, shape=len(prior.lower))
    elif not prior.is_free.any():
        return pm.Deterministic(name, pt.as_tensor(prior.lower), dims=dim), ""
    else:
        places = np.flatnonzero(prior.is_free)
        model.add_coord(f"free_{name}_{dim}", [model.coords[dim][i] for i in places])
        lower, upper = (side[places] for side in prior)
        free = pm.Uniform(
            f"free_{name}", lower, upper, dims=f"free_{name}_{dim}", shape=len(places)
        )
        variable = pm.Deterministic(name, pt.as_tensor(prior.lower)[places].set(free), dims=dim)
    return variable, free.name


def declare_links(dynamics: Dynamics, prior: Prior) -> str:
    """Add ``interaction``, and return the name of the free variable of the strengths."""
    network = dynamics.network
    if isinstance(prior, Bounds) and not network.group_names:
        return declare("interaction", prior, "link")[1]
    model = pm.modelcontext(None)
    value, free = declare("strength", prior, "link")
    if not isinstance(prior, Bounds):
        value = abs(value) * _signs(network) / dynamics.link_unit
    if network.group_names:
        model.add_coord("uncertain_link", network.group_names)
        chances = network.group_probabilities
        present = pm.Bernoulli(SWITCHES, chances, dims="uncertain_link", shape=len(chances))
        value = value * pt.concatenate([present, [1]])[network.group]
    pm.Deterministic("interaction", value, dims="link")
    return free


def _signs(network: Network) -> TensorVariable | np.ndarray:
    unknown = np.flatnonzero(network.sign == 0)
    if not len(unknown):
        return network.sign
    pm.modelcontext(None).add_coord("unsigned_link", [network.labels[k] for k in unknown])
    positive = pm.Bernoulli(SIGNS, 0.5, dims="unsigned_link", shape=len(unknown))
    return pt.as_tensor(network.sign)[unknown].set(2 * positive - 1)


def draw(prior: Prior, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return an array (count, element) of draws."""
    if isinstance(prior, Bounds):
        return rng.uniform(prior.lower, prior.upper, (count, len(prior.lower)))
    return pm.draw(change_dist_size(prior, count, expand=True), random_seed=rng)


def draw_links(
    prior: Prior, dynamics: Dynamics, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return draws (count, link) of the signed interactions, which are 0 for absent links."""
    network, values = dynamics.network, draw(prior, count, rng)
    if not isinstance(prior, Bounds):
        signs = np.where(network.sign, network.sign, rng.choice([-1, 1], values.shape))
        values = abs(values) * signs / dynamics.link_unit
    chances = np.append(network.group_probabilities, 1.0)
    return values * (rng.random((count, len(chances))) < chances)[:, network.group]
