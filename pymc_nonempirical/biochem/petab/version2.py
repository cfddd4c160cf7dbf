"""Read the tables of PEtab 2."""

from pathlib import Path
from typing import Any

import numpy as np

from pymc_nonempirical.biochem.documents import read_document
from pymc_nonempirical.biochem.network import UnsupportedError, not_among
from pymc_nonempirical.biochem.petab.priors import FAMILIES, to_scale
from pymc_nonempirical.biochem.petab.problem import (
    PREEQUILIBRATION,
    Measurement,
    Observable,
    Parameter,
    Period,
    Problem,
    overrides_for,
)
from pymc_nonempirical.biochem.petab.tables import (
    choice,
    filled_rows,
    is_estimated,
    located,
    numbers,
    parse,
    parse_list,
    read_tables,
    rows_by_id,
)
from pymc_nonempirical.biochem.sbml import network_of

#: The name of the experiment in which nothing is changed.
UNCHANGED = ""
_NOISES = ["normal", "laplace", "log-normal", "log-laplace"]
_OVERRIDES = ("observableParameters", "noiseParameters")
_PLACEHOLDERS = ("observablePlaceholders", "noisePlaceholders")


def read_problem(index: dict[str, Any], folder: Path) -> Problem:
    """Read the files that a problem's YAML file lists."""
    if len(index["model_files"]) != 1:
        raise UnsupportedError("The problem has several models, which is not supported.")
    [model] = index["model_files"].values()
    if model["language"].lower() not in ("sbml", "antimony"):
        raise UnsupportedError(f"The model is in {model['language']}. Export it as SBML.")
    network = network_of(read_document(located(folder, model["location"])))
    table = read_tables(folder, index.get("mapping_files"), ["petabEntityId"], ["modelEntityId"])
    mapping = rows_by_id(table, "petabEntityId").items()
    aliases = {name: row["modelEntityId"] for name, row in mapping if "modelEntityId" in row}
    estimated, fixed = _parameters(folder, index["parameter_files"], aliases)
    observables, placeholders = _observables(folder, index["observable_files"], aliases)
    experiments = _experiments(folder, index, aliases)

    required, measurements = ["observableId", "measurement", "time"], []
    table = read_tables(folder, index["measurement_files"], required, ["experimentId", *_OVERRIDES])
    for number, row in enumerate(filled_rows(table), start=1):
        name, experiment = row.get("observableId", ""), row.get("experimentId", UNCHANGED)
        given = [parse_list(row.get(column, ""), aliases) for column in _OVERRIDES]
        overrides = overrides_for(f"Measurement {number}", name, placeholders, given)
        time, value = row.get("time", np.nan), row.get("measurement", np.nan)
        measurements.append(Measurement(name, experiment, time, value, overrides))
        if experiment == UNCHANGED:
            experiments[UNCHANGED] = [Period(0.0, {})]
    return Problem(network, estimated, fixed, observables, experiments, measurements, False)


def _split_scale(distribution: str) -> tuple[str, str]:
    return distribution.removeprefix("log-"), "log" if distribution.startswith("log-") else "lin"


def _parameters(folder: Path, names: list[str], aliases: dict[str, str]) -> tuple[dict, dict]:
    optional = ["lowerBound", "upperBound", "nominalValue", "priorDistribution", "priorParameters"]
    table = read_tables(folder, names, ["parameterId", "estimate"], optional)
    estimated, fixed = {}, {}
    for name, row in rows_by_id(table, "parameterId").items():
        if not is_estimated(name, row):
            fixed[aliases.get(name, name)] = row["nominalValue"]
            continue
        bounds = row.get("lowerBound", np.nan), row.get("upperBound", np.nan)
        kinds = [*FAMILIES, "log-uniform", *_NOISES]
        family, scale = _split_scale(choice(name, row, "priorDistribution", kinds, "uniform"))
        arguments = numbers(row.get("priorParameters", ""), f"The prior of {name}:")
        if family == "uniform":
            arguments = tuple(to_scale(limit, scale) for limit in arguments or bounds)
        nominal = row.get("nominalValue", np.nan)
        estimated[aliases.get(name, name)] = Parameter(
            "lin", *bounds, nominal, family, arguments, scale
        )
    return estimated, fixed


def _observables(folder: Path, names: list[str], aliases: dict[str, str]) -> tuple[dict, dict]:
    required = ["observableId", "observableFormula", "noiseFormula"]
    table = read_tables(folder, names, required, ["noiseDistribution", *_PLACEHOLDERS])
    observables, placeholders = {}, {}
    for name, row in rows_by_id(table, "observableId").items():
        own = placeholders[name] = [parse_list(row.get(column, "")) for column in _PLACEHOLDERS]
        observables[name] = Observable(
            parse(row.get("observableFormula", ""), aliases),
            parse(row.get("noiseFormula", ""), aliases),
            (*own[0], *own[1]),
            *_split_scale(choice(name, row, "noiseDistribution", _NOISES, "normal")),
        )
    return observables, placeholders


def _experiments(folder: Path, index: dict, aliases: dict[str, str]) -> dict[str, list[Period]]:
    """Return the experiments, and for each other condition one that applies it at time 0."""
    conditions: dict[str, list] = {}
    columns = ["conditionId", "targetId", "targetValue"]
    for row in filled_rows(read_tables(folder, index.get("condition_files"), columns)):
        name, target, value = (row.get(column, "") for column in columns)
        conditions.setdefault(name, []).append((aliases.get(target, target), parse(value, aliases)))
    applied: dict[str, dict[float, list]] = {}
    columns = ["experimentId", "time", "conditionId"]
    for row in filled_rows(read_tables(folder, index.get("experiment_files"), columns)):
        name, time, condition = (
            row.get("experimentId"),
            row.get("time", np.inf),
            row.get("conditionId"),
        )
        if name is None or time == np.inf:
            raise ValueError("Each row of the experiment table needs an id, and a time before inf.")
        if condition is not None and condition not in conditions:
            raise ValueError(
                f"{name} uses {condition!r}, {not_among(condition, conditions, 'a condition')}"
            )
        applied.setdefault(name, {}).setdefault(time, []).extend(
            conditions.get(condition or "", [])
        )
    experiments = {}
    for name, periods in ({name: {0.0: own} for name, own in conditions.items()} | applied).items():
        if any(len(dict(changes)) < len(changes) for changes in periods.values()):
            raise ValueError(f"{name} sets one value twice at the same time.")
        if list(periods) == [PREEQUILIBRATION]:
            periods[0.0] = []
        experiments[name] = [Period(time, dict(periods[time])) for time in sorted(periods)]
    return experiments
