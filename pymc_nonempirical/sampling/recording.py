"""Computing the named values of the draws, and checking them against the constraints."""

from collections.abc import Sequence

import numpy as np

from pymc_nonempirical.errors import CalibrationError
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.model.values import Key, width_of
from pymc_nonempirical.sampling.chains import Chain
from pymc_nonempirical.sampling.dispatch import Dispatcher
from pymc_nonempirical.smc.jobs import Job, walker_seeds
from pymc_nonempirical.smc.particles import positions_of

# Draws are recorded this many numbers at a time, so that no second copy of a result exists.
CHUNK = 2**20


def record_draws(
    chains: Sequence[Chain], draws: int, dispatcher: Dispatcher
) -> dict[Key, np.ndarray]:
    """Return each named value with shape (chain, draw, ...)."""
    model = dispatcher.workers.model
    recorded = model.recorded(chains[0].state.particles["position"][0])
    layout, width = recorded | model.carried, width_of(recorded)
    returns, size = (
        np.dtype([("values", float, (width,))]),
        1 + CHUNK // (width + model.target.width),
    )
    arrays = {
        key: np.empty((len(chains), draws, *layout[key].shape), layout[key].dtype)
        for key in model.keys
    }
    for index, chain in enumerate(chains):
        rng, picked = chain.rng(), chain.draws(draws)
        for start in range(0, draws, size):
            particles = chain.state.particles[picked[start : start + size]]
            positions, rows = positions_of(particles), particles["carried"]
            if width:
                job = Job(
                    "record", chain.state.level, walker_seeds(rng, len(rows)), returns, positions
                )
                rows = dispatcher.complete(job, job.blank()).results["values"][:, 0]
            chunk = {key: array[index, start : start + size] for key, array in arrays.items()}
            with np.errstate(invalid="ignore"):
                for key, value in layout.items():
                    chunk[key][:] = value.read(rows if key in recorded else particles["carried"])
            if width and (failed := np.isnan(rows).all(axis=1)).any():
                # A Deterministic that fails must not take the parameters with it.
                for name, parameter in model.parameters(positions[failed]).items():
                    if ("posterior", name) in recorded:
                        chunk["posterior", name][failed] = parameter
            _check_margins(model, positions, chunk, rng)
    return arrays


def _check_margins(
    model: CompiledModel,
    positions: np.ndarray,
    values: dict[Key, np.ndarray],
    rng: np.random.Generator,
) -> None:
    """Refuse draws that break a constraint. A margin just below 0 may be rounding, so ask again."""
    for k, name in enumerate(model.target.constraints):
        if ("statements_hold", name) in values:
            continue
        suspects = positions[values.get(("constraint_margins", name), np.zeros(len(positions))) < 0]
        if len(suspects) and model.evaluate(suspects, rng)["discrepancies"][:, k].any():
            raise CalibrationError(
                f"Some draws break the constraint '{name}', which they met when they were made. "
                "The model must return the same values for the same parameters, so look for a "
                "function or data that changed during the run."
            )
