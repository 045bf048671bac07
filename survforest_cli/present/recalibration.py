"""What `recalibrate` changed: as JSON, as a table, and on the terminal."""

from typing import Any

import pyarrow as pa

from survforest_cli.evaluate.recalibration import Change
from survforest_cli.present.evaluation import by_time, side_by_side
from survforest_cli.present.summary import recalibration_fields, recalibration_lines
from survforest_cli.present.terminal import say, show


def change_table(change: Change) -> pa.Table:
    """One row for each horizon and metric, before and after."""
    rows = [
        (old.time, old.metric, round(old.value, 10), round(new.value, 10))
        for old, new in zip(change.before, change.after, strict=True)
    ]
    columns = [pa.array(column, from_pandas=True) for column in zip(*rows, strict=True)]
    return pa.table(columns, ["time", "metric", "before", "after"])


def change_document(change: Change) -> dict[str, Any]:
    """The new slope and baseline, and the rows of the table."""
    return recalibration_fields(change.model) | {"metrics": change_table(change).to_pylist()}


def show_change(change: Change) -> None:
    """On the terminal."""
    first, *rest = recalibration_lines(change.model)
    say(first, "bold")
    for line in rest:
        say(line)
    before, after = (by_time(own, change.model.roles.time_unit) for own in change[1:])
    for title in before:
        show(*side_by_side(title, {"Before": before[title], "After": after[title]}))
    say("'After' is flattered, as these rows were fitted. evaluate --folds is fair.", "dim")
