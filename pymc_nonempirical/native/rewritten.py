"""Keeping rewritten graphs beside the compiled code, since rewriting is half of a small run."""

import io
import os
import pickle
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pytensor
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph.basic import Apply
from pytensor.graph.op import HasInnerGraph

from pymc_nonempirical.native.caching import source_digest

# The state of these libraries' Ops says all that they do, unless they hold a function or a graph.
KNOWN_MODULES = ("pytensor.", "pymc.", "pymc_nonempirical.native.checks")
# Graphs with more data than this are not kept, or each new data set would be copied to the disk.
MOST_NUMBERS = 20_000


def is_describable(node: Apply) -> bool:
    """Say whether a node may be part of a graph that is kept."""
    op = getattr(node.op, "core_op", node.op)
    op = getattr(op, "scalar_op", op)
    is_small = all(getattr(getattr(i, "data", 0), "size", 0) <= MOST_NUMBERS for i in node.inputs)
    is_plain = not isinstance(op, FromFunctionOp | HasInnerGraph)
    return is_small and is_plain and type(op).__module__.startswith(KNOWN_MODULES)


@cache
def _releases() -> tuple[str, ...]:
    here = Path(__file__).with_name("segments.py")
    return (source_digest(here), *map(version, ("pytensor", "pymc", "numpy", "scipy")))


def kept_on_disk[T](description: Any, build: Callable[[], T]) -> T:
    """Return what was built for an equal description, in this process or another."""
    config, described = pytensor.config, io.BytesIO()
    pickler = pickle.Pickler(described)
    # Without a memo, the bytes do not depend on which equal objects are the same one.
    pickler.fast = True
    try:
        pickler.dump((description, _releases(), config.floatX, config.optimizer_excluding))
    except pickle.PicklingError, AttributeError, TypeError, ValueError:
        return build()
    path = Path(config.base_compiledir, "rewritten", sha256(described.getvalue()).hexdigest())
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        return pickle.loads(path.read_bytes())
    built = build()
    with suppress(OSError, pickle.PicklingError, RecursionError):
        contents = pickle.dumps(built)
        path.parent.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(contents)
        os.replace(draft.name, path)
    return built
