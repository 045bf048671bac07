"""Calibration, net benefit, risk groups, and AUC and Brier score over time."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from survforest_cli.errors import InputError
from survforest_cli.evaluate.calibration import groups_between
from survforest_cli.evaluate.evaluation import Evaluation
from survforest_cli.evaluate.results import Figure, Results
from survforest_cli.kernels.types import Array
from survforest_cli.present.evaluation import landmark_places, landmarks_text, risk_range, size_text
from survforest_cli.present.plots import COLOURS, GREY, line_style, shortened
from survforest_cli.present.terminal import time_axis, time_text

MOST_HORIZONS = 4
MOST_TICKS = 6  # dates on an axis
PANEL_SIZE = (4.3, 4.0)  # inches
FEWEST_CASES = 5  # an AUC from fewer would swamp the scale
HISTOGRAM_BINS = 50
HISTOGRAM_SHARE = 0.13  # its height, as a share of the axis above it
GUIDE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 1}
BAND: dict[str, Any] = {"color": COLOURS[0], "alpha": 0.15, "linewidth": 0}

Panel = Callable[[Any], None]  # draws on the axes that it is given


def accuracy_panels(evaluation: Evaluation) -> dict[str, list[Panel]]:
    """By subject, for the whole sample, at no more than four of the horizons."""
    if evaluation.scored.models[None].risk is None:
        return {}
    usable = list(evaluation.ours.where(metric="calibration").horizons())
    picks = np.linspace(0, len(usable) - 1, min(len(usable), MOST_HORIZONS)).round()
    shown = [usable[int(pick)] for pick in picks]
    grouped = shown if evaluation.options.cuts else []
    curves = {rival: evaluation.over_time(rival) for rival in evaluation.scored.models}
    panels: dict[str, list[Panel]] = {
        "Calibration": [partial(_calibration, evaluation, time) for time in shown],
        "Net benefit": [partial(_net_benefit, evaluation, time) for time in shown],
        "Over time": [partial(_over_time, evaluation, curves, name) for name in ("auc", "brier")],
        "Risk groups": [partial(_risk_groups, evaluation, time) for time in grouped],
    }
    if len(evaluation.scored.landmarks) > 1:
        panels["Accuracy by landmark"] = [partial(_auc_by_landmark, evaluation, t) for t in shown]
        panels["Calibration by landmark"] = [
            partial(_risk_by_landmark, evaluation, t) for t in shown
        ]
    return {title: own for title, own in panels.items() if own}


def accuracy_figure(evaluation: Evaluation) -> Any:
    """A column for each horizon, and a last one for all of follow-up."""
    import matplotlib.figure

    if not (panels := accuracy_panels(evaluation)):
        raise InputError("--plot needs risks, and the table has only a ranking.")
    auc, brier = panels.pop("Over time")
    rows = [[*panels.pop("Calibration", []), auc], [*panels.pop("Net benefit", []), brier]]
    by_landmark = [panels.pop(title) for title in list(panels) if title.endswith("landmark")]
    if len(rows[0]) == 2 and by_landmark:  # with one horizon, the two fit side by side
        by_landmark = [[own[0] for own in by_landmark]]
    rows = [*by_landmark, *rows, *panels.values()]
    across = max(map(len, rows))
    size = PANEL_SIZE[0] * across, PANEL_SIZE[1] * len(rows)
    figure = matplotlib.figure.Figure(size, layout="constrained")
    for down, row in enumerate(rows):
        for place, panel in enumerate(row, down * across + 1):
            panel(figure.add_subplot(len(rows), across, place))
    bars = "; bands and bars are 95% intervals" if evaluation.options.bootstrap else ""
    groups = ", all groups" if evaluation.options.grouped_by else ""
    when = f" {landmarks_text(evaluation)}" if evaluation.scored.landmarks else ""
    title = f"{evaluation.sample.capitalize()}{when}{groups}: {size_text(evaluation)}{bars}"
    figure.suptitle(title, wrap=True)
    return figure


def _style(evaluation: Evaluation, rival: str | None) -> dict[str, Any]:
    """A model's line is the same in every panel."""
    label = shortened(rival or evaluation.name, 24, 1)
    return line_style(list(evaluation.scored.models).index(rival)) | {"label": label}


def _curves(evaluation: Evaluation, metric: str, time: float) -> dict[str | None, Results]:
    """By model, for the whole sample."""
    own = evaluation.results.where(metric=metric, time=time, part=None, difference=False)
    return own.split("rival")


