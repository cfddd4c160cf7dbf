"""Giving PyTensor a temporary folder for compiled code where its own cannot be written.

Its numba backend makes that folder on being imported, so this module must be imported first.
"""

import atexit
import shutil
import warnings
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp

from pytensor import config


def _can_be_written(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


if not _can_be_written(config.base_compiledir / "numba"):
    warnings.warn(
        f"PyTensor's folder {config.base_compiledir} cannot be written, so every process compiles "
        "afresh. To keep compiled code, set PYTENSOR_FLAGS=base_compiledir=<a folder of your own>.",
        stacklevel=1,
    )
    # Private and unpredictable, because code is loaded from it.
    _folder = Path(mkdtemp(prefix="pytensor-"))
    atexit.register(shutil.rmtree, _folder, ignore_errors=True)
    # The setting is read-only once PyTensor is imported, and users import PyMC before this package.
    config._config_var_dict["base_compiledir"].val = _folder
