"""What `fit` and `inspect` say about a model: as JSON, as a long table, and on the terminal."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from survforest_cli.errors import counted, listing, log
from survforest_cli.evaluate.metrics import METRICS
from survforest_cli.features.values import Feature
from survforest_cli.io import dates
from survforest_cli.methods.cox_fitted import Cox
from survforest_cli.methods.interface import field_prefixes
from survforest_cli.model.model import NOT_SELECTED, Model
from survforest_cli.options import flag
from survforest_cli.present.cox import cox_fields, show_cox
from survforest_cli.present.terminal import (
    MOST_LISTED,
    cell,
    number_text,
    say,
    say_rest,
    show,
    time_text,
)
from survforest_cli.survival.landmarks import DATE, YEAR


def summary_document(model: Model) -> dict[str, Any]:
    """The summary as --json gives it."""
    training, grid = model.training, model.grid
    sometimes = {
        "effective_sample_size": training.effective_size,
        "na": model.schema.na,
        "leans_on": training.leans_on,
        "remarks": training.remarks,
        "harrell_c_by_features": training.selection,
        "recalibrated_to": recalibration_fields(model),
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
        "outcome": outcome_roles(model),
        "features": [_feature(feature) for feature in model.encoding.features],
        "left_out": [{"name": name, "reason": why} for name, why in training.left_out.items()],
        "settings": training.settings,
        "tuned": None if training.tuned is None else _tuned(model),
        "recalibration": None,
        "out_of_bag": training.accuracy and vars(training.accuracy),
        **{name: value for name, value in sometimes.items() if value},
        **model.fitted.describe(model.schema.causes),
        **(cox_fields(model, cox) if isinstance(cox := model.fitted.learner, Cox) else {}),
    }


def outcome_roles(model: Model) -> dict[str, Any]:
    """The outcome's options that were set."""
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
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return None if value is None else str(value)


def _records(summary: dict[str, Any]) -> Iterator[tuple[str, str, str, Any]]:
    for section, content in summary.items():
        if section == "out_of_bag" and content:
            yield from ((section, name, "", content[name]) for name in ("rows", "harrell_c"))
            for result in content["horizons"]:
                at = f"at {_text(result['time'])}"
                yield from ((section, k, at, v) for k, v in result.items() if k != "time")
        elif section == "equation":
            parts = {key: own for key, own in content.items() if key != "terms"}
            yield from _records({"terms": content["terms"]})
            yield from ((section, name, "", value) for name, value in parts.items())
        elif section in ("features", "left_out", "terms"):
            for item in content:
                yield from ((section, item["name"], k, v) for k, v in item.items() if k != "name")
        elif section.endswith("hazard_ratios"):
            for item in content:
                name = f"{item['name']}: {item['comparison']}"
                yield from ((section, name, k, v) for k, v in list(item.items())[2:])
        elif isinstance(content, dict):
            yield from ((section, name, "", value) for name, value in content.items())
        elif content is not None:
            yield "model", section, "", content


def show_summary(model: Model, brief: bool = False) -> None:
    """The summary on the terminal. A `brief` one leaves out how the model was fitted."""
    training, features = model.training, model.encoding.features
    say(_headline(model), "bold")
    say(f"Outcome: {as_options(outcome_roles(model))}")
    if training.effective_size:
        say(f"The weights give an effective sample size of {training.effective_size:,.1f}.")
    for line in recalibration_lines(model):
        say(line)
    _show_accuracy(model)
    if training.leans_on:
        say(_shares_line(model), "bold")
    heads = ["Feature", "Type", "Range", "Missing"]
    show(heads, map(_feature_row, features[:MOST_LISTED]), text_columns=(0, 1, 2))
    say_rest(len(features), "features")
    left_out = [item for item in training.left_out.items() if item[1] != NOT_SELECTED]
    for name, why in left_out[:MOST_LISTED]:
        say(f"Left out {cell(name)}: {why}")
    say_rest(len(left_out), "left out")
    if sizes := training.selection:
        say(f"Selected {len(features):,} of {int(next(iter(sizes))):,} features.")
        show(["Features", "Harrell's C"], [(n, cell(c, 3)) for n, c in sizes.items()], ())
    if isinstance(cox := model.fitted.learner, Cox):
        show_cox(model, cox, brief)
    for remark in training.remarks:
        say(remark)
    if brief:
        say("'survforest inspect' also shows the settings and what tuning chose.", "dim")
        return
    say(f"Settings: {as_options(training.settings)}")
    if training.tuned is not None:
        say(f"Tuning chose: {as_options(_tuned(model)) or 'the defaults'}")
    if calibration := model.fitted.describe(model.schema.causes).get("recalibration"):
        shift, stretch = calibration["shift"], calibration["stretch"]
        say(
            f"Calibrated out of bag: each log hazard is multiplied by {1 + stretch:.2f} "
            f"(1 + stretch), and {shift:.2f} is added (shift)."
        )


