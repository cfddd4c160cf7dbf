"""Moving the two islands, each by proposals fitted on the other."""

from dataclasses import replace
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from pymc_nonempirical.smc import rehearsal
from pymc_nonempirical.smc.mixing import Mixing, arm_costs, arm_probabilities, measure_mixing
from pymc_nonempirical.smc.moves import Guide, Move, fit_proposal, moves_for
from pymc_nonempirical.smc.resampling import effective_size, resample
from pymc_nonempirical.smc.settings import Settings
from pymc_nonempirical.smc.state import State
from pymc_nonempirical.smc.target import Level, Target
from pymc_nonempirical.smc.walkers import PROPOSED, REFRESHED, Job, Outcome, Runner, walker_seeds

# For rehearsals, per island: the proposals kept from one stage, and in all.
REMEMBERED, MOST_REMEMBERED = 4000, 12_000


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

    particles: np.ndarray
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
    moves, tally = _moves_and_tally(target, state)
    guides = make_guides(
        target, state.rows, plan.weights, level, plan.worth, len(starts) * records * steps, rng
    )
    remembered = ceil(2 * REMEMBERED / len(starts)) if rehearsal.suits(target) else 0
    if remembered:
        seen = np.concatenate([state.evaluated, state.rows.reshape(2, -1, target.width)], axis=1)
        usable = [rows[np.isfinite(target.log_prior(rows))] for rows in seen[::-1]]
        guides = [
            replace(guide, evaluated=rows) for guide, rows in zip(guides, usable, strict=True)
        ]
    probabilities = arm_probabilities(target, moves, tally)
    proposals = tuple(fit_proposal(moves, guide, probabilities) for guide in guides)
    seeds = walker_seeds(rng, len(starts))
    outcome = run(
        Job("walk", level, seeds, target.width, starts, records, steps, proposals, remembered)
    )

    particles = np.ascontiguousarray(outcome.rows[:, :records])
    mixing = measure_mixing(
        target, np.concatenate([starts[:, None], particles[:, :4]], axis=1), steps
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
    if remembered:
        changes["evaluated"] = _remember(seen, outcome.rows[:, records:], rng)
    return Moved(particles, outcome, mixing, changes)


def cost_of_a_move(target: Target, state: State) -> float:
    """Return the average cost of the chain's recent moves, in model evaluations."""
    moves, tally = _moves_and_tally(target, state)
    return float(np.average(arm_costs(target, moves, tally), weights=tally[:, PROPOSED]))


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


def _moves_and_tally(target: Target, state: State) -> tuple[list[Move], np.ndarray]:
    """Return the moves in use and their recent counts. Once rehearsals start, they stay."""
    moves, tally = moves_for(target), state.tally
    arms = sum(len(move.scales) for move in moves)
    if not tally.size:
        return moves, np.zeros((arms, REFRESHED + 1))
    if len(tally) == arms and rehearsal.worth_starting(target, state.memory):
        # Credited with all that the others did, it gets a fair trial.
        tally = np.vstack([tally, tally.sum(axis=0)])
    return moves + [rehearsal.rehearsal_move(target)] * (len(tally) > arms), tally


def _remember(earlier: np.ndarray, proposals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a walk's evaluated proposals to a random share of the earlier ones, by island."""
    new = proposals.reshape(2, -1, proposals.shape[-1])
    # Rows that were left unused are the first to go.
    order = np.argsort(rng.random(earlier.shape[:2]) + np.isnan(earlier[..., 0]), axis=1)
    kept = order[:, : max(0, MOST_REMEMBERED - new.shape[1]), None]
    return np.concatenate([np.take_along_axis(earlier, kept, axis=1), new], axis=1)
