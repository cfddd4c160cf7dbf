"""One stage of one chain: ``state = stage(context, state)``. See the page on the method."""

from pymc_nonempirical.smc import schedule
from pymc_nonempirical.smc.annealing import anneal, draw_prior, first_size
from pymc_nonempirical.smc.collecting import collect
from pymc_nonempirical.smc.failures import cannot_finish
from pymc_nonempirical.smc.improper import check_for_runaways
from pymc_nonempirical.smc.published import published_stage
from pymc_nonempirical.smc.rejection import by_rejection
from pymc_nonempirical.smc.settings import Context
from pymc_nonempirical.smc.state import Phase, State


def stage(context: Context, state: State) -> State:
    """Advance a chain that is not yet done."""
    context = context._replace(settings=state.settings(context.target, context.settings))
    check_for_runaways(context.target, state.particles["position"])
    if state.phase == Phase.START:
        return draw_prior(context, state, first_size(context, state))
    if state.phase == Phase.COLLECTING:
        return collect(context, state)
    if not state.level.is_final:
        _check_progress(context, state)
    if context.settings.preset:
        return published_stage(context, state)
    if rejected := by_rejection(context, state):
        return rejected
    if state.phase == Phase.ANNEALING and state.level.is_final and state.tuning.is_mixed:
        return collect(context, state)
    return anneal(context, state)


def _check_progress(context: Context, state: State) -> None:
    """Raise if the last level is out of reach."""
    path = state.history.thresholds[state.history.stages_of(state.attempt.index)]
    reason = schedule.why_out_of_reach(path, state.particles["discrepancies"])
    if len(path) >= context.settings.max_stages:
        reason = f"It took all of `max_stages`={len(path)}"
    if reason:
        raise cannot_finish(context.target, state.population, reason)
