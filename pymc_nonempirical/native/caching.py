"""Keeping compiled kernels on disk, beside PyTensor's own and under a digest of their source.

By itself numba writes into the package's folder, which may be read-only, and it does not notice
an edit to a function that a kernel calls.
"""

import re
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path

from numba.core.caching import CacheImpl
from pytensor.link.numba.cache import NumbaPyTensorCacheLocator

PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rf"^from {PACKAGE.name}\.?([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def source_digest(file: str | Path) -> str:
    """Hash a file, with every file of this package that it imports, directly or not."""
    found, waiting = set(), {Path(file)}
    while waiting:
        found.add(path := waiting.pop())
        waiting |= _imported_by(path) - found
    return sha256("".join(sorted(map(_source, found))).encode()).hexdigest()


@cache
def _source(path: Path) -> str:
    return path.read_text(encoding="utf-8")


@cache
def _imported_by(path: Path) -> set[Path]:
    modules = []
    for module, names in _IMPORT.findall(_source(path)):
        base = PACKAGE.joinpath(*module.split("."))
        inside = [base / name for name in re.findall(r"\w+", names)]
        is_all_modules = all(each.with_suffix(".py").is_file() for each in inside)
        modules += [base, *inside, *[base / "__init__"] * (not is_all_modules)]
    return {file for module in modules if (file := module.with_suffix(".py")).is_file()}


class _KernelLocator(NumbaPyTensorCacheLocator):
    """Tells numba where this package's kernels are cached."""

    @classmethod
    def from_function(cls, function: Callable, file: str) -> _KernelLocator | None:
        if not Path(file).is_relative_to(PACKAGE):
            return None
        return cls(function, file, f"{function.__code__.co_firstlineno}-{source_digest(file)[:32]}")


CacheImpl._locator_classes.insert(0, _KernelLocator)
