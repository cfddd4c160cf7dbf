"""What an application needs besides the top-level names; `ecosystem` and `cil` stand on these.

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
from pymc_nonempirical.ode.solver.dense import factorise
from pymc_nonempirical.ode.tensors import as_state
from pymc_nonempirical.smc.settings import check_count

__all__ = [
    "SAMPLE_DIMS",
    "CompiledModel",
    "Noisy",
    "as_state",
    "check_count",
    "check_result",
    "correction",
    "factorise",
    "group_of",
    "precision_of",
    "seems_stable",
]
