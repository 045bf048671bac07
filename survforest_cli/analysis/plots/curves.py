"""The predicted curves of a table's first rows."""

from typing import Any

import numpy as np

from survforest_cli.analysis.plots import GREY, fitted, line_style, panels
from survforest_cli.analysis.predictions import ScoringRun
from survforest_cli.data.features import read_values
from survforest_cli.data.outcome import read_amounts
from survforest_cli.data.table import Table
from survforest_cli.model.prediction import Inputs, prepare
from survforest_cli.model.scoring import Scorer, label
from survforest_cli.parallel import Workers

POINTS = 400


def curves_figure(run: ScoringRun, table: Table, inputs: Inputs | None, total: int) -> Any:
    model, timeline = run.model, run.model.timeline
    times = np.r_[0, timeline.times[:: -(-len(timeline) // POINTS)], timeline.follow_up]
    times = np.unique(times[times <= timeline.follow_up])
    kind = "risk" if model.competing else "survival"
    scorer = Scorer(model, kind, [*map(label, times)], run.given is not None, Workers(1))
    given = read_amounts(table, run.given, "time", required=False) if run.given else None
    inputs = inputs or Inputs(prepare(model, read_values(table, model.encoding.features)[0]))
    curves = scorer.predict(inputs, given)
    names = table.column(run.copied[0]).to_pylist() if run.copied else table.positions
    figure, (axes,) = panels(1, 1, 7.5, 4.5)
    for number, (name, curve) in enumerate(zip(names, curves, strict=True)):
        axes.step(times, curve, where="post", label=fitted(str(name), 20, 1), **line_style(number))
    for horizon in run.scorer.horizons.times[:10] if run.options.at else ():
        axes.axvline(horizon, color=GREY, linewidth=0.6, linestyle=":")
    axes.set(xlim=(0, times[-1] or 1), ylim=(0, 1.02))
    axes.set_xlabel(f"Time after {fitted(run.given, 40, 1)}" if run.given else "Time")
    axes.set_ylabel("Cumulative incidence" if model.competing else "Survival probability")
    first = f", first {len(table)} of {total:,} rows" if total > len(table) else ""
    axes.set_title(f"Predicted {'risk' if model.competing else 'survival'}{first}")
    if len(table):
        figure.legend(loc="outside right upper", title=fitted((*run.copied, "Row")[0], 20, 1))
    return figure
