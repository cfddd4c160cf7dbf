"""Ordinary differential equations, solved inside the sampler's compiled code."""

from pymc_nonempirical.ode.events import Dose, Event
from pymc_nonempirical.ode.initial_value import solve, steady_state

__all__ = ["Dose", "Event", "solve", "steady_state"]
