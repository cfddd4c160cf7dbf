"""A PyMC model as plain graphs of one flat position: prior, likelihood and named values."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.dims.distributions import transforms as dim_transforms
from pymc.distributions.transforms import Ordered
from pymc.logprob.basic import logp
from pymc.logprob.transforms import (
    ChainedTransform,
    CircularTransform,
    IntervalTransform,
    LogOddsTransform,
    LogTransform,
)
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.type import RandomType
from pytensor.xtensor.type import XTensorType, as_xtensor

from pymc_nonempirical.model.constraint import constraints_of
from pymc_nonempirical.model.costs import is_opaque, is_random
from pymc_nonempirical.model.markers import PassThrough
from pymc_nonempirical.model.recipes import compilable, fresh_draw

Shape = tuple[int, ...]


def as_plain(variable: Variable) -> Variable:
    """Drop the dims of a ``pymc.dims`` variable."""
    return variable.values if isinstance(variable.type, XTensorType) else variable


def with_dims_of(original: Variable, tensor: Variable) -> Variable:
    """Give a tensor the dims of a ``pymc.dims`` variable, if that is one."""
    named = isinstance(original.type, XTensorType)
    return as_xtensor(tensor, dims=original.type.dims) if named else tensor


def is_discrete(variable: Variable) -> bool:
    """Say whether a variable takes whole values."""
    return np.dtype(variable.dtype).kind in "iub"


def _sampling_transform(transform: Any) -> tuple[Any, Ordered | None]:
    """Split a transform into the one to sample under, and an ordering to anneal as a constraint.

    The prior cannot be drawn from in order, and a circular transform has no normalisable density.
    """
    chain = (
        list(transform.transform_list) if isinstance(transform, ChainedTransform) else [transform]
    )
    ordering = chain.pop() if isinstance(chain[-1], Ordered) else None
    circular = CircularTransform | dim_transforms.CircularTransform
    chain = [link for link in chain if link is not None and not isinstance(link, circular)]
    if ordering and ordering.positive and len(chain) == 1 and isinstance(chain[0], LogTransform):
        return chain[0], ordering
    return (ChainedTransform(chain) if len(chain) > 1 else next(iter(chain), None)), ordering


class Substitution:
    """Rebuilds graphs of a model with its data frozen and its observed variables at their data.

    Each node is rebuilt once, so whatever two graphs shared before, they share after.
    """

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        self.transforms = {
            rv: _sampling_transform(model.rvs_to_transforms[rv])[0] for rv in model.free_RVs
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
        inputs = [self._lookup(variable) for variable in node.inputs]
        outputs = node.clone_with_new_inputs(inputs, strict=False).outputs
        for old, new in zip(node.outputs, outputs, strict=True):
            self._rebuilt[old] = new
            if old in self.transforms:
                self.distributions[old] = new
                self._rebuilt[old] = self.free_value(old, new)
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
        frozen = (
            self.runtime(value)
            if value.ndim == 0 and not is_discrete(variable)
            else pt.constant(value)
        )
        return with_dims_of(variable, frozen)


class PriorDraws(Substitution):
    """The graph of one draw from the prior, in the sampler's coordinates."""

    def __init__(self, model: pm.Model, recipes: bool = True) -> None:
        super().__init__(model)
        self.recipes = recipes

    def positions(self) -> list[Variable]:
        """Return each free variable's part of the position."""
        return [self._position(rv) for rv in self.model.free_RVs]

    def free_value(self, rv: Variable, distribution: Variable) -> Variable:
        return compilable(distribution) if self.recipes else distribution

    def _position(self, rv: Variable) -> Variable:
        draw, transform = self(rv), self.transforms[rv]
        inputs = self.distributions[rv].owner.inputs
        if is_discrete(rv):
            # The sampler moves a real number, and the model rounds it.
            jitter = fresh_draw(pt.random.uniform, -0.5, 0.5, size=as_plain(draw).shape)
            return as_plain(draw) + jitter
        if transform is None:
            return as_plain(draw)
        position = transform.forward(draw, *inputs)
        if transform.ndim_supp:
            # A simplex transform, say, maps any vector somewhere; only those on the simplex count.
            returned = as_plain(transform.backward(position, *inputs))
            faithful = (
                abs(returned - as_plain(draw)) <= 1e-5 * (1 + abs(as_plain(draw)).max())
            ).all()
            return pt.switch(faithful, as_plain(position), np.nan)
        return as_plain(position)


