"""What a simulation returns."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nonempirical.biochem.equations import Equations
from pymc_nonempirical.biochem.formulas import Formula, Scope, number
from pymc_nonempirical.biochem.network import not_among


class Trajectories(Mapping[str, TensorVariable]):
    """A mapping from each id of a model to a tensor. Only those that are looked up are computed."""

    def __init__(self, ids: Collection[str], compute: Callable[[str], TensorVariable]) -> None:
        self._tensors: dict[str, Any] = dict.fromkeys(ids)
        self._compute = compute

    def __getitem__(self, name: str) -> TensorVariable:
        if name not in self:
            raise KeyError(f"You asked for {name!r}, {not_among(name, self._tensors)}")
        if self._tensors[name] is None:
            self._tensors[name] = self._compute(name)
        return self._tensors[name]

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"Trajectories({', '.join(self)})"


def trajectories_of(
    equations: Equations,
    times: Any,
    states: TensorVariable,
    constants: TensorVariable,
    more: Mapping[str, Formula] | None = None,
) -> Trajectories:
    """Name the entries on the last axes of states and constants, and what follows from them."""
    columns = [
        [each[..., i] for i in range(n)]
        for each, n in ((states, equations.size), (constants, len(equations.constants)))
    ]
    scope = Scope({**equations.scope(times, *columns).definitions, **(more or {})})

    def compute(name: str) -> TensorVariable:
        value, first = number(scope(name)), columns[0][0]
        # The solver's error is followed more cheaply through a plain column.
        return value if name in equations.states else pt.broadcast_arrays(value, first)[0]

    return Trajectories([*equations.network.ids, *(more or ())], compute)
