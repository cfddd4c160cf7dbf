"""Extending the network and each member of an ensemble with an introduced species."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_nonempirical.ecosystem.analysis.actions import Introduce
from pymc_nonempirical.ecosystem.building import priors
from pymc_nonempirical.ecosystem.building.dynamics import Dynamics
from pymc_nonempirical.ecosystem.building.parameters import draw, draw_links
from pymc_nonempirical.ecosystem.reading import names
from pymc_nonempirical.ecosystem.reading.network import Network
from pymc_nonempirical.ecosystem.reading.written import UNKNOWN, Link, Written

Members = dict[str, np.ndarray]


def admit(
    action: Introduce,
    later: Sequence[Introduce],
    dynamics: Dynamics,
    members: Members,
    rng: np.random.Generator,
) -> tuple[Dynamics, Members]:
    """Return the wider dynamics, and each member with its own draw of the newcomer.

    A link that one of the ``later`` newcomers also brings is left to that one.
    """
    old, count = dynamics.network, len(members["growth_rate"])
    name = action.name
    if names.key(name) in map(names.key, old.species):
        raise ValueError(f"{name!r} is in the network already. Use `Release` for more of it.")
    if action.abundance_scale is None and (dynamics.scale != 1).any():
        raise ValueError(f"The model has an `abundance_scale`, so {action} needs one too.")
    species = [*old.species, name]
    scale = np.append(dynamics.scale, priors.scale_of(action.abundance_scale, [name], None))

    others = [other for other in later if names.key(other.species) != names.key(name)]
    left = {_ends(link): link for other in others for link in _own_links(other)}
    _check_agreement(action, old, left)
    added = [link for link in _own_links(action) if _ends(link) not in left]
    if not added:
        raise ValueError(f"{action} gives {name!r} no link with itself or the species before it.")
    names.indices(species, [end for link in added for end in link[:2]], str(action))
    own = replace(dynamics, network=_network(species, added), scale=scale)
    whole = replace(own, network=_network(species, _links(old) + added))

    strength = priors.link_prior(action.interaction, own.network, own.link_unit)
    interaction = np.zeros((count, len(whole.network.sign)))
    interaction[:, [whole.network.find(label) for label in old.labels]] = members["interaction"]
    places = [whole.network.find(label) for label in own.network.labels]
    interaction[:, places] = draw_links(strength, own, count, rng)

    given = {"growth_rate": action.growth_rate} | dynamics.extras | dict(action.parameters or {})
    defaults = {"growth_rate": priors.GROWTH_RATE} | dynamics.extras
    if given.keys() != members.keys() - {"interaction"}:
        wanted = sorted(members.keys() - {"growth_rate", "interaction"})
        raise ValueError(f"{action} needs `parameters` with a prior for each of {wanted}.")
    wider = {"interaction": interaction}
    for label, bounds in given.items():
        prior = priors.species_prior(bounds, [name], defaults.get(label, priors.NO_DEFAULT), label)
        wider[label] = np.hstack([members[label], draw(prior, count, rng)])
    return whole, wider


def _check_agreement(action: Introduce, old: Network, later: dict[tuple[str, str], Link]) -> None:
    """Raise if the wider web has a link that the forecast would leave out or reverse."""
    residents = set(map(names.key, old.species))
    used = {_ends(link): link for link in _links(old)} | later
    for link in _links(action.network):
        ends = _ends(link)
        # `self_limitation=True` gives this link to every species of the wider web.
        is_limitation = ends[0] == ends[1] and link.value < 0
        if ends in used and used[ends].value * link.value < 0:
            fault = "the opposite sign in " + ("a later one" if ends in later else "the ensemble")
        elif ends not in used and residents.issuperset(ends) and not is_limitation:
            fault = "no counterpart in the ensemble"
        else:
            continue
        raise ValueError(
            f"The link {link.where!r} in the network of {action} has {fault}. Check the "
            "orientation of both networks, or give only the newcomer's links."
        )


def _own_links(action: Introduce) -> list[Link]:
    return [link for link in _links(action.network) if names.key(action.species) in _ends(link)]


def _ends(link: Link) -> tuple[str, str]:
    return names.key(link.source), names.key(link.affected)


def _links(network: Network) -> list[Link]:
    return [
        Link(k.source, k.affected, k.sign * k.bound or UNKNOWN, k.Index, k.probability, k.group)
        for k in network.links.itertuples()
    ]


def _network(species: list[str], links: list[Link]) -> Network:
    return Network(Written(species, links), magnitudes="bounds")
