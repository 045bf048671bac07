"""A validation study as one page, to hand to a clinician or to print."""

from collections.abc import Iterator, Mapping

import numpy as np

from survforest_cli import __version__
from survforest_cli.errors import counted
from survforest_cli.evaluate.comparison import Comparison
from survforest_cli.evaluate.metrics import METRICS
from survforest_cli.evaluate.report import Estimate
from survforest_cli.evaluate.result import Evaluation
from survforest_cli.features.profile import MOST_FEATURES
from survforest_cli.present import cohorts, html, metric_tables
from survforest_cli.present.html import element
from survforest_cli.present.metric_tables import SAMPLES, figure_text
from survforest_cli.present.plots.accuracy import PANEL_SIZE, accuracy_panels
from survforest_cli.present.summary import as_options, outcome_roles, recalibration_lines
from survforest_cli.present.times import time_text

MEANINGS = {metric.label: metric.meaning for metric in METRICS.values()} | {
    "At risk": "Still followed at the horizon, and free of any event.",
    "Events": "Seen by the horizon.",
}
CALIBRATION = (
    "Do the predicted risks come true? A curve above the diagonal means that they are too low, and "
    "one below it that they are too high. The points are groups of equal size, and the histogram "
    "shows where the predictions lie."
)
NET_BENEFIT = (
    "Would acting on the model do good? Choose the risk at which you would treat. The model helps "
    "there if its line is above both treating all and treating none. A net benefit of 0.01 is "
    "worth one more true case found in 100 people, with no more needless treatment."
)
OVER_TIME = "How well the model ranks, and how far it errs, at each time up to the last horizon."
MISSING = (
    "No row is left out for a missing feature. A missing number counts as the training median, "
    "and the model may also use the fact that it is missing."
)
COMPLETE = "None of these features has a missing value, here or in the training data."


def validation_page(evaluation: Evaluation, provenance: Mapping[str, str] | None = None) -> str:
    """The HTML. `provenance` adds lines to its last table, such as the command that made it."""
    title = f"Validation of {evaluation.name}"
    if evaluation.source != evaluation.name:
        title += f" on {evaluation.source}"
    sections = (_opening, _cohort, _performance, _plots, _comparisons, _subgroups)
    parts = [part for section in sections for part in section(evaluation)]
    closing = element("h2", "How this was made"), html.facts(_facts(evaluation, provenance or {}))
    return html.document(title, [element("h1", title), *parts, *closing])


def _opening(evaluation: Evaluation) -> Iterator[str]:
    report, sample = evaluation.overall.report, evaluation.sample
    size = f"{counted(report.rows, 'row')} and {counted(report.events, 'event')}."
    yield element("p", f"{size} {SAMPLES[sample]}", "caution" if sample == "recalibration" else "")
    if moment := evaluation.options.landmark or evaluation.options.given:
        yield element("p", f"Times count from {moment}, for those who were still at risk then.")
    elif not evaluation.from_the_start:
        yield element("p", "Each row is a subject at one moment, and times count from there.")
    yield html.bullets(_findings(evaluation))
    if evaluation.options.bootstrap:
        yield element("p", "Brackets after an estimate, bands and bars are 95% intervals.", "note")
    for warning in evaluation.warnings:
        yield element("p", warning, "caution")


def _findings(evaluation: Evaluation) -> Iterator[str]:
    """The main figures in sentences, at the last horizon that has them."""
    horizons = evaluation.overall.report.horizons
    usable = [(at.time, number) for number, at in enumerate(horizons) if not at.reason]
    if not usable:
        return
    time, number = max(usable)
    metrics = horizons[number].metrics
    when = time_text(time, evaluation.time_unit, named=True)
    yield f"Discrimination: the AUC at {when} is {figure_text(metrics['auc'])}; 0.5 is chance."
    if "observed_risk" in metrics:
        yield (
            f"Calibration: by {when}, {metrics['observed_risk'].value:.1%} had the event, and "
            f"{metrics['predicted_risk'].value:.1%} were predicted to. Predicted risks are off by "
            f"{100 * metrics['ici'].value:.1f} percentage points on average."
        )
    for comparison in evaluation.overall.comparisons:
        gaps = comparison.difference.horizons[number].metrics
        names = {"auc": "AUC", "brier": "Brier score"}
        said = " and ".join(_verdict(names[name], gaps[name]) for name in names if name in gaps)
        yield f"Against {comparison.against}, at {when}, this model has {said}."


