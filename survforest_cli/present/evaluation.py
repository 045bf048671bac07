"""The results of `evaluate` and `recalibrate`: as JSON, as CSV, and as tables of text."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from survforest_cli.errors import InputError, counted
from survforest_cli.evaluate.evaluation import Evaluation
from survforest_cli.evaluate.metrics import METRICS
from survforest_cli.evaluate.recalibration import Change
from survforest_cli.evaluate.results import REUSED, Figure, Results
from survforest_cli.present.summary import recalibration_fields, recalibration_lines
from survforest_cli.present.terminal import (
    TextTable,
    cell,
    decimals_for,
    number_text,
    say,
    show,
    show_table,
    time_text,
)

Record = dict[str, Any]
DECIMALS = 10
RARE = 0.01  # a risk below this has under three digits in four decimals
AS_TYPED = ("time", "threshold", "risk_from", "risk_to", "top")
EXPLAINED = ("harrell_c", "uno_c", "discrete_c", "auc", "concordance", "ici", "e50", "e90")
SAMPLES = {
    "test": "The model has not seen these outcomes.",
    "out-of-bag": "These are the training rows, each predicted without itself. That is internal "
    "validation, and says nothing of other populations.",
    "cross-validated": "Each row was predicted by a fit that left out its fold.",
    "recalibration": "The model was recalibrated to these rows, so its calibration here is "
    "flattered. This is not a test.",
    "scored": "The predictions came with the table. How they were made is not known here.",
}


def evaluation_document(evaluation: Evaluation) -> Record:
    """All the tables. With --bootstrap, each estimate has its interval beside it as NAME_ci."""

    def fields(named: Mapping[str, Any]) -> Record:
        figures = {name: item for name, item in named.items() if isinstance(item, Figure)}
        record = {**named} | {name: figure.value for name, figure in figures.items()}
        if evaluation.options.bootstrap:
            record |= {f"{k}_ci": f.interval for k, f in figures.items() if METRICS[f.metric].needs}
        return record

    def horizon(time: float, at: Results) -> Record:
        record: Record = {"time": int(time) if time.is_integer() else time} | fields(_metrics(at))
        if reason := at["auc"].note:
            record["reason"] = reason
        for figure in filter(lambda figure: figure.point, at):
            record.setdefault(figure.metric, []).append(fields(_point(figure)))
        return record

    def report(own: Results) -> Record:
        horizons = [horizon(time, at) for time, at in own.horizons().items()]
        return fields(_metrics(own.where(time=None))) | {"horizons": horizons}

    def compared(results: Results) -> Record:
        own = results.split("rival", "difference")
        comparisons = [
            {"against": name, "sample": own[name, False]["rows"].sample}
            | report(own[name, True])
            | {"theirs": report(own[name, False])}
            for name in evaluation.rivals
        ]
        return report(own[None, False]) | ({"comparisons": comparisons} if comparisons else {})

    parts = evaluation.results.split("part")
    document: Record = {"sample": evaluation.sample} | compared(parts.pop(None))
    if by := evaluation.options.grouped_by:
        document["by"] = by
    for (key, name), results in parts.items():
        sample = {"sample": results["rows"].sample} if key == "landmark" else {}
        document.setdefault(f"{key}s", []).append({key: name} | sample | compared(results))
    return document | ({"notes": evaluation.notes} if evaluation.notes else {})


def _metrics(results: Results) -> dict[str, Figure]:
    return {figure.metric: figure for figure in results if not figure.point}


def _point(figure: Figure) -> Record:
    """A curve's row, with the figure in its own column."""
    point, derived = figure.point or {}, METRICS[figure.metric].derived
    row = {name: figure if item is None else item for name, item in point.items()}
    return row | (derived(point, figure.value) if derived else {})


def evaluation_table(evaluation: Evaluation) -> pa.Table:
    """The table that --table names, in long form. Intervals are in `lower` and `upper`.

    A row that names a rival in `against` holds ours minus theirs.
    """
    which = evaluation.options.table
    curve = which.replace("-", "_") if which != "metrics" else None
    # Only an option adds rows that a script might take for the whole sample's.
    keys = {p[0]: "(all)" for p in evaluation.results.split("part") if p and p[0] != "moment"}
    records = []
    for (part, rival, difference), own in evaluation.results.split(
        "part", "rival", "difference"
    ).items():
        if (rival and not difference) or (part and part[0] not in keys):
            continue
        whose = (
            keys | dict([part] if part else []) | ({"against": rival} if evaluation.rivals else {})
        )
        for figure in own:
            if (figure.metric if figure.point else None) == curve:
                records.append(whose | _record(figure, evaluation.options.bootstrap))
    if not records:
        raise InputError(f"There is no {which} table, as no horizon has risks, cases and controls.")
    columns = {k: [record[k] for record in records] for k in records[0]}
    types = {"against": pa.string(), "time": pa.float64()}
    return pa.table({k: pa.array(v, types.get(k), from_pandas=True) for k, v in columns.items()})


