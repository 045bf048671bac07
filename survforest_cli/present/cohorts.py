"""The evaluated cohort beside the model's training data, as tables of text."""

from collections.abc import Iterator, Sequence

import numpy as np

from survforest_cli.evaluate.result import Evaluation
from survforest_cli.features.level_order import in_natural_order
from survforest_cli.features.profile import profile
from survforest_cli.features.values import Feature
from survforest_cli.kernels.types import COMPETING, EVENT
from survforest_cli.present.metric_tables import TextTable
from survforest_cli.present.terminal import cell
from survforest_cli.present.times import time_text

HEADS = ["This cohort", "Training data"]


def outcome_table(evaluation: Evaluation) -> TextTable:
    """Sizes, events and follow-up. A scored table has no training data to stand beside."""
    outcome, model, unit = evaluation.outcome, evaluation.model, evaluation.time_unit

    def column(rows: int, subjects: int, events: int, competing: int, last: float) -> list[str]:
        ends = [_share(count, rows) for count in (events, competing, rows - events - competing)]
        return [f"{rows:,}", f"{subjects:,}", *ends, time_text(float(f"{last:.4g}"), unit)]

    events, competing = (int((outcome.status == cause).sum()) for cause in (EVENT, COMPETING))
    columns = [column(len(outcome), outcome.subjects, events, competing, outcome.time.max())]
    if model:
        was = model.training
        counts = was.rows, was.subjects, was.events, was.competing_events
        columns.append(column(*counts, model.grid.follow_up))
    names = ["Rows", "Subjects", "Events", "Competing events", "Censored", "Longest follow-up"]
    rows = {name: own for name, *own in zip(names, *columns, strict=True)}
    if model and model.landmarking:  # its rows are landmarks, and its events are of lifetimes
        rows["Events"][1], rows["Competing events"][1] = (f"{count:,}" for count in counts[2:])
        rows["Censored"][1] = "-"
    if rows["Subjects"] == rows["Rows"]:
        del rows["Subjects"]
    if not (competing or (model and model.training.competing_events)):
        del rows["Competing events"]
    if model:
        for at in evaluation.overall.report.horizons:
            trained = model.grid.life_table.risk[model.grid.steps_at(at.time)]
            risks = at.metrics["observed_risk"].value, trained
            name = f"Observed risk at {time_text(at.time, unit, named=True)}"
            # Risks that count from a later time have no match in the training data's curve.
            if evaluation.from_the_start:
                rows[name] = ["-" if np.isnan(risk) else f"{risk:.1%}" for risk in risks]
    return TextTable(["Outcome", *HEADS[: len(columns)]], [[k, *own] for k, own in rows.items()])


def feature_table(evaluation: Evaluation) -> TextTable:
    """Each feature's distribution and missing values. Indented rows belong to the one above."""
    model, values = evaluation.model, evaluation.values
    assert model is not None and values is not None
    features, sizes = model.encoding.features, (values.shape[1], model.training.rows)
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
