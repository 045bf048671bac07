"""Find the rows that belong to one subject, when the user has named no ID."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from survforest_cli.errors import log, quoted
from survforest_cli.features.cohort import Cohort
from survforest_cli.features.fingerprints import hash_numbers
from survforest_cli.features.kinds import EXCLUDED, FEW_VALUES, IDENTIFIERS, NAMED_ID, FoundFeatures
from survforest_cli.features.leaks import SLIPS, Finding, rank_correlation
from survforest_cli.io import cells
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import CENSORED, Array
from survforest_cli.survival.lifetimes import (
    ROUNDING,
    Neighbours,
    evidence_of_spans,
    repeats_its_time,
)
from survforest_cli.survival.outcome import Outcome

MOST_KEYS = 100  # labels, and features, that are tried as the key
TRIAL_ROWS = 2000  # on which a key is tried first, since most columns fail at once
MOST_PAIRS = 500  # of rows with one event time, that are compared column by column
# -log of the chance of a coincidence. It is high since the column is picked out of many. Some must
# come from events, since a date of enrolment rightly fixes the time of censoring.
EVIDENCE, EVIDENCE_IN_EVENTS = 25.0, 7.0
REPEATS = "the rows with one value share their outcome"


def find_key(table: Table, found: FoundFeatures, outcome: Outcome) -> str | None:
    """The column whose rows are the periods or spans of one lifetime. Using it discards nothing."""
    return next((name for name, key in _keys(table, found) if _joins_spans(key, outcome)), None)


def find_repeats(
    table: Table, found: FoundFeatures, outcome: Outcome, leaks: dict[str, Finding]
) -> dict[str, Finding]:
    """The columns whose rows repeat one outcome. To count each once would discard the rest."""
    for name, key in _keys(table, found):
        why, known = found.left_out.get(name), ~np.isnan(key)
        repeats = _repeats_outcome(key, outcome)
        if repeats and (name in leaks or why == EXCLUDED):  # as would any copy of the time
            repeats = abs(rank_correlation(key[known], outcome.time[known])) < 0.9
        if repeats and why != EXCLUDED:
            return {name: Finding(REPEATS)}
        if repeats or (why == NAMED_ID and np.unique(key).size < key.size):
            log.warning(
                f"Column {quoted(name)} repeats. If its rows belong together, name it in --id, "
                "or out-of-bag accuracy will be too high."
            )
    settled = {*leaks, *found.trusted}
    honest = [at for at, feature in enumerate(found.features) if feature.name not in settled]
    evidence = "rows that agree in these share their outcome, so they seem to repeat one subject. "
    evidence += "If so, add a column that names each subject, and give it in --id"
    shared = _shared_by_repeats(found.values, honest, outcome)
    return {found.features[at].name: Finding(evidence) for at in shared}


def has_copies(cohort: Cohort) -> bool:
    """Whether whole rows repeat, as after a bad join or upsampling, and not just by chance."""
    ascending = np.sort(cohort.hashes)
    repeats = bool((ascending[1:] == ascending[:-1]).any())
    return repeats and _repeats_outcome(hash_numbers(cohort.values), cohort.outcome)


def _keys(table: Table, found: FoundFeatures) -> Iterator[tuple[str, Array]]:
    """The columns that could name subjects: labels, large categories, and then whole numbers."""
    labels = (name for name, why in found.left_out.items() if why in IDENTIFIERS)
    for name in [name for name in labels if name not in table.header.repeated][:MOST_KEYS]:
        if cells.is_numeric(kind := table.column(name).type):
            yield name, cells.parse_numbers(table, name).numbers
        elif cells.is_plain(kind):
            yield name, cells.levels(table, name).code.astype(float)
    whole = np.flatnonzero(~(found.values[:, :16] % 1 > 0).any(1))  # a few rows show a fraction
    many = [(found.features[at], found.values[at]) for at in whole]
    many = [(f, x) for f, x in many if f.high - f.low >= FEW_VALUES and f.name not in found.asked]
    many.sort(key=lambda pair: pair[0].kind != "category")
    yield from ((feature.name, values) for feature, values in many[:MOST_KEYS])


def _joins_spans(key: Array, outcome: Outcome) -> bool:
    """Whether a key's rows follow one another, with an event only ever on the last."""
    for rows in (slice(TRIAL_ROWS), slice(None)):
        own = outcome.take(rows)
        earlier, later = pairs = Neighbours.of(key[rows], own.time, own.status)
        if own.status[earlier].any() or (own.time[earlier] == own.time[later]).any():
            return False
    apart = own.entry is None or (own.entry[later] >= own.time[earlier] * (1 - ROUNDING)).all()
    return bool(apart) and evidence_of_spans(_with_subjects(outcome, key), pairs) > EVIDENCE


def _repeats_outcome(key: Array, outcome: Outcome) -> bool:
    """Whether the rows with one key share their outcome, beyond any coincidence."""
    for rows in (slice(TRIAL_ROWS), slice(None)):
        own = outcome.take(rows)
        earlier, later = pairs = Neighbours.of(key[rows], own.time, own.status)
        differs = own.time[earlier] != own.time[later]
        if own.status[earlier].any():  # unless the event is marked on one row alone
            differs |= own.status[earlier] != own.status[later]
        if differs.sum() > SLIPS * later.size:
            return False
    if later.size == 0 or not repeats_its_time(outcome, pairs):
        return False
    subject = _with_subjects(outcome, key).subject
    _, which, ties = np.unique(outcome.time, return_inverse=True, return_counts=True)
    one_each = later[np.unique(subject[later], return_index=True)[1]]
    evidence = -np.log(ties[which[one_each]] / len(outcome))
    failed = np.bincount(subject, outcome.status)[subject[one_each]] > 0
    return bool(evidence[failed].sum() > EVIDENCE_IN_EVENTS and evidence.sum() > EVIDENCE)


def _with_subjects(outcome: Outcome, key: Array) -> Outcome:
    subject = np.unique(key, return_inverse=True, equal_nan=False)[1]
    return dataclasses.replace(outcome, subject=subject)


def _shared_by_repeats(values: Array, columns: list[int], outcome: Outcome) -> list[int]:
    """Those of these columns that only together name a repeated subject, as site and number do."""
    failed = np.flatnonzero(outcome.status != CENSORED)
    failed = failed[np.argsort(outcome.time[failed], kind="stable")]
    tied = np.flatnonzero(np.diff(outcome.time[failed]) == 0)
    tied = tied[:: 1 + tied.size // MOST_PAIRS]
    one, other = (np.nan_to_num(values[:, failed[tied + step]][columns]) for step in (0, 1))
    differ = (one != other).any(0)  # whole copies are harmless once they are grouped
    if differ.sum() < FEW_VALUES:
        return []
    one, other = one[:, differ], other[:, differ]
    unrelated = np.roll(other, differ.sum() // 2, 1)
    alike, by_chance = (one == other).mean(1), (one == unrelated).mean(1)
    shared = [columns[at] for at in np.flatnonzero(alike - by_chance > (1 - by_chance) / 2)]
    return shared if shared and _repeats_outcome(hash_numbers(values[shared]), outcome) else []
