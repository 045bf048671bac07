"""What `recalibrate` changed: as JSON, as a table, and on the terminal."""

from typing import Any

import pyarrow as pa

from survforest_cli.evaluate.metrics import LABELS
from survforest_cli.evaluate.recalibration import Change
from survforest_cli.present.summary import recalibration_fields, recalibration_lines
from survforest_cli.present.terminal import cell, say, show
from survforest_cli.present.times import time_text


def change_table(change: Change) -> pa.Table:
    """One row for each horizon and metric, before and after."""
    rows = [
        (old.time, name, round(estimate.value, 10), round(new.metrics[name].value, 10))
        for old, new in zip(change.before.horizons, change.after.horizons, strict=True)
        for name, estimate in old.metrics.items()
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
    for old, new in zip(change.before.horizons, change.after.horizons, strict=True):
        title = f"At {time_text(old.time, change.model.roles.time_unit, named=True)}"
        rows = (
            [LABELS[name], *(cell(part.metrics[name].value, 3) for part in (old, new))]
            for name in old.metrics
        )
        show([title, "Before", "After"], rows)
    say("'After' is flattered, as these rows were fitted. evaluate --folds is fair.", "dim")
