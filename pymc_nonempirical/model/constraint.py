"""`Constraint`: what is known about a model, stated inside it."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.distributions.distribution import Distribution
from pymc.distributions.shape_utils import convert_dims
from pymc.model.core import modelcontext
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.type import RandomType
from pytensor.xtensor.type import XTensorType, as_xtensor

from pymc_nonempirical.model.costs import is_random
from pymc_nonempirical.model.doubt import checked_confidence, log_probability
from pymc_nonempirical.model.markers import Marker, MoveFactory, Noisy
from pymc_nonempirical.model.solver_error import allow_for_solver_error
from pymc_nonempirical.model.statement import ORDERINGS, Grader, aligned, as_tensor_statement


class Constraint(Distribution):
    """A statement that every draw of the posterior must honour.

    Parameters
    ----------
    name : str
    value : tensor
        Either a statement, such as ``(cover <= 10) & (growth > 0)``, or a quantity to hold
        between ``lower`` and ``upper``. It must hold for every element, and NaN violates it.
        Comparisons joined by ``&``, ``|``, ``~``, ``.all()`` and ``.any()`` give the sampler a
        slope to follow. A random variable in it that is not registered in the model, such as
        ``pm.Normal.dist()``, is a stochastic simulation, drawn afresh for each proposal. A
        comparison that an ODE solver feeds holds if it does so within the solver's error.
    lower, upper : number, array or tensor, optional
        Inclusive bounds. They may be ``pm.Data`` or random variables.
    dims : str or tuple of str, optional
    confidence : float or array, default 1
        Below 1, the statement is the word of an expert who is right with this probability: it
        multiplies the density by ``confidence`` where it holds and ``1 - confidence`` elsewhere.
        From 0.5 to 0.999, or 1. An array doubts each element on its own.
    tolerance : number, array or tensor, optional
        Blurs each limit by normal noise of this standard deviation, so that the density is
        multiplied by the chance that the statement holds.
    moves : callable, optional
        Makes moves that know this constraint's structure; see the page on contributing.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_nonempirical as pne
    >>> with pm.Model():
    ...     rate = pm.Uniform("rate", 0, 1)
    ...     slow = pne.Constraint("slow", pm.math.exp(5 * rate) <= 10)
    ...     alive = pne.Constraint("alive", rate, lower=0.1)
    """

    def __new__(
        cls,
        name: str,
        value: Any,
        *,
        lower: Any = None,
        upper: Any = None,
        dims: str | Sequence[str] | None = None,
        confidence: Any = 1.0,
        tolerance: Any = None,
        moves: MoveFactory | None = None,
    ) -> Variable:
        if not isinstance(name, str):
            raise TypeError("The first argument of a Constraint is its name, a string.")
        model = modelcontext(None)
        label = f"Constraint '{model.name_for(name)}'"
        value, lower, upper, named = _without_dims(label, value, lower, upper, convert_dims(dims))
        statement, value, lower, upper = _state(label, value, lower, upper)
        sources = set(ancestors([statement], blockers=model.root.basic_RVs))
        stochastic = any(isinstance(source.type, RandomType) for source in sources)
        if not stochastic and sources.isdisjoint(model.root.free_RVs):
            raise only_data_error(model.name_for(name))
        check_fixed_parts(label, statement, lower, upper)
        if named is not None:
            _check_dims(label, statement, named, model)

        labels = model.coords.get(named[0]) if named and len(named) == 1 else None
        confidence = checked_confidence(label, _in_order(confidence, named), labels)
        blur = [] if tolerance is None else [pt.as_tensor_variable(_in_order(tolerance, named))]
        _check_doubt(label, statement, confidence, *blur)
        if is_hard := not blur and (confidence == 1).all():
            log_density = pt.switch(Grader()(statement) <= 0, 0.0, -np.inf)
        else:
            log_density = log_probability(statement, confidence, next(iter(blur), None), Grader())
            log_density = pt.switch(pt.isnan(log_density), -np.inf, log_density)
        log_density = Noisy(label)(log_density) if stochastic else log_density
        marker = Marker(named, confidence, moves)
        marked = marker(log_density, statement, value, lower, upper, *blur)
        return pm.Potential(name, marked, dims=named if is_hard or confidence.ndim else None)

    @classmethod
    def dist(cls, value: Any, *, lower: Any = None, upper: Any = None, **kwargs: Any) -> Variable:
        """Return the unnamed distribution of "it holds": 1 where it does, and 0 elsewhere."""
        value, lower, upper, _ = _without_dims("Constraint", value, lower, upper, None)
        statement, _, lower, upper = _state("Constraint", value, lower, upper)
        check_fixed_parts("Constraint", None, lower, upper)
        return pm.Bernoulli.dist(p=(Grader()(statement) <= 0).astype("float64"), **kwargs)


def constraints_of(model: pm.Model) -> dict[str, Apply]:
    """Return the `Marker` node of each of a model's constraints, by name."""
    marked = (p for p in model.potentials if p.owner and isinstance(p.owner.op, Marker))
    return {potential.name: potential.owner for potential in marked}


