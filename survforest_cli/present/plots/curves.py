"""The predicted curves of a table's first rows."""

from typing import Any

from survforest_cli.predict.batches import RowCurves
from survforest_cli.present.plots import GREY, line_style, panels, shortened

NAMES = {"cumhaz": "cumulative hazard", "hazard": "hazard", "rmst": "restricted mean survival time"}
MOST_HORIZONS = 10
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.6, "linestyle": ":"}


def curves_figure(curves: RowCurves) -> Any:
    """One line for each row, with a guide at each horizon, or at a half for a median."""
    figure, (axes,) = panels(1, 1, 7.5, 4.5)
    options, times, name = curves.options, curves.times, NAMES.get(curves.kind, curves.kind)
    shape = "steps-mid" if curves.kind == "hazard" else "default" if curves.sloped else "steps-post"
    for number, (row, values) in enumerate(zip(curves.names, curves.values, strict=True)):
        axes.plot(times, values, label=shortened(row, 20, 1), drawstyle=shape, **line_style(number))
    for horizon in options.at[:MOST_HORIZONS]:
        axes.axvline(float(horizon), **GUIDE)
    if options.type == "median":
        axes.axhline(0.5, **GUIDE)
    axes.set_xlim(times[0], 1.01 * times[-1] or 1)
    axes.set_ylim(0, 1.02 if curves.kind == "survival" else None)
    axes.set_xlabel(f"Time after {shortened(options.given, 40, 1)}" if options.given else "Time")
    shown, total = len(curves.names), curves.total
    first = f", first {shown} of {total:,} rows" if total > shown else ""
    axes.set(ylabel=name.capitalize(), title=f"Predicted {name}{first}")
    if curves.names:
        figure.legend(loc="outside right upper", title=shortened(curves.key, 20, 1))
    return figure
