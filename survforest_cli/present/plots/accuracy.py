"""Calibration, AUC and Brier score over time, and net benefit."""

from typing import Any

import numpy as np

from survforest_cli.evaluate.evaluation import Evaluation
from survforest_cli.evaluate.report import HorizonReport
from survforest_cli.present.plots import GREY, line_style, panels

MOST_HORIZONS = 4
FEWEST_CASES = 5  # an AUC from fewer would swamp the scale
GUIDE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 1}


def accuracy_figure(evaluation: Evaluation, over_time: list[HorizonReport]) -> Any:
    """Four panels, for the whole sample and at most four of the horizons."""
    figure, (calibration, benefit, auc, brier) = panels(4, 2, 4.6, 3.9)
    report = evaluation.overall
    usable = [at for at in report.horizons if at.calibration]
    picks = np.unique(np.linspace(0, len(usable) - 1, min(len(usable), MOST_HORIZONS)).round())
    shown = [usable[int(pick)] for pick in picks]
    _calibration(calibration, shown)
    _net_benefit(benefit, shown)
    _over_time(auc, brier, [at for at in over_time if not at.reason])
    for axes, name in ((auc, "auc"), (brier, "brier")):
        axes.set_xlim(0, 1.04 * max(at.time for at in report.horizons) or 1)
        for number, at in enumerate(shown):
            colour, estimate = line_style(number)["color"], at.metrics[name]
            axes.plot(at.time, estimate.value, "o", color=colour)
            if estimate.interval:
                axes.vlines(at.time, *estimate.interval, color=colour)
    bars = "; bars are 95% bootstrap intervals" if evaluation.options.bootstrap else ""
    sample = evaluation.sample.capitalize() + (", all groups" if evaluation.groups else "")
    figure.suptitle(f"{sample}: {report.rows:,} rows, {report.events:,} events{bars}")
    return figure


def _calibration(axes: Any, shown: list[HorizonReport]) -> None:
    top = 0.01
    for number, at in enumerate(shown):
        points = np.array([(row.predicted, row.observed.value) for row in at.calibration])
        style = line_style(number) | {"linewidth": 1}
        axes.plot(*points.T, marker="o", markersize=4, label=f"Time {at.time:g}", **style)
        for row in at.calibration:
            if row.observed.interval:
                axes.vlines(row.predicted, *row.observed.interval, **style)
        top = max(top, np.nanmax(points))
    limits = (0, min(1.05 * top, 1.02))
    axes.plot(limits, limits, label="Ideal", zorder=0, **GUIDE)
    axes.set(xlim=limits, ylim=limits, title="Calibration by risk group")
    axes.set(xlabel="Predicted risk", ylabel="Observed risk")
    axes.legend()


def _net_benefit(axes: Any, shown: list[HorizonReport]) -> None:
    top, reach = 0.01, 0.1
    for number, at in enumerate(shown):
        threshold, model, everyone = np.array([(t, m.value, a) for t, m, a in at.net_benefit]).T
        colour = line_style(number)["color"]
        axes.plot(threshold, model, color=colour, label=f"Time {at.time:g}")
        axes.plot(threshold, everyone, color=colour, linestyle=":", linewidth=1)
        top, reach = max(top, model.max()), max([reach, *threshold[model > 0]])
    axes.plot([], [], color=GREY, linestyle=":", linewidth=1, label="Treat all")
    axes.axhline(0, color=GREY, linewidth=1, label="Treat none")
    axes.set(xlim=(0, min(reach + 0.05, 1)), ylim=(-0.1 * top, 1.08 * top), title="Decision curve")
    axes.set(xlabel="Risk threshold", ylabel="Net benefit")
    axes.legend()


def _over_time(auc: Any, brier: Any, reports: list[HorizonReport]) -> None:
    rows = [(at.time, at.events, *(e.value for e in at.metrics.values())) for at in reports]
    times, cases, areas, scores, scaled = np.reshape(rows, (-1, 5)).T
    auc.plot(times, np.where(cases >= FEWEST_CASES, areas, np.nan), color="black", linewidth=1.2)
    auc.axhline(0.5, **GUIDE)
    auc.set(title="Discrimination", xlabel="Time", ylabel="AUC", ylim=(None, 1))
    brier.plot(times, scores, color="black", linewidth=1.2, label="Model")
    brier.plot(times, scores / (1 - scaled).clip(1e-9), label="No features", **GUIDE)
    brier.set(title="Prediction error", xlabel="Time", ylabel="Brier score", ylim=(0, None))
    brier.legend()