def _estimates(figures: Iterable[Figure]) -> Array:
    """The values, and the lower and upper bounds."""
    return np.reshape([(f.value, *(f.interval or (np.nan, np.nan))) for f in figures], (-1, 3)).T


def _column(curve: Results, name: str) -> Array:
    return np.array([figure.point[name] for figure in curve if figure.point])


def _when(evaluation: Evaluation, time: float) -> str:
    return time_text(time, evaluation.time_unit, named=True)


def _risks(evaluation: Evaluation, time: float) -> Array:
    ours = evaluation.scored.models[None]
    assert ours.risk is not None
    return ours.risk[:, ours.horizons.tolist().index(time)]


def _calibration(evaluation: Evaluation, time: float, axes: Any) -> None:
    top = 1e-6
    for rival, curve in _curves(evaluation, "smooth_calibration", time).items():
        predicted, (value, low, high) = _column(curve, "predicted"), _estimates(curve)
        axes.plot(predicted, value, **_style(evaluation, rival))
        top = max(top, predicted[-1], value.max())
        if rival is None:
            axes.fill_between(predicted, low, high, **BAND)
    groups = _curves(evaluation, "calibration", time)[None]
    means, (value, low, high) = _column(groups, "predicted"), _estimates(groups)
    axes.plot(means, value, "o", color=COLOURS[0], markersize=4, label=f"In {len(means)} groups")
    axes.vlines(means, low, high, color=COLOURS[0], linewidth=0.8)
    top = min(1.06 * np.nanmax([top, *value, *means]), 1.0)
    axes.plot((0, top), (0, top), label="Ideal", zorder=0, **GUIDE)
    # The histogram of our risks stands below zero, where it hides nothing.
    counts, edges = np.histogram(_risks(evaluation, time), HISTOGRAM_BINS, (0, top))
    floor = -HISTOGRAM_SHARE * top
    heights = floor * (1 - 0.85 * counts / max(counts.max(), 1))
    axes.stairs(heights, edges, baseline=floor, fill=True, color=COLOURS[0], alpha=0.45)
    axes.axhline(0, color=GREY, linewidth=0.5)
    axes.set(xlim=(0, top), ylim=(0, top), title=f"Calibration at {_when(evaluation, time)}")
    ticks = [tick for tick in axes.get_xticks() if 0 <= tick <= top]
    axes.set(xticks=ticks, yticks=ticks, ylim=(floor, top), ylabel="Observed risk")
    axes.set_xlabel("Predicted risk, with its histogram")
    axes.legend(loc="upper left" if np.nanmean(value - means) < 0.15 * top else "center right")


def _net_benefit(evaluation: Evaluation, time: float, axes: Any) -> None:
    curves = _curves(evaluation, "net_benefit", time)
    thresholds = _column(curves[None], "threshold")
    top = evaluation.ours.where(time=time)["observed_risk"].value
    reach = top
    for rival, curve in curves.items():
        value, low, high = _estimates(curve)
        axes.plot(thresholds, value, **_style(evaluation, rival))
        reach = max([reach, *thresholds[value > 0.01 * top]])
        if rival is None:
            axes.fill_between(thresholds, low, high, **BAND)
    axes.plot(thresholds, _column(curves[None], "treat_all"), label="Act on all", **GUIDE)
    axes.axhline(0, color="black", linewidth=0.8, label="Act on none")
    axes.set(xlim=(0, min(1.2 * reach, 1)), ylim=(-0.1 * top, 1.1 * top))
    axes.set(xlabel="Risk threshold", ylabel="Net benefit")
    axes.locator_params("x", nbins=6)
    axes.set_title(f"Decision curve at {_when(evaluation, time)}")
    axes.legend(loc="upper right")


