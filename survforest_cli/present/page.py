"""A validation study as one page, to share or to print."""

import contextlib
import logging
import threading
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from survforest_cli import __version__
from survforest_cli.errors import counted, log
from survforest_cli.evaluate.evaluation import Evaluation
from survforest_cli.evaluate.metrics import METRICS
from survforest_cli.evaluate.predictions import grid_about
from survforest_cli.evaluate.results import REUSED, WIDENING, Figure
from survforest_cli.features.cohort import MOST_FEATURES, profile
from survforest_cli.features.level_order import in_natural_order
from survforest_cli.features.values import Feature
from survforest_cli.model.model import Model
from survforest_cli.present import evaluation as tables
from survforest_cli.present import html
from survforest_cli.present.accuracy import PANEL_SIZE, accuracy_panels
from survforest_cli.present.evaluation import SAMPLES, figure_text
from survforest_cli.present.html import element
from survforest_cli.present.summary import as_options, outcome_roles, recalibration_lines
from survforest_cli.present.terminal import TextTable, cell, percent_text, time_text
from survforest_cli.survival.landmarks import DATE

MEANINGS = {metric.label: metric.meaning for metric in METRICS.values()}
CALIBRATION = ("observed_risk", "predicted_risk", "ici")
BY_LANDMARK = "Whether the model ranks as well, and predicts the right level, as time goes on."
OVER_TIME = "How well the model ranks, and how far it errs, at each time up to the last horizon."
MISSING = (
    "No row is left out for a missing feature. A missing number counts as the training median, "
    "and the model may also use the fact that it is missing."
)
COMPLETE = "None of these features has a missing value, here or in the training data."
HEADS = ["This cohort", "Training data"]


