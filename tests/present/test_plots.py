"""Plots are written, and users' text stays text in them."""

import importlib.util
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pytest
from helpers import cohort
from matplotlib.figure import Figure

from survforest_cli import load

NAME, LEVEL = "$a_[b$", "$x^^$"


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        (f"predict --keep =stage --given {NAME}", [NAME, LEVEL]),
        ("importance", [NAME]),
        (f"pdp --feature {NAME} --feature =stage", [NAME, LEVEL]),
        (f"pdp --feature {NAME} --by noise", [NAME]),
        (f"pdp --feature {NAME} --by =stage", [NAME, LEVEL]),
        (f"pdp --feature =stage --feature {NAME} --ice", [NAME, LEVEL]),
        (f"pdp --feature =stage --feature {NAME} --ice --observed", [NAME, LEVEL]),
    ],
)
def test_plots_keep_awkward_names_as_text(sf, line, shown):
    """Read as mathematics, either text would be an error, or would lose its dollar signs."""
    frame = cohort(200).drop(columns="id").replace({"stage": {"II": LEVEL}})
    frame = frame.assign(age=frame.age / 10).rename(columns={"age": NAME, "stage": "=stage"})
    frame.to_csv("d.csv", index=False)
    sf("fit d.csv --trees 20")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        result = sf(f"{line} d.sforest d.csv --plot figure.svg")
    drawn = "".join(ElementTree.parse("figure.svg").getroot().itertext())
    assert all(text in drawn for text in shown) and "\n=stage" not in result.out


def test_the_accuracy_plot_has_its_four_panels(sf, data):
    sf("evaluate m.sforest test.csv --bootstrap 5 --plot figure.svg")
    titles = ("Calibration", "Decision curve", "Discrimination", "Prediction error")
    assert all(title in Path("figure.svg").read_text() for title in titles)


@pytest.mark.parametrize(("suffix", "magic"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_plot_formats(sf, data, suffix, magic):
    sf(f"importance m.sforest test.csv --plot figure.{suffix}")
    assert Path(f"figure.{suffix}").read_bytes().startswith(magic)


def test_without_matplotlib_the_advice_comes_before_any_work(refused, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    refused("evaluate absent.sforest absent.csv --plot a.png", "pip install matplotlib")


def test_curves_fill_their_axis_and_have_distinct_names(sf, data):
    data[:3].assign(id=["a", "a", "b"], age=40).to_csv("new.csv", index=False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        sf("predict m.sforest new.csv --type survival --at 1 --plot figure.svg")
    texts = [text.strip() for text in ElementTree.parse("figure.svg").getroot().itertext()]
    assert {"a (row 1)", "a (row 2)", "b"} <= set(texts)
    ticks = texts[texts.index("Time") + 1 : texts.index("Survival")]
    assert min(float(tick) for tick in ticks if tick) > 0.8


def test_a_conditional_curve_reaches_the_end_of_follow_up(sf, data, monkeypatch):
    """That is where a loan matures."""
    drawn, last = [], load("m.sforest").summary()["follow_up"]
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.append(figure))
    data[:1].assign(tenure=last - 1.001).to_csv("new.csv", index=False)
    sf("predict m.sforest new.csv --type median --given tenure --plot figure.svg")
    times, survival = drawn[0].axes[0].lines[0].get_data()
    assert times[survival >= 0].max() == pytest.approx(1.001)


@pytest.mark.parametrize("rows", [1, 3])
def test_an_explanations_title_says_where_its_horizon_counts_from(sf, data, rows):
    data[:rows].assign(tenure=2).to_csv("new.csv", index=False)
    sf("explain m.sforest new.csv --at 3 --given tenure --plot figure.svg")
    assert "by time 3 after tenure" in Path("figure.svg").read_text()
