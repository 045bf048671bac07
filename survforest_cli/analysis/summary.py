"""What `fit` and `inspect` say about a model."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from survforest_cli.data.features import Feature
from survforest_cli.model.cox import FOLDS, Cox
from survforest_cli.model.fitting import why_none_held_out
from survforest_cli.model.model import Model
from survforest_cli.options import declared

Summary = dict[str, Any]


def summarise(model: Model) -> Summary:
    training, settings = model.training, model.settings
    used = {
        field.name: getattr(settings, field.name)
        for field, rules in declared(settings)
        if (settings.method in rules.methods or not rules.methods)
        and getattr(settings, field.name) is not None
    }
    summary = {
        "method": settings.method,
        "rows": training.rows,
        "subjects": training.subjects,
        "events": training.events,
        "competing_events": training.competing_events,
        "follow_up": model.timeline.follow_up,
        "outcome": {role: value for role, value in vars(model.roles).items() if value},
        "features": [_feature(feature) for feature in model.encoding.features],
        "left_out": [{"name": name, "reason": why} for name, why in training.left_out.items()],
        "settings": used,
        "tuned": None if training.tuned is None else {n: used[n] for n in training.tuned},
        "recalibration": model.calibration._asdict() if any(model.calibration) else None,
        "out_of_bag": training.accuracy,
    }
    if training.effective_size:
        summary["effective_sample_size"] = training.effective_size
    if model.na:
        summary["na"] = model.na
    if training.accuracy is None:
        summary["out_of_bag_unavailable"] = why_none_held_out(settings) or "no row was out of bag"
    if model.discrete:
        summary["periods"] = model.timeline.times.tolist()
    if isinstance(model.fitted, Cox):
        summary["lambda"] = model.fitted.penalty.tolist()
        for key, slopes in zip(
            ("coefficients", "competing_coefficients"), model.fitted.slope, strict=False
        ):
            summary[key] = dict(
                zip(model.encoding.column_names(), (slopes[FOLDS] + 0.0).tolist(), strict=True)
            )
    return summary


def _feature(feature: Feature) -> Summary:
    common = {"name": feature.name, "type": feature.kind, "missing": feature.missing}
    if feature.kind == "category":
        return common | {"levels": len(feature.levels)}
    return common | {"min": feature.low, "max": feature.high}


def summary_table(summary: Summary) -> pa.Table:
    *places, values = zip(*_records(summary), strict=True)
    columns = (pa.array(column, pa.string()) for column in (*places, [*map(_text, values)]))
    return pa.table(list(columns), ["section", "name", "field", "value"])


def _text(value: Any) -> str | None:
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, (list, tuple)):
        return " ".join(str(_text(item)) for item in value)
    return None if value is None else str(value)


def _records(summary: Summary) -> Iterator[tuple[str, str, str, Any]]:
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
