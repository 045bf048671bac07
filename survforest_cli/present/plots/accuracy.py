"""Calibration, net benefit, risk groups, and AUC and Brier score over time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from survforest_cli.errors import InputError
from survforest_cli.evaluate.report import Estimate, HorizonReport
from survforest_cli.evaluate.result import Evaluation
from survforest_cli.kernels.types import Array
from survforest_cli.present.metric_tables import risk_range
from survforest_cli.present.plots import COLOURS, GREY, line_style, shortened
from survforest_cli.present.times import time_axis, time_text

MOST_HORIZONS = 4
PANEL_SIZE = (4.3, 4.0)  # inches
FEWEST_CASES = 5  # an AUC from fewer would swamp the scale
HISTOGRAM_BINS = 50
HISTOGRAM_SHARE = 0.13  # its height, as a share of the axis above it
GUIDE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 1}
BAND: dict[str, Any] = {"color": COLOURS[0], "alpha": 0.15, "linewidth": 0}

Panel = Callable[[Any], None]  # draws on the axes that it is given


class Panels(NamedTuple):
    """The first three have a panel for each horizon that is shown."""

    calibration: list[Panel]
    net_benefit: list[Panel]
    risk_groups: list[Panel]
    over_time: list[Panel]  # AUC, and the Brier score


def accuracy_panels(evaluation: Evaluation) -> Panels:
    """For the whole sample, at no more than four of the horizons."""
    horizons = evaluation.overall.report.horizons
    usable = [number for number, at in enumerate(horizons) if at.calibration]
    picks = np.linspace(0, len(usable) - 1, min(len(usable), MOST_HORIZONS)).round()
    shown = [usable[int(pick)] for pick in picks]
    curves = evaluation.over_time()
    grouped = shown if evaluation.options.cuts else []
    return Panels(
        [partial(_calibration, evaluation, number) for number in shown],
        [partial(_net_benefit, evaluation, number) for number in shown],
        [partial(_risk_groups, evaluation, number) for number in grouped],
        [partial(_over_time, evaluation, curves, name) for name in ("auc", "brier") if curves],
    )


def accuracy_figure(evaluation: Evaluation) -> Any:
    """A column for each horizon, and a last one for all of follow-up."""
    from matplotlib.figure import Figure

    if evaluation.predicted.risk is None:
        raise InputError("--plot needs risks, and the table has only a ranking.")
    calibration, benefit, groups, (auc, brier) = accuracy_panels(evaluation)
    rows = [[*calibration, auc], [*benefit, brier], *([groups] if groups else [])]
    across = len(rows[0])
    figure = Figure((PANEL_SIZE[0] * across, PANEL_SIZE[1] * len(rows)), layout="constrained")
    for down, row in enumerate(rows):
        for place, panel in enumerate(row, down * across + 1):
            panel(figure.add_subplot(len(rows), across, place))
    report = evaluation.overall.report
    bars = "; bands and bars are 95% intervals" if evaluation.options.bootstrap else ""
    sample = evaluation.sample.capitalize() + (", all groups" if evaluation.groups else "")
    figure.suptitle(f"{sample}: {report.rows:,} rows, {report.events:,} events{bars}")
    return figure


def _names(evaluation: Evaluation) -> list[str]:
    names = [evaluation.name, *(rival.name for rival in evaluation.rivals)]
    return [shortened(name, 24, 1) for name in names]


def _models(evaluation: Evaluation, number: int) -> list[tuple[HorizonReport, dict[str, Any]]]:
    """At a horizon, our results and each rival's, with the style of its line in every panel."""
    reports = [evaluation.overall.report, *(c.theirs for c in evaluation.overall.comparisons)]
    return [
        (report.horizons[number], line_style(at) | {"label": name})
        for at, (report, name) in enumerate(zip(reports, _names(evaluation), strict=True))
    ]


def _columns(estimates: Sequence[Estimate]) -> Array:
    """The values, and the lower and upper bounds."""
    return np.reshape([(e.value, *(e.interval or (np.nan, np.nan))) for e in estimates], (-1, 3)).T


def _when(evaluation: Evaluation, at: HorizonReport) -> str:
    return time_text(at.time, evaluation.time_unit, named=True)


def _calibration(evaluation: Evaluation, number: int, axes: Any) -> None:
    models = _models(evaluation, number)
    top = 0.001
    for at, style in models:
        if at.smooth_calibration:
            predicted, observed = zip(*at.smooth_calibration, strict=True)
            value, low, high = _columns(observed)
            axes.plot(predicted, value, **style)
            top = max(top, predicted[-1], value.max())
            if at is models[0][0]:
                axes.fill_between(predicted, low, high, **BAND)
    ours = models[0][0]
    means = [row.predicted for row in ours.calibration]
    value, low, high = _columns([row.observed for row in ours.calibration])
    axes.plot(means, value, "o", color=COLOURS[0], markersize=4, label=f"In {len(means)} groups")
    axes.vlines(means, low, high, color=COLOURS[0], linewidth=0.8)
    top = min(1.06 * np.nanmax([top, *value, *means]), 1.0)
    axes.plot((0, top), (0, top), label="Ideal", zorder=0, **GUIDE)
    # The histogram of our risks stands below zero, where it hides nothing.
    assert evaluation.predicted.risk is not None
    counts, edges = np.histogram(evaluation.predicted.risk[:, number], HISTOGRAM_BINS, (0, top))
    floor = -HISTOGRAM_SHARE * top
    heights = floor * (1 - 0.85 * counts / max(counts.max(), 1))
    axes.stairs(heights, edges, baseline=floor, fill=True, color=COLOURS[0], alpha=0.45)
    axes.axhline(0, color=GREY, linewidth=0.5)
    axes.set(xlim=(0, top), ylim=(0, top), title=f"Calibration at {_when(evaluation, ours)}")
    ticks = [tick for tick in axes.get_xticks() if 0 <= tick <= top]
    axes.set(xticks=ticks, yticks=ticks, ylim=(floor, top), ylabel="Observed risk")
    axes.set_xlabel("Predicted risk, with its histogram")
    axes.legend(loc="upper left" if np.nanmean(value - means) < 0.15 * top else "center right")


