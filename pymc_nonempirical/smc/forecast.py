"""A rough forecast of the work that a chain has left."""

import numpy as np

from pymc_nonempirical.smc.history import StageRecord
from pymc_nonempirical.smc.mutation import ANNEALING_SPACING, DRAW_SPACING
from pymc_nonempirical.smc.settings import Settings
from pymc_nonempirical.smc.state import Phase, State
from pymc_nonempirical.smc.target import Target

# Until a chain has made two steps, it is taken to need this many stages.
USUAL_STAGES = 6


def evaluations_left(target: Target, settings: Settings, state: State) -> float:
    """Extrapolate from the last stages. Moves tend to get slower, so this runs low."""
    settings, tuning = state.settings(target, settings), state.tuning
    if state.phase == Phase.DONE:
        return 0.0
    per_move = max(tuning.cost_of_a_move(target), 1) if tuning.counts.any() else 1
    per_spacing = settings.effort * tuning.autocorrelation_time * per_move
    drawn = len(state.particles) * (state.phase == Phase.COLLECTING)
    annealed = _stages_left(settings, state) * settings.population(target)
    return per_spacing * (ANNEALING_SPACING * annealed + DRAW_SPACING * (settings.draws - drawn))


def _stages_left(settings: Settings, state: State) -> float:
    own = state.history.stages_of(state.attempt.index)
    if state.level.is_final:
        return 0
    if own.sum() < 3:
        return USUAL_STAGES
    records, thresholds = state.history.records[own], state.history.thresholds[own]
    before, now = records[-2:, StageRecord._fields.index("temperature")]
    with np.errstate(all="ignore"):
        heating = np.log(now) / np.log(before / now) if now < 1 else 0
        cutting = 2 * thresholds[-1] / (thresholds[-2] - thresholds[-1])
        if met := state.history.last.constraints_met:
            cutting = np.log(met) / np.log(settings.share_kept)
    guesses = np.append(cutting, heating)
    return float(np.clip(guesses[np.isfinite(guesses)].max(initial=0), 1, settings.max_stages))
