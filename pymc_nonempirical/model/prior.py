"""Drawing from a model's prior, where every run starts."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pymc.pytensorf import compile as compile_function
from pytensor.graph.basic import Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RNGConsumerOp

from pymc_nonempirical.model import prior_checks
from pymc_nonempirical.model.coordinates import is_discrete, is_stock
from pymc_nonempirical.model.costs import is_random, runs_in_python
from pymc_nonempirical.model.graphs import Densities, PriorDraws
from pymc_nonempirical.model.lowering import as_plain
from pymc_nonempirical.model.program import UNGATED, Program
from pymc_nonempirical.native.abi import OUT_OF_RANGE

# A model is looked at in up to this many valid draws, which may take this many tries.
PILOT_DRAWS, PILOT_TRIES = 400, 20_000
# Draws that are searched for rounding and atoms, and those that are compared with the density.
INSPECTED, COMPARED = 1000, 4000
# Fewer draws are searched if they would hold more numbers than this.
MOST_NUMBERS = 500_000
# The log densities of these lack their constant, or are not known to have it.
UNNORMALISED = ("LKJ", "CAR")


class Prior:
    """A program that draws one position, and what follows from it about the parameters."""

    def __init__(self, model: pm.Model) -> None:
        if not model.free_RVs:
            raise ValueError("The model has no free variables to sample.")
        for rv in model.free_RVs:
            if isinstance(rv.owner.op, PartialObservedRV) and is_discrete(rv):
                raise _cannot_draw(rv.name, "it is the missing part of a multivariate observation")
        graphs = PriorDraws(model)
        positions = list(map(graphs.position, model.free_RVs))
        self.program = Program([], graphs.data, [], positions)
        self.shapes = self._shapes(model)
        self.dimension = sum(int(np.prod(shape)) for shape in self.shapes)
        nodes = [node for node in toposort(positions) if is_random(node)]
        in_python = 30 + 100 * sum(map(runs_in_python, nodes))
        self.cost = 0.1 + 0.03 * self.dimension + (0 if self.program.is_native else in_python)
        self.normalised = all(
            is_stock(op) and not any(word in type(op).__name__ for word in UNNORMALISED)
            for rv in model.free_RVs
            for op in _distributions_in(rv, model)
        )

        natural = Densities(model, dict(zip(model.free_RVs, self.shapes, strict=True)))
        self._slices, self.names = natural.slices, list(natural.slices)
        self._natural: Any = (
            list(natural.inputs.values()),
            [as_plain(natural(rv)) for rv in model.free_RVs],
            natural.data,
        )
        #: The error for a run that needs the prior's draws, if those of a real variable overflow.
        self.overflow: ValueError | None = None
        self._check_draws(model)
        self._check_against_density(model, natural)

    def draws(self) -> Iterator[np.ndarray]:
        """Yield valid positions, the same ones every time, for looking at the model."""
        for count, position in enumerate(p for p in self._tries() if np.isfinite(p).all()):
            yield position
            if count == PILOT_DRAWS:
                return

    def first_draws(self, count: int) -> np.ndarray:
        """Return up to this many of `draws`."""
        return np.array(list(islice(self.draws(), count)))

    def parameters(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        """Return the free variables at some positions, without waiting for numba."""
        parts, values, data = self._natural
        batches = {
            part: pt.tensor(shape=(None, *part.type.shape), dtype="float64") for part in parts
        }
        values = vectorize_graph(
            rewrite_graph(values, include=["lower_xtensor"], clone=True), batches
        )
        function = interpreted([*batches.values(), *data], values)
        layout = zip(self._slices.values(), self.shapes, strict=True)
        pieces = [
            positions[:, columns].reshape(len(positions), *shape) for columns, shape in layout
        ]
        with np.errstate(all="ignore"):
            return dict(zip(self._slices, function(*pieces, *data.values()), strict=True))

    def describe(self, position: np.ndarray) -> str:
        """Return a note, for an exception, of the parameters at a position."""
        values = self.parameters(position[None]).items()
        listed = ", ".join(f"{name}={value[0].tolist()}" for name, value in values)
        return f"Raised while evaluating the model at {listed}"

    def _tries(self) -> Iterator[np.ndarray]:
        rng = np.random.default_rng(0)
        for _ in range(PILOT_TRIES):
            position = np.full(self.dimension, np.nan)
            status = self.program.call(position[:0], position[:0], position, rng, UNGATED)
            if status == OUT_OF_RANGE:
                raise self.program.fault()
            yield position

    def _shapes(self, model: pm.Model) -> list[tuple[int, ...]]:
        rng = np.random.default_rng(0)
        try:
            for _ in range(100):
                if shapes := self.program.shapes(np.empty(0), rng):
                    return shapes
        except IndexError:
            raise
        except Exception:
            _blame(model)
            raise
        _blame(model)
        raise _cannot_draw(model.free_RVs[-1].name, "every draw failed")

    def _check_draws(self, model: pm.Model) -> None:
        ever_finite = np.zeros(self.dimension, bool)
        try:
            for position in self._tries():
                if np.isfinite(position).all():
                    return
                ever_finite |= np.isfinite(position)
        except IndexError:
            raise
        except Exception:
            _blame(model)
            raise
        _blame(model)
        name = min(self._slices, key=lambda name: ever_finite[self._slices[name]].all())
        raise _cannot_draw(name, "its draws are NaN or lie outside the range of its `transform`")

    def _check_against_density(self, model: pm.Model, densities: Densities) -> None:
        """Look for rounding in every prior. Test those that users compose or write in full."""
        made_of = {rv: _distributions_in(rv, model) for rv in model.free_RVs}
        own = [rv for rv, ops in made_of.items() if not all(map(is_stock, ops))]
        count = INSPECTED if self.program.is_native else INSPECTED // 5
        count = min(count, MOST_NUMBERS // self.dimension)
        tries = np.array(list(islice(self._tries(), COMPARED if own else count)))
        draws = tries[np.isfinite(tries).all(axis=1)]
        if np.isnan(tries).all(axis=1).mean() > prior_checks.MOST_ROUNDED:
            # numba raises where NumPy overflows, and so hides the variable.
            tries = np.array([*_draws_by_numpy(model), *draws[:1]])
        for rv, columns in zip(model.free_RVs, self._slices.values(), strict=True):
            if error := prior_checks.rounding_error(rv.name, tries[:, columns]):
                densities(rv)
                if densities.coordinates[rv].transform is not None or is_discrete(rv):
                    raise error
                self.overflow = self.overflow or error
            if (rv in own or len(made_of[rv]) > 1) and not is_discrete(rv):
                prior_checks.check_atoms(rv.name, draws[:, columns])
        if own and len(draws) > count:
            log_prior = log_prior_function(densities)
            for rv in own:
                prior_checks.check_balance(rv.name, self._slices[rv.name], draws, log_prior)


def log_prior_function(densities: Densities) -> Callable[[np.ndarray], np.ndarray]:
    """Compile the log prior alone, as a function of many positions."""
    log_prior = densities.log_prior()
    program = Program(list(densities.inputs.values()), densities.data, [], [log_prior])

    def evaluate(positions: np.ndarray) -> np.ndarray:
        rng, out = np.random.default_rng(0), np.full((len(positions), 1), np.nan)
        for position, row in zip(positions, out, strict=True):
            program.call(position, row[:0], row, rng)
        return np.where(np.isnan(out[:, 0]), -np.inf, out[:, 0])

    return evaluate


def _distributions_in(rv: Variable, model: pm.Model) -> list[Op]:
    """Return the Op of a random variable, and those of its components."""
    others = [other for other in model.basic_RVs if other is not rv]
    return [
        node.op for node in toposort([rv], blockers=others) if isinstance(node.op, RNGConsumerOp)
    ]


def interpreted(inputs: list[Variable], outputs: list[Variable], **options: Any) -> Callable:
    """Return a function of some graphs that needs no compiler."""
    return compile_function(
        inputs, outputs, mode="FAST_COMPILE", on_unused_input="ignore", **options
    )


def _draws_by_numpy(model: pm.Model) -> Iterator[np.ndarray]:
    graphs = PriorDraws(model)
    position = pt.concatenate([graphs.position(rv).ravel() for rv in model.free_RVs])
    draw = interpreted(list(graphs.data), [position], random_seed=0)
    for _ in range(INSPECTED // 5):
        with suppress(ValueError), np.errstate(all="ignore"):
            yield draw(*graphs.data.values())[0]


def _blame(model: pm.Model) -> None:
    """Raise for the first variable that PyMC itself cannot draw."""
    graphs = PriorDraws(model)
    for rv in model.free_RVs:
        try:
            draw = graphs(rv)
            interpreted(list(graphs.data), [draw])(*graphs.data.values())
        except Exception as error:
            raise _cannot_draw(rv.name, str(error).partition("\n")[0]) from error


def _cannot_draw(name: str, reason: str) -> ValueError:
    return prior_checks.unfit_prior(
        name,
        f"cannot be drawn from: {reason}",
        "Give it a proper prior with valid parameters; a `pm.CustomDist` needs `random` or `dist`.",
    )
