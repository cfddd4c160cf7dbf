"""Giving new chains a better start than the prior, where a model has one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_nonempirical.smc.attempt import Attempt, fitted_parts, mixed_reference
from pymc_nonempirical.smc.bridging import prior_mass
from pymc_nonempirical.smc.evaluation import EVALUATED
from pymc_nonempirical.smc.exploration import EFFICIENCY, Exploration
from pymc_nonempirical.smc.gaussian_fit import fit_cut_gaussian
from pymc_nonempirical.smc.jobs import Outcome
from pymc_nonempirical.smc.moves.interface import TrainingSet
from pymc_nonempirical.smc.multistart import Multistart
from pymc_nonempirical.smc.particles import positions_of
from pymc_nonempirical.smc.reference import as_gaussian_part, as_part, as_reference, log_references
from pymc_nonempirical.smc.settings import Context
from pymc_nonempirical.smc.state import State


def prepare(context: Context, states: Sequence[State], hints: np.ndarray) -> list[State]:
    """Return new chains, which start from a reference if one could be learned."""
    target, attempt = context.target, Attempt(is_prepared=True)
    outcomes: list[Outcome] = []
    if target.has_gradient:
        exploration = Exploration(context)
        attempt, outcomes = _explored(exploration, hints) or attempt, exploration.outcomes
    elif target.residuals:
        multistart = Multistart(context)
        attempt, outcomes = _fitted(multistart, hints) or attempt, multistart.outcomes
        shares = multistart.prior.history.prior_shares
        states = [replace(s, history=replace(s.history, prior_shares=shares)) for s in states]
    first, *others = (
        state.restarted(target, attempt)
        if len(attempt.reference)
        else replace(state, attempt=attempt)
        for state in states
    )
    history = first.history.charged(sum(outcome.count(EVALUATED) for outcome in outcomes))
    return [replace(first, history=history), *others]


def _explored(exploration: Exploration, hints: np.ndarray) -> Attempt | None:
    target, explored = exploration.target, exploration.explore(hints)
    if not explored:
        return None
    if not np.isfinite(log_mass := prior_mass(exploration.context, exploration.outcomes).log_z):
        return None
    points, walls = explored.points, exploration.enclosing_walls(explored.points)
    table = fit_cut_gaussian(points, EFFICIENCY * len(points), target.order, walls)
    reference, misfit = mixed_reference([as_gaussian_part(table)], [], log_mass), 0.0
    if len(target.families):
        log_reference = log_references(reference, np.ascontiguousarray(points))
        misfit = float(np.ma.masked_invalid(explored.log_densities - log_reference).std())
    return Attempt(reference=reference, dynamics=explored.dynamics, misfit=misfit, is_prepared=True)


def _fitted(multistart: Multistart, hints: np.ndarray) -> Attempt | None:
    target, found = multistart.target, multistart.explore(hints)
    if not found or not np.isfinite(log_mass := prior_mass(multistart.context, []).log_z):
        return None
    points, shapes = positions_of(found.particles), found.attempt.shapes
    training = TrainingSet(points, EFFICIENCY * len(points), found.level, bounded=target.bounded)
    parts = fitted_parts(target, training)
    fit_of = lambda part: np.median(log_references(as_reference([part], np.zeros(1)), points))
    # The shapes take far longer to evaluate than the other parts.
    parts += [as_part(shapes)] * bool(fit_of(as_part(shapes)) > max(map(fit_of, parts)))
    return Attempt(reference=mixed_reference(parts, [], log_mass), shapes=shapes, is_prepared=True)
