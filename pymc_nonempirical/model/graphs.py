"""A PyMC model as plain graphs of one flat position: prior, likelihood and named values."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.data import MinibatchOp
from pymc.distributions.distribution import PartialObservedRV
from pymc.logprob.abstract import _logprob
from pymc.logprob.basic import logp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.type import RandomType

from pymc_nonempirical.model.constraint import constraints_of, fixed_value
from pymc_nonempirical.model.coordinates import (
    Coordinates,
    StandIn,
    coordinates_of,
    is_a,
    is_discrete,
    is_stock,
    split_transform,
)
from pymc_nonempirical.model.costs import core, is_noisy, is_opaque, is_random
from pymc_nonempirical.model.failure import Failures, nan_where
from pymc_nonempirical.model.lowering import as_plain, with_dims_of
from pymc_nonempirical.model.markers import PassThrough
from pymc_nonempirical.model.prior_checks import unfit_prior

Shape = tuple[int, ...]


class Substitution:
    """Rebuilds graphs of a model with its data frozen and its observed variables at their data.

    Each node is rebuilt once, so whatever two graphs shared before, they share after.
    """

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        #: The value that each of the model's shared variables was frozen at.
        self.frozen: dict[Variable, np.ndarray] = {}
        self.transforms = {
            rv: split_transform(model.rvs_to_transforms[rv])[0] for rv in model.free_RVs
        }
        #: Numbers passed at run time, so that changing them needs no compilation.
        self.data: dict[Variable, np.ndarray] = {}
        #: The rebuilt distribution of each of the model's random variables.
        self.distributions: dict[Variable, Variable] = {}
        self._rebuilt: dict[Variable, Variable] = {}
        self._observed = set(model.observed_RVs)

    def __call__(self, variable: Variable) -> Variable:
        for node in toposort([variable], blockers=self._rebuilt):
            if node.outputs[0] not in self._rebuilt:
                self._rebuild(node)
        return self._lookup(variable)

    def runtime(self, value: np.ndarray) -> Variable:
        """Return an input that will hold this value."""
        value = np.array(value, order="C")
        variable = pt.tensor(dtype=value.dtype.name, shape=value.shape)
        self.data[variable] = value
        return variable

    def free_value(self, rv: Variable, distribution: Variable) -> Variable:
        """Return what stands for a free variable in the graphs that depend on it."""
        return distribution

    def _rebuild(self, node: Apply) -> None:
        if isinstance(node.op, PassThrough):
            self._rebuilt[node.outputs[0]] = self._lookup(node.inputs[0])
            return
        if isinstance(node.op, MinibatchOp):
            raise ValueError(
                "The model holds a `pm.Minibatch`, whose likelihood is not that of the data. "
                "Give the whole of the data, and leave out `total_size`."
            )
        inputs = [self._lookup(variable) for variable in node.inputs]
        outputs = node.clone_with_new_inputs(inputs, strict=False).outputs
        for old, new in zip(node.outputs, outputs, strict=True):
            self._rebuilt[old], new.name = new, old.name
            if old in self.transforms:
                self.distributions[old] = new
                self._rebuilt[old] = self.free_value(old, new)
                self._rebuilt[old].name = old.name
            elif old in self._observed:
                self.distributions[old] = new
                self._rebuilt[old] = self(self.model.rvs_to_values[old])

    def _lookup(self, variable: Variable) -> Variable:
        if variable not in self._rebuilt:
            self._rebuilt[variable] = self._freeze(variable)
        return self._rebuilt[variable]

    def _freeze(self, variable: Variable) -> Variable:
        if not isinstance(variable, SharedVariable) or isinstance(variable.type, RandomType):
            return variable
        value = variable.get_value()
        if not isinstance(value, np.ndarray):
            return variable.type.make_constant(value)
        self.frozen[variable] = value
        frozen = (
            self.runtime(value)
            if value.ndim == 0 and not is_discrete(variable)
            else pt.constant(value, name=variable.name)
        )
        return with_dims_of(variable, frozen)


class PriorDraws(Substitution):
    """The graph of one draw from the prior, in the sampler's coordinates."""

    def __init__(self, model: pm.Model) -> None:
        super().__init__(model)
        self._positions: dict[Variable, Variable] = {}

    def position(self, rv: Variable) -> Variable:
        """Return a free variable's part of the position."""
        self(rv)
        return self._positions[rv]

    def free_value(self, rv: Variable, distribution: Variable) -> Variable:
        self._positions[rv], value = coordinates_of(distribution, self.transforms[rv]).draw()
        return value


