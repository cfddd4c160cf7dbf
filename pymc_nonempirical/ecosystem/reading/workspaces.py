"""Matrices and tables saved by MATLAB and R. Neither library that reads them runs their code."""

import io
import struct
import warnings
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.io import loadmat, whosmat
from scipy.sparse import issparse

from pymc_nonempirical.ecosystem.reading import limits
from pymc_nonempirical.ecosystem.reading.written import MOST_SPECIES
from pymc_nonempirical.errors import import_extra

SUFFIXES = (".mat", ".rda", ".rdata", ".rds")
_MAT_HEADER, _MAT_COMPRESSED = 128, 15  # its length in bytes, and the tag of a packed variable


def read_table(path: Path, variable: str | None) -> pd.DataFrame:
    """Return the one square matrix or data frame in a file, or the one that is named."""
    data = limits.unpacked(path)
    held = _matlab(data) if path.suffix.lower() == ".mat" else _r(data, path)
    tables = {name: table for name, value in held.items() if (table := _table(value)) is not None}
    if variable is None and len(tables) > 1:
        raise ValueError(f"It holds the tables {list(tables)}. Choose one with `variable=`.")
    if (chosen := variable or next(iter(tables), "")) not in tables:
        raise ValueError(
            f"It has no square matrix of 2 to {MOST_SPECIES} species"
            + (f" named {variable!r}" if variable else "")
            + (f". It has {list(tables)}." if tables else ". Save one at its top level.")
        )
    table = tables[chosen]
    lists = [found for value in held.values() if len(found := _names(value)) == len(table)]
    if len(lists) == 1 and all(isinstance(axis, pd.RangeIndex) for axis in table.axes):
        table.index = table.columns = lists[0]
    return table


def _table(value: Any) -> pd.DataFrame | None:
    if isinstance(value, pd.DataFrame):
        # R numbers the rows that have no names.
        return value if pd.api.types.is_string_dtype(value.index) else value.reset_index(drop=True)
    shape: tuple = getattr(value, "shape", ())
    if len(shape) != 2 or not 1 < shape[0] == shape[1] <= MOST_SPECIES:
        return None
    if value.dtype.kind not in "fiub":
        return None
    if isinstance(value, xr.DataArray):
        rows, columns = ([*value[d].values] if d in value.coords else None for d in value.dims)
        return pd.DataFrame(value.values.astype(float), rows or columns, columns or rows)
    dense = value.toarray() if issparse(value) else value
    return pd.DataFrame(np.ma.filled(dense.astype(float), np.nan))


def _names(value: Any) -> list[str]:
    """Return the strings of a vector of them, and nothing for any other value."""
    if not isinstance(value, np.ndarray) or value.ndim != 1 or len(value) > MOST_SPECIES:
        return []
    return [*map(str, value)] if all(isinstance(name, str) for name in value) else []


def _matlab(data: bytes) -> dict[str, Any]:
    if data.startswith(b"MATLAB 7.3"):
        raise ValueError("It has MATLAB's format 7.3. Save it with `save(..., '-v7')`.")
    _check_variables(data)
    try:
        is_small = lambda shape: max(shape, default=0) <= MOST_SPECIES and len(shape) <= 2
        wanted = [
            name
            for name, shape, kind in whosmat(io.BytesIO(data))
            if is_small(shape) and (kind != "cell" or 1 in shape) and kind != "struct"
        ]
        return loadmat(io.BytesIO(data), variable_names=wanted, squeeze_me=True, spmatrix=False)
    except Exception as error:
        raise ValueError(f"It is not a MATLAB file ({error}). Save it again.") from None


def _check_variables(data: bytes) -> None:
    """Measure what the variables unpack to, which SciPy would do without a limit."""
    tag, total = struct.Struct(">II" if data[126:_MAT_HEADER] == b"MI" else "<II"), 0
    place = _MAT_HEADER
    while place + tag.size <= len(data):
        kind, size = tag.unpack_from(data, place)
        start, place = place + tag.size, place + tag.size + size
        if kind == _MAT_COMPRESSED:
            try:
                total += len(
                    zlib.decompressobj().decompress(data[start:place], limits.MOST_BYTES + 1)
                )
            except zlib.error as error:
                raise ValueError(f"It is damaged ({error}). Save it again.") from None
            limits.check_unpacked(total)


def _r(data: bytes, path: Path) -> dict[str, Any]:
    rdata, expanded = import_extra("rdata", "networks"), [0]
    expanders = {
        name: partial(_expand, expand, expanded) if name.startswith(b"compact") else expand
        for name, expand in rdata.parser.DEFAULT_ALTREP_MAP.items()
    }
    try:
        # It warns of each class that it has no conversion for.
        with warnings.catch_warnings(action="ignore"):
            parsed = rdata.parser.parse_data(data, altrep_constructor_dict=expanders)
            held = rdata.conversion.convert(parsed)
    except Exception as error:
        limits.check_unpacked(expanded[0])
        raise ValueError(
            f"It is not R data that can be read ({error!r}). Save the matrix alone, with `save`."
        ) from None
    return {str(k): v for k, v in held.items()} if isinstance(held, dict) else {path.stem: held}


def _expand(expand: Callable, expanded: list[int], state: Any) -> Any:
    """Count the bytes of a sequence such as 1:1e10, which R stores as three numbers."""
    expanded[0] += 8 * int(state.value[0])
    limits.check_unpacked(expanded[0])
    return expand(state)
