"""Read a table with an outcome for a model, and tell its training data from new data."""

import dataclasses
from typing import NamedTuple

from survforest_cli.errors import InputError, log, quoted
from survforest_cli.features.cohort import Cohort, Inputs
from survforest_cli.features.fingerprints import subjects_digest
from survforest_cli.features.values import read_values
from survforest_cli.io.table import Header, Table
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.monitoring import check_time_scale, report_surprises
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.reading import locate, read_outcome
from survforest_cli.survival.residuals import null_residuals

MOST_SEEN = 0.1  # the share of training rows beyond which a table is not new data


class TestSet(NamedTuple):
    """Rows on which a model can be judged fairly: new ones, or its training rows out of bag."""

    table: Table  # the rows that count
    cohort: Cohort
    inputs: Inputs

    @property
    def sample(self) -> str:
        """Its name in a report."""
        return "out-of-bag" if self.inputs.subject.size else "test"


def read_cohort(
    model: Model, table: Table, given: OutcomeRoles, workers: Workers
) -> tuple[Table, Cohort]:
    """The rows that count, and their features and outcome. Says what the model has not seen."""
    table, outcome, _ = read_outcome(table.with_na(model.na), _roles(model, table.header, given))
    values, surprises = read_values(table, model.encoding.features, workers.jobs)
    cohort = Cohort(values, outcome)
    if not model.fingerprint.matches(cohort.hashes):
        report_surprises(model, table, surprises)
        check_time_scale(model.grid, outcome, table.header.source)
    return table, cohort.with_copies_grouped() if model.training.copies_grouped else cohort


def _roles(model: Model, header: Header, given: OutcomeRoles) -> OutcomeRoles:
    """The model's roles, unless given anew. New data need not have its IDs or weights."""
    stated = {name: value for name, value in vars(given).items() if value}
    if given.event_value:
        stated = {"competing": (), "censor_value": ()} | stated
    if given.entry or given.visit_time:
        stated = {"entry": None, "visit_time": None} | stated
    for role in ("id", "weights"):
        name = getattr(model.roles, role)
        if name and role not in stated and header.lookup(name) is None:
            log.info(f"{header.source} has no column {quoted(name)}, so no --{role} is used.")
            stated[role] = None
    return locate(header, dataclasses.replace(model.roles, **stated))


def read_test_set(
    model: Model, table: Table, given: OutcomeRoles, workers: Workers, new_data: bool = False
) -> TestSet:
    """A mixture of new and training rows is refused, unless `new_data` says that all are new."""
    table, cohort = read_cohort(model, table, given, workers)
    fingerprint, source = model.fingerprint, table.header.source
    codes = cohort.codes(model.encoding, workers)
    if not fingerprint.matches(cohort.hashes):
        seen = fingerprint.share_seen(codes, model.encoding.bins.source, cohort.outcome)
        if seen > MOST_SEEN and not new_data:
            raise InputError(
                f"About {seen:.0%} of the rows of {source} seem to have been used to train the "
                "model, so its accuracy there would be inflated.\nGive new rows only, or the whole "
                "training data unchanged (with --by for a subgroup). If they are new, add "
                "--new-data."
            )
        return TestSet(table, cohort, model.inputs(cohort.values, codes))
    if reason := model.training.why_none_held_out:
        raise InputError(
            f"{source} is the training data, and {reason}.\nUse new data, or evaluate with --folds."
        )
    _, subject = cohort.by_content
    if subjects_digest(cohort.hashes, subject) != fingerprint.subjects:
        raise InputError(
            f"{source} is the training data, but its subjects are not as in training, "
            "so its out-of-bag rows cannot be found.\nGive it the same --id column."
        )
    residuals = null_residuals(model.grid, model.grid.place(cohort.outcome))
    cohort.hold_out_level_scores(model.encoding, codes, residuals)
    return TestSet(table, cohort, model.inputs(cohort.values, codes, subject))
