"""Dependence as a table in long form, and as plots."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from survforest_cli.explain.dependence import STATISTICS, Dependence, FeatureGrid
from survforest_cli.io.writing import numbers_column
from survforest_cli.kernels.types import Array
from survforest_cli.predict.outputs import label
from survforest_cli.present.plots import GREY, line_style, panels, shortened
from survforest_cli.present.terminal import time_text

MOST_PANELS = 24
MOST_HORIZONS = 4
MOST_LINES = 100  # of single rows, with --ice
MOST_POINTS = 2000  # the same, with --observed
MOST_TICKS = 500  # in the rug


def dependence_table(results: list[Dependence], individual: bool) -> pa.Table:
    """One row for each cell and horizon, or if `individual` for each input row as well.

    `value` is a number if every feature is, and otherwise text.
    """
    table = pa.concat_tables(_long_form(result, individual) for result in results)
    for name, which in (("value", 0), ("by_value", 1))[: len(results[0].grids)]:
        if all(result.grids[which].feature.kind == "number" for result in results):
            at = table.column_names.index(name)
            table = table.set_column(at, name, table[name].cast(pa.float64()))
    return table


def _long_form(result: Dependence, individual: bool) -> pa.Table:
    numbers = result.summary.transpose(0, 2, 1)[:, None]  # (cells, 1, times, statistics)
    if individual and result.individual is not None:
        numbers = result.individual[..., None]
    cell, row, time = np.indices(numbers.shape[:3]).reshape(3, -1)
    columns = {}
    keys = (("feature", "value"), ("by", "by_value"))
    for (name, value), grid, labels in zip(
        keys, result.grids, _labels(result, individual), strict=False
    ):
        columns[name] = pa.repeat(grid.feature.name, cell.size)
        place = row if individual and result.observed else cell
        columns[value] = pa.array(labels, pa.string()).take(place)
    columns["time"] = pa.array(result.times[time])
    if individual:
        columns["row"] = pa.array(result.rows[row])
    names = ["risk"] if individual else STATISTICS
    named = zip(names, numbers.reshape(cell.size, -1).T, strict=True)
    return pa.table(columns | {name: numbers_column(column) for name, column in named})


def _labels(result: Dependence, individual: bool) -> Iterator[list[str | None]]:
    """For each grid: its label in each cell, or each row's own value."""
    if not (individual and result.observed):
        cells = itertools.product(*(grid.labels for grid in result.grids))
        yield from map(list, zip(*cells, strict=True))
        return
    for grid, values in zip(result.grids, result.own_values, strict=True):
        names = dict([*enumerate(grid.feature.levels), *zip(grid.values, grid.labels, strict=True)])
        yield [None if np.isnan(value) else names.get(value, label(value)) for value in values]


def dependence_figure(results: list[Dependence], unit: str | None) -> Any:
    """One panel for each feature, or for each feature and horizon."""
    first = results[0]
    times = results[0].times
    picks = np.unique(np.linspace(0, times.size - 1, min(times.size, MOST_HORIZONS)).astype(int))
    # Horizons share a panel, unless its colours are needed for something else.
    apart = len(first.grids) > 1 or first.individual is not None
    groups = [[pick] for pick in picks] if apart else [list(picks)]
    places = [(result, group) for result in results for group in groups][:MOST_PANELS]
    width = 6.5 if len(places) == 1 else 4.2
    figure, all_axes = panels(len(places), len(groups) if len(groups) > 1 else 3, width, 4)
    for axes, (result, group) in zip(all_axes, places, strict=True):
        if len(result.grids) > 1 and all(grid.feature.kind == "number" for grid in result.grids):
            _heat_map(axes, result, group[0])
        else:
            _curves(axes, result, group, unit)
        if apart or times.size == 1:
            axes.set_title(f"At {time_text(times[group[0]], unit, named=True)}")
    lined = [axes for axes in all_axes if axes.get_legend_handles_labels()[0]]
    top = max((axes.get_ylim()[1] for axes in lined), default=1)
    for axes in lined:
        axes.set_ylim(0, min(1.03 * top, 1.02))
    if lined and len(entries := lined[0].get_legend_handles_labels()[0]) > 1:
        title = shortened(first.grids[1].feature.name, 18) if len(first.grids) > 1 else None
        figure.legend(handles=entries, loc="outside right center", title=title)
    kind = "Variable" if first.observed else "Partial"
    spread = ": mean, with the 25th to 75th percentiles over rows" if not apart else ": mean risk"
    figure.suptitle(f"{kind} dependence{spread}", fontsize=11)
    return figure


