"""Ensemble ecosystem modelling: from a signed food web to the forecast of an action."""

from pymc_nonempirical.ecosystem.analysis.actions import (
    Cull,
    Eradicate,
    Introduce,
    Pulse,
    Release,
    Suppress,
)
from pymc_nonempirical.ecosystem.analysis.export import write_tables
from pymc_nonempirical.ecosystem.analysis.forecasting import forecast
from pymc_nonempirical.ecosystem.analysis.outcomes import Forecast
from pymc_nonempirical.ecosystem.analysis.press import observe_press, press_responses
from pymc_nonempirical.ecosystem.analysis.sloppy import sloppiness
from pymc_nonempirical.ecosystem.building.trajectories import Trajectory, observe_series, simulate
from pymc_nonempirical.ecosystem.model import build_model
from pymc_nonempirical.ecosystem.reading.network import Network, read_network
from pymc_nonempirical.ecosystem.reading.species_table import read_species_table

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
    "write_tables",
]
