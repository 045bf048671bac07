"""Explanations on the terminal, and in the form that their plots take."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import rich

from survforest_cli.present.terminal import cell, say, show
from survforest_cli.present.times import time_text

MOST_SHOWN, MOST_FEATURES, BAR_WIDTH = 6, 15, 12


class Story(NamedTuple):
    """One row's explanation at one horizon, from the largest effect down."""

    title: str
    baseline: float
    risk: float
    effects: list[tuple[str, str, float]]  # each feature's name, value and contribution


def stories(table: pa.Table, unit: str | None) -> Iterator[Story]:
    """From rows of the output of `explain`. Small effects are added up as one."""
    key = table.column_names[0]
    first = table.column("feature")[0].as_py() if len(table) else None
    rows = table.to_pylist()
    starts = itertools.accumulate(row["feature"] == first for row in rows)
    for _, group in itertools.groupby(zip(starts, rows, strict=True), lambda pair: pair[0]):
        own: list[Any] = sorted(
            (row for _, row in group), key=lambda row: -abs(row["contribution"])
        )
        effects = [(r["feature"], r["value"] or "missing", r["contribution"]) for r in own]
        if len(rest := effects[MOST_FEATURES - 1 :]) > 1:
            effects[MOST_FEATURES - 1 :] = [(f"{len(rest)} others", "", sum(e[2] for e in rest))]
        title = f"{key} {own[0][key]}, by {time_text(own[0]['time'], unit, named=True)}"
        yield Story(title, own[0]["baseline"], own[0]["risk"], effects)


def show_contributions(table: pa.Table, unit: str | None, total: int) -> None:
    """In percentage points, with a bar for each. `total` counts the rows of the whole result."""
    mark = "█" if rich.get_console().encoding.startswith("utf") else "#"
    told = list(itertools.islice(stories(table, unit), MOST_SHOWN + 1))
    for story in told[:MOST_SHOWN]:
        risks = f"a risk of {story.risk:.1%}, where {story.baseline:.1%} is typical"
        say(f"{cell(story.title)}: {risks}", "bold")
        scale = BAR_WIDTH / max(*(abs(effect) for *_, effect in story.effects), 1e-9)
        rows = []
        for name, value, effect in story.effects:
            bar = mark * round(abs(effect) * scale)
            sides = (bar, "") if effect < 0 else ("", bar)
            rows.append((cell(name), cell(value), f"{100 * effect:+.1f}", *sides))
        show(["Feature", "Value", "Points", "Lowers", "Raises"], rows, (0, 1, 4))
    say(
        "The points add up to the gap from typical. They describe the model, not causes.",
        "dim",
    )
    if len(told) > MOST_SHOWN or total > len(table):
        say(f"The first {MOST_SHOWN} explanations. Use -o or a pipe for them all.", "dim")
