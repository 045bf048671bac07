"""Imports point from the commands toward the kernels, and never back."""

import ast

import pytest
from helpers import ROOT

PACKAGE = ROOT / "survforest_cli"
ORDER = [
    "kernels",
    "errors",
    "limits",
    "options",
    "parallel",
    "data",
    "model",
    "analysis",
    "api",
    "cli",
]
ONLY_IN = {
    "numba": ("kernels/",),
    "typer": ("cli/",),
    "rich": ("cli/",),
    "matplotlib": ("analysis/plots/",),
    "pandas": ("api.py", "data/frames.py"),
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
