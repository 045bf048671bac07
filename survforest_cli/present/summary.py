"""What `fit` and `inspect` say about a model: as JSON, as a long table, and on the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from survforest_cli.errors import counted
from survforest_cli.features.values import Feature
from survforest_cli.model.model import Model
from survforest_cli.options import flag
from survforest_cli.present.evaluation import show_horizons
from survforest_cli.present.terminal import cell, say, show

MOST_LISTED = 50  # on the terminal


def summary_document(model: Model) -> dict[str, Any]:
    """The summary as --json gives it."""
    training, grid = model.training, model.grid
    sometimes = {
        "effective_sample_size": training.effective_size,
        "na": model.na,
        "remarks": training.remarks,
        "out_of_bag_unavailable": None if training.accuracy else _why_no_accuracy(model),
        "periods": grid.periods and grid.times.tolist(),
    }
    return {
        "method": model.asked.method,
        "rows": training.rows,
        "subjects": training.subjects,
        "events": training.events,
        "competing_events": training.competing_events,
        "follow_up": grid.follow_up,
        "outcome": _roles(model),
        "features": [_feature(feature) for feature in model.encoding.features],
        "left_out": [{"name": name, "reason": why} for name, why in training.left_out.items()],
        "settings": training.settings,
        "tuned": None if training.tuned is None else _tuned(model),
        "recalibration": None,
        "out_of_bag": training.accuracy and vars(training.accuracy),
        **{name: value for name, value in sometimes.items() if value},
        **model.fitted.describe(model.encoding).fields,
    }


def _roles(model: Model) -> dict[str, Any]:
    return {role: value for role, value in vars(model.roles).items() if value}


def _tuned(model: Model) -> dict[str, Any]:
    return {name: model.training.settings[name] for name in model.training.tuned or ()}


def _why_no_accuracy(model: Model) -> str:
    return model.training.why_none_held_out or "no row was out of bag"


def _feature(feature: Feature) -> dict[str, Any]:
    common = {"name": feature.name, "type": feature.kind, "missing": feature.missing}
    if feature.kind == "category":
        return common | {"levels": len(feature.levels)}
    return common | {"min": feature.low, "max": feature.high}


def summary_table(model: Model) -> pa.Table:
    """The same as rows of text: section, name, field and value."""
    *places, values = zip(*_records(summary_document(model)), strict=True)
    columns = (pa.array(column, pa.string()) for column in (*places, [*map(_text, values)]))
    return pa.table(list(columns), ["section", "name", "field", "value"])


def _text(value: Any) -> str | None:
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, (list, tuple)):
        return " ".join(str(_text(item)) for item in value)
    return None if value is None else str(value)


def _records(summary: dict[str, Any]) -> Iterator[tuple[str, str, str, Any]]:
    for section, content in summary.items():
        if section == "out_of_bag" and content:
            yield from ((section, name, "", content[name]) for name in ("rows", "harrell_c"))
            for result in content["horizons"]:
                at = f"at {_text(result['time'])}"
                yield from ((section, k, at, v) for k, v in result.items() if k != "time")
        elif section in ("features", "left_out"):
            for item in content:
                yield from ((section, item["name"], k, v) for k, v in item.items() if k != "name")
        elif isinstance(content, dict):
            yield from ((section, name, "", value) for name, value in content.items())
        elif content is not None:
            yield "model", section, "", content


def show_summary(model: Model) -> None:
    """The summary on the terminal."""
    training, features = model.training, model.encoding.features
    counts = [counted(training.rows, "row"), counted(training.events, "event")]
    if training.subjects != training.rows:
        counts.insert(1, counted(training.subjects, "subject"))
    if training.competing_events:
        counts.append(counted(training.competing_events, "competing event"))
    counts.append(f"follow-up to {cell(model.grid.follow_up)}")
    say(f"{model.asked.method}: {', '.join(counts)}", "bold")
    if training.effective_size:
        say(f"The weights give an effective sample size of {training.effective_size:,.1f}.")
    heads = ["Feature", "Type", "Range", "Missing"]
    show(heads, map(_feature_row, features[:MOST_LISTED]), text_columns=(0, 1, 2))
    _say_rest(len(features), "features")
    for name, why in list(training.left_out.items())[:MOST_LISTED]:
        say(f"Left out {cell(name)}: {why}")
    _say_rest(len(training.left_out), "left out")
    say(f"Outcome: {_as_options(_roles(model))}")
    say(f"Settings: {_as_options(training.settings)}")
    if training.tuned is not None:
        say(f"Tuning chose: {_as_options(_tuned(model)) or 'the defaults'}")
    _, lines, tables = model.fitted.describe(model.encoding)
    for line in (*lines, *training.remarks):
        say(line)
    for *heads, rows in tables:
        show(heads, [(cell(name), cell(value)) for name, value in list(rows.items())[:MOST_LISTED]])
        _say_rest(len(rows), heads[0].lower())
    if accuracy := training.accuracy:
        part = f" on {accuracy.rows:,} rows" if accuracy.rows < training.rows else ""
        say(f"Out of bag{part}: Harrell's C {cell(accuracy.harrell_c, 3)}", "bold")
        show_horizons(accuracy.horizons)
    else:
        say(f"Out-of-bag accuracy is unavailable: {_why_no_accuracy(model)}.", "bold")


def _say_rest(count: int, what: str) -> None:
    if count > MOST_LISTED:
        say(f"... and {count - MOST_LISTED:,} more {what}; --json lists them all.", "dim")


def _feature_row(feature: Feature) -> tuple[str, ...]:
    span = f"{len(feature.levels):,} levels" if feature.levels else ""
    if feature.kind == "number":
        span = f"{feature.low:.6g} to {feature.high:.6g}"
    return cell(feature.name), feature.kind, span, f"{feature.missing:,}"


def _as_options(values: Mapping[str, Any]) -> str:
    """As they would be typed. --tune goes without saying."""
    words = []
    for name, value in values.items():
        if not isinstance(value, bool):
            text = ",".join(value) if isinstance(value, tuple) else str(value)
            words.append(f"{flag(name)}={cell(text)}")
        elif (name, value) != ("tune", True):
            words.append(flag(name if value else f"no_{name}"))
    return " ".join(words)