def _curves(axes: Any, result: Dependence, horizons: list[int], unit: str | None) -> None:
    grid = result.grids[0]
    times = result.times
    summary = result.summary.reshape(grid.values.size, -1, 4, times.size)
    series = [
        (f"At {time_text(times[at], unit, named=True)}", summary[:, 0, :, at]) for at in horizons
    ]
    if crossed := len(result.grids) > 1:
        named = enumerate(result.grids[1].labels)
        series = [(shortened(name, 18, 1), summary[:, at, :, horizons[0]]) for at, name in named]
    numeric = grid.feature.kind == "number"
    order = np.argsort(grid.values) if numeric else np.arange(grid.values.size)
    x = grid.values[order] if numeric else order
    if result.individual is not None and not crossed:
        _individuals(axes, result, result.individual[..., horizons[0]], x, order)
    for number, (name, numbers) in enumerate(series):
        (mean, low, _, high) = numbers[order].T
        style = line_style(number)
        if numeric:
            axes.plot(x, mean, label=name, marker="o" if x.size < 8 else None, **style)
            if not crossed and result.individual is None:
                axes.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)
        else:
            shifted = x + 0.6 * (number - (len(series) - 1) / 2) / len(series)
            axes.plot(shifted, mean, "o", label=name, color=style["color"])
            if not crossed and result.individual is None:
                axes.vlines(shifted, low, high, color=style["color"], alpha=0.5)
    _label_axis(axes, grid, result.own_values[0])


def _individuals(axes: Any, result: Dependence, risk: Array, x: Array, order: Array) -> None:
    """A line for each row, or with --observed a point at its own value."""
    if not result.observed:
        stride = -(-risk.shape[1] // MOST_LINES)
        axes.plot(x, risk[order, ::stride], color=GREY, alpha=0.25, linewidth=0.6)
        return
    grid = result.grids[0]
    own = result.own_values[0]
    if grid.feature.kind != "number":
        own = np.where(grid.nearest(own) < 0, np.nan, grid.nearest(own))
    axes.plot(own[:MOST_POINTS], risk[0, :MOST_POINTS], ".", color=GREY, alpha=0.3, markersize=3)


def _label_axis(axes: Any, grid: FeatureGrid, own: Array) -> None:
    axes.set(xlabel=shortened(grid.feature.name, 40), ylabel="Predicted risk")
    if grid.feature.kind == "number":
        inside = own[(grid.values.min() <= own) & (own <= grid.values.max())][:MOST_TICKS]
        along_axis = axes.get_xaxis_transform()
        axes.vlines(inside, 0, 0.025, transform=along_axis, color="black", alpha=0.3, linewidth=0.6)
        return
    names = [shortened(name, 20, 1) for name in grid.labels]
    slanted: dict[str, Any] = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"}
    slanted |= {"rotation": 90, "va": "center", "fontsize": 8} if len(names) > 10 else {}
    crowded = max(map(len, names)) * len(names) > 36
    axes.set_xticks(range(len(names)), names, **(slanted if crowded else {}))
    axes.set_xlim(-0.6, len(names) - 0.4)


def _heat_map(axes: Any, result: Dependence, horizon: int) -> None:
    across, up = result.grids
    mean = result.summary[:, 0, horizon].reshape(across.values.size, -1)
    order = np.argsort(across.values)
    mesh = axes.pcolormesh(across.values[order], up.values, mean[order].T, shading="nearest")
    axes.figure.colorbar(mesh, ax=axes, label="Mean predicted risk")
    axes.set(xlabel=shortened(across.feature.name, 40), ylabel=shortened(up.feature.name, 40))
