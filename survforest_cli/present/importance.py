"""Importance as a table, and on the terminal."""

import pyarrow as pa

from survforest_cli.explain.importance import Importance
from survforest_cli.present.terminal import MOST_ROWS, bar, cell, say, say_if_cut, show

BAR_WIDTH = 24  # characters


def importance_table(result: Importance) -> pa.Table:
    """One row for each feature, or for each pair."""
    if result.partners:
        names = {"feature": result.features, "with": result.partners}
        return pa.table(names | {"importance": result.importance})
    return pa.table({"feature": result.features, "importance": result.importance, "se": result.se})


def show_importance(result: Importance) -> None:
    """The table on the terminal, with bars."""
    scale = BAR_WIDTH / max(result.importance[0], 1e-12)
    table = importance_table(result)[:MOST_ROWS]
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