def _risk_groups(evaluation: Evaluation, time: float, axes: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    outcome, cuts = evaluation.weights.outcome, evaluation.options.cuts
    fair = evaluation.weights.completed(evaluation.weights.known_at(time)).outcome
    groups = groups_between(fair, _risks(evaluation, time), time, cuts)
    ticks = np.asarray(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(0, time))
    ticks = ticks[(ticks >= 0) & (ticks <= time)]
    below = {"xycoords": axes.get_xaxis_transform(), "textcoords": "offset points", "fontsize": 8}
    axes.annotate("Number at risk", (0, 0), (-12, -42), **below)
    for line, group in enumerate(groups):
        # The models have the first colours, so the groups are shades of another scale.
        colour = _shade(line / max(len(groups) - 1, 1))
        axes.step(*group.curve(), where="post", color=colour, label=risk_range(*group.bounds))
        for tick in ticks:
            count = outcome.take(group.rows).number_at_risk(tick)
            offset = (0, -53 - 10 * line)
            axes.annotate(f"{count:,}", (tick, 0), offset, color=colour, ha="center", **below)
    competing = outcome.competing_events
    estimator = "cumulative incidence" if competing else "1 - Kaplan-Meier"
    axes.set(xticks=ticks, xlim=(0, 1.02 * time), ylim=(0, None))
    axes.set(xlabel=time_axis(evaluation.time_unit), ylabel=f"Observed risk ({estimator})")
    axes.set_title(f"By predicted risk at {_when(evaluation, time)}")
    axes.legend(loc="upper left")


def _by_landmark(
    evaluation: Evaluation, metric: str, time: float, rival: str | None, axes: Any, **style: Any
) -> None:
    """One line, with any intervals as bars."""
    places = landmark_places(evaluation)
    own = evaluation.results.where(metric=metric, time=time, rival=rival, difference=False)
    parts = own.split("part")
    if not parts:  # a rival may have only a ranking
        return
    value, low, high = _estimates(parts["landmark", name][metric] for name in places)
    axes.plot([*places.values()], value, marker="o", markersize=4, **style)
    axes.vlines([*places.values()], low, high, color=style["color"], linewidth=0.8)
    named = [*places][:: math.ceil(len(places) / MOST_TICKS)]
    axes.set_xticks([places[name] for name in named], named, rotation=30, ha="right")
    axes.set_xlabel("Predicted on" if "-" in named[0] else time_axis(evaluation.time_unit))


def _auc_by_landmark(evaluation: Evaluation, time: float, axes: Any) -> None:
    for rival in evaluation.scored.models:
        _by_landmark(evaluation, "auc", time, rival, axes, **_style(evaluation, rival))
    axes.axhline(0.5, label="Chance", **GUIDE)
    axes.set(title=f"AUC at {_when(evaluation, time)}, by landmark", ylabel="AUC", ylim=(None, 1))
    axes.legend()


def _risk_by_landmark(evaluation: Evaluation, time: float, axes: Any) -> None:
    _by_landmark(evaluation, "observed_risk", time, None, axes, color="black", label="Observed")
    for rival in evaluation.scored.models:
        _by_landmark(evaluation, "predicted_risk", time, rival, axes, **_style(evaluation, rival))
    title = f"Risk at {_when(evaluation, time)}, by landmark"
    axes.set(title=title, ylabel="Observed and mean predicted risk", ylim=(0, None))
    axes.legend()


def _shade(share: float) -> Any:
    import matplotlib

    return matplotlib.colormaps["plasma"](0.72 * share)


def _over_time(
    evaluation: Evaluation, curves: dict[str | None, Results], name: str, axes: Any
) -> None:
    fewest = FEWEST_CASES if name == "auc" else 0
    for rival, curve in curves.items():
        shown = {
            time: at[name].value
            for time, at in curve.horizons().items()
            if not at["auc"].note and at["events"].value >= fewest
        }
        marker = "." if len(shown) <= MOST_HORIZONS else None
        if shown:
            style = _style(evaluation, rival)
            axes.plot([*shown], [*shown.values()], marker=marker, linewidth=1.2, **style)
    asked = evaluation.ours.where(metric=name)
    times, (value, low, high) = [*asked.horizons()], _estimates(asked)
    axes.plot(times, value, "o", color=COLOURS[0], markersize=4)
    axes.vlines(times, low, high, color=COLOURS[0], linewidth=0.8)
    axes.set(xlim=(0, 1.04 * max(times) or 1), xlabel=time_axis(evaluation.time_unit))
    if name == "auc":
        axes.axhline(0.5, label="Chance", **GUIDE)
        axes.set(title="Discrimination", ylabel="AUC", ylim=(None, 1))
    else:
        observed = curves[None].where(metric="observed_risk")
        risk = _estimates(observed)[0]
        axes.plot([*observed.horizons()], risk * (1 - risk), label="No features", **GUIDE)
        axes.set(title="Prediction error", ylabel="Brier score", ylim=(0, None))
    axes.legend()
