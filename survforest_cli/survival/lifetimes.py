"""Make one lifetime of each subject's rows, however the table lays them out.

Several rows of one subject may repeat one outcome, be its periods or start-stop spans, be its
visits, or be separate lifetimes that belong together, such as two eyes. The values tell which.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from survforest_cli.errors import InputError, counted, listing, quoted
from survforest_cli.io import cells
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import CENSORED, EVENT, Array
from survforest_cli.survival.calendar import as_of_day
from survforest_cli.survival.doubts import other_columns
from survforest_cli.survival.history import History, Rows
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.visits import NO_OWNER, ONE_CLOCK, Ids, Visits, read_visits

NEARLY_ALL, MOST = 0.9, 0.75  # shares of rows that make a pattern, in spite of some exceptions
ROUNDING = 1e-6  # relative; single-precision times differ by a tenth of this
FEWEST_RECURRING = 5  # subjects with a span after an event; fewer are likelier to be mistakes
EVIDENCE_FOR_LAYOUT = 7.0  # -log of the chance that a pattern is a coincidence: 1 in 1,000


class Neighbours(NamedTuple):
    """Each pair of one subject's rows that are next to each other in time."""

    earlier: Array
    later: Array

    @classmethod
    def of(cls, subject: Array, time: Array, status: Array) -> "Neighbours":
        """Pair the rows up, as two arrays of row indices."""
        order = np.lexsort((status, time, subject))
        same = subject[order[:-1]] == subject[order[1:]]
        return cls(order[:-1][same], order[1:][same])


def as_lifetimes(rows: History, ask: bool) -> History:
    """From a history with the table's own rows, one in which no time at risk is counted twice.

    With `ask`, rows that would be discarded are a question.
    """
    spans = False
    if rows.outcome.subjects < len(rows.outcome):
        pairs = Neighbours.of(rows.outcome.subject, rows.outcome.time, rows.outcome.status)
        if repeats_its_time(rows.outcome, pairs):
            return as_lifetimes(_first_rows(rows, ask), ask)
        if rows.outcome.entry is None:
            rows = dataclasses.replace(rows, outcome=_from_periods(rows, pairs))
        if spans := rows.outcome.entry is not None:
            rows = dataclasses.replace(rows, outcome=_from_spans(rows, pairs, ask))
    rows = _with_time_at_risk(rows)
    if rows.outcome.subjects < len(rows.outcome) and (spans or _are_spells(rows)):
        rows = dataclasses.replace(rows, earlier=recurrences(rows))
    return _joined(rows) if spans else rows


def _are_spells(rows: History) -> bool:
    """Whether a subject's dated lifetimes come one after another, and not side by side."""
    if not rows.calendar:
        return False
    start, end = rows.calendar.origin, rows.calendar.days(rows.outcome.time)
    pairs = Neighbours.of(rows.outcome.subject, start, end)
    return bool((end[pairs.earlier] <= start[pairs.later] + ROUNDING).mean() >= NEARLY_ALL)


def recurrences(rows: History) -> Visits | None:
    """The events of these rows, as visits of their subjects; None if none goes on after one."""
    outcome, calendar = rows.outcome, rows.calendar
    end = calendar.days(outcome.time) if calendar else outcome.time
    ids = cells.levels(rows.table, rows.table.header.find(rows.roles.id or "", "--id"))
    earlier = Neighbours.of(ids.code, end, outcome.status == CENSORED).earlier
    if not (outcome.status[earlier] == EVENT).any():
        return None
    events = np.flatnonzero((outcome.status == EVENT) & np.isfinite(end))
    table, owner = rows.table.take(events), ids.code[events]
    return Visits(table, owner, end[events], Ids(ids.names), dated=bool(calendar))


def _with_time_at_risk(rows: History) -> History:
    """Refuse rows that end on or before their entry, or with --drop-incomplete leave them out."""
    entry, time = rows.outcome.entry, rows.outcome.time
    if entry is None or not (empty := entry >= time).any():
        return rows
    if not rows.roles.drop_incomplete or empty.all():
        at = empty.argmax()
        cause = f"entry ({entry[at]:g}) is not before time ({time[at]:g})"
        remedy = "A row covers (entry, time]. Correct it, or add --drop-incomplete."
        raise rows.table.error(at, rows.roles.entry or "", cause, remedy)
    count, source = counted(int(empty.sum()), "row"), rows.table.header.source
    rows.log.warning(f"Left out {count} of {source} with entry at or after the time.")
    return rows.take(np.flatnonzero(~empty))


def _joined(spans: History) -> History:
    """One lifetime for each unbroken run of a subject's spans. After an event another begins."""
    outcome = spans.outcome
    order = np.lexsort((outcome.time, outcome.subject))
    begins = np.r_[True, np.diff(outcome.subject[order]) != 0]
    begins |= outcome.start[order] > np.roll(outcome.time[order], 1)
    begins |= np.roll(outcome.status[order], 1) != CENSORED
    run = np.empty_like(order)
    run[order] = np.cumsum(begins) - 1
    runs = spans.take(order[begins])
    last = outcome.take(order[np.roll(begins, -1)])
    return dataclasses.replace(
        runs,
        outcome=last.entering(runs.outcome.start),
        visits=Visits(spans.table, run, outcome.start),
        owner=np.arange(len(last)),
        spans=Rows(spans.table, outcome),
    )


