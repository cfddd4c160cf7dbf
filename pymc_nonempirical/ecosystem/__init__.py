"""Ensemble ecosystem modelling: from a signed food web to a choice between plans."""

from pymc_nonempirical.ecosystem.analysis.actions import (
    Cull,
    Eradicate,
    Introduce,
    Pulse,
    Release,
    Suppress,
)
from pymc_nonempirical.ecosystem.analysis.forecasting import forecast
from pymc_nonempirical.ecosystem.analysis.interventions import (
    observe_intervention,
    require_bounded,
    simulate,
)
from pymc_nonempirical.ecosystem.analysis.outcomes import Forecast
from pymc_nonempirical.ecosystem.analysis.press import (
    observe_press,
    plot_press_responses,
    press_responses,
)
from pymc_nonempirical.ecosystem.analysis.sloppy import sloppiness
from pymc_nonempirical.ecosystem.building.trajectories import Trajectory, observe_series
from pymc_nonempirical.ecosystem.decisions.comparison import Comparison
from pymc_nonempirical.ecosystem.decisions.export import write_tables
from pymc_nonempirical.ecosystem.decisions.information import plot_ranking
from pymc_nonempirical.ecosystem.decisions.plans import compare, sweep
from pymc_nonempirical.ecosystem.model import build_model
from pymc_nonempirical.ecosystem.reading.network import Network, read_network
from pymc_nonempirical.ecosystem.reading.species_table import read_species_table

__all__ = [
    "Comparison",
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
    "compare",
    "forecast",
    "observe_intervention",
    "observe_press",
    "observe_series",
    "plot_press_responses",
    "plot_ranking",
    "press_responses",
    "read_network",
    "read_species_table",
    "require_bounded",
    "simulate",
    "sloppiness",
    "sweep",
    "write_tables",
]
