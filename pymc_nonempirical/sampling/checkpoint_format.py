"""Chains as the plain arrays of a checkpoint.

``<chain>/<record>/<field>`` holds each field of the records in a chain's `State`, with particles
as rows of floats. ``<chain>/pending/<job>/<field>`` holds the finished walkers of the stage under
way.
"""

from collections.abc import Mapping
from dataclasses import fields
from itertools import count, takewhile
from typing import Any

import numpy as np

from pymc_nonempirical.sampling.chains import Chain, Progress
from pymc_nonempirical.smc.attempt import Attempt
from pymc_nonempirical.smc.evidence import RunningEvidence
from pymc_nonempirical.smc.history import History, StageRecord
from pymc_nonempirical.smc.jobs import prior_draws_identity
from pymc_nonempirical.smc.level import Branching, Level
from pymc_nonempirical.smc.particles import DISCREPANCIES, as_particles, as_rows
from pymc_nonempirical.smc.state import Learning, Phase, Population, State
from pymc_nonempirical.smc.target import Target
from pymc_nonempirical.smc.tuning import Tuning

VERSION = 3
RECORDS = {
    "tuning": Tuning,
    "evidence": RunningEvidence,
    "history": History,
    "attempt": Attempt,
    "learning": Learning,
}


def to_arrays(chain: Chain) -> dict[str, Any]:
    """Return a chain's arrays, named without its index."""
    state, population = chain.state, chain.state.population
    arrays = {"phase": int(state.phase), "population/walks": as_rows(population.walks)}
    arrays |= {f"population/{name}": getattr(population, name) for name in ("ancestors", "parents")}
    level = state.level._asdict()
    arrays |= {f"branching/{name}": part for name, part in level.pop("branching")._asdict().items()}
    arrays |= {f"level/{name}": value for name, value in level.items()}
    for record in RECORDS:
        arrays |= {f"{record}/{name}": v for name, v in vars(getattr(state, record)).items()}
    for job, progress in enumerate(chain.progress()):
        arrays |= {f"pending/{job}/{name}": part for name, part in progress._asdict().items()}
    return arrays


def from_arrays(arrays: Mapping[str, Any], version: int, seed: list[int], target: Target) -> Chain:
    """Invert `to_arrays`, for this format or an earlier one."""
    arrays = {name: array if array.ndim else array.item() for name, array in arrays.items()}
    if version == 2:
        # Format 2 kept no branches apart, so it may have lost one on its way.
        if len(target.branches.owners) and arrays["phase"] != _DONE_IN_2:
            return Chain(seed, State.initial(target))
        arrays = _from_format_2(arrays, target)
    read = lambda prefix, names: {n: arrays[f"{prefix}/{n}"] for n in names if n != "branching"}
    branching = Branching(**read("branching", Branching._fields))
    population = Population(
        as_particles(arrays["population/walks"], target.particle),
        Level(**read("level", Level._fields), branching=branching),
        arrays["population/ancestors"],
        arrays["population/parents"],
    )
    records = {
        record: kind(**read(record, [field.name for field in fields(kind)]))
        for record, kind in RECORDS.items()
    }
    jobs = takewhile(lambda job: f"pending/{job}/done" in arrays, count())
    restored = [Progress(*(arrays[f"pending/{j}/{n}"] for n in Progress._fields)) for j in jobs]
    return Chain(seed, State(Phase(arrays["phase"]), population, **records), restored=restored)


_DONE_IN_2 = 2
_RENAMED_SINCE_2 = {
    "ancestors": "population/ancestors",
    "parents": "population/parents",
    "temperature": "level/temperature",
    "thresholds": "level/thresholds",
    "memory": "tuning/autocorrelation_time",
    "settled": "tuning/is_mixed",
    "waiting": "tuning/thresholds_wait",
    "log_z": "evidence/log_z",
    "variance": "evidence/variance",
    "influence": "evidence/influence",
    "path": "history/thresholds",
    "prior_shares": "history/prior_shares",
}


def _from_format_2(old: Mapping[str, Any], target: Target) -> dict[str, Any]:
    """Format 2 had one flat record, and left the phase and the jobs' identities implicit."""
    new = {renamed: old[name] for name, renamed in _RENAMED_SINCE_2.items()}
    moved = ~np.isnan(old["history"][:, StageRecord._fields.index("steps")])
    phase = [Phase.ANNEALING, Phase.COLLECTING, Phase.DONE][old["phase"]]
    if phase == Phase.ANNEALING and not moved.any():
        phase = Phase.PRIOR if len(moved) else Phase.START
    is_measured, constraints = bool(old["tally"].size), len(target.constraints)
    # The moves added since come last, and the gaps come before what a particle carries.
    counts, tally = Tuning.initial(target).counts, old["tally"]
    if is_measured and not (target.relies_on_gradient or target.relies_on_own_moves):
        counts[: len(tally)] = tally
    gaps = [target.dimension + DISCREPANCIES + constraints] * len(target.branches.owners)
    new |= {f"branching/{name}": part for name, part in Branching()._asdict().items()}
    new |= {f"attempt/{name}": part for name, part in vars(Attempt(is_prepared=True)).items()}
    new |= {f"learning/{name}": part for name, part in vars(Learning()).items()}
    new |= {
        "phase": phase,
        "attempt/is_final": phase == Phase.DONE,
        "level/pooled": False,
        "population/walks": np.insert(old["particles"], gaps, np.inf, axis=-1),
        "history/records": np.pad(old["history"], [(0, 0), (0, 1)]),
        "tuning/counts": counts,
        "tuning/longest_time": old["memory"],
        "tuning/is_measured": is_measured,
        "history/between_stages": 0.0,
        "history/violations": np.full(constraints, np.nan),
    }
    # The first stage's job is known. Any other stage that was cut short starts again.
    if phase == Phase.START and "pending/0/done" in old:
        new |= {f"pending/0/{name}": old[f"pending/0/{name}"] for name in ("rows", "done")}
        new["pending/0/counts"] = np.pad(old["pending/0/tally"], [(0, 0), (0, constraints)])
        new["pending/0/identity"] = prior_draws_identity(len(old["pending/0/done"]))
    return new
