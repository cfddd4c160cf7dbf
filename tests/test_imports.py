"""Imports run one way."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "pymc_nonempirical"
# Each part may import from the layers before its own.
LAYERS = [
    {"errors"},
    {"smc"},
    {"flows", "model", "diagnostics", "ode"},
    {"sampling", "features", "plots"},
    {"ecosystem", "cil"},
]
ARRAYS_ONLY = {"smc", "flows"}
RANK = {part: rank for rank, layer in enumerate(LAYERS) for part in layer}
PARTS = [path.stem for path in PACKAGE.iterdir() if path.stem[0] != "_" and path.name != "py.typed"]


def imported_by(part):
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("part", sorted(PARTS))
def test_a_part_imports_only_from_earlier_layers(part):
    for package, *inside in imported_by(part):
        if package == "pymc_nonempirical":
            assert inside[0] == part or RANK[inside[0]] < RANK[part], inside
        assert not (part in ARRAYS_ONLY and package in ("pymc", "pytensor"))
