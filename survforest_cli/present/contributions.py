"""Explanations on the terminal, and as plots."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from survforest_cli.errors import InputError
from survforest_cli.io.cells import NUMBER, TRUTH
from survforest_cli.parallel import slices
from survforest_cli.present.plots import COLOURS, GREY, panels, shortened
from survforest_cli.present.terminal import bar, cell, deadline, say, show

MOST_SHOWN = 6  # explanations, on the terminal
MOST_FEATURES = 15  # in each
BAR_WIDTH = 12  # characters
LOWERS, RAISES = COLOURS[:2]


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


def contributions_figure(table: pa.Table, unit: str | None, after: str | None) -> Any:
    """At the last horizon, from rows of the output of `explain`."""
    if len(table) == 0:
        raise InputError("There is nothing to plot, as no row has a risk.")
    last = pc.max(table.column("time")).as_py()
    table = table.filter(pc.equal(table.column("time"), last))
    names = table.column("feature").unique().to_pylist()
    if len(table) == len(names):
        return _waterfall(next(stories(table, unit, after)))
    return _swarm(table, names, deadline(last, unit, after))


def _waterfall(story: Story) -> Any:
    names, values, effects = zip(*story.effects[::-1], strict=True)
    points = 100 * np.array(effects)
    places = range(len(names))
    figure, (axes,) = panels(1, 1, 7.5, 1.5 + 0.32 * len(names))
    starts = 100 * story.baseline + np.cumsum(points) - points
    bars = axes.barh(places, points, 0.7, starts, color=np.where(points > 0, RAISES, LOWERS))
    axes.bar_label(bars, [f"{point:+.1f}" for point in points], padding=3, fontsize=9)
    for risk, style, name in ((story.baseline, ":", "Typical"), (story.risk, "-", "This row")):
        axes.axvline(100 * risk, color=GREY, linestyle=style, label=f"{name}: {risk:.1%}", zorder=0)
    labels = (
        f"{name} = {value}" if value else name for name, value in zip(names, values, strict=True)
    )
    axes.set_yticks(places, [shortened(label, 36, 1) for label in labels])
    axes.use_sticky_edges = False
    axes.margins(x=0.12)
    axes.set(xlabel="Risk (%)", title=shortened(story.title, 60, 1))
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def _swarm(table: pa.Table, names: list[str], when: str) -> Any:
    """A dot for each row. Its colour is the rank of a number; levels are grey."""
    points = 100 * np.asarray(table.column("contribution")).reshape(-1, len(names))
    values = np.array(table.column("value").to_pylist(), object).reshape(points.shape)
    order = np.argsort(-abs(points).mean(0), kind="stable")[:MOST_FEATURES]
    figure, (axes,) = panels(1, 1, 7.5, 1.5 + 0.36 * order.size)
    jitter = np.random.default_rng(0).uniform(-0.28, 0.28, len(points))
    style = {"s": 7, "linewidths": 0, "alpha": 0.7, "rasterized": True}
    dots = axes.scatter([], [], c=[], cmap="coolwarm", vmin=0, vmax=1)
    for place, at in enumerate(order):
        rank = _ranks(values[:, at])
        colours = np.where(np.isnan(rank)[:, None], (0.45, 0.45, 0.45, 1), dots.to_rgba(rank))
        axes.scatter(points[:, at], place + jitter, c=colours, **style)
    key = figure.colorbar(dots, label="The feature's value; grey if text or missing", aspect=30)
    key.set_ticks([0, 1], labels=["Low", "High"])
    axes.set_yticks(range(order.size), [shortened(names[at], 30, 1) for at in order])
    axes.set_ylim(order.size - 0.4, -0.6)
    axes.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    axes.set(
        xlabel="Contribution to the risk (percentage points)",
        title=shortened(f"{len(points):,} rows, {when}", 60, 1),
    )
    return figure


def _ranks(texts: Any) -> Any:
    """From 0 to 1, and NaN for a cell that is neither a number nor yes or no."""
    text = pa.array([str(TRUTH.get(str(own).casefold(), own)) for own in texts], pa.string())
    numeric = pc.match_substring_regex(text, NUMBER)
    numbers = np.asarray(pc.if_else(numeric, text, None).cast(pa.float64()))
    distinct = np.unique(numbers[~np.isnan(numbers)])
    return np.where(
        np.isnan(numbers), np.nan, np.searchsorted(distinct, numbers) / max(distinct.size - 1, 1)
    )
