"""A model from an SBML or Antimony file, and the ways to run it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nonempirical.biochem import gillespie
from pymc_nonempirical.biochem.documents import read_document
from pymc_nonempirical.biochem.equations import Equations
from pymc_nonempirical.biochem.interventions import with_interventions
from pymc_nonempirical.biochem.network import Network
from pymc_nonempirical.biochem.sbml import network_of
from pymc_nonempirical.biochem.stacking import stack_last
from pymc_nonempirical.biochem.trajectories import Trajectories, trajectories_of
from pymc_nonempirical.extending import as_floats, check_count, check_times, tabulate


def read_model(source: str | os.PathLike) -> ReactionModel:
    """Read a model in SBML or Antimony.

    Parameters
    ----------
    source : path or str
        A file, or the text of a model.

    Raises
    ------
    ValueError
        If the model is not valid, or uses what cannot be simulated: delays, algebraic rules, fast
        reactions, priorities of events, or a package other than ``comp``.

    Examples
    --------
    >>> decay = read_model("A => ; k * A; A = 1; k = 1")
    >>> decay.solve([0, 1], parameters={"k": 0.5})["A"].eval().round(3).tolist()
    [1.0, 0.607]
    """
    return ReactionModel(network_of(read_document(source)))


class ReactionModel:
    """What `read_model` returns.

    Its methods return a mapping from each id to a tensor. A species is a concentration, or an
    amount if it has only substance units. A reaction is its rate.

    Attributes
    ----------
    species, parameters, compartments, reactions : list of str
        The ids. A parameter ``k`` that is local to the reaction ``R1`` is called ``R1_k``.
    """

    def __init__(self, network: Network) -> None:
        self._network = network
        self.species, self.parameters = list(network.species), list(network.parameters)
        self.compartments, self.reactions = list(network.compartments), list(network.reactions)

    def __repr__(self) -> str:
        counts = (
            f"{len(getattr(self, kind))} {kind}" for kind in ("species", "reactions", "parameters")
        )
        return f"<ReactionModel of {', '.join(counts)}>"

    def solve(
        self,
        times: Any,
        parameters: Mapping[str, Any] | None = None,
        events: Sequence = (),
        *,
        t0: Any = 0.0,
        **settings: Any,
    ) -> Trajectories:
        """Solve the model's differential equations.

        Parameters
        ----------
        times : tensor_like
            When to report, in order.
        parameters : mapping, optional
            Values by id, which replace the file's: parameters, sizes of compartments and initial
            values of species. Vectors make a batch of solves, along a first axis.
        events : sequence of ode.Dose or ode.Event
            Besides the model's own. A dose names an id. In an event, ``y`` maps ids to values, and
            ``then(t, y)`` returns a dict of the values that change.
        t0, **settings
            As in `pymc_nonempirical.ode.solve`: ``rtol``, ``atol``, ``max_step``, ``max_steps``.
        """
        times, t0 = as_floats(times), as_floats(t0)
        check_times(times, t0)
        equations, events = with_interventions(self._network, events)
        start = self._start(equations, parameters, t0)
        states, constants = (
            equations.solve(start, times, t0, events, **settings),
            start[..., equations.size :],
        )
        return trajectories_of(
            equations, times, states, constants[..., None, :] if times.ndim else constants
        )

    def steady_state(
        self, parameters: Mapping[str, Any] | None = None, events: Sequence = (), **settings: Any
    ) -> Trajectories:
        """Return the values at which the model comes to rest, or NaN.

        The arguments are those of `solve` and `pymc_nonempirical.ode.steady_state`.
        """
        equations, events = with_interventions(self._network, events)
        t0 = as_floats(settings.pop("t0", 0.0))
        start = self._start(equations, parameters, t0)
        states = equations.solve(start, None, t0, events, **settings)
        return trajectories_of(equations, np.inf, states, start[..., equations.size :])

    def simulate(
        self,
        times: Any,
        parameters: Mapping[str, Any] | None = None,
        size: int | None = None,
        *,
        max_steps: int = 10_000_000,
    ) -> Trajectories:
        """Simulate each reaction event, by Gillespie's direct method.

        Amounts are numbers of molecules, and each kinetic law is a propensity. The result is
        random, and follows the seed of whatever samples it.

        Parameters
        ----------
        times, parameters
            As in `solve`. An initial amount that is random is rounded to a whole number.
        size : int, optional
            The number of independent runs, along a first axis.
        max_steps : int
            A run that needs more reaction events is NaN, as is one whose propensity turns negative.
        """
        times, t0 = as_floats(times), as_floats(0.0)
        check_times(times, t0)
        check_count("size", 1 if size is None else size)
        check_count("max_steps", max_steps)
        equations = Equations(self._network, counted=True)
        gillespie.check_network(equations)
        # What does not depend on a random value can be checked now.
        fixed = {
            name: getattr(as_floats(value), "data", np.nan)
            for name, value in (parameters or {}).items()
        }
        gillespie.check_amounts(
            equations, self._start(equations, fixed, t0).eval(mode="FAST_COMPILE")
        )
        start = self._start(equations, parameters, t0)
        states = gillespie.simulate(equations, start, pt.atleast_1d(times), size, int(max_steps))
        constants = start[..., equations.size :]
        if not times.ndim:
            return trajectories_of(equations, times, states[..., 0, :], constants)
        return trajectories_of(equations, times, states, constants[..., None, :])

    def _start(self, equations: Equations, parameters: Any, t0: TensorVariable) -> TensorVariable:
        """Return the whole vector at the start, on the last axis."""
        given = {
            name: as_floats(value)
            for name, value in dict({} if parameters is None else parameters).items()
        }
        self._network.check_settable(given, "`parameters`")
        start = tabulate(
            lambda row: equations.start(row[0], {name: row[i] for i, name in enumerate(given, 1)}),
            1 + len(given),
        )
        return start(stack_last([t0, *given.values()]))
