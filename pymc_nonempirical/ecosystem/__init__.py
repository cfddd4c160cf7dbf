"""Ensemble ecosystem modelling: from a signed food web to the forecast of an action."""

from pymc_nonempirical.ecosystem.actions import Cull, Eradicate, Introduce, Pulse, Release, Suppress
from pymc_nonempirical.ecosystem.forecasting import forecast
from pymc_nonempirical.ecosystem.model import build_model
from pymc_nonempirical.ecosystem.network import Network, read_network
from pymc_nonempirical.ecosystem.outcomes import Forecast
from pymc_nonempirical.ecosystem.press import observe_press, press_responses
from pymc_nonempirical.ecosystem.sloppy import sloppiness
from pymc_nonempirical.ecosystem.species_table import read_species_table
from pymc_nonempirical.ecosystem.trajectories import Trajectory, observe_series, simulate

__all__ = [
    "Cull",
    "Eradicate",
    "Forecast",
    "Introduce",
    "Network",
    "Pulse",
    "Release",
    "Suppress",
    "Trajectory",
    "build_model",
    "forecast",
    "observe_press",
    "observe_series",
    "press_responses",
    "read_network",
    "read_species_table",
    "simulate",
    "sloppiness",
]