class Densities(Substitution):
    """The graphs of a model as functions of the position, whose parts have these shapes.

    With ``as_in_pymc``, the position is PyMC's own unconstrained point, as ``pm.sample`` has it.
    """

    def __init__(
        self, model: pm.Model, shapes: Mapping[Variable, Shape], as_in_pymc: bool = False
    ) -> None:
        super().__init__(model)
        self.as_in_pymc = as_in_pymc
        if as_in_pymc:
            self.transforms = {rv: model.rvs_to_transforms[rv] for rv in model.free_RVs}
        self.inputs = {rv: pt.tensor(dtype="float64", shape=shape) for rv, shape in shapes.items()}
        self.coordinates: dict[Variable, Coordinates] = {}
        self.failures = Failures()
        self._terms: dict[Variable, Variable] = {}

    @cached_property
    def slices(self) -> dict[str, slice]:
        """The part of the position that each free variable takes, by name."""
        sizes = [int(np.prod(part.type.shape)) for part in self.inputs.values()]
        ends = np.cumsum(sizes).tolist()
        return {rv.name: slice(e - n, e) for rv, n, e in zip(self.inputs, sizes, ends, strict=True)}

    def bounded(self) -> tuple[bool, ...]:
        """Say which coordinates are the log odds of a parameter between two bounds."""

        def between_bounds(rv: Variable) -> bool:
            self(rv)
            transform = self.coordinates[rv].transform
            if not is_a(transform, "IntervalTransform"):
                return is_a(transform, "LogOddsTransform")
            if hasattr(transform, "args_fn"):
                return all(bound is not None for bound in transform.args_fn(*rv.owner.inputs))
            return transform.lower is not None and transform.upper is not None

        sizes = [part.stop - part.start for part in self.slices.values()]
        return tuple(np.repeat([between_bounds(rv) for rv in self.inputs], sizes).tolist())

    def free_value(self, rv: Variable, distribution: Variable) -> Variable:
        choose = Coordinates if self.as_in_pymc else coordinates_of
        self.coordinates[rv] = choose(distribution, self.transforms[rv])
        return self.coordinates[rv].value(self._position(rv))

    def log_prior(self, jacobian: bool = True) -> Variable:
        """Return the log prior density of the position, or else of the variables themselves."""
        terms = []
        for rv in self.model.free_RVs:
            value = self(rv)
            if jacobian:
                own = self.coordinates[rv].log_prior(self._position(rv), value, self._log_density)
            else:
                own = [self._log_density(self.distributions[rv], value)]
            if not self.as_in_pymc and any(map(is_noisy, own)):
                raise unfit_prior(
                    rv.name,
                    "holds a random variable that is not registered in the model",
                    'Give that one a name, as in `pm.Normal("mu")` for `pm.Normal.dist()`.',
                )
            terms.append(own)
        return total([*(own[0] for own in terms), *(term for own in terms for term in own[1:])])

    def likelihood_variables(self) -> list[Variable]:
        """Return the observed variables and the ordinary Potentials."""
        constraints = constraints_of(self.model)
        potentials = [p for p in self.model.potentials if p.name not in constraints]
        return [*self.model.observed_RVs, *potentials]

    def term(self, variable: Variable) -> Variable:
        """Return the log likelihood of one of `likelihood_variables`."""
        if variable not in self._terms:
            value = self(variable)
            self._terms[variable] = (
                self._log_density(self.distributions[variable], value)
                if variable in self._observed
                else self.failures.total(value)
            )
        return self._terms[variable]

    def stand_ins(self) -> dict[int, str]:
        """Return the variable of each coordinate whose prior is a `StandIn`."""
        parts = {rv.name: self.slices[rv.name] for rv in self._standing_in()}
        return {j: name for name, part in parts.items() for j in range(part.start, part.stop)}

    def is_improper(self) -> bool:
        """Say whether any prior is improper."""
        return any(own.is_improper for own in self._standing_in().values())

    def stand_in_corrections(self) -> list[Variable]:
        """Return the terms that turn the stand-ins back into the model's own priors."""
        return [
            term
            for rv, own in self._standing_in().items()
            for term in own.correction(self._position(rv), self(rv), self._log_density)
        ]

    def _standing_in(self) -> dict[Variable, StandIn]:
        for rv in self.model.free_RVs:
            self(rv)
        return {rv: own for rv, own in self.coordinates.items() if isinstance(own, StandIn)}

    def implied_statements(self) -> dict[str, Variable]:
        """Return what ordered and circular transforms say of their variables."""
        statements = {}
        for rv in () if self.as_in_pymc else self.model.free_RVs:
            _, ordering, is_circular = split_transform(self.model.rvs_to_transforms[rv])
            values = as_plain(self(rv)) if is_discrete(rv) else self.inputs[rv]
            if ordering:
                values = values[..., :: 1 if ordering.ascending else -1]
                holds = (values[..., 1:] > values[..., :-1]).all()
                if ordering.positive and not is_a(self.transforms[rv], "LogTransform"):
                    holds &= (values[..., 0] > 0).all()
                statements[f"{rv.name} is ordered"] = holds
            elif is_circular and not _spans_one_turn(rv):
                statements[f"{rv.name} is an angle"] = (abs(as_plain(self(rv))) <= np.pi).all()
        return statements

    def pymc_value(self, rv: Variable) -> Variable:
        """Return a free variable in PyMC's own unconstrained space."""
        value, transform = self(rv), self.model.rvs_to_transforms[rv]
        if transform is None:
            return as_plain(value)
        if transform is self.coordinates[rv].transform:
            return self.inputs[rv].astype(rv.dtype)
        return as_plain(transform.forward(value, *self.distributions[rv].owner.inputs))

    def _position(self, rv: Variable) -> Variable:
        return with_dims_of(self.model.rvs_to_values[rv], self.inputs[rv])

    def _log_density(self, distribution: Variable, value: Variable) -> Variable:
        """Return PyMC's log density, which is NaN where a parameter has failed."""
        if isinstance(distribution.owner.op, PartialObservedRV):
            return self._partly_observed(distribution)
        # PyMC may clone and rewrite a graph to derive its density. Hiding the simulators from it
        # keeps them shared with the constraints.
        simulated = lambda v: v.owner and v is not distribution and is_opaque(v.owner.op)
        hidden = _outermost([distribution], lambda v: simulated(v) and not is_noisy(v))
        stand_ins = {variable: variable.type() for variable in hidden}
        shielded = graph_replace(distribution, stand_ins) if stand_ins else distribution
        stand_in = value if isinstance(value, Constant) else value.type()
        if stand_in is not value:
            stand_ins[value] = stand_in
        density = logp(shielded, stand_in, warn_rvs=False)
        density = graph_replace(density, {new: old for old, new in stand_ins.items()}, strict=False)
        if not is_stock(distribution.owner.op):
            return self.failures.total(density)
        # A plain density of NaN is NaN or -inf by itself, but that of a censored one may not be.
        is_plain = not hidden and not any(map(_is_draw, distribution.owner.inputs))
        failure = self.failures.hidden if is_plain else self.failures.of
        masks = [failure(part).anywhere for part in _parameters(distribution)]
        for mask in filter(lambda mask: mask is not None, masks):
            density = nan_where(mask, as_plain(density).sum())
        return density

    def _partly_observed(self, part: Variable) -> Variable:
        """Return the joint density of a vector's observed and missing parts, for the observed."""
        node = part.owner
        rvs = [rv for output in node.outputs for rv, d in self.distributions.items() if d is output]
        terms = _logprob(node.op, list(map(self, rvs)), *node.inputs)
        return terms[node.outputs.index(part)]


