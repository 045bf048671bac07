"""Importance as bars."""

from typing import Any

import pyarrow as pa

from survforest_cli.analysis.plots import COLOURS, GREY, fitted, panels

MOST_BARS = 30


def importance_figure(table: pa.Table, kind: str, sample: str) -> Any:
    shown = table[:MOST_BARS].to_pydict()
    names = [fitted(name, 36) for name in shown["feature"]]
    pitch = 0.36 if any("\n" in name for name in names) else 0.26
    figure, (axes,) = panels(1, 1, 7, 1.2 + pitch * len(names))
    places, errors = range(len(names)), {"ecolor": "#222222", "elinewidth": 1}
    axes.barh(places, shown["importance"], 0.7, xerr=shown["se"], color=COLOURS[5], error_kw=errors)
    axes.set_yticks(places, names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.set_xlabel("Fall in scaled Brier score, ± 1 standard error")
    top = f", top {MOST_BARS} of {len(table):,}" if len(table) > MOST_BARS else ""
    axes.set_title(f"{kind.capitalize()} importance ({sample}{top})")
    return figure
