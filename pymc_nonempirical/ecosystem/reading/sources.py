"""Choosing the reader for a file, or for an object in memory."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pymc_nonempirical.ecosystem.reading import cells, graphs, workspaces
from pymc_nonempirical.ecosystem.reading.layouts import parse_arrows, parse_grid
from pymc_nonempirical.ecosystem.reading.words import Meaning
from pymc_nonempirical.ecosystem.reading.written import Written, is_sign


def parse_file(
    path: Path, sheet: str | int | None, variable: str | None, encoding: str, meaning: Meaning
) -> Written:
    """Read a file of the kind that its suffix names; any other suffix is text."""
    suffix = path.suffix.lower()
    if suffix in graphs.SUFFIXES:
        return graphs.read_drawing(path, meaning)
    if suffix in workspaces.SUFFIXES:
        return parse_data(workspaces.read_table(path, variable), meaning)
    arrows = suffix not in cells.WORKBOOKS and parse_arrows(cells.read_text(path, encoding))
    return arrows or parse_grid(cells.read_grid(path, sheet, encoding), meaning)


def parse_data(data: Any, meaning: Meaning) -> Written:
    """Read a table, an array, a list, a graph or QPress text."""
    if isinstance(data, Written):
        return data
    if isinstance(data, str | os.PathLike):
        if arrows := parse_arrows(str(data)):
            return arrows
        raise ValueError(f"{str(data)[:80]!r} is not QPress text. For a file, use `read_network`.")
    if hasattr(data, "is_multigraph"):
        return graphs.parse_graph(data, meaning)
    frame = pd.DataFrame(data)
    if all(isinstance(axis, pd.RangeIndex) for axis in frame.axes):
        ends = [cell for row in cells.grid_of_frame(frame.iloc[:, :2]) for cell in row]
        if frame.shape[1] in (2, 3) and ends and not any(map(is_sign, ends)):
            frame.columns = ["from", "to", "sign"][: frame.shape[1]]
        elif len(frame) != frame.shape[1]:
            raise ValueError(f"The matrix is not square: it has shape {frame.shape}.")
        else:
            frame.index = frame.columns = [f"species {i + 1}" for i in range(len(frame))]
    written = parse_grid(cells.grid_of_frame(frame), meaning)
    if written.is_matrix:
        _check_no_unknown_as_nan(frame)
    return written


def _check_no_unknown_as_nan(frame: pd.DataFrame) -> None:
    """pandas reads a blank as NaN, but where 0 stands for no link, NaN means something else."""
    numbers = frame.select_dtypes("number").dropna(how="all").dropna(how="all", axis=1)
    if (numbers == 0).any(axis=None):
        for i, j in np.argwhere(numbers.isna()):
            raise ValueError(
                f"The matrix has zeros, so the NaN in row {numbers.index[i]!r}, column "
                f"{numbers.columns[j]!r} could mean no link or one of unknown sign. "
                'Write 0 or "+/-", as with `fillna`.'
            )
