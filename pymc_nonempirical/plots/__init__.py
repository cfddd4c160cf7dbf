"""Figures of calibrated models. Each function returns a matplotlib Figure.

Where a function takes ``results``, that is one result or a dict of them by label, to overlay.
"""

from pymc_nonempirical.errors import import_extra

import_extra("matplotlib", "plots")

from pymc_nonempirical.plots.bands import forecast  # noqa: E402
from pymc_nonempirical.plots.distributions import marginals, pairs  # noqa: E402
from pymc_nonempirical.plots.runs import annealing, margins, sensitivity  # noqa: E402

__all__ = ["annealing", "forecast", "marginals", "margins", "pairs", "sensitivity"]
