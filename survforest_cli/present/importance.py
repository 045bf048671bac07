"""Importance as a table, on the terminal, and as bars."""

from typing import Any

import pyarrow as pa

from survforest_cli.explain.importance import Importance
from survforest_cli.present.plots import COLOURS, GREY, panels, shortened
from survforest_cli.present.terminal import SHOWN_ROWS, bar, cell, say, say_if_cut, show

BAR_WIDTH = 24  # characters
MOST_BARS = 30


def importance_table(result: Importance) -> pa.Table:
    """One row for each feature, or for each pair."""
    if result.partners:
        names = {"feature": result.features, "with": result.partners}
        return pa.table(names | {"importance": result.importance})
    return pa.table({"feature": result.features, "importance": result.importance, "se": result.se})


def show_importance(result: Importance) -> None:
    """The table on the terminal, with bars."""
    scale = BAR_WIDTH / max(result.importance[0], 1e-12)
    table = importance_table(result)[:SHOWN_ROWS]
    rows = []
    for row in table.to_pylist():
        texts = [cell(value, 4) for value in row.values()]
        rows.append([*texts, bar(max(row["importance"], 0) * scale)])
    show([*table.column_names, ""], rows, (0, 1, 3) if result.partners else (0, 3))
    if result.partners:
        say("The size of the pair's joint effect beyond its two own, as a log hazard ratio.", "dim")
    else:
        say(
            f"Fall in scaled Brier score ({result.sample}); se is over subjects for this model.",
            "dim",
        )
    say_if_cut(len(result.features))


def importance_figure(result: Importance) -> Any:
    """The leading features, each with its standard error."""
    importance = result.importance[:MOST_BARS]
    error = None if result.se is None else result.se[:MOST_BARS]
    count = len(result.features)
    names = [shortened(name, 36) for name in result.labels[:MOST_BARS]]
    pitch = 0.36 if any("\n" in name for name in names) else 0.26
    figure, (axes,) = panels(1, 1, 7, 1.2 + pitch * len(names))
    places = range(len(names))
    errors = {"ecolor": "#222222", "elinewidth": 1}
    axes.barh(places, importance, 0.7, xerr=error, color=COLOURS[5], error_kw=errors)
    axes.set_yticks(places, names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.axvline(0, color=GREY, linewidth=0.8)
    joint = "Joint effect, as a log hazard ratio"
    single = "Fall in scaled Brier score"
    axes.set_xlabel(joint if result.partners else f"{single}, ± 1 standard error")
    top = f", top {MOST_BARS} of {count:,}" if count > MOST_BARS else ""
    axes.set_title(f"{result.kind.capitalize()} importance ({result.sample}{top})")
    return figure
