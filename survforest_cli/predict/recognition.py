"""Read a table with an outcome for a model, and tell its training subjects from new ones.

A model keeps a fingerprint of its training rows. A table that matches it is judged out of bag, a
table that shares no rows is judged as it is, and a mixture of the two is refused.
"""

import dataclasses
import logging
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import InputError
from survforest_cli.features.cohort import Cohort, Inputs
from survforest_cli.features.fingerprints import subjects_digest
from survforest_cli.features.values import Surprises, read_values
from survforest_cli.io import cells, dates
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.moments import feature_table, usual_rows
from survforest_cli.predict.monitoring import check_time_scale, report_surprises
from survforest_cli.survival.history import Rows
from survforest_cli.survival.landmarks import id_number
from survforest_cli.survival.reading import NoOneYet, Tables
from survforest_cli.survival.time_grid import null_residuals

MOST_SEEN = 0.1  # the share of training rows beyond which a table is not new data
QUIET = logging.Logger("quiet", logging.CRITICAL)  # for a table whose notes were given already


class View(NamedTuple):
    """Some rows of a study, with the values of a model's features."""

    rows: Rows
    cohort: Cohort
    surprises: Surprises


class TestSet(NamedTuple):
    """Rows on which a model can be judged fairly: new ones, or its training subjects out of bag."""

    rows: Rows
    cohort: Cohort
    inputs: Inputs

    @property
    def sample(self) -> str:
        """Its name in a report."""
        return "out-of-bag" if self.inputs.subject.size else "test"


class Bags:
    """A model's training rows, found again, which tell the trees that each subject was in."""

    def __init__(self, model: Model, training: View, key: str | None) -> None:
        self.model, self.cohort, self.key = model, training.cohort, key
        self.residuals = null_residuals(model.grid, model.grid.place(self.cohort.outcome))
        numbers = self.cohort.by_content[1].tolist()
        self.numbers = dict(zip(self._names(training.rows.table), numbers, strict=True))

    def inputs(self, table: Table, values: Array, codes: Array) -> Inputs:
        """Any rows of the same table, out of bag. One with no training row goes by its ID."""
        names, numbers = self._names(table), self.numbers
        subject = np.array([numbers[n] if n in numbers else id_number(str(n)) for n in names], "u4")
        rows = Inputs(codes, subject)
        self.cohort.hold_out_level_scores(self.model.encoding, self.residuals, values, rows)
        return self.model.inputs(values, codes, subject)

    def _names(self, table: Table) -> list[str] | list[int]:
        return cells.levels(table, self.key).by_row() if self.key else table.positions.tolist()


def view_of(model: Model, rows: Rows, workers: Workers) -> View:
    """Read the model's features from these rows."""
    table = feature_table(model, rows)
    values, surprises = read_values(table, model.encoding.features, workers.jobs)
    cohort = Cohort(values, rows.outcome)
    if model.training.copies_grouped:
        cohort = cohort.with_copies_grouped()
    return View(rows, cohort, surprises)


def read_test_set(
    model: Model,
    data: Tables,
    workers: Workers,
    new_data: bool = False,
    landmark: str | None = None,
    given: str | None = None,
    rows: Rows | None = None,
) -> TestSet:
    """The rows at a `landmark`, at their `given` times, or else the usual ones.

    In a comparison, another model has already chosen the `rows` from the same data.
    """
    history = model.schema.read(data)
    asked = rows or history.at_moment(landmark, given)
    day = history.landmark_day(landmark) if landmark else None
    # What follows the model's last day is new to it, even in subjects that it knows.
    later = day is not None and model.roles.as_of and dates.iso(day) >= model.roles.as_of
    # Rows that are made just as in training need not be read twice.
    as_trained = not (asked or history.spans or history.roles != model.roles)
    bags = None if later or as_trained else find_bags(model, data, workers, new_data)
    view = view_of(model, asked or usual_rows(model, history), workers)
    if as_trained:
        bags = _bags_of(model, data, view, workers, new_data)
    values, codes = view.cohort.values, view.cohort.codes(model.encoding, workers)
    if bags:
        return TestSet(view.rows, view.cohort, bags.inputs(view.rows.table, values, codes))
    report_surprises(model, view.rows.table, view.surprises)
    if not asked:
        check_time_scale(model.grid, view.cohort.outcome, data.table.header.source)
    return TestSet(view.rows, view.cohort, model.inputs(values, codes))


def find_bags(model: Model, data: Tables, workers: Workers, new_data: bool) -> Bags | None:
    """None for new data. A mixture is refused, unless `new_data` says that all rows are new.

    The table is judged as it stood on the model's last day, so a later export is still known.
    """
    view = as_in_training(model, data, model.roles.as_of, workers)
    return _bags_of(model, data, view, workers, new_data) if view else None


def _bags_of(
    model: Model, data: Tables, view: View, workers: Workers, new_data: bool
) -> Bags | None:
    fingerprint, cohort, source = model.fingerprint, view.cohort, data.table.header.source
    if not fingerprint.matches(cohort.hashes):
        codes = cohort.codes(model.encoding, workers)
        seen = fingerprint.share_seen(codes, model.encoding.bins.source, cohort.outcome)
        # If few rows of a long table were learned from, they still hold most of its events.
        read = model.training.rows / (model.training.table_rows or model.training.rows)
        if seen > MOST_SEEN * read and not new_data:
            raise InputError(
                f"About {seen:.0%} of the rows of {source} seem to have been used to train the "
                "model, so its accuracy there would be inflated.\nGive new rows only, or the whole "
                "training data unchanged (with --by for a subgroup). If they are new, add "
                "--new-data."
            )
        return None
    if reason := model.training.why_none_held_out:
        raise InputError(
            f"{source} is the training data, and {reason}.\nUse new data, or evaluate with --folds."
        )
    if subjects_digest(cohort.hashes, cohort.by_content[1]) != fingerprint.subjects:
        raise InputError(
            f"{source} is the training data, but its subjects are not as in training, "
            "so its out-of-bag rows cannot be found.\nGive it the same --id column."
        )
    return Bags(model, view, data.table.header.lookup(data.roles.id or model.roles.id or ""))


def as_in_training(model: Model, data: Tables, day: str | None, workers: Workers) -> View | None:
    """The rows that the model would have learned from this table, as it stood on a day."""
    roles = dataclasses.replace(
        data.roles, as_of=day or data.roles.as_of, censor_at=None, observed_from=None
    )
    try:
        history = model.schema.read(data._replace(roles=roles), QUIET)
    except NoOneYet:
        return None
    spans = history.spans
    if spans and not model.landmarking and len(spans.outcome) == model.training.rows:
        return view_of(model, spans, workers)  # a model of format 1 learned from these as they are
    return view_of(model, usual_rows(model, history), workers)
