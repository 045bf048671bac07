"""Recalibrate a model to a new population, and measure the change: the `recalibrate` command."""

import dataclasses
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import log
from survforest_cli.evaluate.options import RecalibrateOptions
from survforest_cli.evaluate.predictions import Predictions
from survforest_cli.evaluate.results import Results, as_columns, measure
from survforest_cli.features.cohort import Cohort
from survforest_cli.io import dates
from survforest_cli.kernels.types import EVENT, Array
from survforest_cli.methods.calibration import LEAST_SLOPE, fit_update
from survforest_cli.methods.fitted import Fitted
from survforest_cli.model.model import Model, Recalibration
from survforest_cli.model.uncertainty import measure_uncertainty
from survforest_cli.parallel import Workers
from survforest_cli.predict.normal import widen_normal
from survforest_cli.predict.outputs import horizons_for, score_and_risks
from survforest_cli.predict.recognition import MOST_SEEN, TestSet, as_in_training, read_test_set
from survforest_cli.survival.history import is_day
from survforest_cli.survival.reading import Tables

COMPARED = (  # the metrics that are shown before and after
    "auc",
    "brier",
    "observed_risk",
    "predicted_risk",
    "observed_expected",
    "calibration_slope",
    "ici",
)


class Change(NamedTuple):
    """The new model, and how it and the old one do on the rows that it was fitted to."""

    model: Model
    before: Results
    after: Results


def recalibrate_model(
    model: Model, data: Tables, options: RecalibrateOptions, workers: Workers
) -> Change:
    """Fit the baseline and slope to these rows. The horizons are only for the reports."""
    horizons = horizons_for(model.grid, options.at).times
    original = model.as_fitted()
    if model.recalibration:
        log.info("The model's earlier recalibration is replaced.")
    test_set = read_test_set(original, data, workers, options.new_data)
    cohort = test_set.cohort
    update = fit_update(original.fitted, test_set.inputs, cohort.outcome, workers)
    if update.slope and update.slope.stretch[0] <= LEAST_SLOPE - 1:
        log.warning("The model does not rank these rows, so all now get nearly the same risk.")
    new = dataclasses.replace(
        original,
        fitted=original.fitted.adjusted(update),
        replicates=tuple(_updated(own, model, cohort, workers) for own in original.replicates),
        recalibration=_record(model, data, test_set, workers),
    )
    error = measure_uncertainty(
        new.fitted, cohort, test_set.inputs, test_set.rows.calendar, workers
    )
    normal = model.normal and widen_normal(model.normal, model, new, cohort.values)
    new = dataclasses.replace(new, normal=normal, uncertainty=error)
    before, after = (_report(judged, test_set, horizons, workers) for judged in (model, new))
    return Change(new, before, after)


def _updated(replicate: Fitted, model: Model, cohort: Cohort, workers: Workers) -> Fitted:
    """A replicate is recalibrated for itself. It may never have seen a rare cause."""
    inputs = replicate.inputs(replicate.encoding.pick(model.encoding.features, cohort.values))
    status = cohort.outcome.status * replicate.grid.has_seen(cohort.outcome.status)
    outcome = dataclasses.replace(cohort.outcome, status=status)
    return replicate.adjusted(fit_update(replicate, inputs, outcome, workers))


def _record(model: Model, data: Tables, test_set: TestSet, workers: Workers) -> Recalibration:
    """What lets `was_recalibrated_to` know these rows again."""
    cohort, history, as_of = test_set.cohort, test_set.rows.history, model.roles.as_of
    if data.roles.as_of:
        as_of = _day(data.roles.as_of, "--as-of", model, data)
    known = _as_of(model, data, as_of, workers) or cohort
    fingerprint = known.fingerprint(model.encoding, known.codes(model.encoding, workers))
    events = cohort.outcome.events
    if history and model.landmarking:  # several landmarks end in one event
        failed = history.outcome.take(history.outcome.status == EVENT)
        events = len(np.unique(np.c_[failed.subject, failed.time], axis=0))
    return Recalibration(len(cohort), events, as_of, fingerprint)


def _report(model: Model, test_set: TestSet, horizons: Array, workers: Workers) -> Results:
    results = score_and_risks(model, test_set.inputs, horizons, workers)
    scored = ~np.isnan(results[:, 0])
    ranking = results[scored]
    predicted = Predictions(horizons, ranking, ranking[:, 1:])
    cohort = test_set.cohort.take(scored)
    columns = as_columns(model.encoding.features, cohort.values)
    return measure(cohort.outcome, columns, predicted, workers, COMPARED)


def was_recalibrated_to(
    model: Model, data: Tables, landmark: str | None, new_data: bool, workers: Workers
) -> bool:
    """Whether this is the data of `recalibrate`, or has enough of its rows to flatter the model."""
    if not (record := model.recalibration):
        return False
    day = landmark if landmark and is_day(landmark, dated=True) else None
    if record.as_of and day and _day(day, "--landmark", model, data) >= record.as_of:
        return False  # what happened after its last day is new to it
    if not (cohort := _as_of(model, data, record.as_of, workers)):
        return False
    known = record.fingerprint
    if known.matches(cohort.hashes):
        return True
    codes = cohort.codes(model.encoding, workers)
    seen = known.share_seen(codes, model.encoding.bins.source, cohort.outcome)
    return seen > MOST_SEEN and not new_data


def _as_of(model: Model, data: Tables, day: str | None, workers: Workers) -> Cohort | None:
    """The table as it stood on a day, so that a later export of it is still known."""
    view = as_in_training(model, data, day, workers)
    return view.cohort if view else None


def _day(text: str, option: str, model: Model, data: Tables) -> str:
    """An option's date as YYYY-MM-DD, read in the form of this table's dates."""
    given = data.roles.date_format
    form = dates.parse_format(given) if given else model.roles.date_format
    return dates.iso(dates.parse_day(text, form, option))
