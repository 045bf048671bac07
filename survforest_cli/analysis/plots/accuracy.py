"""Calibration, AUC and Brier score over time, and net benefit."""

from typing import Any

import numpy as np

from survforest_cli.analysis import metrics
from survforest_cli.analysis.concordance import ranks
from survforest_cli.analysis.plots import GREY, line_style, panels
from survforest_cli.analysis.report import Predictions, Report
from survforest_cli.data.censoring import FollowUp, from_baseline
from survforest_cli.data.outcome import Outcome
from survforest_cli.errors import InputError

MOST_HORIZONS, MOST_TIMES = 4, 50


def accuracy_figure(report: Report, outcome: Outcome, predicted: Predictions) -> Any:
    if predicted.grid_risk is None:
        raise InputError("--plot needs risks, and the table has only a ranking.")
    figure, (calibration, benefit, auc, brier) = panels(4, 2, 4.6, 3.9)
    usable = [result for result in report["horizons"] if "calibration" in result]
    picks = np.unique(np.linspace(0, len(usable) - 1, min(len(usable), MOST_HORIZONS)).round())
    shown = [usable[int(pick)] for pick in picks]
    _calibration(calibration, shown)
    _net_benefit(benefit, shown)
    _over_time(auc, brier, outcome, predicted)
    for number, result in enumerate(shown):
        for axes, name in ((auc, "auc"), (brier, "brier")):
            colour = line_style(number)["color"]
            axes.plot(result["time"], result[name], "o", color=colour)
            if interval := result.get(f"{name}_ci"):
                axes.vlines(result["time"], *interval, color=colour)
    bars = "; bars are 95% bootstrap intervals" if "harrell_c_ci" in report else ""
    sample = report["sample"].capitalize() + (", all groups" if "groups" in report else "")
    figure.suptitle(f"{sample}: {report['rows']:,} rows, {report['events']:,} events{bars}")
    return figure


def _calibration(axes: Any, shown: list[Report]) -> None:
    top = 0.01
    for number, result in enumerate(shown):
        points = np.array([(row["predicted"], row["observed"]) for row in result["calibration"]])
        name = f"Time {result['time']:g}"
        axes.plot(
            *points.T, marker="o", markersize=4, linewidth=1, label=name, **line_style(number)
        )
        for row in result["calibration"]:
            if interval := row.get("observed_ci"):
                axes.vlines(row["predicted"], *interval, color=line_style(number)["color"], lw=0.8)
        top = max(top, np.nanmax(points))
    limits = (0, min(1.05 * top, 1.02))
    axes.plot(limits, limits, color=GREY, linestyle="--", linewidth=1, label="Ideal", zorder=0)
    axes.set(xlim=limits, ylim=limits, title="Calibration by risk group")
    axes.set(xlabel="Predicted risk", ylabel="Observed risk")
    axes.legend()


def _net_benefit(axes: Any, shown: list[Report]) -> None:
    top, reach = 0.01, 0.1
    for number, result in enumerate(shown):
        rows = [(r["threshold"], r["model"], r["treat_all"]) for r in result["net_benefit"]]
        threshold, model, everyone = np.array(rows).T
        colour = line_style(number)["color"]
        axes.plot(threshold, model, color=colour, label=f"Time {result['time']:g}")
        axes.plot(threshold, everyone, color=colour, linestyle=":", linewidth=1)
        top, reach = max(top, model.max()), max([reach, *threshold[model > 0]])
    axes.plot([], [], color=GREY, linestyle=":", linewidth=1, label="Treat all")
    axes.axhline(0, color=GREY, linewidth=1, label="Treat none")
    axes.set(xlim=(0, min(reach + 0.05, 1)), ylim=(-0.1 * top, 1.08 * top), title="Decision curve")
    axes.set(xlabel="Risk threshold", ylabel="Net benefit")
    axes.legend()


def _over_time(auc: Any, brier: Any, outcome: Outcome, predicted: Predictions) -> None:
    assert predicted.grid_risk is not None
    rows, outcome = from_baseline(outcome)
    follow_up, points = FollowUp(outcome), []
    last = int(np.searchsorted(predicted.grid, predicted.horizons.max(), "right"))
    for column in range(last - 1, -1, -max(last // MOST_TIMES, 1)):
        time, risk = predicted.grid[column], predicted.grid_risk[rows, column]
        known = follow_up.known_at(time)
        if known.informative:
            # An AUC from a handful of cases would swamp the scale.
            area = metrics.auc(known, ranks(risk)) if known.case.sum() >= 5 else np.nan
            points.append((time, area, metrics.brier(known, risk), metrics.null_brier(known)))
    times, areas, scores, references = np.reshape(points, (-1, 4)).T
    auc.plot(times, areas, color="black", linewidth=1.2)
    auc.axhline(0.5, color=GREY, linestyle="--", linewidth=1)
    auc.set(title="Discrimination", xlabel="Time", ylabel="AUC")
    auc.set_ylim(top=1.0)
    brier.plot(times, scores, color="black", linewidth=1.2, label="Model")
    brier.plot(times, references, color=GREY, linestyle="--", linewidth=1, label="No features")
    brier.set(title="Prediction error", xlabel="Time", ylabel="Brier score")
    brier.set_ylim(bottom=0)
    brier.legend()
    for axes in (auc, brier):
        axes.set_xlim(0, 1.04 * predicted.horizons.max() or 1)