def _is_draw(variable: Variable) -> bool:
    return bool(variable.owner and is_random(variable.owner))


def _parameters(distribution: Variable) -> list[Variable]:
    """Return the inputs of a distribution, and those of its components."""
    inputs = [i for i in distribution.owner.inputs if not isinstance(i.type, RandomType)]
    return [part for i in inputs for part in (_parameters(i) if _is_draw(i) else [i])]


def _spans_one_turn(rv: Variable) -> bool:
    """Say whether a prior already keeps an angle within one turn, wherever that starts."""
    name = getattr(core(rv.owner.op), "name", None)
    if name != "uniform":
        return name == "vonmises"
    lower, upper = (fixed_value(as_plain(bound)) for bound in rv.owner.inputs[-2:])
    return lower is None or upper is None or bool(np.all(upper - lower <= 2 * np.pi * (1 + 1e-6)))


def total(terms: Iterable[Variable]) -> Variable:
    """Sum every element of every term."""
    sums = [as_plain(term).astype("float64").sum() for term in terms]
    return pt.add(*sums) if len(sums) > 1 else next(iter(sums), pt.constant(0.0, dtype="float64"))


def _outermost(outputs: list[Variable], wanted: Callable[[Variable], Any]) -> list[Variable]:
    matches = {variable for variable in ancestors(outputs) if wanted(variable)}
    return [variable for variable in ancestors(outputs, blockers=matches) if variable in matches]