class _Listener(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.thread = threading.get_ident()
        self.heard: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self.thread:
            self.heard.append(record.getMessage())


@contextlib.contextmanager
def heard_warnings() -> Iterator[list[str]]:
    """The warnings that are logged meanwhile, since a page's reader will not see the terminal."""
    log.addHandler(listener := _Listener())
    try:
        yield listener.heard
    finally:
        log.removeHandler(listener)


def validation_page(
    evaluation: Evaluation, warnings: Sequence[str], provenance: Mapping[str, str] | None = None
) -> str:
    """The HTML. `provenance` adds lines to its last table, such as the command that made it."""
    evaluation = evaluation._replace(notes=tuple(dict.fromkeys([*warnings, *evaluation.notes])))
    title = f"Validation of {evaluation.name}"
    if (source := evaluation.scored.table.header.source) != evaluation.name:
        title += f" on {source}"
    if evaluation.scored.landmarks:
        title += f", as predicted {tables.landmarks_text(evaluation)}"
    sections = (_opening, _cohort, _performance, _plots, _comparisons, _subgroups)
    parts = [part for section in sections for part in section(evaluation)]
    closing = element("h2", "How this was made"), html.facts(_facts(evaluation, provenance or {}))
    return html.document(title, [element("h1", title), *parts, *closing])


def _opening(evaluation: Evaluation) -> Iterator[str]:
    sample, size = evaluation.sample, tables.size_text(evaluation, " and ")
    yield element("p", f"{size}. {SAMPLES[sample]}", "caution" if sample == "recalibration" else "")
    if moment := " ".join(tables.backtest_lines(evaluation)):
        yield element("p", moment)
    yield html.bullets(_findings(evaluation))
    if evaluation.options.bootstrap:
        yield element("p", "Brackets after an estimate, bands and bars are 95% intervals.", "note")
    for warning in evaluation.notes:
        yield element("p", warning, "caution")


def _findings(evaluation: Evaluation) -> Iterator[str]:
    """The main figures in sentences, at the last horizon that has them."""
    horizons = evaluation.ours.horizons()
    usable = [time for time, at in horizons.items() if not at["auc"].note]
    if not usable:
        return
    time = max(usable)
    metrics = horizons[time]
    when = time_text(time, evaluation.time_unit, named=True)
    yield f"Discrimination: the AUC at {when} is {figure_text(metrics['auc'])}; 0.5 is chance."
    if "observed_risk" in metrics:
        seen, predicted, gap = (percent_text(metrics[name].value) for name in CALIBRATION)
        yield (
            f"Calibration: by {when}, {seen} had the event, and {predicted} were predicted to. "
            f"Predicted risks are off by {gap.rstrip('%')} percentage points on average."
        )
    for rival in evaluation.rivals:
        gaps = evaluation.results.where(rival=rival, difference=True, time=time, part=None)
        names = {"auc": "AUC", "brier": "Brier score"}
        said = ", and ".join(_verdict(names[name], gaps[name]) for name in names if name in gaps)
        yield f"Against {rival}, at {when}, this model has {said}."


def _verdict(name: str, gap: Figure) -> str:
    if not gap.interval:
        return f"a difference in {name} of {figure_text(gap)}"
    (low, high), amount = gap.interval, f"at {figure_text(gap)}"
    if low <= 0 <= high:
        return f"no clear difference in {name}, {amount}"
    return f"a {'better' if (low > 0) == (name == 'AUC') else 'worse'} {name}, {amount}"


def _cohort(evaluation: Evaluation) -> Iterator[str]:
    yield element("h2", "Cohort")
    yield html.table(_outcome_table(evaluation))
    if model := evaluation.model:
        yield html.table(features := _feature_table(evaluation))
        if (count := len(model.encoding.features)) > MOST_FEATURES:
            yield element(
                "p", f"These are the first {MOST_FEATURES} of {count:,} features.", "note"
            )
        if not model.training.profile:
            yield element("p", "This model's file has no training quartiles or counts.", "note")
        complete = not any(row[0].startswith(" missing") for row in features.rows)
        yield element("p", COMPLETE if complete else MISSING, "note")
        if np.ptp(evaluation.weights.outcome.weight) or model.roles.weights:
            yield element("p", "Counts and quartiles are unweighted. Risks are weighted.", "note")


def _performance(evaluation: Evaluation) -> Iterator[str]:
    yield element("h2", "Performance")
    overall, by_horizon = tables.main_tables(evaluation)
    yield from (html.table(table, MEANINGS) for table in (by_horizon, overall))
    yield from (element("p", reason, "note") for reason in tables.reasons(evaluation))


def _plots(evaluation: Evaluation) -> Iterator[str]:
    panels = accuracy_panels(evaluation)
    for title, drawings in panels.items():
        guide = element("p", (MEANINGS | {"Over time": OVER_TIME}).get(title, BY_LANDMARK))
        yield element("h2", title) + guide + html.plots(drawings, PANEL_SIZE)
    yield from map(html.table, tables.risk_group_tables(evaluation))
    if (gains := tables.gains_table(evaluation)).rows:
        yield element("h2", "Gains")
        yield element("p", "The share of the events that falls among the riskiest rows.")
        yield html.table(gains)


def _comparisons(evaluation: Evaluation) -> Iterator[str]:
    for rival in evaluation.rivals:
        yield element("h2", f"Against {rival}")
        yield element("p", _how_compared(evaluation, rival))
        yield from map(html.table, tables.comparison_tables(evaluation, rival))


def _how_compared(evaluation: Evaluation, rival: str) -> str:
    text = f"Ours is {evaluation.name}. Both are judged on the same rows."
    if evaluation.options.bootstrap:
        text += " A difference whose interval includes 0 may be chance."
    if (sample := evaluation.scored.models[rival].sample) != evaluation.sample:
        text += f" As for theirs: {SAMPLES[sample]}"
    return text


def _subgroups(evaluation: Evaluation) -> Iterator[str]:
    for key, own in tables.part_tables(evaluation).items():
        yield element("h2", tables.part_title(evaluation, key))
        yield element("p", "Each is judged as if alone. Small samples differ by chance.")
        yield from map(html.table, own)


def _facts(evaluation: Evaluation, provenance: Mapping[str, str]) -> dict[str, str]:
    facts = dict(provenance)
    options = evaluation.options
    if model := evaluation.model:
        features = counted(len(model.encoding.features), "feature")
        facts["Model"] = f"{model.asked.method}, with {features}"
        facts["Outcome in training"] = as_options(outcome_roles(model))
        facts["Settings"] = as_options(model.training.settings)
        if model.recalibration:
            facts["Recalibration"] = " ".join(recalibration_lines(model))
    weights = "which ignore the features (Graf et al. 1999)"
    if strata := len(evaluation.weights.own):
        weights = f"in {strata} strata with a like chance of being observed"
    elif options.censoring != "marginal":
        weights = "alike for all rows, as no feature was found to matter (Graf et al. 1999)"
    smoother = "Fine and Gray's" if evaluation.weights.outcome.competing_events else "Cox's"
    facts["Methods"] = (
        f"Censoring is allowed for by inverse probability weights, {weights}. Calibration "
        f"curves are three-knot splines in {smoother} model, with follow-up ended at the horizon."
    )
    if options.bootstrap:
        facts["Intervals"] = (
            f"Percentiles over {options.bootstrap:,} resamples of subjects (seed {options.seed}), "
            "with the predictions held fixed."
        )
        if evaluation.sample in REUSED:
            facts["Intervals"] += (
                f" Each row also helped to predict the others, so the metrics' intervals are made "
                f"{WIDENING} times as wide."
            )
    return facts | {"Software": f"survforest {__version__}"}


def _outcome_table(evaluation: Evaluation) -> TextTable:
    """Sizes, events and follow-up. A scored table has no training data to stand beside."""
    outcome, model, unit = evaluation.weights.outcome, evaluation.model, evaluation.time_unit
    events, competing = outcome.events, outcome.competing_events
    columns = [_counts(len(outcome), outcome.subjects, events, competing, outcome.time.max(), unit)]
    if model:
        columns.append(_training_counts(model, unit))
        competing += model.training.competing_events
    rows = {name: [column[name] for column in columns] for name in columns[0]}
    if rows["Subjects"] == rows["Rows"]:
        del rows["Subjects"]
    if not competing:
        del rows["Competing events"]
    # Risks that count from a later time have no match in the training data's curve.
    if model and evaluation.scored.from_the_start:
        for time, at in evaluation.ours.horizons().items():
            risks = at["observed_risk"].value, grid_about(model).observed_risk(time)
            name = f"Observed risk at {time_text(time, unit, named=True)}"
            rows[name] = [*map(percent_text, risks)]
    heads = ["Outcome", *HEADS[: len(columns)]]
    return TextTable(heads, [[name, *texts] for name, texts in rows.items()])


def _counts(
    rows: int, subjects: int, events: int, competing: int, follow_up: float, unit: str | None
) -> dict[str, str]:
    return {
        "Rows": f"{rows:,}",
        "Subjects": f"{subjects:,}",
        "Events": _share(events, rows),
        "Competing events": _share(competing, rows),
        "Censored": _share(rows - events - competing, rows),
        "Longest follow-up": time_text(float(f"{follow_up:.4g}"), unit),
    }


def _training_counts(model: Model, unit: str | None) -> dict[str, str]:
    training = model.training
    events, competing = training.events, training.competing_events
    texts = _counts(training.rows, training.subjects, events, competing, model.grid.follow_up, unit)
    if model.landmarking:  # its rows are landmarks and its events are of lifetimes, so no shares
        texts |= {"Events": f"{events:,}", "Competing events": f"{competing:,}", "Censored": "-"}
    if model.cause:  # only the event was counted apart
        texts |= {"Events": "-", "Competing events": "-"}
    return texts


def _feature_table(evaluation: Evaluation) -> TextTable:
    """Each feature's distribution and missing values. Indented rows belong to the one above."""
    model, values = evaluation.model, evaluation.scored.values
    assert model is not None
    features = model.encoding.features
    sizes = (values.shape[1], model.training.rows)
    rows: list[list[str]] = []
    for at, here in enumerate(profile(features, values)):
        feature, own = features[at], values[at]
        if feature.name == DATE:  # it describes the study, and not its subjects
            continue
        trained = model.training.profile[at] if model.training.profile else []
        rows += _feature_rows(feature, (here, trained), sizes)
        if feature.kind == "number" and not np.isnan(own).all():
            spans = (np.nanmin(own), np.nanmax(own)), (feature.low, feature.high)
            rows.append([" range", *(f"{_number(a)} to {_number(b)}" for a, b in spans)])
        absent = np.isnan(own) | (own == feature.position("") if feature.levels else False)
        if absent.any() or feature.missing:
            name = " missing, or a new level" if feature.levels else " missing"
            rows.append([name, *map(_share, (int(absent.sum()), feature.missing), sizes)])
    return TextTable(["Feature", *HEADS], rows)


def _feature_rows(
    feature: Feature, profiles: Sequence[list[float]], sizes: Sequence[int]
) -> Iterator[list[str]]:
    """A profile is empty if nothing was recorded."""

    def shares(place: int) -> list[str]:
        pairs = zip(profiles, sizes, strict=True)
        return [_share(int(own[place]), size) if own else "-" for own, size in pairs]

    name = cell(feature.name).strip()
    if feature.kind == "number":
        texts = ("{1} ({0}, {2})".format(*map(_number, own)) if own else "-" for own in profiles)
        yield [f"{name}: median (quartiles)", *texts]
    elif feature.kind == "boolean":
        yield [f"{name}: yes", *shares(1)]
    else:
        levels = feature.levels[: len(profiles[0])]
        some = f": the commonest of {len(feature.levels):,}" if levels != feature.levels else ""
        yield [name + some, "", ""]
        for level in filter(None, in_natural_order(levels)):
            yield [f" {cell(level)}", *shares(levels.index(level))]


def _share(count: int, total: int) -> str:
    return f"{count:,} ({count / total:.1%})"


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
