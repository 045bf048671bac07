"""The examples, the manual's commands, the help and the man pages are true to the product."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, shell

from survforest_cli import __version__, methods
from survforest_cli.api import stub
from survforest_cli.cli.app import COMMANDS
from survforest_cli.cli.manual import pages
from survforest_cli.methods import table
from survforest_cli.methods.settings import Settings

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def run_script(tmp_path):
    """Runs in a folder that has the examples, with this checkout's survforest on PATH."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    launcher = tmp_path / "survforest"
    launcher.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m survforest_cli "$@"\n')
    launcher.chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize(
    ("script", "words", "product"),
    [
        ("clinical_model.sh", "(all),cox.sforest,test,auc,365", "why.png"),
        ("nightly_churn.sh", "", "lifetime_value.csv"),
        ("discrete_time.sh", "plan,hazard_11,hazard_12,hazard_13", "years.sforest"),
        ("pipeline.sh", "auc,365,0.7", "patients.sforest"),
    ],
)
def test_an_example_runs(run_script, tmp_path, script, words, product):
    assert words in run_script("sh", f"examples/{script}")
    assert (tmp_path / product).stat().st_size


def blocks(page, language):
    """Blocks marked `sh` or `python` are run. `bash` marks those that install or take minutes."""
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S))


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh")], ids=lambda page: page.name)
def test_a_pages_commands_run(run_script, page):
    assert run_script("sh", "-ec", blocks(page, "sh"))


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "print(" in blocks(p, "python")], ids=lambda page: page.name
)
def test_a_pages_python_runs(run_script, page):
    assert run_script(sys.executable, "-c", blocks(page, "python"))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_man_pages_have_not_drifted():
    """Renew them with: python -m survforest_cli.cli.manual man"""
    assert {page.name: page.read_text() for page in ROOT.glob("man/*.1")} == pages()
    shipped = (ROOT / "pyproject.toml").read_text()
    assert all(f'"man/{page.name}"' in shipped for page in ROOT.glob("man/*"))


def test_the_stub_has_not_drifted():
    """Renew it with: python -m survforest_cli.api.stub"""
    assert stub.PATH.read_text() == stub.stub()


def test_mypy_knows_every_keyword(tmp_path):
    """Against a copy of the stub alone, since the whole package would take mypy a minute."""
    mypy = pytest.importorskip("mypy.api")
    shutil.copy(stub.PATH, tmp_path / "forests.pyi")
    (script := tmp_path / "script.py").write_text(
        "from forests import SurvivalForest, load\n"
        "SurvivalForest(min_leaf=5, select=3).fit([]).predict({}, at=[3, 8], long=True)\n"
        "SurvivalForest(min_leef=5)\n"
        "load('m').importance([], kinds='negation')\n"
        "SurvivalForest(trees='many')\n"
    )
    alone = ["--follow-imports=skip", "--ignore-missing-imports", "--no-site-packages"]
    files = [str(script), str(tmp_path / "forests.pyi")]
    report = mypy.run([*alone, "--config-file=", f"--cache-dir={os.devnull}", *files])[0]
    assert re.findall(r"(\w+)\.pyi?:(\d+): error", report) == [("script", n) for n in "345"]


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_opens_with_examples(sf, command):
    text = sf(f"{command} -h").out
    assert 0 < text.index("Examples:") < text.index("Options")


def test_version_and_completion(sf):
    assert sf("--version").out == f"survforest {__version__}\n"
    asked = {
        "_SURVFOREST_COMPLETE": "complete_bash",
        "COMP_WORDS": "survforest fit --tre",
        "COMP_CWORD": "2",
    }
    assert shell("", env=os.environ | asked).stdout.split() == [b"--trees"]


def test_the_recipe_for_a_new_method_is_true(sf, data, tmp_path, monkeypatch):
    (tmp_path / "random_trees.py").write_text(blocks(ROOT / "docs" / "code.md", "python"))
    monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(tmp_path)])
    monkeypatch.setitem(table.METHODS, "random", table.Entry("random_trees", table.CONTINUOUS))
    choices = Settings.__dataclass_fields__["method"].metadata["option"]
    monkeypatch.setitem(vars(choices), "choices", tuple(table.METHODS))
    sf("fit train.csv --method random --trees 100")
    assert sf("evaluate train.sforest test.csv --json").json["harrell_c"] > 0.62
    assert set(sf("importance train.sforest train.csv").table.feature[:2]) == {"age", "stage"}
