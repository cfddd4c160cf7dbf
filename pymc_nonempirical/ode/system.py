"""A traced system, and the tables of C functions by which the solver's kernels know it."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

from pymc_nonempirical.native.ops import cache_key
from pymc_nonempirical.ode.derivatives import pullback, pushforward
from pymc_nonempirical.ode.elimination import Elimination, eliminate
from pymc_nonempirical.ode.lowering import Table, lower_all, publish
from pymc_nonempirical.ode.solver.workspace import DERIVATIVES, SYSTEM
from pymc_nonempirical.ode.tape import Tape

# In explicit steps, the cost of an implicit one with sparse factors. With dense ones it grows by 1
# for so many states, and faster if the Jacobian comes from differences.
IMPLICIT_COST, STATES_PER_COST, STATES_PER_COST_BY_DIFFERENCES = 2, 10, 2
# Stands for a number of states that is not known until the solve.
USUAL_SIZE = 7


class System(NamedTuple):
    """The programs of an initial value problem. Each is a `Tape`, a frozen graph or None.

    Attributes
    ----------
    size : int or None
        The number of states.
    slope, survey, switches
        The right-hand side, and the results of `forcing.survey` and `switches.first_switch`.
    when, then
        The triggers of all events, and the new state given a flag for each in ``extra``.
    at_start : tuple of bool
        For each trigger.
    """

    size: int | None
    slope: Any
    survey: Any
    switches: Any
    when: Any
    then: Any
    at_start: tuple[bool, ...]


@lru_cache(maxsize=8)
def _elimination(slope: Any) -> Elimination:
    """Where the slope has no derivative, the solver takes differences."""
    try:
        return eliminate(slope) if isinstance(slope, Tape) else Elimination(None, None, None)
    except NotImplementedError:
        return Elimination(None, None, None)


@cache
def system_table(system: System) -> Table:
    """Compile what a solve needs."""
    linearise, solve, _ = _elimination(system.slope)
    programs = {name: getattr(system, name) for name in ("slope", "survey", "when", "then")}
    entries, scratch, key = lower_all(
        programs | {"linearise": linearise, "solve": solve}, prepared=True
    )
    per_cost = STATES_PER_COST if linearise else STATES_PER_COST_BY_DIFFERENCES
    sizes = {
        "scratch": scratch,
        "factors": len(linearise.outputs) if linearise else 0,
        "implicit_cost": IMPLICIT_COST
        + (0 if solve else 1 + (system.size or USUAL_SIZE) // per_cost),
        "triggers": len(system.at_start),
    }
    row = [(entries | sizes)[name] for name in SYSTEM.names or ()]
    return publish([*row, *system.at_start], cache_key(key, sizes, system.at_start))


@lru_cache(maxsize=8)
def differentiate(system: System) -> dict[str, Any]:
    """Return the programs that a gradient adds up, or raise `NotImplementedError`."""
    given = {name: getattr(system, name) for name in ("slope", "when", "then", "switches")}
    pulls = {f"pull_{name}": each and pullback(each, system.size) for name, each in given.items()}
    return pulls | {"bend": pullback(pushforward(system.slope), system.size)}


@cache
def derivatives_table(system: System) -> Table:
    """Compile what a gradient needs besides."""
    added, scratch, key = lower_all(differentiate(system), prepared=True, adding=True)
    transposed = _elimination(system.slope).solve_transposed
    written, _, other_key = lower_all({"switches": system.switches, "solve_transposed": transposed})
    entries = written | added | {"scratch": scratch}
    return publish([entries[name] for name in DERIVATIVES.names or ()], cache_key(key, other_key))
