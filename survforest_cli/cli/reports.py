"""A model's summary and an evaluation, laid out for the terminal."""

from typing import Any

from survforest_cli.cli.tables import cell, say, show
from survforest_cli.errors import counted
from survforest_cli.options import flag

MOST_FEATURES = 50
NAMES = {
    "harrell_c": "Harrell's C",
    "uno_c": "Uno's C",
    "discrete_c": "Discrete C",
    "integrated_brier": "Integrated Brier",
    "scaled_integrated_brier": "Scaled integrated Brier",
    "integrated_prediction_error": "Integrated prediction error",
    "at_risk": "At risk",
    "events": "Events",
    "auc": "AUC",
    "concordance": "Concordance",
    "brier": "Brier",
    "scaled_brier": "Scaled Brier",
    "observed_risk": "Observed risk",
    "predicted_risk": "Predicted risk",
    "observed_expected": "Observed / expected",
    "calibration_slope": "Calibration slope",
}


def show_summary(summary: dict[str, Any]) -> None:
    counts = [counted(summary["rows"], "row"), counted(summary["events"], "event")]
    if summary["subjects"] != summary["rows"]:
        counts.insert(1, counted(summary["subjects"], "subject"))
    if summary["competing_events"]:
        counts.append(counted(summary["competing_events"], "competing event"))
    say(
        f"{summary['method']}: {', '.join(counts)}, follow-up to {cell(summary['follow_up'])}",
        "bold",
    )
    if size := summary.get("effective_sample_size"):
        say(f"The weights give an effective sample size of {size:,.1f}.")
    features = summary["features"]
    show(
        ["Feature", "Type", "Range", "Missing"],
        map(_feature_row, features[:MOST_FEATURES]),
        (0, 1, 2),
    )
    _say_rest(len(features), "features")
    for item in summary["left_out"][:MOST_FEATURES]:
        say(f"Left out {cell(item['name'])}: {item['reason']}")
    _say_rest(len(summary["left_out"]), "left out")
    say(f"Outcome: {_as_options(summary['outcome'])}")
    say(f"Settings: {_as_options(summary['settings'])}")
    if summary["tuned"] is not None:
        say(f"Tuning chose: {_as_options(summary['tuned']) or 'the defaults'}")
    if summary["recalibration"]:
        say(
            "Recalibrated: shift {shift:.2f}, stretch {stretch:.2f}".format(
                **summary["recalibration"]
            )
        )
    for key in filter(summary.__contains__, ("coefficients", "competing_coefficients")):
        kept = [(cell(name), cell(slope)) for name, slope in summary[key].items() if slope]
        show([key.replace("_", " ").capitalize(), "Log hazard ratio"], kept[:MOST_FEATURES])
        _say_rest(len(kept), "that are not zero")
    accuracy = summary["out_of_bag"]
    if accuracy is None:
        say(f"Out-of-bag accuracy is unavailable: {summary['out_of_bag_unavailable']}.", "bold")
        return
    rows = f" on {accuracy['rows']:,} rows" if accuracy["rows"] < summary["rows"] else ""
    say(f"Out of bag{rows}: Harrell's C {cell(accuracy['harrell_c'], 3)}", "bold")
    _show_horizons(accuracy["horizons"])


def _say_rest(count: int, what: str) -> None:
    if count > MOST_FEATURES:
        say(f"... and {count - MOST_FEATURES:,} more {what}; --json lists them all.", "dim")


def _feature_row(feature: dict[str, Any]) -> tuple[str, ...]:
    span = f"{feature['levels']:,} levels" if "levels" in feature else ""
    if feature["type"] == "number":
        span = f"{feature['min']:.6g} to {feature['max']:.6g}"
    return cell(feature["name"]), feature["type"], span, f"{feature['missing']:,}"


def _as_options(values: dict[str, Any]) -> str:
    words = []
    for name, value in values.items():
        if value is False:
            words.append(flag(f"no_{name}"))
        elif value is True:
            words += [flag(name)] * (name != "tune")
        else:
            words.append(
                f"{flag(name)}={cell(','.join(value) if isinstance(value, tuple) else str(value))}"
            )
    return " ".join(words)


def show_report(report: dict[str, Any]) -> None:
    for part in (report, *report.get("groups", ())):
        title = (
            f"{report['by']} = {part['group']}"
            if "group" in part
            else report["sample"].capitalize()
        )
        say(
            f"{cell(title)}: {counted(part['rows'], 'row')}, {counted(part['events'], 'event')}",
            "bold",
        )
        overall = [name for name in NAMES if name in part and name != "events"]
        show(["Overall", "Value"], [(NAMES[name], _estimate(part, name)) for name in overall])
        _show_horizons(part["horizons"])
    if "harrell_c_ci" in report:
        say("In brackets: 95% bootstrap intervals.", "dim")


def _show_horizons(horizons: list[dict[str, Any]]) -> None:
    names = [name for name in NAMES if name in horizons[0]]
    rows = ([NAMES[name], *(_estimate(result, name) for result in horizons)] for name in names)
    show(["Horizon", *(cell(result["time"]) for result in horizons)], rows)
    for result in horizons:
        if "reason" in result:
            say(f"At {cell(result['time'])}, {result['reason']}.", "dim")


def _estimate(result: dict[str, Any], name: str) -> str:
    interval = result.get(f"{name}_ci")
    return cell(result[name], 3) + (" ({:.3f}, {:.3f})".format(*interval) if interval else "")