def _record(figure: Figure, rounds: int | None) -> Record:
    row = {"sample": figure.sample, "metric": figure.metric, "time": figure.time, "value": figure}
    if figure.point:
        row = {"time": figure.time} | _point(figure)
    value = round(float(figure.value), DECIMALS)
    record: Record = {name: value if item is figure else item for name, item in row.items()}
    if rounds:
        record["lower"], record["upper"] = np.round(figure.interval or (np.nan, np.nan), DECIMALS)
    return record


def figure_text(figure: Figure | None) -> str:
    """A count, or an estimate with any interval. A difference is signed, and more exact."""
    if figure is None or np.isnan(figure.value):
        return "-"
    if not METRICS[figure.metric].needs:
        return f"{figure.value:,}"
    size = max(map(abs, (figure.value, *(figure.interval or ()))))
    form = f"{{:z.{decimals_for(size)}f}}"
    if figure.difference:
        form = f"{{:+z.{decimals_for(size, fewest=4, digits=2)}f}}"
    bounds = f" ({form}, {form})".format(*figure.interval) if figure.interval else ""
    return form.format(figure.value) + bounds


def side_by_side(corner: str, columns: Mapping[str, Iterable[Figure]]) -> TextTable:
    """One column for each heading with its figures, and a row for each metric of the last."""
    named = [{f.metric: f for f in own if not f.point} for own in columns.values()]
    rows = [[METRICS[k].label, *(figure_text(own.get(k)) for own in named)] for k in named[-1]]
    return TextTable([corner, *columns], rows)


def by_time(results: Results, unit: str | None) -> dict[str, Results]:
    """The figures over all follow-up and at each horizon, by their titles."""
    return {
        "Overall" if time is None else f"At {time_text(time, unit, named=True)}": at
        for time, at in results.split("time").items()
    }


def main_tables(evaluation: Evaluation) -> Iterator[TextTable]:
    """The whole sample over all follow-up, and then with one column for each horizon."""
    ours, unit = evaluation.ours, evaluation.time_unit
    overall = [figure for figure in ours.where(time=None) if METRICS[figure.metric].needs]
    yield side_by_side("Overall", {"Value": overall})
    yield side_by_side("Horizon", {time_text(t, unit): at for t, at in ours.horizons().items()})


def part_tables(evaluation: Evaluation) -> dict[str, list[TextTable]]:
    """By key, such as "group": a column for each value, over all follow-up and at each horizon."""
    columns: dict[str, dict[str, dict[str, Results]]] = {}
    for part, own in evaluation.results.where(rival=None).split("part").items():
        for title, at in by_time(own, evaluation.time_unit).items() if part else ():
            columns.setdefault(part[0], {}).setdefault(title, {})[cell(part[1])] = at
    return {key: [side_by_side(*table) for table in own.items()] for key, own in columns.items()}


def comparison_tables(evaluation: Evaluation, rival: str) -> Iterator[TextTable]:
    """Ours, theirs and the difference, over all follow-up and then at each horizon."""
    for title, at in by_time(evaluation.results.where(part=None), evaluation.time_unit).items():
        plain = Results([figure._replace(interval=None) for figure in at if not figure.difference])
        gaps = [
            figure
            for figure in at.where(rival=rival, difference=True)
            if METRICS[figure.metric].needs and METRICS[figure.metric].of_model
        ]
        ours, theirs = plain.where(rival=None), plain.where(rival=rival)
        yield side_by_side(title, {"Ours": ours, "Theirs": theirs, "Ours - theirs": gaps})


def risk_group_tables(evaluation: Evaluation) -> Iterator[TextTable]:
    """For each horizon, the groups of --risk-groups."""
    for time, groups in evaluation.ours.where(metric="risk_groups").horizons().items():
        rows = []
        for figure in groups:
            low, high, size, events, predicted, _ = _point(figure).values()
            counts = f"{size:,}", f"{events:,}"
            rows.append(
                [risk_range(low, high), *counts, number_text(predicted), figure_text(figure)]
            )
        title = f"Risk at {time_text(time, evaluation.time_unit, named=True)}"
        yield TextTable([title, "Rows", "Events", "Predicted", "Observed"], rows)


def gains_table(evaluation: Evaluation) -> TextTable:
    """A column for each horizon, and a row for each share of the rows up to a half."""
    curves = evaluation.ours.where(metric="gains").horizons()
    rows = [
        [f"Riskiest {top:.0%}", *map(figure_text, points)]
        for points in zip(*curves.values(), strict=True)
        if (top := _point(points[0])["top"]) <= 0.5
    ]
    return TextTable(["Horizon", *(time_text(time, evaluation.time_unit) for time in curves)], rows)


def risk_range(low: float, high: float) -> str:
    """A risk group's name."""
    start, end = f"{100 * low:g}%", f"{100 * high:g}%"
    if low == 0:
        return f"under {end}"
    return f"{start} or more" if high == 1 else f"{start} to {end}"


def reasons(evaluation: Evaluation) -> Iterator[str]:
    """Why some figures are missing."""
    for figure in evaluation.results.where(metric="auc", rival=None):
        if figure.note and figure.time is not None:
            where = f" in {cell(figure.part[1])}" if figure.part else ""
            when = time_text(figure.time, evaluation.time_unit, named=True)
            yield f"At {when}{where}, {figure.note}."


