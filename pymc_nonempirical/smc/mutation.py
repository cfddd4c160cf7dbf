"""Moving the two islands, each by proposals fitted on the other."""

from math import ceil
from typing import Any, NamedTuple

import numpy as np

from pymc_nonempirical.smc.mixing import Mixing, arm_costs, arm_probabilities, measure_mixing
from pymc_nonempirical.smc.moves import Guide, fit_proposal, moves_for
from pymc_nonempirical.smc.resampling import effective_size, resample
from pymc_nonempirical.smc.settings import Settings
from pymc_nonempirical.smc.state import State
from pymc_nonempirical.smc.target import Level, Target
from pymc_nonempirical.smc.walkers import PROPOSED, REFRESHED, Job, Outcome, Runner, walker_seeds

# Moves between kept particles, in units of the measured memory.
ANNEALING_SPACING, DRAW_SPACING = 0.55, 1.5


class Plan(NamedTuple):
    """Who is to move, how far, and what the proposals may be fitted on."""

    level: Level
    starts: np.ndarray
    records: int
    #: Moves between records, in units of the measured memory.
    spacing: float
    #: (island, particle): the weights of the present particles at the level.
    weights: np.ndarray
    #: The independent draws that one of those particles is worth.
    worth: float


class Moved(NamedTuple):
    """The records of a walk, how well it mixed, and what it changes in the chain's state."""

    outcome: Outcome
    mixing: Mixing
    changes: dict[str, Any]


def move_islands(
    target: Target,
    settings: Settings,
    state: State,
    plan: Plan,
    rng: np.random.Generator,
    run: Runner,
) -> Moved:
    """Walk for a number of moves that is fixed beforehand, and measure what they achieved."""
    level, starts, records = plan[:3]
    wanted = ceil(settings.effort * plan.spacing * state.memory)
    steps = min(wanted, settings.most_steps(target))
    moves, tally = moves_for(target), state.tally
    if not tally.size:
        tally = np.zeros((sum(len(move.scales) for move in moves), REFRESHED + 1))
    guides = make_guides(
        target, state.rows, plan.weights, level, plan.worth, len(starts) * records * steps, rng
    )
    probabilities = arm_probabilities(target, moves, tally)
    proposals = tuple(fit_proposal(moves, guide, probabilities) for guide in guides)
    seeds = walker_seeds(rng, len(starts))
    outcome = run(Job("walk", level, seeds, target.width, starts, records, steps, proposals))

    mixing = measure_mixing(
        target, np.concatenate([starts[:, None], outcome.rows[:, :4]], axis=1), steps
    )
    # A few stuck particles make the measured memory erratic, so it is not followed all the way.
    least = 0.5 * state.memory if state.tally.size else 0
    # Old counts fade fast for busy arms, and slowly for those that are seldom tried.
    fading = np.minimum(0.5, 300 / (tally[:, PROPOSED, None] + 1))
    changes = {
        "steps": steps * records,
        "capped": steps < wanted,
        "memory": float(np.clip(mixing.memory, least, 3 * state.memory + 3)),
        "tally": fading * tally + outcome.tally,
    }
    return Moved(outcome, mixing, changes)


def cost_of_a_move(target: Target, state: State) -> float:
    """Return the average cost of the chain's recent moves, in model evaluations."""
    costs = arm_costs(target, moves_for(target), state.tally)
    return float(np.average(costs, weights=state.tally[:, PROPOSED]))


def make_guides(
    target: Target,
    rows: np.ndarray,
    weights: np.ndarray,
    level: Level,
    worth: float,
    moves: int,
    rng: np.random.Generator,
) -> list[Guide]:
    """Return a guide for each island, made from the other.

    A particle is worth ``worth`` draws. Fitting may take a small share of the time of ``moves``.
    """
    budget = moves * (target.cost + 1) / 10
    most = int(np.clip(budget / 2, 300 + 20 * target.dimension, 4000 + 20 * target.dimension))
    guides = []
    for island, weight in zip(np.split(rows, 2)[::-1], weights[::-1], strict=True):
        picked = np.flatnonzero(weight)
        if len(picked) > most or np.ptp(weight[picked]) > 0:
            picked = resample(weight, min(len(picked), most), rng)
        effective = max(min(worth * effective_size(weight), 0.8 * len(picked)), 2)
        points = np.ascontiguousarray(target.positions(island)[picked])
        guides.append(Guide(points, effective, level, budget, target.bounded))
    return guides
