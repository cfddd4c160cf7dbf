"""A PEtab problem as a PyMC model."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nonempirical.biochem.documents import read_text
from pymc_nonempirical.biochem.equations import Equations
from pymc_nonempirical.biochem.formulas import Scope, number, symbols_in
from pymc_nonempirical.biochem.interventions import with_interventions
from pymc_nonempirical.biochem.network import UnsupportedError, not_among
from pymc_nonempirical.biochem.petab import version1, version2
from pymc_nonempirical.biochem.petab.experiments import Request, Simulation
from pymc_nonempirical.biochem.petab.priors import FAMILIES, add_free_variable, to_scale
from pymc_nonempirical.biochem.petab.problem import PREEQUILIBRATION, SCALES, Period, Problem
from pymc_nonempirical.biochem.trajectories import Trajectories, trajectories_of
from pymc_nonempirical.errors import import_extra
from pymc_nonempirical.extending import as_floats, tabulate


def read_petab(path: str | os.PathLike, **settings: Any) -> PetabModel:
    """Read an estimation problem in version 1 or 2 of PEtab.

    Parameters
    ----------
    path : path
        The problem's YAML file.
    **settings
        As in `pymc_nonempirical.ode.solve`: ``rtol``, ``atol``, ``max_step``, ``max_steps``.

    Returns
    -------
    PetabModel
        A `pymc.Model`. Each estimated parameter is a free variable named by its id, on its
        parameter scale. Each observable's measurements are an observed variable named by its id.
    """
    problem = _read_problem(Path(path).expanduser())
    problem.check()
    model = PetabModel(model=None)
    with model:
        model._build(problem, settings)
    return model


def _read_problem(path: Path) -> Problem:
    schema, yaml = (import_extra(name, "biochem") for name in ("petab.v1.yaml", "yaml"))
    if path.is_dir():
        found = ", ".join(each.name for each in sorted(path.glob("*.y*ml"))) or "none"
        raise ValueError(f"{path} is a folder. Give the problem's YAML file; there are: {found}.")
    try:
        index = yaml.safe_load(read_text(path))
        version = str(index["format_version"]).partition(".")[0]
        schema.validate_yaml_syntax(index)
    except OSError:
        raise
    except Exception as error:
        reason = getattr(error, "message", None) or repr(error)
        raise ValueError(f"{path} is not the YAML file of a PEtab problem: {reason}") from error
    if extensions := index.get("extensions"):
        raise UnsupportedError(f"The PEtab extension {', '.join(extensions)} is not supported.")
    return (version1 if version == "1" else version2).read_problem(index, path.parent)


class PetabModel(pm.Model):
    """What `read_petab` returns.

    Attributes
    ----------
    nominal : dict
        The nominal value of each free variable that has one, on its parameter scale.
    conditions : list of str
        The conditions and experiments that `solve` takes.
    measurements : pandas.DataFrame
        The observable, condition, time and value of each measurement. Its index gives the
        coordinates of the observed variables.
    simulated : dict
        By observable, the tensor of what the model expects of its measurements.
    """

    def _build(self, problem: Problem, settings: Mapping[str, Any]) -> None:
        self._problem, self._settings = problem, settings
        self.conditions, estimated = list(problem.experiments), problem.estimated
        self.nominal = {
            name: to_scale(each.nominal, each.scale)
            for name, each in estimated.items()
            if np.isfinite(each.nominal)
        }
        rows = [measurement[:4] for measurement in problem.measurements]
        self.measurements = pd.DataFrame(rows, columns=["observable", "condition", "time", "value"])
        free = [add_free_variable(*item) for item in estimated.items()]
        bases = np.array([SCALES[each.scale] for each in estimated.values()])
        unscale = lambda x: [pt.exp(x[i] * base) if base else x[i] for i, base in enumerate(bases)]
        self._estimated = tabulate(unscale, len(free))(pt.stack(free)) if free else pt.zeros(0)

        simulation = Simulation(problem, Equations(problem.network), self._estimated, settings)
        groups = self.measurements.groupby("condition")["time"]
        requests = [Request(problem.experiments[name], np.unique(times)) for name, times in groups]
        places = np.zeros((len(rows), simulation.equations.width), int)
        for (_, times), request, found in zip(
            groups, requests, simulation.run(requests), strict=True
        ):
            places[times.index] = found[np.searchsorted(request.times, times)]
        self.simulated: dict[str, TensorVariable] = {}
        for name, table in self.measurements.groupby("observable", sort=False):
            mean, spread = _expected(simulation, name, table.index, places[table.index])
            self.simulated[name] = mean
            self.add_coord(f"{name}_measurement", table.index.to_numpy())
            _observe(name, problem.observables[name], mean, spread, table["value"].to_numpy())

    def solve(
        self,
        times: Any,
        condition: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        events: Sequence = (),
        *,
        preequilibration: Mapping[str, Any] | None = None,
    ) -> Trajectories:
        """Simulate one of the problem's conditions, or a new one, at the estimated parameters.

        Parameters
        ----------
        times : array_like
            When to report. Infinity stands for the steady state.
        condition : str, optional
            One of `conditions`, with the pre-equilibration that its measurements have. It may be
            left out if there is only one.
        parameters : mapping, optional
            Values by id, on the linear scale, which replace the condition's from its start on.
        events : sequence of ode.Dose or ode.Event
            As in `ReactionModel.solve`.
        preequilibration : mapping, optional
            The same as `parameters`, for the run to rest that comes first. Giving it adds such a
            run to a condition without one. A knockout belongs in both.

        Returns
        -------
        Trajectories
            For each id of the model, and each observable that has no placeholders.
        """
        problem, asked = self._problem, np.asarray(times, dtype=float)
        periods = self._periods(condition, parameters or {}, preequilibration)
        timed = [period.time for period in periods if period.time != PREEQUILIBRATION]
        if asked.ndim > 1 or not asked.size or not np.all(asked >= timed[0]):
            raise ValueError(
                f"times must be a vector or a scalar, from the start at {timed[0]:g} on."
            )
        if events and len(timed) > 1:
            raise UnsupportedError("events cannot be added to an experiment of several periods.")
        equations, events = with_interventions(problem.network, events)
        simulation = Simulation(problem, equations, self._estimated, self._settings)
        [found] = simulation.run([Request(periods, np.unique(asked))], events)
        places = found[np.searchsorted(np.unique(asked), asked)]
        states, constants = map(simulation.pool.take, np.split(places, [equations.size], axis=-1))
        table = problem.fixed | {
            name: self._estimated[i] for i, name in enumerate(problem.estimated)
        }
        more = {name: value for name, value in table.items() if name not in problem.network.ids}
        for name, observable in problem.observables.items():
            if symbols_in(observable.formula, {}).isdisjoint(observable.placeholders):
                more[name] = observable.formula
        return trajectories_of(equations, as_floats(asked), states, constants, more)

    def _periods(
        self, condition: str | None, during: Mapping, before: Mapping | None
    ) -> list[Period]:
        measured = self.measurements["condition"].unique().tolist() or self.conditions
        if condition is None and len(measured) > 1:
            raise ValueError(f"Give a condition, of {', '.join(self.conditions)}.")
        if condition is not None and condition not in self.conditions:
            raise ValueError(
                f"You asked for {condition!r}, "
                + not_among(condition, self.conditions, "a condition")
            )
        name = next(iter(measured), "") if condition is None else condition
        periods = list(self._problem.experiments.get(name, [Period(0.0, {})]))
        if before is not None and periods[0].time != PREEQUILIBRATION:
            periods.insert(0, Period(PREEQUILIBRATION, {}))
        first = int(periods[0].time == PREEQUILIBRATION)
        for index, (time, changes) in enumerate(periods):
            given = {
                k: as_floats(v) for k, v in (during if index >= first else before or {}).items()
            }
            self._problem.network.check_settable(given, "`parameters`")
            if any(value.ndim for value in given.values()):
                raise ValueError("Each value in `parameters` must be a single number.")
            given = {k: v for k, v in given.items() if index <= first or k in changes}
            periods[index] = Period(time, {**changes, **given})
        return periods


def _expected(simulation: Simulation, name: str, rows: Any, places: np.ndarray) -> tuple:
    """Return the expected value and the spread of some measurements of one observable."""
    problem, equations = simulation.problem, simulation.equations
    observable = problem.observables[name]
    formulas = {other: each.formula for other, each in problem.observables.items()}
    # Only what the formulas use is looked up, so the entries are named before they have values.
    labels = [f"<{column}>" for column in range(equations.width)]
    stored = equations.scope("<t>", labels[: equations.size], labels[equations.size :]).definitions
    definitions = {**problem.fixed, **formulas, **stored}
    used = symbols_in(("plus", observable.formula, observable.noise), definitions)
    measurements = [problem.measurements[row] for row in rows]
    columns = {label: places[:, i] for i, label in enumerate(labels)}
    columns |= {
        key: np.full(len(rows), at) for key, at in simulation.estimated.items() if key not in stored
    }
    columns = {label: column for label, column in columns.items() if label in used}
    columns["<t>"] = simulation.pool.add(
        np.array([each.time for each in measurements]), (len(rows),)
    )
    for i, placeholder in enumerate(observable.placeholders):
        columns[placeholder] = np.array(
            [simulation.place_of(each.overrides[i]) for each in measurements]
        )

    def expected(row: TensorVariable) -> list:
        scope = Scope(definitions | {label: row[i] for i, label in enumerate(columns)})
        return [number(scope(observable.formula)), number(scope(observable.noise))]

    inputs = simulation.pool.take(np.column_stack(list(columns.values())))
    results = tabulate(expected, len(columns))(inputs)
    return results[:, 0], results[:, 1]


def _observe(name: str, observable: Any, mean: Any, spread: Any, values: np.ndarray) -> None:
    """Add the observed variable. Its density is that of the measurements as they are written."""
    base, distribution = np.float64(SCALES[observable.scale]), FAMILIES[observable.family][0]
    options = {"observed": values, "dims": f"{name}_measurement"}
    if not base:
        distribution(name, mean, spread, **options)
    elif observable.family == "normal":
        pm.LogNormal(name, pt.log(mean), base * spread, **options)
    else:
        log_laplace = lambda centre, width, size: pt.exp(pm.Laplace.dist(centre, width, size=size))
        pm.CustomDist(name, pt.log(mean), base * spread, dist=log_laplace, **options)
