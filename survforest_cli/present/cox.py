"""What the summary says of a Cox model: its hazard ratios, and its whole equation."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from survforest_cli.errors import quoted
from survforest_cli.features.cohort import Inputs
from survforest_cli.features.encoding import SCORE
from survforest_cli.methods.cox_fitted import FOLDS, Cox
from survforest_cli.methods.cox_terms import contrasts, definitions, is_filled
from survforest_cli.methods.interface import field_prefixes
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.present.terminal import MOST_LISTED, cell, say, say_rest, show, time_text
from survforest_cli.survival.partial_likelihood import hazard_ratio

NORMAL_95 = 1.959964  # standard errors to either side
HAZARD = "hazard(t) = baseline(t) * exp(the sum of coefficient * (term - centre))"
RISK = "risk(t) = 1 - exp(-hazard(t))"
COMPETING_RISK = (
    "at each of the times, a cause's risk gains its share of the rise in all the hazards, "
    "times the fall in exp(-all the hazards)"
)
CURVE = "c(x, a, b, p, q) = [(x-b)³ - (x-p)³ (q-b)/(q-p) + (x-q)³ (p-b)/(q-p)] / (q-a)²"


def cox_fields(model: Model, cox: Cox) -> dict[str, Any]:
    """Its fields in the summary, beside the coefficients."""
    why, prefixes = _why_no_ratios(model, cox), field_prefixes(model.schema.causes)
    fields: dict[str, Any] = {
        f"{prefix}hazard_ratios": [] if why else list(_hazard_ratios(model, cox, cause))
        for cause, prefix in enumerate(prefixes[: model.grid.causes])
    }
    if why:
        fields["hazard_ratios_unavailable"] = why
    else:
        fields["hazard_ratio_rows"] = cox.complete.rows if cox.complete else model.training.rows
    return fields | {"equation": _equation(model, cox)}


def _why_no_ratios(model: Model, cox: Cox) -> str | None:
    """Coefficients that predict well can still be biased as effects."""
    encoding = model.encoding
    if cox.penalty.any():
        return "a penalty shrinks them, and leaves confounders partly unadjusted. Use --penalty 0"
    if model.training.selection:
        return "--select chose the features by these same rows. Name them in --features"
    if model.landmarking:
        return "at landmarks, a coefficient mixes a value's effect with that of its later changes"
    if scored := encoding.bins.source[encoding.kind == SCORE].tolist():
        name = quoted(encoding.features[scored[0]].name)
        return f"the levels of {name} are one score, which adjusts only partly. Merge them"
    if not cox.complete and any(map(is_filled, encoding.features)):
        return "filled values would bias them. Fit again, with more rows that lack no feature"
    return None


def _hazard_ratios(model: Model, cox: Cox, cause: int) -> Iterator[dict[str, Any]]:
    slope = cox.complete.slope[cause] if cox.complete else cox.slope[cause, FOLDS]
    errors = iter(cox.errors[cause] if cox.errors else ())
    for contrast in contrasts(model.encoding, cox.splines):
        error = next(errors, 0.0)  # format 2 had none under weights
        margins = NORMAL_95 * (error or 0) * np.array([0, -1, 1])
        ratio, *interval = hazard_ratio(slope[contrast.terms] @ contrast.change + margins).tolist()
        yield {
            "name": contrast.feature,
            "comparison": contrast.comparison,
            "reference": contrast.reference,
            "hazard_ratio": None if error is None else ratio,
            "hazard_ratio_ci": interval if error else None,
        }


def _equation(model: Model, cox: Cox) -> dict[str, Any]:
    """As the model predicts, and so with any recalibration folded in."""
    grid, terms, adjustments = (
        model.grid,
        definitions(model.encoding, cox.splines),
        model.fitted.adjustments,
    )
    stretch = (
        adjustments[-1].slope.stretch if adjustments and adjustments[-1].slope else np.zeros(1)
    )
    slopes = cox.slope[:, FOLDS] * (1 + stretch[:, None]) + 0.0
    at_centre = model.fitted.hazards(Inputs(cox.centre[None]), grid.every_step(), Workers(1))
    prefixes = field_prefixes(model.schema.causes)[: grid.causes]
    names = ["centre", *(f"{prefix}coefficient" for prefix in prefixes)]
    for term, numbers in zip(terms, np.vstack([cox.centre, slopes]).T.tolist(), strict=True):
        term.update(zip(names, numbers, strict=True))
    baselines = zip(prefixes, at_centre.cumulative[:, 0, 1:].tolist(), strict=True)
    return {
        "formula": f"{HAZARD}; {RISK if grid.causes == 1 else COMPETING_RISK}",
        "terms": terms,
        "times": grid.times.tolist(),
        **{f"{prefix}baseline": baseline for prefix, baseline in baselines},
        "smoothed_before": float(grid.edges[grid.smoother.window_end[0]]) if grid.smoother else 0,
    }


def show_cox(model: Model, cox: Cox, brief: bool) -> None:
    """The same on the terminal. A `brief` summary has no equation."""
    fields, causes = cox_fields(model, cox), model.schema.causes
    for prefix, cause in zip(field_prefixes(causes), causes, strict=True):
        if ratios := fields.get(f"{prefix}hazard_ratios"):
            heads = [f"Competing: {cause}" if prefix else "Event", "Comparison", "Hazard ratio"]
            show([*heads, "95% interval"], map(_ratio_row, ratios[:MOST_LISTED]), (0, 1))
            say_rest(len(ratios), "hazard ratios")
            if any(ratio["hazard_ratio"] is None for ratio in ratios):
                say("A dash: the ratio is 0 or infinite, or cannot be told from another feature's.")
    if why := fields.get("hazard_ratios_unavailable"):
        say(f"The coefficients are for predicting. There are no hazard ratios: {why}.")
    elif (rows := fields["hazard_ratio_rows"]) < model.training.rows:
        say(f"The ratios are from the {rows:,} rows that lack no feature. Predictions use all.")
    if not brief:
        _show_equation(model, fields["equation"])


def _ratio_row(ratio: dict[str, Any]) -> list[str]:
    # A ratio per unit may be very near 1, and then needs more digits.
    near = not ratio["reference"] and abs((ratio["hazard_ratio"] or 0) - 1) < 0.005
    value, *bounds = (
        cell(number, (5 if near else 3) if 1e-3 < (number or 0) < 1e6 else None)
        for number in (ratio["hazard_ratio"], *(ratio["hazard_ratio_ci"] or ()))
    )
    return [cell(ratio["name"]), cell(ratio["comparison"]), value, " to ".join(bounds)]


def _show_equation(model: Model, equation: dict[str, Any]) -> None:
    say(f"Equation: {equation['formula']}.", "bold")
    terms, times = equation["terms"], np.array(model.grid.default_horizons())
    keys = ["if_missing", "centre", *(key for key in terms[0] if key.endswith("coefficient"))]
    rows = ([_term_text(term), *(cell(term[key]) for key in keys)] for term in terms[:MOST_LISTED])
    show(["Term", *(key.replace("_", " ").capitalize() for key in keys)], rows)
    say_rest(len(terms), "terms")
    if any("knots" in term for term in terms):
        say(f"{CURVE}, where a negative cube counts as 0.")
    steps, unit = model.grid.steps_at(times), model.roles.time_unit
    baselines = [key for key in equation if key.endswith("baseline")]
    rows = ([cell(key), *map(cell, np.r_[0, equation[key]][steps].tolist())] for key in baselines)
    show(["Time", *(time_text(time, unit) for time in times)], rows)
    say("A condition counts as 1 or 0. --json has every time, and any level's score.", "dim")


def _term_text(term: dict[str, Any]) -> str:
    if "knots" in term:
        return f"c({', '.join(map(cell, [term['feature'], *term['knots']]))})"
    return cell(term["name"] + " is yes" * (term["kind"] == "flag"))