def log_summary(model: Model) -> None:
    """The gist on standard error, for whoever reads the log of a run whose summary is piped."""
    log.info(_headline(model))
    log.info(_accuracy_line(model))
    if model.training.leans_on:
        log.info(_shares_line(model))
    if model.training.left_out:
        log.info(f"Left out {listing(model.training.left_out)}.")


def _headline(model: Model) -> str:
    training = model.training
    counts = [counted(training.rows, "row"), counted(training.events, "event")]
    if training.subjects != training.rows:
        counts.insert(1, counted(training.subjects, "subject"))
    if training.competing_events:
        counts.append(counted(training.competing_events, "competing event"))
    counts.append(f"follow-up to {time_text(model.grid.follow_up, model.roles.time_unit)}")
    return f"{model.asked.method}: {', '.join(counts)}"


def _accuracy_line(model: Model) -> str:
    if not (accuracy := model.training.accuracy):
        return f"Out-of-bag accuracy is unavailable: {_why_no_accuracy(model)}."
    part = f" on {accuracy.rows:,} rows" if accuracy.rows < model.training.rows else ""
    part += ", before recalibration" if model.recalibration else ""
    how = "Cross-validated, selection included" if model.training.selection else "Out of bag"
    return f"{how}{part}: Harrell's C {cell(accuracy.harrell_c, 3)} (0.5 is chance)"


def _shares_line(model: Model) -> str:
    shares = (f"{cell(name)} {share:.0%}" for name, share in model.training.leans_on.items())
    return f"Leans most on: {', '.join(shares)}"


def _show_accuracy(model: Model) -> None:
    accuracy, unit = model.training.accuracy, model.roles.time_unit
    say(_accuracy_line(model), "bold")
    if not accuracy:
        return
    heads = [time_text(at["time"] or 0, unit) for at in accuracy.horizons]
    names = [name for name in accuracy.horizons[0] if name in METRICS]
    rows = ([METRICS[k].label, *(number_text(at[k]) for at in accuracy.horizons)] for k in names)
    show(["Horizon", *heads], rows)


def recalibration_fields(model: Model) -> dict[str, Any]:
    """What `recalibrate` did to the model, if anything."""
    if not (record := model.recalibration):
        return {}
    update = model.fitted.adjustments[-1]
    assert update.slope
    fields: dict[str, Any] = {"rows": record.rows, "events": record.events}
    new = np.diff(update.shift, prepend=np.inf).any(0)  # a monotone model's periods share shifts
    fields["period_starts"] = model.grid.edges[update.knots[:-1][new]].tolist()
    prefixes = field_prefixes(model.schema.causes)
    for prefix, stretch, shift in zip(prefixes, update.slope.stretch, update.shift, strict=False):
        fields[f"{prefix}slope"] = round(1 + float(stretch), 6)
        fields[f"{prefix}baseline_ratios"] = np.exp(shift[new]).round(6).tolist()
    return fields


def recalibration_lines(model: Model) -> Iterator[str]:
    """The same in sentences."""
    if not (fields := recalibration_fields(model)):
        return
    yield f"Recalibrated to {fields['rows']:,} rows with {fields['events']:,} events."
    times = (
        time_text(float(f"{t:.3g}"), model.roles.time_unit, True) for t in fields["period_starts"]
    )
    spans = [f" after {time}" for time in times]
    spans[0] = " at first" if len(spans) > 1 else ""
    for prefix in field_prefixes(model.schema.causes)[: model.grid.causes]:
        whose = prefix.replace("_", " ")
        ratios = zip(fields[f"{prefix}baseline_ratios"], spans, strict=True)
        factors = ", ".join(f"{ratio:.2f}{span}" for ratio, span in ratios)
        yield f"Baseline: a typical row's {whose}hazard is multiplied by {factors}."
        slope = fields[f"{prefix}slope"]
        yield f"Slope: differences in log {whose}hazard between rows are multiplied by {slope:.2f}."


def _feature_row(feature: Feature) -> tuple[str, ...]:
    span = f"{len(feature.levels):,} levels" if feature.levels else ""
    if feature.name == DATE:
        span = " to ".join(dates.iso((end - 1970) * YEAR) for end in (feature.low, feature.high))
    elif feature.kind == "number":
        span = f"{feature.low:.6g} to {feature.high:.6g}"
    return cell(feature.name), feature.kind, span, f"{feature.missing:,}"


def as_options(values: Mapping[str, Any]) -> str:
    """As they would be typed. --tune goes without saying."""
    words = []
    for name, value in values.items():
        if not isinstance(value, bool):
            text = ",".join(value) if isinstance(value, tuple | list) else str(value)
            words.append(f"{flag(name)}={cell(text)}")
        elif (name, value) != ("tune", True):
            words.append(flag(name if value else f"no_{name}"))
    return " ".join(words)
