"""From a network to a PyMC model."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from pymc_nonempirical import Constraint
from pymc_nonempirical.ecosystem.building import priors, structure
from pymc_nonempirical.ecosystem.building.dynamics import (
    BimlerBaker,
    Gompertz,
    LotkaVolterra,
    choose_dynamics,
)
from pymc_nonempirical.ecosystem.building.ensemble import Ecosystem
from pymc_nonempirical.ecosystem.building.parameters import declare, declare_links
from pymc_nonempirical.ecosystem.building.priors import Bounds, Prior
from pymc_nonempirical.ecosystem.building.trajectories import (
    INITIAL,
    Trajectory,
    constrain_trajectory,
)
from pymc_nonempirical.ecosystem.moves.blocks import EquilibriumMoves, TrajectoryMoves
from pymc_nonempirical.ecosystem.moves.layout import Layout, Parameter
from pymc_nonempirical.ecosystem.reading.network import Network
from pymc_nonempirical.features import spectral_abscissa


def build_model(
    network: Network | Any,
    dynamics: str | Callable = "lotka-volterra",
    *,
    growth_rate: Any = priors.GROWTH_RATE,
    interaction: Any = None,
    parameters: Mapping[str, Any] | None = None,
    abundance: Any = None,
    abundance_scale: Any = None,
    trajectory: Trajectory | None = None,
    equilibrium: bool | None = None,
) -> pm.Model:
    """Return the model of a network whose species coexist at a stable equilibrium.

    Bounds by species are ``(lower, upper)``, a dict of such pairs, or a table of two columns.
    Either side may be a number, an array, or a Series or dict by name. Blanks take the default,
    and equal bounds fix a parameter.

    Parameters
    ----------
    network : Network
    dynamics : {"lotka-volterra", "gompertz", "bimler-baker"} or callable
        A function ``g(n, growth_rate, interaction, **parameters)`` returns per-capita growth
        rates in PyTensor. It gets ``interaction`` as a matrix.
    growth_rate : bounds by species, or an unnamed distribution; default (0, 5)
    interaction : (lower, upper), dict of them by link, or an unnamed distribution; default (0, 1)
        The prior of each link's size, per ``abundance_scale`` of its source.
    parameters : dict, optional
        Priors by species, like ``growth_rate``, of further parameters of the dynamics.
    abundance : bounds by species, optional
        Bounds on the equilibrium, in your own units.
    abundance_scale : number, numbers by species, or "midpoint"
        The abundance whose effect ``interaction`` describes. It is 1 unless abundances are
        bounded; then it must be given. "midpoint" takes the middle of each species' bounds.
    trajectory : Trajectory, optional
        Bounds over a period of time.
    equilibrium : bool, optional
        Whether to require a feasible, stable equilibrium; by default, unless there is a
        ``trajectory``.

    Returns
    -------
    pymc.Model
        With ``growth_rate`` (species), ``interaction`` (link; signed, per individual) and
        ``equilibrium`` (species), and the constraints ``feasible``, ``stable`` and, if it is
        bounded, ``abundance``.

    Raises
    ------
    CalibrationError
        If the signs alone rule out a feasible, stable equilibrium.
    """
    network = network if isinstance(network, Network) else Network(network)
    species = network.species
    equilibrium = trajectory is None if equilibrium is None else equilibrium
    if abundance is not None and not equilibrium:
        raise ValueError("`abundance` bounds the equilibrium, so it needs `equilibrium=True`.")
    limits = None if abundance is None else priors.abundance_bounds(abundance, species, "abundance")
    known = limits or (trajectory.abundance_bounds(species) if trajectory else None)
    equations = choose_dynamics(dynamics, network, priors.scale_of(abundance_scale, species, known))
    chosen = priors.priors_of(equations, growth_rate, interaction, parameters or {})
    if equilibrium and equations.function is None:
        structure.check_can_be_stable(network)
        growth = chosen["growth_rate"]
        if isinstance(equations, LotkaVolterra) and isinstance(growth, Bounds):
            structure.check_can_be_feasible(network, growth.lower)

    # Never a part of the model that the caller may be inside.
    with pm.Model(coords={"species": species, "link": network.labels}, model=None) as model:
        model.ecosystem = Ecosystem(equations, chosen)
        free = {}
        for name, prior in chosen.items():
            if name == "interaction":
                free[name] = declare_links(equations, prior)
            else:
                free[name] = declare(name, prior, "species")[1]
        if equilibrium:
            _constrain_equilibrium(model, _layout(model, chosen, free), limits)
        if trajectory:
            chosen = {name: chosen[name] for name in ("growth_rate", "interaction")}
            chosen[INITIAL] = trajectory.initial_prior(species)
            free[INITIAL] = declare(INITIAL, chosen[INITIAL], "species")[1]
            moves = partial(TrajectoryMoves, _layout(model, chosen, free), trajectory)
            constrain_trajectory(
                trajectory, moves if isinstance(equations, LotkaVolterra) else None
            )
    return model


def _layout(model: pm.Model, priors: dict[str, Prior], free: dict[str, str]) -> Layout:
    """Describe the parameters to the moves, with the links first."""
    parameters = []
    for name in sorted(priors, key=lambda name: name != "interaction"):
        variable = model.named_vars.get(free[name])
        parameters.append(Parameter(priors[name], variable, model.rvs_to_transforms.get(variable)))
    return Layout(model.ecosystem.dynamics, tuple(parameters))


def _constrain_equilibrium(model: pm.Model, layout: Layout, limits: Bounds | None) -> None:
    dynamics, variables = layout.dynamics, model.ecosystem.variables(model)
    scale, has_moves = dynamics.scale, isinstance(dynamics, LotkaVolterra | BimlerBaker)
    moves = lambda *settings: EquilibriumMoves(layout, *settings) if has_moves else None
    positive = Bounds(np.zeros(len(scale)), np.full(len(scale), np.inf))

    state = pm.Deterministic("equilibrium", dynamics.equilibrium(variables), dims="species")
    # In units of the scale, so that an abundant species does not outweigh the others.
    scaled = state / scale
    if not isinstance(dynamics, Gompertz):
        Constraint("feasible", scaled > 0, dims="species", moves=moves(positive))
    if limits:
        lower, upper = (side / scale for side in limits)
        Constraint(
            "abundance", scaled, lower=lower, upper=upper, dims="species", moves=moves(limits)
        )
    abscissa = spectral_abscissa(dynamics.community(state, variables))
    Constraint("stable", abscissa < 0, moves=moves(limits or positive, True))