def repeats_its_time(outcome: Outcome, pairs: Neighbours) -> bool:
    """Whether each subject's rows repeat one outcome time.

    Separate lifetimes, such as two eyes, are censored together. So pairs with an event must agree
    too.
    """
    same = outcome.time[pairs.earlier] == outcome.time[pairs.later]
    failed = outcome.status[pairs.earlier] + outcome.status[pairs.later] != CENSORED
    return bool(same.mean() >= NEARLY_ALL and (not failed.any() or same[failed].mean() >= MOST))


def _first_rows(rows: History, ask: bool) -> History:
    """Keep the first row in the file of each subject and time, with any event on the others."""
    table, outcome, roles = rows.table, rows.outcome, rows.roles
    # A complex number holds the pair, so that np.unique compares both.
    pairs = outcome.subject + 1j * outcome.time
    _, first, lifetime = np.unique(pairs, return_index=True, return_inverse=True)
    count = counted(len(outcome) - first.size, "row")
    repeats = f"{count} of {table.header.source} only repeat a subject's outcome"
    if ask and not roles.first_row and (changing := _changing(rows, first[lifetime])):
        raise InputError(
            f"{repeats}, but differ in {listing(changing)}.\nIf they are measurements over time, "
            "name the column of their times in --visit-time. To use only each subject's first row "
            "in the file, add --first-row."
        )
    rows.log.warning(f"{repeats}. Each subject counts once, by its first row.")
    status = np.zeros(len(outcome), np.uint8)
    np.maximum.at(status, lifetime, outcome.status)
    outcome = dataclasses.replace(outcome, status=status[lifetime])
    return dataclasses.replace(rows, outcome=outcome).take(np.sort(first))


def _changing(rows: History, first: Array) -> list[str]:
    """The columns in which some row differs from its `first`. Whole copies lose nothing."""
    table = rows.table
    names = other_columns(table, rows.roles, ())
    flat = [name for name in names if not pa.types.is_nested(table.column(name).type)]
    codes = {name: cells.levels(table, name).code for name in flat}
    return [name for name, code in codes.items() if (code != code[first]).any()]


def _from_periods(rows: History, pairs: Neighbours) -> Outcome:
    """Give entry times to rows that are periods 1, 2, 3 and so on of their subject."""
    table, outcome, roles = rows.table, rows.outcome, rows.roles
    entry = np.zeros(len(outcome))
    width = outcome.time.min()
    entry[pairs.later] = outcome.time[pairs.earlier]
    # Months may be written as rounded years, and a few rows may be absent.
    if width > 0 and (abs(outcome.time - entry - width) < width / 4).mean() >= NEARLY_ALL:
        rows.log.info(f"Each row is one period of its {quoted(roles.id)}, from the row before it.")
        status = outcome.status.copy()
        if np.array_equal(status[pairs.earlier], status[pairs.later]):
            status[pairs.earlier] = CENSORED  # the final status was copied to every period
        return dataclasses.replace(outcome, entry=entry, status=status)
    if evidence_of_spans(outcome, pairs) > EVIDENCE_FOR_LAYOUT:
        raise InputError(
            f"{table.header.source}: an event is only ever on the last row of a "
            f"{quoted(roles.id)}, so its rows are parts of one lifetime.\n"
            "Name the column of the times at which they start in --entry. Without one, each time "
            "must be the end of a period, so number periods from 1."
        )
    return outcome


def evidence_of_spans(outcome: Outcome, pairs: Neighbours) -> float:
    """How strongly events that are only ever on a subject's last row suggest spans.

    Among k separate lifetimes, a lone event would be the last to end about once in k.
    """
    if outcome.status[pairs.earlier].any():
        return 0.0
    rows_of = np.bincount(outcome.subject)
    return float(np.log(rows_of[outcome.subject[outcome.status != CENSORED]]).sum())


