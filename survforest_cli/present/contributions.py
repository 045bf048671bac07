"""Explanations on the terminal, and in the form that their plots take."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from survforest_cli.parallel import slices
from survforest_cli.present.terminal import bar, cell, say, show
from survforest_cli.present.times import deadline

MOST_SHOWN = 6  # explanations, on the terminal
MOST_FEATURES = 15  # in each
BAR_WIDTH = 12  # characters


class Story(NamedTuple):
    """One row's explanation at one horizon, from the largest effect down."""

    title: str
    baseline: float
    risk: float
    effects: list[tuple[str, str, float]]  # each feature's name, value and contribution


def stories(table: pa.Table, unit: str | None, after: str | None) -> Iterator[Story]:
    """From rows of the output of `explain`, whose horizons may count `after` a column or date."""
    key = table.column_names[0]
    features = len(table.column("feature").unique())
    for part in slices(len(table), features or 1):
        rows = table[part].to_pylist()
        first = rows[0]
        title = f"{key} {first[key]}, {deadline(first['time'], unit, after)}"
        yield Story(title, first["baseline"], first["risk"], _effects(rows))


def _effects(rows: list[dict[str, Any]]) -> list[tuple[str, str, float]]:
    """From the largest down. Small ones are added up as one."""
    rows = sorted(rows, key=lambda row: -abs(row["contribution"]))
    effects = [(row["feature"], row["value"] or "missing", row["contribution"]) for row in rows]
    if len(effects) <= MOST_FEATURES:
        return effects
    rest = [row["contribution"] for row in rows[MOST_FEATURES - 1 :]]
    return [*effects[: MOST_FEATURES - 1], (f"{len(rest)} others", "", sum(rest))]


def show_contributions(table: pa.Table, unit: str | None, after: str | None, total: int) -> None:
    """In percentage points, with a bar for each. `total` counts the rows of the whole result."""
    told = list(itertools.islice(stories(table, unit, after), MOST_SHOWN + 1))
    for story in told[:MOST_SHOWN]:
        risks = f"a risk of {story.risk:.1%}, where {story.baseline:.1%} is typical"
        say(f"{cell(story.title)}: {risks}", "bold")
        scale = BAR_WIDTH / max(*(abs(effect) for *_, effect in story.effects), 1e-9)
        rows = []
        for name, value, effect in story.effects:
            drawn = bar(abs(effect) * scale)
            sides = (drawn, "") if effect < 0 else ("", drawn)
            rows.append((cell(name), cell(value), f"{100 * effect:+.1f}", *sides))
        show(["Feature", "Value", "Points", "Lowers", "Raises"], rows, (0, 1, 4))
    say("The points add up to the gap from typical. They describe the model, not causes.", "dim")
    if len(told) > MOST_SHOWN or total > len(table):
        say(f"The first {MOST_SHOWN} explanations. Use -o or a pipe for them all.", "dim")
