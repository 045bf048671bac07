"""The predicted curves of a table's first rows, and the totals of all its rows."""

from typing import Any

import numpy as np
import pyarrow as pa

from survforest_cli.predict.batches import RowCurves
from survforest_cli.predict.totals import TotalsScorer
from survforest_cli.present.plots import GREY, line_style, panels, shortened
from survforest_cli.present.terminal import time_axis

NAMES = {"cumhaz": "cumulative hazard", "hazard": "hazard", "rmst": "restricted mean survival time"}
MOST_HORIZONS, MOST_GROUPS = 10, 12
MOST_BANDS = 3  # more would hide each other
SMALL_FALL = 0.5  # in survival
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.6, "linestyle": ":"}


def curves_figure(curves: RowCurves, unit: str | None) -> Any:
    """One line for each row, with a guide at each horizon, or at each quantile."""
    figure, (axes,) = panels(1, 1, 7.5, 4.5)
    options = curves.options
    times = curves.times
    name = "discounted " * bool(options.discount) + NAMES.get(curves.kind, curves.kind)
    name += "".join(f" of {shortened(cause, 24, 1)}" for cause in options.cause)
    shape = "default" if curves.sloped else "steps-post"
    if curves.kind == "hazard":
        shape = "steps-mid"
    for number, row in enumerate(_distinct(curves.names)):
        values = curves.values[number]
        axes.plot(times, values, label=row, drawstyle=shape, **line_style(number))
        if curves.ranges is not None and number < MOST_BANDS:
            step = None if curves.sloped else "post"
            colour = line_style(number)["color"]
            axes.fill_between(
                times, *curves.ranges[:, number], step=step, color=colour, alpha=0.15, lw=0
            )
    for horizon in options.at[:MOST_HORIZONS]:
        axes.axvline(float(horizon), **GUIDE)
    for share in [0.5] if options.type == "median" else options.shares[:MOST_HORIZONS]:
        axes.axhline(1 - share, **GUIDE)
    axes.set_xlim(times[0], 1.01 * times[-1] or 1)
    if curves.kind == "survival":
        # Where events are rare, an axis from 0 would press every curve against its top.
        fall = 1 - np.fmin.reduce(curves.values, axis=None, initial=1)
        bottom = 1 - 1.1 * fall if 0 < fall < SMALL_FALL else 0
        axes.set_ylim(bottom, 1 + 0.02 * (1 - bottom))
    else:
        axes.set_ylim(0, None)
    axes.set_xlabel(time_axis(unit, shortened(options.given or options.as_of or "", 40, 1)))
    shown, total = len(curves.names), curves.total
    first = f", first {shown} of {total:,} rows" if total > shown else ""
    if curves.ranges is not None:
        first += "; bands show stability" + (f" for {MOST_BANDS}" if shown > MOST_BANDS else "")
    axes.set(ylabel=name[0].upper() + name[1:], title=f"Predicted {name}{first}")
    if curves.names:
        figure.legend(loc="outside right upper", title=shortened(curves.key, 20, 1))
    return figure


def totals_figure(table: pa.Table, scorer: TotalsScorer) -> Any:
    """A line over the horizons for each of the largest groups, with its ranges as bars."""
    keys = [key for key in (scorer.by, "cause" * bool(scorer.options.cause)) if key]
    groups: dict[str, list[dict[str, Any]]] = {}
    for line in table.sort_by("time").to_pylist():
        groups.setdefault(", ".join(line[key] or "(missing)" for key in keys), []).append(line)
    largest = sorted(groups, key=lambda name: -groups[name][-1]["events"])[:MOST_GROUPS]
    lost = {"value_lost": f"{shortened(scorer.value, 30, 1)} lost"} if scorer.value else {}
    figure, every = panels(1 + len(lost), 1, 7.5, 4)
    after = shortened(scorer.moments.origin or "", 40, 1)
    for axes, (column, title) in zip(every, ({"events": "events"} | lost).items(), strict=True):
        for number, name in enumerate(largest):
            columns = "time", column, f"{column}_low", f"{column}_high"
            time, total, *ends = ([line[key] for line in groups[name]] for key in columns)
            time = np.add(time, 0.006 * number * time[-1])  # so that bars do not hide each other
            bars, label = np.abs(np.subtract(ends, total)), shortened(name, 24, 1)
            axes.errorbar(time, total, bars, marker="o", ms=4, label=label, **line_style(number))
        axes.set(xlim=(0, None), ylim=(0, None), title=f"Expected {title}, with 95% ranges")
        axes.set_xlabel(time_axis(scorer.model.roles.time_unit, after))
    if scorer.leaves_out_rows:
        figure.supxlabel("Rows that have no risk at a time are left out of its total.", size=10)
    if keys and largest:
        cut = f"\nlargest {MOST_GROUPS} of {len(groups):,}" * (len(groups) > MOST_GROUPS)
        title = shortened(", ".join(keys), 20, 1) + cut
        figure.legend(*every[0].get_legend_handles_labels(), loc="outside right upper", title=title)
    return figure


def _distinct(names: list[str]) -> list[str]:
    """A subject with several rows has each row's number beside its name."""
    return [
        shortened(name, 20, 1) + (f" (row {number})" if names.count(name) > 1 else "")
        for number, name in enumerate(names, 1)
    ]