def size_text(evaluation: Evaluation, joint: str = ", ") -> str:
    """Such as "200 rows, 90 events"."""
    outcome = evaluation.weights.outcome
    cause = f" ({cell(evaluation.options.cause)})" if evaluation.options.cause else ""
    return counted(len(outcome), "row") + joint + counted(outcome.events, "event") + cause


def backtest_lines(evaluation: Evaluation) -> Iterator[str]:
    """When the predictions were made, if not at each row's start."""
    scored, model = evaluation.scored, evaluation.model
    if scored.landmarks:
        yield (
            f"Predictions were made {landmarks_text(evaluation)}, for those still at risk, from "
            "what was known then. Horizons count from there."
        )
    elif given := evaluation.options.given:
        yield f"Horizons count from {cell(given)}, for those who were still at risk then."
    elif not scored.from_the_start:
        yield "Each row is a subject at one moment, and horizons count from there."
    if len(scored.landmarks) > 1:
        yield "The main figures pool these, so a subject has a row for each."
    if evaluation.options.refit:
        yield "The model was fitted again each time, to the data as it stood then."
    elif scored.landmarks and model and model.roles.as_of:
        yield f"The model was fitted to the data as it stood on {model.roles.as_of}."


def landmarks_text(evaluation: Evaluation) -> str:
    """Such as "on 2026-06-30", or "at 3 times from 30 to 90"."""
    first, *rest = landmarks = landmark_places(evaluation)
    dated = isinstance(landmarks[first], np.datetime64)
    if rest:
        count = f"on {len(landmarks)} dates" if dated else f"at {len(landmarks)} times"
        return f"{count} from {first} to {rest[-1]}"
    return f"on {first}" if dated else f"at {time_text(float(first), evaluation.time_unit, True)}"


def landmark_places(evaluation: Evaluation) -> dict[str, Any]:
    """Each landmark as a date or a number, in order."""
    places = {
        text: np.datetime64(text) if "-" in text else float(text)
        for text in evaluation.scored.landmarks
    }
    return dict(sorted(places.items(), key=lambda item: item[1]))


def part_title(evaluation: Evaluation, key: str) -> str:
    """The heading of the tables for each group, or for each value of another key."""
    return f"By {cell(evaluation.options.grouped_by) if key == 'group' else key}"


def show_evaluation(evaluation: Evaluation) -> None:
    """On the terminal: the whole sample, then any groups and comparisons, then a key."""
    if evaluation.options.table != "metrics":
        table = evaluation_table(evaluation)
        rare = any(f.value < RARE for f in evaluation.ours.where(metric="observed_risk"))
        show_table(table, table.column_names if rare else AS_TYPED)
        return
    say(f"{evaluation.sample.capitalize()}: {size_text(evaluation)}", "bold")
    for line in (SAMPLES[evaluation.sample], *backtest_lines(evaluation)):
        say(line, "dim")
    sections = {"": [*main_tables(evaluation), *risk_group_tables(evaluation)]}
    sections |= {part_title(evaluation, key): own for key, own in part_tables(evaluation).items()}
    for rival in evaluation.rivals:
        title = f"Against {cell(rival)} ({evaluation.scored.models[rival].sample})"
        sections[title] = [*comparison_tables(evaluation, rival)]
    for title, tables in sections.items():
        if title:
            say(title, "bold")
        for table in tables:
            show(*table)
    for reason in reasons(evaluation):
        say(reason, "dim")
    for name in filter(evaluation.results.__contains__, EXPLAINED):
        say(f"{METRICS[name].label}: {METRICS[name].meaning}", "dim")
    if evaluation.options.bootstrap:
        widened = ", widened to allow for fitting" * (evaluation.sample in REUSED)
        say(f"In brackets: 95% bootstrap intervals{widened}.", "dim")
    elif evaluation.rivals:
        say("To see whether a difference is more than chance, add --bootstrap 500.", "dim")


def change_table(change: Change) -> pa.Table:
    """One row for each horizon and metric, before and after."""
    rows = [
        (old.time, old.metric, round(old.value, 10), round(new.value, 10))
        for old, new in zip(change.before, change.after, strict=True)
    ]
    columns = [pa.array(column, from_pandas=True) for column in zip(*rows, strict=True)]
    return pa.table(columns, ["time", "metric", "before", "after"])


def change_document(change: Change) -> dict[str, Any]:
    """The new slope and baseline, and the rows of the table."""
    return recalibration_fields(change.model) | {"metrics": change_table(change).to_pylist()}


def show_change(change: Change) -> None:
    """On the terminal."""
    first, *rest = recalibration_lines(change.model)
    say(first, "bold")
    for line in rest:
        say(line)
    before, after = (by_time(own, change.model.roles.time_unit) for own in change[1:])
    for title in before:
        show(*side_by_side(title, {"Before": before[title], "After": after[title]}))
    say("'After' is flattered, as these rows were fitted. evaluate --folds is fair.", "dim")
