"""Imports point from the commands toward the kernels, and never back."""

import ast

import pytest
from helpers import ROOT

from survforest_cli.methods.table import METHODS

PACKAGE = ROOT / "survforest_cli"
ORDER = [
    *("kernels", "errors", "limits", "options", "parallel", "io", "survival"),
    *("features", "methods", "model", "predict", "export", "evaluate", "explain", "present"),
    *("api", "cli"),
]
ONLY_IN = {
    "numba": ("kernels/",),
    "typer": ("cli/",),
    "rich": ("cli/", "present/"),
    "matplotlib": ("present/",),
    "pandas": ("api/", "io/frames.py"),
    "pyreadstat": ("io/statistical.py",),
    "python_calamine": ("io/workbooks.py",),
    "onnx": ("export/",),
    "joblib": ("parallel.py",),
}
FILES = sorted(str(path.relative_to(PACKAGE)) for path in PACKAGE.rglob("*.py"))


def imports(file):
    for node in ast.walk(ast.parse((PACKAGE / file).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", ORDER)
def test_a_layer_imports_only_from_those_below(layer):
    allowed = {*ORDER[: ORDER.index(layer) + 1], "__version__"}
    own = [file for file in FILES if file.split("/")[0].removesuffix(".py") == layer]
    used = {name[1] for file in own for name in imports(file) if name[0] == "survforest_cli"}
    assert own and used <= allowed


@pytest.mark.parametrize("library", ONLY_IN)
def test_a_library_stays_in_its_place(library):
    users = [file for file in FILES if any(name[0] == library for name in imports(file))]
    assert users and all(file.startswith(ONLY_IN[library]) for file in users)


def test_nothing_outside_the_methods_folder_imports_a_method():
    """The migration describes a format that knew them, and export has their kernels' twins."""
    excused = ("methods/", "model/migration", "export/kernels")
    own = {entry.file for entry in METHODS.values()} | {"forest", "boosting"}
    for file in (f for f in FILES if not f.startswith(excused)):
        assert not [name for name in imports(file) if name[1:2] == ["methods"] and name[2] in own]


def test_every_module_and_public_name_says_what_it_is_for():
    silent = []
    for file in FILES:
        module = ast.parse((PACKAGE / file).read_text())
        named = (n for n in module.body if isinstance(n, ast.FunctionDef | ast.ClassDef))
        for node in (module, *(n for n in named if not n.name.startswith("_"))):
            if not ast.get_docstring(node) and file != "__main__.py":
                silent.append(f"{file}: {getattr(node, 'name', '')}")
    assert silent == []
