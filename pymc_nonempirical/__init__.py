"""Calibrate PyMC models to what scientists know, as well as to what they measured."""

from importlib import import_module
from types import ModuleType

_LAZY_MODULES = ("cil", "ecosystem", "features", "ode", "plots")


def __getattr__(name: str) -> ModuleType:
    if name in _LAZY_MODULES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