class Selection(dict[str, Apply]):
    """Constraints by name, as `Marker` nodes that need not be registered in the model."""


def select_constraints(model: pm.Model, names: Collection[Any] | None) -> dict[str, Apply]:
    """Return the chosen constraints; all of them for None."""
    found = constraints_of(model)
    if names is None or isinstance(names, Selection):
        return found if names is None else names
    chosen = {
        getattr(name, "name", name) for name in ([names] if isinstance(names, str) else names)
    }
    if unknown := sorted(chosen - found.keys()):
        raise ValueError(f"The model has no constraint named {unknown}. It has: {list(found)}.")
    return {name: node for name, node in found.items() if name in chosen}


def with_bound(name: str, node: Apply, side: str, number: float) -> Apply:
    """Return a copy of a constraint with its lower or upper bound at another number."""
    density, statement, value, *old = node.inputs[:5]
    bounds, new = (
        dict(zip(("lower", "upper"), old, strict=True)),
        pt.constant(number, dtype="float64"),
    )
    operands = statement.owner.inputs
    if bounds[side] in operands:
        # A plain comparison, which may be strict.
        statement = statement.owner.op(*(new if o is bounds[side] else o for o in operands))
        bounds[side] = new
    else:
        bounds[side] = new
        statement = allow_for_solver_error((value >= bounds["lower"]) & (value <= bounds["upper"]))
    check_fixed_parts(f"Constraint '{name}'", statement, *bounds.values())
    return node.op.make_node(density, statement, value, *bounds.values(), *node.inputs[5:])


def only_data_error(name: str) -> ValueError:
    """Build the error for a constraint that no parameter can change."""
    return ValueError(
        f"Constraint '{name}' depends only on observed data or constants, so no choice of "
        "parameters can change it. State it on the model's prediction instead."
    )


def fixed_value(variable: Variable) -> np.ndarray | None:
    """Return the current value of a graph of constants and data, or None for any other graph."""
    if isinstance(variable, Constant):
        return np.asarray(variable.data)
    if not is_fixed(variable):
        return None
    return np.asarray(variable.eval(mode=Mode("py", "minimum_compile")))


def is_fixed(variable: Variable) -> bool:
    """Say whether a graph holds only constants and data."""
    varies = lambda v: isinstance(v.type, RandomType) or not (v.owner or _is_data(v))
    return not any(map(varies, ancestors([variable])))


def _is_data(variable: Variable) -> bool:
    return isinstance(variable, Constant) or hasattr(variable, "get_value")


def check_fixed_parts(
    label: str, statement: Variable | None, lower: Variable, upper: Variable
) -> None:
    """Refuse limits that are NaN or in the wrong order."""
    for side in [lower, upper] if statement is None else _sides(statement):
        fixed = fixed_value(side)
        if fixed is not None and np.isnan(fixed).any():
            raise ValueError(
                f"{label} has a bound that is NaN. Use -np.inf or np.inf where there is no bound."
            )
    fixed_low, fixed_high = fixed_value(lower), fixed_value(upper)
    low = np.asarray(-np.inf if fixed_low is None else fixed_low)
    high = np.asarray(np.inf if fixed_high is None else fixed_high)
    if np.any((low > high) | np.isposinf(low) | np.isneginf(high)):
        raise ValueError(
            f"{label} has its lower bound above its upper bound (lower={low}, upper={high}), "
            "so nothing can meet it. Swap or correct them."
        )


def _sides(statement: Variable) -> list[Variable]:
    sides: list[Variable] = []

    def collect(side: Variable) -> Variable:
        sides.append(side)
        return side

    Grader(side=collect)(statement)
    return sides


def _without_dims(
    label: str, value: Any, lower: Any, upper: Any, dims: tuple[str, ...] | None
) -> tuple[Any, Any, Any, tuple[str, ...] | None]:
    """Align ``pymc.dims`` and xarray arguments by name, and return them as plain tensors."""
    parts = [value, lower, upper]
    is_named = lambda part: isinstance(getattr(part, "type", None), XTensorType)
    if not any(map(is_named, parts)):
        return value, lower, upper, dims
    parts = [as_xtensor(part) if isinstance(part, xr.DataArray) else part for part in parts]
    found = tuple(dict.fromkeys(dim for part in filter(is_named, parts) for dim in part.type.dims))
    if dims is not None and set(dims) != set(found):
        raise ValueError(f"{label} was given dims={dims}, but its value has dims {found}.")
    dims = dims or found
    plain = lambda part: (
        as_tensor_statement(part) if part.type.dims == dims else aligned(part, dims)
    )
    value, lower, upper = (plain(part) if is_named(part) else part for part in parts)
    return value, lower, upper, dims or None


