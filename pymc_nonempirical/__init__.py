"""Calibrate PyMC models to what scientists know, as well as to what they measured."""

from importlib import import_module
from types import ModuleType

from pymc_nonempirical.diagnostics.evidence import evidence
from pymc_nonempirical.diagnostics.report import diagnose
from pymc_nonempirical.errors import (
    CalibrationError,
    CalibrationWarning,
    CheckpointError,
    UnfinishedError,
)
from pymc_nonempirical.model.constraint import Constraint
from pymc_nonempirical.sampling.constrained_prior import sample_constrained_prior
from pymc_nonempirical.sampling.flow import sample_flow
from pymc_nonempirical.sampling.kernel import SMCFeatures
from pymc_nonempirical.sampling.sample import sample
from pymc_nonempirical.sampling.sensitivity import sensitivity
from pymc_nonempirical.sampling.steps import AdaptiveMetropolis, Langevin

__all__ = [
    "AdaptiveMetropolis",
    "CalibrationError",
    "CalibrationWarning",
    "CheckpointError",
    "Constraint",
    "Langevin",
    "SMCFeatures",
    "UnfinishedError",
    "diagnose",
    "evidence",
    "sample",
    "sample_constrained_prior",
    "sample_flow",
    "sensitivity",
]

_LAZY_MODULES = ("biochem", "cil", "ecosystem", "features", "ode", "plots")


def __getattr__(name: str) -> ModuleType:
    if name in _LAZY_MODULES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
