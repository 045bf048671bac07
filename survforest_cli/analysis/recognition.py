"""Read a table for a model, and tell its training data from new data."""

import dataclasses
from typing import NamedTuple

import numpy as np

from survforest_cli.data.cohort import Cohort, arrange, encode_all
from survforest_cli.data.features import Surprises, describe_surprises, read_values
from survforest_cli.data.options import OutcomeRoles
from survforest_cli.data.outcome import Outcome
from survforest_cli.data.outcome_reading import locate, read_outcome
from survforest_cli.data.residuals import null_residuals
from survforest_cli.data.table import Header, Table
from survforest_cli.errors import InputError, log, quoted
from survforest_cli.kernels.types import EVENT
from survforest_cli.model.fitting import why_none_held_out
from survforest_cli.model.model import Model
from survforest_cli.model.prediction import Inputs, prepare
from survforest_cli.parallel import Workers

MOST_SEEN = 0.1  # the share of training rows beyond which a table is not new data
MOST_TIME_RATIO = 5.0  # between typical event times; the nearest units, days and weeks, differ by 7
NOTABLE_SHARE = 0.1  # of a column, out of range; new data of the same kind has far fewer


class Encounter(NamedTuple):
    table: Table  # the rows that count
    cohort: Cohort
    inputs: Inputs  # with subjects if this is the training data

    @property
    def sample(self) -> str:
        return "out-of-bag" if self.inputs.subject.size else "test"


def roles_for(model: Model, header: Header, given: OutcomeRoles) -> OutcomeRoles:
    """The model's roles, unless given anew. New data need not have its IDs or weights."""
    stated = {name: value for name, value in vars(given).items() if value}
    if given.event_value:
        stated = {"competing": (), "censor_value": ()} | stated
    for role in ("id", "weights"):
        name = getattr(model.roles, role)
        if name and role not in stated and header.lookup(name) is None:
            log.info(f"{header.source} has no column {quoted(name)}, so no --{role} is used.")
            stated[role] = None
    if given.entry or given.visit_time:
        stated = {"entry": None, "visit_time": None} | stated
    return locate(header, dataclasses.replace(model.roles, **stated))


def read_cohort(
    model: Model, table: Table, given: OutcomeRoles, workers: Workers
) -> tuple[Table, Cohort]:
    """The rows that count, and their features and outcome. Says what the model has not seen."""
    roles = roles_for(model, table.header, given)
    table, outcome, _ = read_outcome(table.with_na(model.na), roles)
    values, surprises = read_values(table, model.encoding.features, workers.jobs)
    cohort = Cohort(values, outcome)
    if not model.training.fingerprint.matches(cohort.hashes):
        report_surprises(model, table, surprises)
        _check_time_scale(model, outcome, table.header.source)
    return table, cohort.with_copies_grouped() if model.training.copies_grouped else cohort


def report_surprises(model: Model, table: Table, surprises: Surprises) -> None:
    """A warning if the table may not be what the model was made for, and otherwise a note."""
    if findings := describe_surprises(surprises):
        missing = {f.name: f.missing / model.training.rows for f in model.encoding.features}
        notable = any(
            kind == "unseen_levels"
            or count >= 5 + len(table) * (NOTABLE_SHARE + missing[name] * (kind == "filled_values"))
            for (kind, name), count in surprises.items()
        )
        (log.warning if notable else log.info)(f"{table.header.source}: {'; '.join(findings)}.")


def _check_time_scale(model: Model, outcome: Outcome, source: str) -> None:
    timeline, events = model.timeline, outcome.time[outcome.status == EVENT]
    usual = float(timeline.times[timeline.steps_reaching([0.5])[0] - 1])
    if events.size and usual and (own := float(np.median(events))):
        ratios = np.array([own / usual, outcome.time.max() / timeline.follow_up])
        if (ratios > MOST_TIME_RATIO).all() or (ratios < 1 / MOST_TIME_RATIO).all():
            log.warning(
                f"The median event time is {own:g} in {source}, and was {usual:g} in training. "
                "If the time scales differ, as days and years do, convert the times first."
            )


def encounter(
    model: Model, table: Table, given: OutcomeRoles, workers: Workers, new_data: bool = False
) -> Encounter:
    """Training rows are only ever predicted out of bag. `new_data` overrules a mere likeness."""
    table, cohort = read_cohort(model, table, given, workers)
    fingerprint, source = model.training.fingerprint, table.header.source
    codes = encode_all(model.encoding, cohort.values, workers)
    if not fingerprint.matches(cohort.hashes):
        seen = fingerprint.share_seen(codes, model.encoding.steps.source, cohort.outcome)
        if seen > MOST_SEEN and not new_data:
            raise InputError(
                f"About {seen:.0%} of the rows of {source} seem to have been used to train the "
                "model, so its accuracy there would be inflated.\nGive new rows only, or the whole "
                "training data unchanged (with --by for a subgroup). If they are new, add "
                "--new-data."
            )
        return Encounter(table, cohort, Inputs(prepare(model, cohort.values, codes)))
    if reason := why_none_held_out(model.settings):
        raise InputError(
            f"{source} is the training data, and {reason}.\nUse new data, or evaluate with --folds."
        )
    placed = model.timeline.place(cohort.outcome)
    residuals = null_residuals(model.timeline, placed, cohort.outcome.weight)
    arranged = arrange(cohort, codes, model.encoding, residuals)
    if arranged.fingerprint.subjects != fingerprint.subjects:
        raise InputError(
            f"{source} is the training data, but its subjects are not as in training, "
            "so its out-of-bag rows cannot be found.\nGive it the same --id column."
        )
    return Encounter(
        table, cohort, Inputs(prepare(model, cohort.values, arranged.codes), arranged.subject)
    )
