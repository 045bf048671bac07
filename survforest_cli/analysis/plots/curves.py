"""The predicted curves of a table's first rows."""

from typing import Any

import numpy as np

from survforest_cli.analysis.plots import GREY, fitted, line_style, panels
from survforest_cli.analysis.predictions import ScoringRun
from survforest_cli.data.features import read_values
from survforest_cli.data.outcome_reading import read_amounts
from survforest_cli.data.table import Table
from survforest_cli.model.prediction import Inputs, prepare
from survforest_cli.model.scoring import Scorer, label
from survforest_cli.parallel import Workers

POINTS = 400


NAMES = {
    "risk": "risk",
    "survival": "survival",
    "cumhaz": "cumulative hazard",
    "hazard": "hazard in the period",
    "rmst": "restricted mean survival time",
}


def curves_figure(run: ScoringRun, table: Table, inputs: Inputs | None, total: int) -> Any:
    """The asked type over time, up to the last horizon. A median is shown on survival curves."""
    model, timeline, table = run.model, run.model.timeline, table.with_na(run.model.na)
    kind = run.options.type if run.options.type in NAMES else "survival"
    start = 0.0 if run.given else timeline.start
    last = run.scorer.horizons.times.max() if run.options.at else timeline.follow_up
    times = timeline.times if timeline.periods else np.linspace(start, last, POINTS)
    times = np.union1d(times[times < last], [last] if kind == "hazard" else [start, last])
    scorer = Scorer(model, kind, [*map(label, times)], run.given is not None, Workers(1))
    given = read_amounts(table, run.given, "time", required=False) if run.given else None
    inputs = inputs or Inputs(prepare(model, read_values(table, model.encoding.features)[0]))
    curves = scorer.predict(inputs, given)
    names = table.column(run.copied[0]).to_pylist() if run.copied else table.positions
    figure, (axes,) = panels(1, 1, 7.5, 4.5)
    sloped = kind == "rmst" or timeline.binned
    shape = "steps-mid" if kind == "hazard" else "default" if sloped else "steps-post"
    for number, (name, curve) in enumerate(zip(names, curves, strict=True)):
        style = line_style(number) | {"drawstyle": shape}
        axes.plot(times, curve, label=fitted(str(name), 20, 1), **style)
    for horizon in run.scorer.horizons.times[:10] if run.options.at else ():
        axes.axvline(horizon, color=GREY, linewidth=0.6, linestyle=":")
    if run.options.type == "median":
        axes.axhline(0.5, color=GREY, linewidth=0.6, linestyle=":")
    axes.set(xlim=(start, 1.01 * last or 1), ylim=(0, 1.02 if kind == "survival" else None))
    axes.set_xlabel(f"Time after {fitted(run.given, 40, 1)}" if run.given else "Time")
    axes.set_ylabel(NAMES[kind].capitalize())
    first = f", first {len(table)} of {total:,} rows" if total > len(table) else ""
    axes.set_title(f"Predicted {NAMES[kind]}{first}")
    if len(table):
        figure.legend(loc="outside right upper", title=fitted((*run.copied, "Row")[0], 20, 1))
    return figure