class Densities(Substitution):
    """The graphs of a model as functions of the position, whose parts have these shapes."""

    def __init__(self, model: pm.Model, shapes: Sequence[Shape]) -> None:
        super().__init__(model)
        pairs = zip(model.free_RVs, shapes, strict=True)
        self.inputs = {rv: pt.tensor(dtype="float64", shape=shape) for rv, shape in pairs}
        self._unconstrained: dict[Variable, Variable] = {}

    @cached_property
    def slices(self) -> dict[str, slice]:
        """The part of the position that each free variable takes, by name."""
        sizes = [int(np.prod(part.type.shape)) for part in self.inputs.values()]
        ends = np.cumsum(sizes).tolist()
        return {rv.name: slice(e - n, e) for rv, n, e in zip(self.inputs, sizes, ends, strict=True)}

    def bounded(self) -> tuple[bool, ...]:
        """Say which coordinates are the log odds of a parameter between two bounds."""

        def between_bounds(rv: Variable) -> bool:
            transform = self.transforms[rv]
            if isinstance(transform, IntervalTransform):
                return all(bound is not None for bound in transform.args_fn(*rv.owner.inputs))
            if isinstance(transform, dim_transforms.IntervalTransform):
                return transform.lower is not None and transform.upper is not None
            return isinstance(transform, LogOddsTransform | dim_transforms.LogOddsTransform)

        sizes = [part.stop - part.start for part in self.slices.values()]
        return tuple(np.repeat([between_bounds(rv) for rv in self.inputs], sizes).tolist())

    def free_value(self, rv: Variable, distribution: Variable) -> Variable:
        part = self.inputs[rv]
        part = (pt.floor(part + 0.5) if is_discrete(rv) else part).astype(rv.dtype)
        value = self._unconstrained[rv] = with_dims_of(self.model.rvs_to_values[rv], part)
        transform = self.transforms[rv]
        return transform.backward(value, *distribution.owner.inputs) if transform else value

    def log_prior(self) -> Variable:
        terms = [self._log_density(rv) for rv in self.model.free_RVs]
        for rv, transform in self.transforms.items():
            inputs = self.distributions[rv].owner.inputs
            if transform is not None:
                terms.append(transform.log_jac_det(self._unconstrained[rv], *inputs))
            if rv.dtype == "bool":
                terms.append(pt.switch(abs(self.inputs[rv] - 0.5) < 1, 0.0, -np.inf))
        return total(terms)

    def log_likelihood_terms(self) -> list[Variable]:
        """Return a term for each observed variable and each ordinary Potential."""
        constraints = constraints_of(self.model)
        potentials = [self(p) for p in self.model.potentials if p.name not in constraints]
        return [*map(self._log_density, self.model.observed_RVs), *potentials]

    def orderings(self) -> dict[str, Variable]:
        """Return, as statements, what ordered transforms say of their variables."""
        statements = {}
        for rv in self.model.free_RVs:
            if ordering := _sampling_transform(self.model.rvs_to_transforms[rv])[1]:
                self(rv)
                values = self._unconstrained[rv][..., :: 1 if ordering.ascending else -1]
                holds = (values[..., 1:] > values[..., :-1]).all()
                positive = (values[..., 0] > 0).all()
                statements[f"{rv.name} is ordered"] = (
                    holds & positive if ordering.positive else holds
                )
        return statements

    def pymc_value(self, rv: Variable) -> Variable:
        """Return a free variable in PyMC's own unconstrained space."""
        value, transform = self(rv), self.model.rvs_to_transforms[rv]
        if transform is self.transforms[rv]:
            return as_plain(self._unconstrained[rv])
        return as_plain(transform.forward(value, *self.distributions[rv].owner.inputs))

    def _log_density(self, rv: Variable) -> Variable:
        value, distribution = self(rv), self.distributions.get(rv)
        # PyMC may clone and rewrite a graph to derive its density. Hiding the simulators from it
        # keeps them shared with the constraints.
        simulated = lambda v: v.owner and v is not distribution and is_opaque(v.owner.op)
        hidden = _outermost([distribution], lambda v: simulated(v) and not _has_random(v))
        stand_ins = {variable: variable.type() for variable in hidden}
        if stand_ins:
            distribution = graph_replace(distribution, stand_ins)
        stand_in = value if isinstance(value, Constant) else value.type()
        if stand_in is not value:
            stand_ins[value] = stand_in
        density = logp(distribution, stand_in, warn_rvs=False)
        return graph_replace(density, {new: old for old, new in stand_ins.items()}, strict=False)


def total(terms: Iterable[Variable]) -> Variable:
    """Sum every element of every term."""
    sums = [as_plain(term).astype("float64").sum() for term in terms]
    return pt.add(*sums) if len(sums) > 1 else next(iter(sums), pt.constant(0.0, dtype="float64"))


def _has_random(variable: Variable) -> bool:
    return any(v.owner and is_random(v.owner) for v in ancestors([variable]))


def _outermost(outputs: list[Variable], wanted: Callable[[Variable], Any]) -> list[Variable]:
    matches = {variable for variable in ancestors(outputs) if wanted(variable)}
    return [variable for variable in ancestors(outputs, blockers=matches) if variable in matches]
