"""Find the rows that belong to one subject, when the user has named no ID."""

import dataclasses

import numpy as np

from survforest_cli.errors import InputError, listing, log, quoted
from survforest_cli.features.cohort import Cohort
from survforest_cli.features.fingerprints import hash_numbers
from survforest_cli.features.identifiers import IDENTIFIERS, NAMED_ID
from survforest_cli.features.kinds import Selection
from survforest_cli.features.leaks.time import is_monotone
from survforest_cli.io import cells
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import CENSORED, Array
from survforest_cli.survival.lifetimes import (
    EVIDENCE_FOR_LAYOUT,
    ROUNDING,
    Neighbours,
    evidence_of_spans,
    repeats_its_time,
)
from survforest_cli.survival.outcome import Outcome

MOST_KEYS = 100  # columns that are tried as the subject key, text first
FEWEST_SUBJECTS = 12
FIRST_ROWS = 16  # enough to show that most measurements are not whole numbers
EVIDENCE_FOR_KEY = 25.0  # a column that is picked out of many needs more than one named in --id
TRIAL_ROWS = 2000  # on which a key is tried first, since most columns fail at once
MOST_PAIRS = 500  # of rows with one event time, that are compared column by column


def find_key(table: Table, found: Selection, outcome: Outcome) -> str | None:
    """The column that names the subjects, where some have several rows."""
    labels = [
        name
        for name, why in found.left_out.items()
        if why in IDENTIFIERS and cells.is_plain(table.column(name).type)
    ]
    keys = {name: _as_numbers(table, name) for name in labels[:MOST_KEYS]}
    for name, key in (keys | _many_valued(found)).items():
        # A copy of the time also has one value for each outcome.
        if is_subject_key(key, outcome) and not is_monotone(key, outcome.time):
            return name
    for name, key in keys.items():
        if found.left_out[name] == NAMED_ID and np.unique(key).size < key.size:
            log.warning(
                f"Column {quoted(name)} repeats. If its rows belong together, name it in --id, "
                "or out-of-bag accuracy will be too high."
            )
    return None


def _many_valued(found: Selection) -> dict[str, Array]:
    """The values of the features that could be keys: large categories, and then whole numbers."""
    whole = (found.values[:, :FIRST_ROWS] % 1 > 0).sum(1) == 0
    many = [
        (feature, values)
        for feature, values, is_whole in zip(found.features, found.values, whole, strict=True)
        if is_whole
        and feature.high - feature.low >= FEWEST_SUBJECTS
        and feature.name not in found.asked
    ]
    many.sort(key=lambda pair: pair[0].kind != "category")
    return {feature.name: values for feature, values in many[:MOST_KEYS]}


def _as_numbers(table: Table, name: str) -> Array:
    """A label's own values if they are numbers, or else a code for each."""
    column = table.column(name)
    if cells.is_numeric(column.type):
        return cells.parse_numbers(table, name).numbers
    return cells.levels(table, name).code.astype(float)


def has_copies(cohort: Cohort) -> bool:
    """Whether whole rows repeat, as after a bad join or upsampling, and not just by chance."""
    ascending = np.sort(cohort.hashes)
    repeats = bool((ascending[1:] == ascending[:-1]).any())
    return repeats and is_subject_key(hash_numbers(cohort.values), cohort.outcome)


def refuse_repeats(found: Selection, outcome: Outcome, source: str) -> None:
    """Refuse subjects with several rows that no one column names, such as by site and number."""
    failed = np.flatnonzero(outcome.status != CENSORED)
    failed = failed[np.argsort(outcome.time[failed], kind="stable")]
    tied = np.flatnonzero(np.diff(outcome.time[failed]) == 0)
    tied = tied[:: 1 + tied.size // MOST_PAIRS]
    if tied.size < FEWEST_SUBJECTS:
        return
    one, other = (np.nan_to_num(found.values[:, failed[tied + step]]) for step in (0, 1))
    differ = (one != other).any(0)  # whole copies are harmless once they are grouped
    if differ.sum() < FEWEST_SUBJECTS:
        return
    one, other = one[:, differ], other[:, differ]
    unrelated = np.roll(other, differ.sum() // 2, 1)
    alike, by_chance = (one == other).mean(1), (one == unrelated).mean(1)
    shared = np.flatnonzero(alike - by_chance > (1 - by_chance) / 2)
    if shared.size and is_subject_key(hash_numbers(found.values[shared]), outcome):
        raise InputError(
            f"{source}: rows that agree in {listing(found.features[at].name for at in shared)} "
            "also share their outcome, so they seem to repeat one subject.\n"
            "Add a column that names each subject, and give it in --id. If every row is a subject "
            "of its own, list the features in --features."
        )


def is_subject_key(key: Array, outcome: Outcome) -> bool:
    """Whether the rows that share a value of `key` are one lifetime, beyond any coincidence."""
    if not _may_be_key(key[:TRIAL_ROWS], outcome.take(slice(TRIAL_ROWS))):
        return False
    subject = np.unique(key, return_inverse=True, equal_nan=False)[1]
    outcome = dataclasses.replace(outcome, subject=subject)
    pairs = Neighbours.of(outcome.subject, outcome.time, outcome.status)
    if pairs.later.size == 0 or not _may_be_key(key, outcome):
        return False
    if not repeats_its_time(outcome, pairs):
        ends = outcome.time[pairs.earlier] * (1 - ROUNDING)
        apart = outcome.entry is None or bool((outcome.entry[pairs.later] >= ends).all())
        return apart and evidence_of_spans(outcome, pairs) > EVIDENCE_FOR_KEY
    _, which, ties = np.unique(outcome.time, return_inverse=True, return_counts=True)
    one_each = pairs.later[np.unique(outcome.subject[pairs.later], return_index=True)[1]]
    evidence = -np.log(ties[which[one_each]] / len(outcome))
    failed = np.bincount(outcome.subject, outcome.status)[outcome.subject[one_each]] > 0
    # A date of enrolment fixes the time of censoring, so some of the evidence must be events.
    return bool(evidence[failed].sum() > EVIDENCE_FOR_LAYOUT and evidence.sum() > EVIDENCE_FOR_KEY)


def _may_be_key(key: Array, outcome: Outcome) -> bool:
    """Rows with one key share their outcome, or else no event comes before the last."""
    earlier, later = Neighbours.of(key, outcome.time, outcome.status)
    same_time = outcome.time[earlier] == outcome.time[later]
    differs = ~same_time
    if outcome.status[earlier].any():  # unless the event is marked on one row alone
        differs |= outcome.status[earlier] != outcome.status[later]
    shares_outcome = differs.sum() <= later.size / 50  # one pair in 50 may be a typing mistake
    return bool(shares_outcome or not (same_time.any() or outcome.status[earlier].any()))
