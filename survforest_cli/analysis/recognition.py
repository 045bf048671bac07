"""Read a table for a model, and tell its training data from new data."""

import dataclasses
from typing import NamedTuple

from survforest_cli.data.cohort import Cohort, arrange, encode_all
from survforest_cli.data.features import read_values
from survforest_cli.data.options import OutcomeRoles
from survforest_cli.data.outcome import locate, read_outcome
from survforest_cli.data.residuals import null_residuals
from survforest_cli.data.table import Header, Table
from survforest_cli.data.timeline import place
from survforest_cli.errors import InputError, log, quoted
from survforest_cli.model.fitting import why_none_held_out
from survforest_cli.model.model import Model
from survforest_cli.model.prediction import Inputs, prepare
from survforest_cli.parallel import Workers

MOST_SEEN = 0.1  # the share of training rows beyond which a table is not new data


class Encounter(NamedTuple):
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
    return locate(header, dataclasses.replace(model.roles, **stated))


def read_cohort(model: Model, table: Table, roles: OutcomeRoles, workers: Workers) -> Cohort:
    values, surprises = read_values(table, model.encoding.features, workers.jobs)
    if unseen := sum(n for (kind, _), n in surprises.items() if kind == "unseen_levels"):
        log.warning(f"{table.header.source} has {unseen:,} values of levels unseen in training.")
    return Cohort(values, read_outcome(table, roles)[0])


def encounter(model: Model, table: Table, given: OutcomeRoles, workers: Workers) -> Encounter:
    """Training rows are only ever predicted out of bag."""
    roles = roles_for(model, table.header, given)
    cohort, source = read_cohort(model, table, roles, workers), table.header.source
    fingerprint = model.training.fingerprint
    codes = encode_all(model.encoding, cohort.values, workers)
    if not fingerprint.matches(cohort.hashes):
        if (seen := fingerprint.share_seen(codes, cohort.outcome)) > MOST_SEEN:
            raise InputError(
                f"About {seen:.0%} of the rows of {source} were used to train the model, so "
                "its accuracy there would be inflated.\nGive new rows only, or the whole "
                "training data unchanged (with --by for a subgroup)."
            )
        return Encounter(cohort, Inputs(prepare(model, cohort.values, codes)))
    if reason := why_none_held_out(model.settings):
        raise InputError(
            f"{source} is the training data, and {reason}.\nUse new data, or evaluate with --folds."
        )
    placed = place(cohort.outcome, model.timeline.times, model.timeline.binned)
    residuals = null_residuals(model.timeline, placed, cohort.outcome.weight)
    arranged = arrange(cohort, codes, model.encoding, residuals)
    if arranged.fingerprint.subjects != fingerprint.subjects:
        raise InputError(
            f"{source} is the training data, but its subjects are not as in training, "
            "so its out-of-bag rows cannot be found.\nGive it the same --id column."
        )
    return Encounter(
        cohort, Inputs(prepare(model, cohort.values, arranged.codes), arranged.subject)
    )