def _verdict(name: str, gap: Estimate) -> str:
    if not gap.interval:
        return f"a difference in {name} of {figure_text(gap, signed=True)}"
    low, high = gap.interval
    amount = f"({gap.value:+.4f}, from {low:+.4f} to {high:+.4f})"
    if low <= 0 <= high:
        return f"no clear difference in {name} {amount}"
    return f"a {'better' if (low > 0) == (name == 'AUC') else 'worse'} {name} {amount}"


def _cohort(evaluation: Evaluation) -> Iterator[str]:
    yield element("h2", "Cohort")
    yield html.table(cohorts.outcome_table(evaluation))
    if model := evaluation.model:
        yield html.table(features := cohorts.feature_table(evaluation))
        if (count := len(model.encoding.features)) > MOST_FEATURES:
            yield element(
                "p", f"These are the first {MOST_FEATURES} of {count:,} features.", "note"
            )
        if not model.training.profile:
            yield element("p", "This model's file has no training quartiles or counts.", "note")
        complete = not any(row[0].startswith(" missing") for row in features.rows)
        yield element("p", COMPLETE if complete else MISSING, "note")
        if np.ptp(evaluation.outcome.weight) or model.roles.weights:
            yield element("p", "Counts and quartiles are unweighted. Risks are weighted.", "note")


def _performance(evaluation: Evaluation) -> Iterator[str]:
    yield element("h2", "Performance")
    overall, by_horizon = metric_tables.main_tables(evaluation)
    yield from (html.table(table, MEANINGS) for table in (by_horizon, overall))
    yield from (element("p", reason, "note") for reason in metric_tables.reasons(evaluation))


def _plots(evaluation: Evaluation) -> Iterator[str]:
    panels = accuracy_panels(evaluation)
    for title, guide, drawings in (
        ("Calibration", CALIBRATION, panels.calibration),
        ("Clinical usefulness", NET_BENEFIT, panels.net_benefit),
        ("Over time", OVER_TIME, panels.over_time),
        ("Risk groups", "What happened to those in each band of risk.", panels.risk_groups),
    ):
        if drawings:
            yield element("h2", title) + element("p", guide) + html.plots(drawings, PANEL_SIZE)
    yield from map(html.table, metric_tables.risk_group_tables(evaluation))


def _comparisons(evaluation: Evaluation) -> Iterator[str]:
    for comparison in evaluation.overall.comparisons:
        yield element("h2", f"Against {comparison.against}")
        yield element("p", _how_compared(evaluation, comparison))
        yield from map(html.table, metric_tables.comparison_tables(evaluation, comparison))


def _how_compared(evaluation: Evaluation, comparison: Comparison) -> str:
    text = f"Ours is {evaluation.name}. Both are judged on the same rows."
    if evaluation.options.bootstrap:
        text += " A difference whose interval includes 0 may be chance."
    if comparison.sample != evaluation.sample:
        text += f" As for theirs: {SAMPLES[comparison.sample]}"
    return text


def _subgroups(evaluation: Evaluation) -> Iterator[str]:
    if evaluation.groups:
        yield element("h2", f"By {evaluation.options.grouped_by}")
        yield element("p", "Each group is judged as if alone. Small groups differ by chance.")
        yield from map(html.table, metric_tables.group_tables(evaluation))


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
    smoother = "Fine and Gray's" if evaluation.outcome.competing_events else "Cox's"
    facts["Methods"] = (
        "Censoring is allowed for by inverse probability weights (Graf et al. 1999). Calibration "
        f"curves are three-knot splines in {smoother} model, with follow-up ended at the horizon."
    )
    if options.bootstrap:
        facts["Intervals"] = (
            f"Percentiles over {options.bootstrap:,} resamples of subjects (seed {options.seed}), "
            "with the predictions held fixed."
        )
    return facts | {"Software": f"survforest {__version__}"}
