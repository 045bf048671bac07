"""The evaluated cohort beside the model's training data, as tables of text."""

from collections.abc import Iterator, Sequence

import numpy as np

from survforest_cli.evaluate.result import Evaluation
from survforest_cli.features.level_order import in_natural_order
from survforest_cli.features.profile import profile
from survforest_cli.features.values import Feature
from survforest_cli.model.model import Model
from survforest_cli.present.metric_tables import TextTable
from survforest_cli.present.terminal import cell
from survforest_cli.present.times import time_text

HEADS = ["This cohort", "Training data"]


def outcome_table(evaluation: Evaluation) -> TextTable:
    """Sizes, events and follow-up. A scored table has no training data to stand beside."""
    outcome, model, unit = evaluation.outcome, evaluation.model, evaluation.time_unit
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
    if model and evaluation.from_the_start:
        for at in evaluation.overall.report.horizons:
            risks = at.metrics["observed_risk"].value, model.grid.observed_risk(at.time)
            name = f"Observed risk at {time_text(at.time, unit, named=True)}"
            rows[name] = ["-" if np.isnan(risk) else f"{risk:.1%}" for risk in risks]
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
    return texts


def feature_table(evaluation: Evaluation) -> TextTable:
    """Each feature's distribution and missing values. Indented rows belong to the one above."""
    model, values = evaluation.model, evaluation.values
    assert model is not None and values is not None
    features = model.encoding.features
    sizes = (values.shape[1], model.training.rows)
    rows: list[list[str]] = []
    for at, here in enumerate(profile(features, values)):
        feature, own = features[at], values[at]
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
