"""Read the tables of PEtab 1."""

from pathlib import Path
from typing import Any

import numpy as np

from pymc_nonempirical.biochem.documents import read_document
from pymc_nonempirical.biochem.network import UnsupportedError, not_among
from pymc_nonempirical.biochem.petab.priors import to_scale
from pymc_nonempirical.biochem.petab.problem import (
    PREEQUILIBRATION,
    SCALES,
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
from pymc_nonempirical.errors import import_extra

# By type of prior, its family and its scale. None stands for the parameter's own.
_PRIORS = {
    **{family: (family, "lin") for family in ("uniform", "normal", "laplace")},
    **{f"log{family.title()}": (family, "log") for family in ("normal", "laplace")},
    **{f"parameterScale{f.title()}": (f, None) for f in ("uniform", "normal", "laplace")},
}
_OVERRIDES = ("observableParameters", "noiseParameters")
_BEFORE, _DURING = "preequilibrationConditionId", "simulationConditionId"


def read_problem(index: dict[str, Any], folder: Path) -> Problem:
    """Read the files that a problem's YAML file lists."""
    if len(index["problems"]) != 1 or len(index["problems"][0]["sbml_files"]) != 1:
        raise UnsupportedError("The problem has several models, which is not supported.")
    [files] = index["problems"]
    network = network_of(read_document(located(folder, files["sbml_files"][0])))
    estimated, fixed = _parameters(folder, np.atleast_1d(index["parameter_file"]).tolist())
    observables, placeholders = _observables(folder, files.get("observable_files"))
    table = read_tables(folder, files["condition_files"], ["conditionId"], ["conditionName"])
    conditions = {
        name: {target: parse(cell) for target, cell in row.items()}
        for name, row in rows_by_id(table.drop(columns="conditionName"), "conditionId").items()
    }
    required = ["observableId", _DURING, "measurement", "time"]
    rows = filled_rows(
        read_tables(folder, files["measurement_files"], required, [_BEFORE, *_OVERRIDES])
    )

    pairs = list(dict.fromkeys((row.get(_BEFORE), row.get(_DURING, "")) for row in rows))
    experiments, names = {name: [Period(0.0, own)] for name, own in conditions.items()}, {}
    for before, during in pairs:
        for name in {before or during, during} - conditions.keys():
            raise ValueError(
                f"A measurement is of {name!r}, {not_among(name, conditions, 'a condition')}"
            )
        is_alone = sum(other == during for _, other in pairs) == 1
        name = names[before, during] = during if is_alone or not before else f"{before}+{during}"
        rest = [Period(PREEQUILIBRATION, conditions[before])] if before else []
        experiments[name] = [*rest, Period(0.0, conditions[during])]
    measurements = []
    for number, row in enumerate(rows, start=1):
        name, given = row.get("observableId", ""), [parse_list(row.get(c, "")) for c in _OVERRIDES]
        overrides = overrides_for(f"Measurement {number}", name, placeholders, given)
        time, value = row.get("time", np.nan), row.get("measurement", np.nan)
        measurements.append(
            Measurement(name, names[row.get(_BEFORE), row[_DURING]], time, value, overrides)
        )
    return Problem(network, estimated, fixed, observables, experiments, measurements, True)


def _parameters(folder: Path, names: list[str]) -> tuple[dict, dict]:
    required = ["parameterId", "parameterScale", "lowerBound", "upperBound", "estimate"]
    optional = ["nominalValue", "objectivePriorType", "objectivePriorParameters"]
    estimated, fixed = {}, {}
    for name, row in rows_by_id(
        read_tables(folder, names, required, optional), "parameterId"
    ).items():
        if not is_estimated(name, row):
            fixed[name] = row["nominalValue"]
            continue
        scale = choice(name, row, "parameterScale", SCALES)
        bounds = row.get("lowerBound", np.nan), row.get("upperBound", np.nan)
        kind = choice(name, row, "objectivePriorType", _PRIORS, "parameterScaleUniform")
        arguments = numbers(row.get("objectivePriorParameters", ""), f"The prior of {name}:")
        family, prior_scale = _PRIORS[kind][0], _PRIORS[kind][1] or scale
        if family == "uniform" and not arguments:
            arguments = tuple(to_scale(bound, prior_scale) for bound in bounds)
        nominal = row.get("nominalValue", np.nan)
        estimated[name] = Parameter(scale, *bounds, nominal, family, arguments, prior_scale)
    return estimated, fixed


def _observables(folder: Path, names: list[str] | None) -> tuple[dict, dict]:
    find = import_extra("petab.v1.observables", "biochem").get_formula_placeholders
    required = ["observableId", "observableFormula", "noiseFormula"]
    table = read_tables(folder, names, required, ["observableTransformation", "noiseDistribution"])
    observables, placeholders = {}, {}
    for name, row in rows_by_id(table, "observableId").items():
        formula, noise = row.get("observableFormula", ""), row.get("noiseFormula", "")
        try:
            own = placeholders[name] = [
                find(f"{formula} {noise}", name, kind) for kind in ("observable", "noise")
            ]
        except AssertionError as error:
            raise ValueError(f"The observable {name!r} skips a placeholder: {error}") from error
        observables[name] = Observable(
            parse(formula),
            parse(noise),
            (*own[0], *own[1]),
            choice(name, row, "noiseDistribution", ["normal", "laplace"], "normal"),
            choice(name, row, "observableTransformation", SCALES, "lin"),
        )
    return observables, placeholders
