"""From a path or text, in SBML or Antimony, to a flat libSBML document."""

import os
import re
import threading
from pathlib import Path
from typing import Any

from pymc_nonempirical.biochem.network import UnsupportedError
from pymc_nonempirical.errors import import_extra

# The largest file that is read, in bytes. Curated kinetic models are under a tenth of this.
LARGEST_FILE = 50_000_000
# SBML packages that do not change what a model does. Hierarchical models are flattened.
_HARMLESS = {"comp", "layout", "render", "groups", "l3v2extendedmath", "distrib"}
_DECLARATION = re.compile(r"<\?xml[^>]*\?>")
# Every Antimony model has a line break, an assignment or a reaction, and few paths have.
_MODEL_TEXT = re.compile(r"[\n;=<>]")

# Antimony keeps what it has read in global state.
_antimony_lock = threading.Lock()


def read_document(source: str | os.PathLike) -> Any:
    """Read a model, and refuse the SBML packages that cannot be simulated."""
    libsbml = import_extra("libsbml", "biochem")
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"A model must be a path, or SBML or Antimony as text, not {type(source)}.")
    is_text = isinstance(source, str) and _MODEL_TEXT.search(source) and not os.path.isfile(source)
    label, path = ("The text", None) if is_text else (str(source), Path(source).expanduser())
    text = (str(source) if path is None else read_text(path)).lstrip("\ufeff \t\r\n")
    _check_size(len(text), label)
    if "\0" in text:
        raise ValueError(f"{label} is not UTF-8 text. Unpack it, or save it again as UTF-8.")
    if not text.startswith("<"):
        text = _antimony_to_sbml(text, label, path)
    # The text is decoded already, whatever its declaration says.
    declared = '<?xml version="1.0" encoding="UTF-8"?>' + _DECLARATION.sub("", text, count=1)
    document = libsbml.readSBMLFromString(declared)
    _raise_errors(document, f"{label} is not valid SBML")
    if document.getModel() is None:
        raise ValueError(f"{label} holds no SBML model.")
    if document.getLevel() == 3:
        _check_packages(document)
    if document.isPackageEnabled("comp"):
        document.setLocationURI(f"file:{(path or Path('text')).resolve()}")
        options = libsbml.ConversionProperties()
        options.addOption("flatten comp", True)
        options.addOption("performValidation", False)
        if document.convert(options) != libsbml.LIBSBML_OPERATION_SUCCESS:
            _raise_errors(document, f"The submodels of {label} cannot be joined")
            raise UnsupportedError(f"{label} has submodels (comp) that cannot be joined.")
    return document


def read_text(path: Path) -> str:
    """Read a file. Ids and numbers are ASCII, so a stray byte can spoil only names and notes."""
    _check_size(path.stat().st_size, str(path))
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _check_size(size: int, label: str) -> None:
    if size > LARGEST_FILE:
        raise ValueError(f"{label} has {size:,} bytes, and at most {LARGEST_FILE:,} are read.")


def _antimony_to_sbml(text: str, label: str, path: Path | None) -> str:
    antimony = import_extra("antimony", "biochem")
    with _antimony_lock:
        try:
            if path is not None:
                antimony.addDirectory(str(path.parent))
            if antimony.loadAntimonyString(text + "\n") < 0:
                raise ValueError(f"{label} is neither SBML nor Antimony. {antimony.getLastError()}")
            return antimony.getSBMLString(antimony.getMainModuleName())
        finally:
            antimony.clearPreviousLoads()
            antimony.clearDirectories()


def _raise_errors(document: Any, problem: str) -> None:
    for error in map(document.getError, range(document.getNumErrors())):
        if error.isError() or error.isFatal():
            message = " ".join(error.getMessage().split())
            raise ValueError(f"{problem}, at line {error.getLine()}: {message}")


def _check_packages(document: Any) -> None:
    for plugin in map(document.getPlugin, range(document.getNumPlugins())):
        name = plugin.getPackageName()
        # Other tools add this package only for the formulas of species.
        is_idle = name == "fbc" and not document.getModel().getPlugin(name).getNumObjectives()
        if name not in _HARMLESS and not is_idle:
            raise UnsupportedError(
                f"The model uses the SBML package {name}, which is not supported."
            )
