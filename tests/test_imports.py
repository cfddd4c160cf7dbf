"""Imports run one way."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "pymc_nonempirical"
# Each part may import from the layers before its own.
LAYERS = [
    {"errors"},
    {"native"},
    {"smc"},
    {"emulation"},
    {"flows", "model", "diagnostics", "ode"},
    {"sampling", "features", "plots"},
    {"extending"},
    {"ecosystem", "cil", "biochem"},
]
ARRAYS_ONLY = {"smc", "emulation", "flows"}
RANK = {part: rank for rank, layer in enumerate(LAYERS) for part in layer}
PARTS = [path.stem for path in PACKAGE.iterdir() if path.stem[0] != "_" and path.name != "py.typed"]


def imports_in(path):
    """Yield every imported name, also from within functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def imported_by(part):
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        yield from imports_in(path)


def circle_in(package):
    """Return some modules of a package that import each other in a circle, or None."""
    name_of = lambda path: ".".join(path.relative_to(package.parent).with_suffix("").parts)
    paths = {name_of(path).removesuffix(".__init__"): path for path in package.rglob("*.py")}
    # What is imported is a module, or else a name within one.
    module_of = lambda name: ".".join(name if ".".join(name) in paths else name[:-1])
    graph = {module: set(map(module_of, imports_in(path))) for module, path in paths.items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def test_no_modules_import_each_other_in_a_circle():
    assert circle_in(PACKAGE) is None


def test_a_circle_is_found_inside_a_function(tmp_path):
    (tmp_path / "a.py").write_text(f"from {tmp_path.name} import b")
    (tmp_path / "b.py").write_text(f"def f():\n    from {tmp_path.name}.a import b")
    assert set(circle_in(tmp_path)) == {f"{tmp_path.name}.a", f"{tmp_path.name}.b"}


@pytest.mark.parametrize("part", sorted(PARTS))
def test_a_part_imports_only_from_earlier_layers(part):
    for package, *inside in imported_by(part):
        if package == "pymc_nonempirical":
            assert inside[0] == part or RANK.get(inside[0], RANK["sampling"]) < RANK[part], inside
        assert not (part in ARRAYS_ONLY and package in ("pymc", "pytensor"))


@pytest.mark.parametrize("part", ["ecosystem", "cil", "biochem"])
def test_applications_stand_on_public_names(part):
    for package, *inside in imported_by(part):
        if package == "pymc_nonempirical" and inside[0] not in (part, "errors", "plots"):
            module, name = ".".join([package, *inside[:-1]]), inside[-1]
            assert name in (*import_module(module).__all__, "ode", "features"), inside


@pytest.mark.parametrize("part", sorted(set(PARTS) - {"native"}))
def test_only_native_reaches_inside_numba_and_pytensor(part):
    private = ("llvmlite", "numba.core", "numba.np", "pytensor.link")
    assert not [name for name in map(".".join, imported_by(part)) if name.startswith(private)]
