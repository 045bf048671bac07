"""The validation page, and the tables that a terminal gets."""

import base64
import hashlib
import html.parser
import io
import os
import pty
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pyarrow as pa
import pytest
import rich.console
from helpers import cohort

from survforest_cli import load
from survforest_cli.cli import messages
from survforest_cli.errors import log
from survforest_cli.present import summary, terminal

NAME, LEVEL, RIVAL = "<b>a&amp;</b>", "<i>$x^^$", "<u>.sforest"


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]
        self.text += "|" if tag in ("td", "th") else ""

    def handle_data(self, data):
        self.text += data


def test_the_page_is_whole_and_keeps_text_as_text(sf):
    for seed, name in enumerate(("d.csv", "new.csv")):
        frame = cohort(200, seed).drop(columns="id").replace({"stage": {"II": LEVEL}})
        frame.rename(columns={"age": NAME}).to_csv(name, index=False)
    sf("fit d.csv --trees 20 --no-tune --time-unit months")
    sf(f"fit d.csv --method cox -o {RIVAL}")
    line = "evaluate d.sforest new.csv --at 6 --bootstrap 5 --by stage --risk-groups 0.3"
    line += f" --against {RIVAL}"
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        assert sf(f"{line} -o r.html").out == ""
    page, report = Page("r.html"), sf(f"{line} --json").json
    assert not page.tags & {"b", "i", "u", "script", "link"}
    at, missing = report["horizons"][0], frame.noise.isna().sum()
    for text in (
        f"{NAME}: median (quartiles)|{frame.age.median():.4g} (",
        f")|{cohort(200).age.median():.4g} (",  # the training data's
        f"|{LEVEL}|",
        f"missing|{missing} ({missing / 200:.1%})",
        "AUC at 6 months is {:.3f} ({:.3f}, {:.3f})".format(at["auc"], *at["auc_ci"]),
        f"Against {RIVAL}",
        "survforest evaluate d.sforest new.csv --at 6 --bootstrap 5",
        hashlib.sha256(Path("d.sforest").read_bytes()).hexdigest(),
    ):
        assert text in page.text
    pictures = [source.removeprefix("data:image/svg+xml;base64,") for source in page.sources]
    drawn = ["".join(ElementTree.fromstring(base64.b64decode(p)).itertext()) for p in pictures]
    assert len(drawn) == 5 and RIVAL in drawn[0] and "Decision curve at 6 months" in drawn[1]
    assert "Number at risk" in drawn[-1] and "Time (months)" in drawn[-1]


def test_a_bare_ranking_gets_a_page_with_no_plots(sf):
    cohort(100).rename(columns={"age": "score"}).to_csv("s.csv", index=False)
    sf("evaluate s.csv --at 5 -o r.html")
    page = Page("r.html")
    assert "200 resamples" in page.text and "Harrell's C" in page.text and not page.sources


def test_the_training_risk_rises_within_an_interval(sf):
    cohort(200).to_csv("d.csv", index=False)
    sf("fit d.csv --method discrete --intervals 10,20 --trees 10 --no-tune")
    sf("evaluate d.sforest d.csv --at 5,10 --bootstrap 0 -o r.html")
    halfway, whole = map(float, re.findall(r"risk at time \d+\|.*?\|(.*?)%", Page("r.html").text))
    assert halfway == pytest.approx(whole / 2, abs=0.1)


@pytest.fixture
def screen(monkeypatch):
    """What is shown on a terminal of 80 columns."""
    console = rich.console.Console(file=io.StringIO(), width=80)
    monkeypatch.setattr(rich, "get_console", lambda: console)
    return console.file


def test_a_wide_table_with_no_id_numbers_its_rows(screen):
    terminal.show_table(pa.table({f"risk_{time}": [0.5, 0.25] for time in range(100, 112)}))
    heads = [line.split() for line in screen.getvalue().splitlines() if "risk_" in line]
    assert [head[0] for head in heads] == ["row", "row"]
    assert screen.getvalue().count("risk_100") == 1


def test_a_brief_summary_leaves_the_settings_to_inspect(sf, screen):
    cohort(200).to_csv("d.csv", index=False)
    sf("fit d.csv --method cox --alpha 1 --penalty 0.1")
    summary.show_summary(load("d.sforest").model_, brief=True)
    shown = screen.getvalue()
    assert shown.index("Harrell's C") < shown.index("Feature") < shown.index("for predicting")
    assert "Settings" not in shown


def test_errors_break_between_words_on_a_terminal(monkeypatch):
    reader, writer = pty.openpty()
    message = "Choose the column with --event-value, or with --censor-value. " * 4
    with os.fdopen(writer, "w") as stream, os.fdopen(reader, "rb", 0) as shown:
        monkeypatch.setattr(sys, "stderr", stream)
        messages.start_logging(quiet=False)
        log.error(message)
        text = shown.read(4096).decode()
    assert text.split() == ["error:", *message.split()] and max(map(len, text.splitlines())) <= 80