def _from_spans(rows: History, pairs: Neighbours, ask: bool) -> Outcome:
    """Join spans that miss each other by rounding, or by counting both their ends (0-30, 31-60)."""
    table, outcome, roles = rows.table, rows.outcome, rows.roles
    day = rows.calendar.grain if rows.calendar else 1
    entry = outcome.start.copy()
    previous_end = outcome.time[pairs.earlier]
    gap = entry[pairs.later] - previous_end
    # Starts and ends may have been rounded to different places. A whole day is never rounding.
    rounding = min(np.median(outcome.time - entry) / 100, day / 2)
    joined = abs(gap) <= ROUNDING * previous_end + rounding
    if (next_day := np.isclose(gap, day)).mean() >= NEARLY_ALL:
        rows.log.info(
            "Each span starts one after the last one ends, so they are taken to be unbroken."
        )
        joined |= next_day
        entry[np.setdiff1d(np.flatnonzero(entry >= day), pairs.later[joined])] -= day
    entry[pairs.later[joined]] = previous_end[joined]
    before, after = outcome.status[pairs.earlier], outcome.status[pairs.later]
    # A final status that was copied to every span never changes, and a slip is in few subjects.
    again = np.unique(outcome.subject[pairs.earlier[before == EVENT]]).size
    copied = (before == after).all() and (before == CENSORED).any()
    recurs = again > 0 and not copied and (again >= FEWEST_RECURRING or not ask)
    if recurs:
        rows.log.info(f"{counted(again, 'subject')} go on after an event, so it can recur.")
    for wrong, cause in (
        ((gap < 0) & ~joined, "overlaps its span in"),
        (before > (EVENT if recurs else CENSORED), "comes after its event in"),
    ):
        if wrong.any():
            at = wrong.argmax()
            cause = f"this span of the subject {cause} row {table.rows[pairs.earlier[at]]}"
            remedy = "A subject's spans must follow one another. Mark an event only on the span "
            remedy += "that it ends, and delete any later rows of one that cannot recur."
            raise table.error(pairs.later[at], roles.entry or roles.time or "", cause, remedy)
    if gaps := np.unique(outcome.subject[pairs.later[~joined]]).size:
        rows.log.warning(
            f"{counted(gaps, 'subject')} with gaps between spans, the first at row "
            f"{table.rows[pairs.later[~joined][0]]}. A gap is not time at risk, and metrics at a "
            "horizon censor the subject there. If follow-up was unbroken, close the gaps."
        )
    return dataclasses.replace(outcome, entry=entry)


def from_visits(rows: History) -> History:
    """Each row is a visit, with its subject's outcome. A subject enters at its first visit.

    Had it failed before then, it would not be in the table.
    """
    table, outcome = rows.table, rows.outcome
    if rows.roles.entry:
        raise InputError("A row is either a visit (--visit-time) or a span (--entry).")
    visits = read_visits(rows.table, rows.roles)
    time = rows.calendar.times(visits.time) if rows.calendar and visits.dated else visits.time
    pairs = Neighbours.of(outcome.subject, time, outcome.status)
    name = visits.clock or ""
    if (wrong := outcome.time[pairs.earlier] != outcome.time[pairs.later]).any():
        cause = f"this subject has another outcome in row {table.rows[pairs.earlier[wrong][0]]}"
        remedy = "Give a subject one row for each visit, and its one outcome on all of them."
        raise table.error(pairs.later[wrong][0], name, cause, remedy)
    final = np.zeros(len(outcome), np.uint8)
    np.maximum.at(final, outcome.subject, outcome.status)
    first = np.setdiff1d(np.flatnonzero(time < outcome.time), pairs.later)
    if first.size == 0:
        raise table.error(0, name, "no visit is before its outcome", ONE_CLOCK)
    if late := outcome.subjects - first.size:
        rows.log.info(
            f"Left out {counted(late, 'subject')} with no visit before the end of follow-up."
        )
    outcome = dataclasses.replace(outcome, status=final[outcome.subject])
    rows = dataclasses.replace(rows, outcome=outcome, visits=visits, owner=visits.owner).take(first)
    outcome = rows.outcome.entering(time[first].clip(0))
    visits = visits.until(rows.owner, outcome.time, rows.calendar)
    return dataclasses.replace(rows, outcome=outcome, visits=visits)


def with_visits(lifetimes: History, table: Table) -> History:
    """Join a second table of visits. Every subject is at risk from its start, visited or not."""
    roles, source = lifetimes.roles, lifetimes.table.header.source
    visits = read_visits(table, roles, lifetimes.table.header.names)
    if lifetimes.visits:
        raise InputError(f"With --visits, {source} must have one row for each subject.")
    assert visits.ids
    owner = visits.ids.owners(lifetimes.table, roles.id or "")
    if (owner == NO_OWNER).all():
        cause = f"no ID here is in {source}"
        raise table.error(0, roles.id or "", cause, "Spell the IDs alike in both tables.")
    # Those who start after --as-of have been counted already.
    visits.report_unmatched(source, lifetimes.log, as_of_day(roles) if visits.dated else np.inf)
    calendar, end = lifetimes.calendar, lifetimes.outcome.time
    visits = visits.until(owner, end, calendar)
    # Visits before the start are honest, unless they are further back than anyone is followed.
    earliest = visits.on_clock(np.full(end.size, -end.max()), calendar).min()
    if not ((visits.owner != NO_OWNER) & (visits.time >= earliest)).any():
        cause = "every visit is outside its subject's follow-up"
        raise table.error(0, visits.clock or "", cause, ONE_CLOCK)
    return dataclasses.replace(lifetimes, visits=visits, owner=owner)