def _state(label: str, value: Any, lower: Any, upper: Any) -> list[Variable]:
    """Return the statement, the value that it is about, and that value's bounds."""
    if isinstance(value, bool | np.bool_):
        raise TypeError(
            f"{label} was given the Python boolean {value}. `==` and `!=` do not compare tensors "
            "elementwise: use `pt.eq(a, b)` or `pt.neq(a, b)`. For `not`, use `~`."
        )
    value = pt.as_tensor_variable(value)
    if lower is None and upper is None:
        if value.dtype != "bool":
            raise ValueError(
                f"{label} has neither bounds nor a comparison. Write `value <= limit`, or pass "
                "`lower=` or `upper=`; for a discrepancy of your own, `upper=0`."
            )
        statement = allow_for_solver_error(value)
        return [statement, *_subject(value, statement)]
    if value.dtype == "bool":
        raise ValueError(f"{label} has both a comparison and bounds. Give one or the other.")
    low, high = _bound(lower, -np.inf), _bound(upper, np.inf)
    try:
        parts = [value >= low] * (lower is not None) + [value <= high] * (upper is not None)
        statement = parts[0] if len(parts) == 1 else parts[0] & parts[1]
    except ValueError as error:
        raise ValueError(
            f"{label} has bounds whose shape does not fit its value: {error}"
        ) from None
    return [allow_for_solver_error(statement), value, low, high]


def _bound(bound: Any, default: float) -> Variable:
    return pt.as_tensor_variable(default if bound is None else bound)


def _subject(statement: Variable, as_tested: Variable) -> list[Variable]:
    """Return the value to report, with its bounds: a comparison's free side, or else the margin."""
    op = statement.owner.op if statement.owner else None
    if isinstance(op, Elemwise) and type(op.scalar_op) in ORDERINGS:
        left_smaller, _ = ORDERINGS[type(op.scalar_op)]
        small, large = statement.owner.inputs[:: 1 if left_smaller else -1]
        if is_fixed(large):
            return [small, _bound(None, -np.inf), large]
        if is_fixed(small):
            return [large, small, _bound(None, np.inf)]
    return [-Grader(signed=True)(as_tested), _bound(0.0, 0), _bound(None, np.inf)]


def _in_order(setting: Any, dims: tuple[str, ...] | None) -> Any:
    """Align an xarray setting with a statement's dims."""
    if not isinstance(setting, xr.DataArray) or dims is None:
        return setting
    return setting.expand_dims([d for d in dims if d not in setting.dims]).transpose(*dims).values


def _check_doubt(label: str, statement: Variable, confidence: np.ndarray, *blur: Variable) -> None:
    for name, shape in [
        ("confidence", confidence.shape),
        *(("tolerance", t.type.shape) for t in blur),
    ]:
        pairs = zip(shape[::-1], statement.type.shape[::-1], strict=False)
        if len(shape) > statement.ndim or any(a not in (1, b) for a, b in pairs if a and b):
            raise ValueError(
                f"{label} has `{name}` of shape {shape} for a statement of shape "
                f"{statement.type.shape}. Give one number, or one for each element."
            )
    for fixed in map(fixed_value, blur):
        if fixed is not None and not (np.isfinite(fixed) & (fixed > 0)).all():
            raise ValueError(
                f"{label}: `tolerance` must be positive, not {fixed}. Or leave it out."
            )


def _check_dims(label: str, statement: Variable, dims: Collection[str], model: pm.Model) -> None:
    for dim in dims:
        if dim not in model.dim_lengths:
            raise ValueError(
                f"{label} has the dim '{dim}', which the model lacks. Add it to the model's "
                f"`coords`, or use one of {list(model.dim_lengths)}."
            )
    if len(dims) != statement.ndim:
        raise ValueError(
            f"{label} has {statement.ndim} dimensions but was given dims={tuple(dims)}. "
            "Name one dim for each."
        )
    for dim, length in zip(dims, statement.type.shape, strict=True):
        expected = fixed_value(model.dim_lengths[dim])
        if length is not None and expected is not None and length != expected:
            raise ValueError(
                f"{label} has {length} elements along '{dim}', which has {expected}. "
                "Correct `dims` or the value."
            )


def check_constraints(model: pm.Model, chosen: dict[str, Apply]) -> None:
    """Repeat the checks that `pm.set_data`, `pm.do` or `pm.observe` may have outdated."""
    for name, node in chosen.items():
        _, statement, _, lower, upper = node.inputs[:5]
        check_fixed_parts(f"Constraint '{name}'", statement, lower, upper)
        sources = set(ancestors([statement], blockers=model.basic_RVs))
        varies = any(v.owner and is_random(v.owner) for v in sources - set(model.observed_RVs))
        if not varies and sources.isdisjoint(model.free_RVs):
            holds = fixed_value(statement)
            if holds is None or not holds.all():
                raise only_data_error(name)
