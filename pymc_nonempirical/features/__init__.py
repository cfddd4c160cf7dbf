"""Graded summary statistics, for stating knowledge as constraints.

Each takes and returns PyTensor tensors. A series has time on its first axis, as
`pymc_nonempirical.ode.solve` returns it; further axes are treated one by one.
"""

from pymc_nonempirical.features.abscissa import spectral_abscissa
from pymc_nonempirical.features.bistable import bistability
from pymc_nonempirical.features.categories import ordinal
from pymc_nonempirical.features.equilibria import equilibrium, jacobian, press_response, stability
from pymc_nonempirical.features.exposure import (
    area_under_curve,
    crossing_time,
    precedes,
    time_above,
)
from pymc_nonempirical.features.series import (
    decreasing,
    increasing,
    precision,
    response,
    sensitivity,
    trend,
    value_at,
)
from pymc_nonempirical.features.timing import period, recovery_time, settling_time
from pymc_nonempirical.features.waves import Peaks, has_peaks, oscillation, peaks

__all__ = [
    "Peaks",
    "area_under_curve",
    "bistability",
    "crossing_time",
    "decreasing",
    "equilibrium",
    "has_peaks",
    "increasing",
    "jacobian",
    "ordinal",
    "oscillation",
    "peaks",
    "period",
    "precedes",
    "precision",
    "press_response",
    "recovery_time",
    "response",
    "sensitivity",
    "settling_time",
    "spectral_abscissa",
    "stability",
    "time_above",
    "trend",
    "value_at",
]
