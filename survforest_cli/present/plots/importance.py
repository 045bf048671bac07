"""Importance as bars."""

from typing import Any

from survforest_cli.explain.importance import Importance
from survforest_cli.present.plots import COLOURS, GREY, panels, shortened

MOST_BARS = 30


def importance_figure(result: Importance) -> Any:
    """The leading features, each with its standard error."""
    importance = result.importance[:MOST_BARS]
    error = None if result.se is None else result.se[:MOST_BARS]
    count = len(result.features)
    names = [shortened(name, 36) for name in result.labels[:MOST_BARS]]
    pitch = 0.36 if any("\n" in name for name in names) else 0.26
    figure, (axes,) = panels(1, 1, 7, 1.2 + pitch * len(names))
    places = range(len(names))
    errors = {"ecolor": "#222222", "elinewidth": 1}
    axes.barh(places, importance, 0.7, xerr=error, color=COLOURS[5], error_kw=errors)
    axes.set_yticks(places, names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.axvline(0, color=GREY, linewidth=0.8)
    joint = "Joint effect, as a log hazard ratio"
    single = "Fall in scaled Brier score"
    axes.set_xlabel(joint if result.partners else f"{single}, ± 1 standard error")
    top = f", top {MOST_BARS} of {count:,}" if count > MOST_BARS else ""
    axes.set_title(f"{result.kind.capitalize()} importance ({result.sample}{top})")
    return figure
