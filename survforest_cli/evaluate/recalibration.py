"""Recalibrate a model to a new population, and measure the change: the `recalibrate` command."""

import dataclasses
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import log
from survforest_cli.evaluate.options import EvaluateOptions, RecalibrateOptions
from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.evaluate.report import Report, measure
from survforest_cli.features.cohort import Cohort
from survforest_cli.features.drift import Normal, count_features, count_risks
from survforest_cli.features.fingerprints import hash_numbers
from survforest_cli.io import dates
from survforest_cli.kernels.types import EVENT, Array
from survforest_cli.methods.updating import LEAST_SLOPE, Updated, fit_update
from survforest_cli.model.model import Model, Recalibration
from survforest_cli.parallel import Workers
from survforest_cli.predict.forecast import DECIMALS, score_and_risks
from survforest_cli.predict.outputs import Outputs, horizons_for
from survforest_cli.predict.recognition import MOST_SEEN, as_in_training, read_test_set
from survforest_cli.survival.history import is_day
from survforest_cli.survival.reading import Tables

NORMAL_ROWS = 2000  # that stand for the new population when drift is measured
METRICS = (
    *("auc", "brier", "observed_risk", "predicted_risk"),
    *("observed_expected", "calibration_slope", "ici"),
)


class Change(NamedTuple):
    """The new model, and how it and the old one do on the rows that it was fitted to."""

    model: Model
    before: Report
    after: Report


def recalibrate_model(
    model: Model, data: Tables, options: RecalibrateOptions, workers: Workers
) -> Change:
    """Fit the baseline and slope to these rows. The horizons are only for the reports."""
    horizons, original = horizons_for(model.grid, options.at).times, without_recalibration(model)
    if model.recalibration:
        log.info("The model's earlier recalibration is replaced.")
    test_set = read_test_set(original, data, workers, options.new_data)
    cohort, outcome = test_set.cohort, test_set.cohort.outcome
    update = fit_update(original.fitted, model.grid, test_set.inputs, outcome, workers)
    if update.slope[0] <= LEAST_SLOPE:
        log.warning("The model does not rank these rows, so all now get nearly the same risk.")
    as_of, events = model.roles.as_of, int((outcome.status == EVENT).sum())
    if data.roles.as_of:
        as_of = _day(data.roles.as_of, "--as-of", model, data)
    known, codes = (
        _as_of(model, data, as_of, workers) or cohort,
        cohort.codes(model.encoding, workers),
    )
    fingerprint = known.fingerprint(model.encoding, known.codes(model.encoding, workers))
    record = Recalibration(len(outcome), events, as_of, fingerprint)
    new = dataclasses.replace(original, fitted=update, recalibration=record)
    new = dataclasses.replace(new, normal=_normal(model, new, cohort.values, codes, workers))

    def report(judged: Model) -> Report:
        results = score_and_risks(judged, test_set.inputs, horizons, workers)
        known = ~np.isnan(results[:, 0])
        predicted = Predictions(horizons, results[known], results[known, 1:], horizons[:0], None)
        return measure(outcome.take(known), predicted, workers, METRICS)

    return Change(new, report(model), report(new))


def without_recalibration(model: Model) -> Model:
    """The model as `fit` made it."""
    if not isinstance(model.fitted, Updated):
        return model
    return dataclasses.replace(model, fitted=model.fitted.inner, recalibration=None)


def _normal(old: Model, new: Model, values: Array, codes: Array, workers: Workers) -> Normal | None:
    """Drift is measured from the new population too, and on the new scale of risk."""
    if not old.normal:
        return None
    few = np.argsort(hash_numbers(values))[:: 1 + len(codes) // NORMAL_ROWS]
    inputs = new.inputs(values[:, few], codes[few])
    before, after = (
        np.sort(Outputs(model, "score", (), workers, with_level=True).predict(inputs).level)
        for model in (old, new)
    )
    edges = np.interp(old.normal.edges, np.r_[0, before, 1], np.r_[0, after, 1]).round(DECIMALS)
    features = count_features(new.encoding, values[:, few], codes[few])
    return Normal(
        np.concatenate([old.normal.features, [features]]).astype(np.uint16),
        np.vstack([old.normal.risk, count_risks(edges, after)]).astype(np.uint16),
        edges,
    )


def was_recalibrated_to(
    model: Model, data: Tables, options: EvaluateOptions, workers: Workers
) -> bool:
    """Whether this is the data of `recalibrate`, or has enough of its rows to flatter the model."""
    if not (record := model.recalibration):
        return False
    day = options.landmark if options.landmark and is_day(options.landmark, dated=True) else None
    if record.as_of and day and _day(day, "--landmark", model, data) >= record.as_of:
        return False  # what happened after its last day is new to it
    if not (cohort := _as_of(model, data, record.as_of, workers)):
        return False
    known = record.fingerprint
    if known.matches(cohort.hashes):
        return True
    codes = cohort.codes(model.encoding, workers)
    seen = known.share_seen(codes, model.encoding.bins.source, cohort.outcome)
    return seen > MOST_SEEN and not options.new_data


def _as_of(model: Model, data: Tables, day: str | None, workers: Workers) -> Cohort | None:
    """The table as it stood on a day, so that a later export of it is still known."""
    then = dataclasses.replace(model, roles=dataclasses.replace(model.roles, as_of=day))
    view = as_in_training(then, data, workers)
    return view.cohort if view else None


def _day(text: str, option: str, model: Model, data: Tables) -> str:
    form = data.roles.date_format
    return dates.iso(
        dates.parse_day(text, dates.parse_format(form) if form else model.roles.date_format, option)
    )
