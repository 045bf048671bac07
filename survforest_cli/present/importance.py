"""Importance as a table, and on the terminal."""

import pyarrow as pa
import rich

from survforest_cli.explain.importance import Importance
from survforest_cli.present.terminal import MOST_ROWS, cell, say, say_if_cut, show

BAR_WIDTH = 24  # characters


def importance_table(result: Importance) -> pa.Table:
    """One row for each feature."""
    return pa.table({"feature": result.features, "importance": result.importance, "se": result.se})


def show_importance(result: Importance) -> None:
    """The table on the terminal, with bars."""
    scale = BAR_WIDTH / max(result.importance[0], 1e-12)
    mark = "█" if rich.get_console().encoding.startswith("utf") else "#"
    rows = [
        (cell(name), cell(value, 4), cell(error, 4), mark * round(max(value, 0) * scale))
        for name, value, error in zip(result.features, result.importance, result.se, strict=True)
    ]
    show(["feature", "importance", "se", ""], rows[:MOST_ROWS], (0, 3))
    say(f"Fall in scaled Brier score ({result.sample}); se is over subjects for this model.", "dim")
    say_if_cut(len(rows))
