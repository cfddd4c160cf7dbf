"""Pickling graphs for other processes."""

import io
from typing import Any

import cloudpickle
from pytensor.compile.ops import FromFunctionOp


class _Pickler(cloudpickle.Pickler):
    """Sends a ``wrap_py`` Op with its function, as a notebook's cannot be imported by name."""

    def reducer_override(self, thing: Any) -> Any:
        if type(thing) is FromFunctionOp:
            return object.__new__, (FromFunctionOp,), vars(thing)
        return super().reducer_override(thing)


def dumps(thing: Any) -> bytes:
    """Pickle for ``cloudpickle.loads``."""
    with io.BytesIO() as file:
        _Pickler(file).dump(thing)
        return file.getvalue()