def _net_benefit(evaluation: Evaluation, number: int, axes: Any) -> None:
    models = _models(evaluation, number)
    ours = models[0][0]
    thresholds, _, everyone = zip(*ours.net_benefit, strict=True)
    top = ours.metrics["observed_risk"].value
    reach = 0.05
    for at, style in models:
        if at.net_benefit:
            value, low, high = _columns([row.model for row in at.net_benefit])
            axes.plot(thresholds, value, **style)
            reach = max([reach, *np.array(thresholds)[value > 0.01 * top]])
            if at is ours:
                axes.fill_between(thresholds, low, high, **BAND)
    axes.plot(thresholds, everyone, label="Treat all", **GUIDE)
    axes.axhline(0, color="black", linewidth=0.8, label="Treat none")
    axes.set(xlim=(0, min(1.2 * reach, 1)), ylim=(-0.1 * top, 1.1 * top))
    axes.set(xlabel="Risk threshold", ylabel="Net benefit")
    axes.locator_params("x", nbins=6)
    axes.set_title(f"Decision curve at {_when(evaluation, ours)}")
    axes.legend(loc="upper right")


def _risk_groups(evaluation: Evaluation, number: int, axes: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    at = evaluation.overall.report.horizons[number]
    ticks = np.asarray(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(0, at.time))
    ticks = ticks[(ticks >= 0) & (ticks <= at.time)]
    below = {"xycoords": axes.get_xaxis_transform(), "textcoords": "offset points", "fontsize": 8}
    axes.annotate("Number at risk", (0, 0), (-12, -42), **below)
    curves = zip(at.risk_groups, evaluation.incidence(number, ticks), strict=True)
    for line, (group, curve) in enumerate(curves):
        # The models have the first colours, so the groups are shades of another scale.
        colour = _shade(line / max(len(at.risk_groups) - 1, 1))
        name = risk_range(group.risk_from, group.risk_to)
        axes.step(curve.times, curve.risk, where="post", color=colour, label=name)
        for tick, count in zip(ticks, curve.at_risk, strict=True):
            offset = (0, -53 - 10 * line)
            axes.annotate(f"{count:,}", (tick, 0), offset, color=colour, ha="center", **below)
    competing = evaluation.outcome.competing_events
    estimator = "cumulative incidence" if competing else "1 - Kaplan-Meier"
    axes.set(xticks=ticks, xlim=(0, 1.02 * at.time), ylim=(0, None))
    axes.set(xlabel=time_axis(evaluation.time_unit), ylabel=f"Observed risk ({estimator})")
    axes.set_title(f"By predicted risk at {_when(evaluation, at)}")
    axes.legend(loc="upper left")


def _shade(share: float) -> Any:
    import matplotlib

    return matplotlib.colormaps["plasma"](0.72 * share)


def _over_time(
    evaluation: Evaluation, curves: list[list[HorizonReport]], name: str, axes: Any
) -> None:
    fewest = FEWEST_CASES if name == "auc" else 0
    for number, (curve, label) in enumerate(zip(curves, _names(evaluation), strict=True)):
        shown = [at for at in curve if not at.reason and at.events >= fewest]
        points = np.reshape([(at.time, at.metrics[name].value) for at in shown], (-1, 2))
        marker = "." if len(shown) <= MOST_HORIZONS else None
        if shown:
            axes.plot(*points.T, label=label, marker=marker, linewidth=1.2, **line_style(number))
    horizons = evaluation.overall.report.horizons
    times = [at.time for at in horizons]
    value, low, high = _columns([at.metrics[name] for at in horizons])
    axes.plot(times, value, "o", color=COLOURS[0], markersize=4)
    axes.vlines(times, low, high, color=COLOURS[0], linewidth=0.8)
    axes.set(xlim=(0, 1.04 * max(times) or 1), xlabel=time_axis(evaluation.time_unit))
    if name == "auc":
        axes.axhline(0.5, label="Chance", **GUIDE)
        axes.set(title="Discrimination", ylabel="AUC", ylim=(None, 1))
    else:
        risk = np.array([at.metrics["observed_risk"].value for at in curves[0]])
        axes.plot([at.time for at in curves[0]], risk * (1 - risk), label="No features", **GUIDE)
        axes.set(title="Prediction error", ylabel="Brier score", ylim=(0, None))
    axes.legend()
