"""Simulate a problem's experiments, with those of one form as a single batch."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nonempirical.biochem.equations import Equations
from pymc_nonempirical.biochem.formulas import Formula, Scope
from pymc_nonempirical.biochem.petab.problem import PREEQUILIBRATION, Period, Problem
from pymc_nonempirical.extending import tabulate


class Pool:
    """Gives every number of a simulation a place, so that any array of them is one look-up."""

    def __init__(self) -> None:
        self._parts: list[Any] = []
        self._ends = [0]

    def add(self, values: Any, shape: tuple[int, ...] = ()) -> np.ndarray:
        """Return the places of a new array's or tensor's entries."""
        self._parts.append(values)
        self._ends.append(self._ends[-1] + int(np.prod(shape)))
        return np.arange(*self._ends[-2:]).reshape(shape)

    def take(self, places: np.ndarray) -> TensorVariable:
        """Return the values at some places."""
        owners = np.searchsorted(self._ends, places, side="right") - 1
        is_symbolic = lambda owner: isinstance(self._parts[owner], TensorVariable)
        used, starts = sorted(np.unique(owners), key=is_symbolic), np.zeros(len(self._parts), int)
        starts[used] = np.cumsum([0, *np.diff(self._ends)[used]])[:-1]
        numbers = [np.ravel(self._parts[owner]) for owner in used if not is_symbolic(owner)]
        tensors = [self._parts[owner].ravel() for owner in used if is_symbolic(owner)]
        joined = pt.concatenate([np.concatenate([[], *numbers]), *tensors])
        found = joined[(places - np.array(self._ends)[owners] + starts[owners]).ravel()]
        return pt.specify_shape(found.reshape(places.shape), places.shape)


class Request(NamedTuple):
    """An experiment, and sorted times at which it is wanted. Infinity stands for its rest."""

    periods: Sequence[Period]
    times: np.ndarray


class Simulation:
    """The graphs of a problem's experiments, given its estimated parameters on the linear scale."""

    def __init__(
        self, problem: Problem, equations: Equations, estimated: TensorVariable, settings: Mapping
    ) -> None:
        self.problem, self.equations, self.settings = problem, equations, settings
        self.pool = Pool()
        places = self.pool.add(estimated, (len(problem.estimated),))
        self.estimated = dict(zip(problem.estimated, places.tolist(), strict=True))

    def is_plain(self, value: Formula) -> bool:
        """Say whether a value is a number, a tensor or an id of the parameter table."""
        if isinstance(value, str):
            return value in self.estimated or value in self.problem.fixed
        return not isinstance(value, tuple)

    def place_of(self, value: Formula) -> int:
        """Return the place of a value that only the parameter table may enter."""
        if isinstance(value, tuple):
            given = {name: self.pool.take(np.array(at)) for name, at in self.estimated.items()}
            value = Scope(self.problem.fixed | given)(value).astype("float64")
        if isinstance(value, str) and value in self.estimated:
            return self.estimated[value]
        return int(self.pool.add(self.problem.fixed[value] if isinstance(value, str) else value))

    def run(self, requests: Sequence[Request], events: Sequence = ()) -> list[np.ndarray]:
        """Return, for each request, the places of the whole vector at each of its times."""
        batches: dict[tuple, list[int]] = {}
        for index, (periods, times) in enumerate(requests):
            form = (*map(self._form_of, periods), bool(np.isinf(times).any()))
            batches.setdefault(form, []).append(index)
        found: dict[int, np.ndarray] = {}
        for batch in batches.values():
            found |= zip(batch, self._run_batch([requests[i] for i in batch], events), strict=True)
        return [found[index] for index in range(len(requests))]

    def _form_of(self, period: Period) -> tuple:
        changes = [(k, None if self.is_plain(v) else v) for k, v in sorted(period.changes.items())]
        return period.time == PREEQUILIBRATION, *changes

    def _run_batch(self, requests: list[Request], events: Sequence) -> list[np.ndarray]:
        found = [np.zeros((len(times), self.equations.width), int) for _, times in requests]
        stages, previous = list(zip(*(periods for periods, _ in requests), strict=True)), None
        for periods, following in zip(stages, [*stages[1:], None], strict=True):
            if periods[0].time == PREEQUILIBRATION:
                previous = self._preequilibrate(periods)
                continue
            starts = np.array([period.time for period in periods])
            start = self._start(periods, starts, previous)
            ends = [period.time for period in following] if following else [np.inf] * len(periods)
            due = [(t >= a) & (t < b) for (_, t), a, b in zip(requests, starts, ends, strict=True)]
            # A period stops just short of the next, whose changes precede any event of that time.
            stops = [
                np.r_[times[own], [np.nextafter(end, -np.inf)] * bool(following)]
                for (_, times), own, end in zip(requests, due, ends, strict=True)
            ]
            if longest := max(map(len, stops)):
                padded = [
                    np.r_[own, np.full(longest - len(own), own.max(initial=t0))]
                    for own, t0 in zip(stops, starts, strict=True)
                ]
                vectors = self._solve(start, np.array(padded), starts, events)
                for places, own, solved in zip(found, due, vectors, strict=True):
                    places[own] = solved[: own.sum()]
                previous = vectors[:, -1]
            if not following and np.isinf(requests[0].times).any():
                rests = self._solve(start, None, starts, events)
                for places, (_, times), rest in zip(found, requests, rests, strict=True):
                    places[np.isinf(times)] = rest
        return found

    def _preequilibrate(self, periods: Sequence[Period]) -> np.ndarray:
        """Run each distinct period to rest."""
        key = lambda period: tuple(value for _, value in sorted(period.changes.items()))
        distinct = {key(period): period for period in periods}
        starts = np.zeros(len(distinct))
        rests = self._solve(self._start(list(distinct.values()), starts, None), None, starts, ())
        return rests[[list(distinct).index(key(period)) for period in periods], 0]

    def _start(self, periods: Sequence[Period], times: np.ndarray, previous: Any) -> TensorVariable:
        """Return the whole vector at the start of some periods of one form."""
        problem, equations, changes = self.problem, self.equations, periods[0].changes
        plain = sorted(name for name, value in changes.items() if self.is_plain(value))

        def start(row: TensorVariable) -> list:
            t, *entries = (row[i] for i in range(*row.type.shape))
            table = problem.fixed | dict(zip(self.estimated, entries, strict=False))
            given = {**changes, **dict(zip(plain, entries[len(self.estimated) :], strict=False))}
            if previous is None:
                return equations.start(t, table | given)
            y, constants = (
                entries[-equations.width :][: equations.size],
                entries[-equations.width :][equations.size :],
            )
            before = Scope(table | dict(equations.scope(t, y, constants).definitions))
            kept = [*equations.states, *equations.constants]
            if problem.resets_constants:
                kept = [
                    name
                    for name in kept
                    if name in equations.states or name in problem.network.species
                ]
            values = {name: before(given.get(name, name)) for name in [*kept, *given]}
            flags = y[len(equations.states) :][: len(problem.network.triggers)]
            return equations.start(t, table | values, flags)

        rows = [
            [
                self.place_of(time),
                *self.estimated.values(),
                *(self.place_of(period.changes[name]) for name in plain),
            ]
            for time, period in zip(times, periods, strict=True)
        ]
        places = np.array(rows) if previous is None else np.hstack([rows, previous])
        return tabulate(start, places.shape[1])(self.pool.take(places))

    def _solve(
        self, start: TensorVariable, times: Any, t0: np.ndarray, events: Sequence
    ) -> np.ndarray:
        """Return the places of the whole vector by experiment and time, or at rest."""
        count, length = len(t0), 1 if times is None else times.shape[1]
        size, width = self.equations.size, self.equations.width
        # A batch takes longer to compile, so a single experiment is not one.
        which = slice(None) if count > 1 else 0
        times = None if times is None else times[which]
        states = self.equations.solve(start[which], times, t0[which], events, **self.settings)
        constants = self.pool.add(start, (count, 1, width))[..., size:].repeat(length, axis=1)
        return np.concatenate([self.pool.add(states, (count, length, size)), constants], axis=-1)
