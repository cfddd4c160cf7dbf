"""What an application needs besides the top-level names; the three here stand on these.

Compiled functions and Ops come from `pymc_nonempirical.native`, and moves from
`pymc_nonempirical.smc.moves`.
"""

from pymc_nonempirical.diagnostics.groups import SAMPLE_DIMS, group_of
from pymc_nonempirical.diagnostics.precision import precision_of
from pymc_nonempirical.features.hurwitz import seems_stable
from pymc_nonempirical.features.newton import correction
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.model.markers import Noisy
from pymc_nonempirical.model.provenance import check_result
from pymc_nonempirical.ode.events import sort_events
from pymc_nonempirical.ode.lowering import lower_all, publish
from pymc_nonempirical.ode.solver.calling import call_lowered, copy, new_context
from pymc_nonempirical.ode.solver.dense import factorise
from pymc_nonempirical.ode.tabulate import tabulate
from pymc_nonempirical.ode.tensors import as_floats, as_state
from pymc_nonempirical.ode.times import check_times
from pymc_nonempirical.ode.vector_field import close
from pymc_nonempirical.smc.settings import check_count

__all__ = [
    "SAMPLE_DIMS",
    "CompiledModel",
    "Noisy",
    "as_floats",
    "as_state",
    "call_lowered",
    "check_count",
    "check_result",
    "check_times",
    "close",
    "copy",
    "correction",
    "factorise",
    "group_of",
    "lower_all",
    "new_context",
    "precision_of",
    "publish",
    "seems_stable",
    "sort_events",
    "tabulate",
]
