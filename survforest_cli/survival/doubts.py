"""Stop and ask where dates have a second reading that would change the outcome.

Each question ends with the option for either answer, and a model remembers the one that is given.
"""

import re
import shlex
from collections.abc import Collection, Iterator

import numpy as np

from survforest_cli.errors import InputError, listing, quoted
from survforest_cli.io import cells, dates
from survforest_cli.io.table import Table
from survforest_cli.kernels.types import CENSORED, Array
from survforest_cli.survival.calendar import as_of_day, read_dates
from survforest_cli.survival.history import History
from survforest_cli.survival.options import OutcomeRoles

MOST_COLUMNS = 200  # that are looked at; an export that needs these questions is not a wide one
FIRST_ROWS = 500  # on which a column is tried first, since most fail at once
FEWEST = 5  # rows that make a pattern
ENOUGH = 20  # rows that make a share worth judging
NEARLY_ALL = 0.95  # of the rows, which allows for typing slips
MOST_STATES = 12  # values in a column that says how a row ended
STATE_NAME = re.compile(
    r"(?i)^((vital|final|exit|end)[_. ]?)?(event|status|outcome)$|cens|cnsr"
    r"|^(is|has)?[_. ]?(died|dead|death|deceased|churn(ed)?|failed|failure|alive|active)$"
)
CONTACT_NAME = re.compile(r"(?i)contact|follow|alive|cens|cnsr|last[_. ]?(fu|known|visit)")
MANY = 0.2  # the share of rows that, if misread, would move the first quartile of the times
# So many ends never go missing by chance. Their estimate is rough, and a hazard may drift over the
# years, so they must also be a good share of the ends that are there.
FEWEST_ABSENT, ABSENT_SHARE = 20, 0.4
STRAY_ENDS = 0.005  # the share of ends that may lie before a window, as typing slips do
LONG_SILENCE = 3  # times the longest later one, since ends may be recorded only once a year


def other_columns(table: Table, roles: OutcomeRoles, answered: Collection[str]) -> list[str]:
    """The columns with no role, of which the user has said nothing."""
    taken = {name.casefold() for name in (*roles.columns, *answered)}
    names = (name for name in table.header.names if name not in table.header.repeated)
    return [name for name in names if name.casefold() not in taken][:MOST_COLUMNS]


def ask_about_dates(rows: History, unit_given: bool, answered: Collection[str]) -> None:
    """Raise every question about a table with --start and --end at once."""
    names = other_columns(rows.table, rows.roles, answered)
    questions = [
        *_states(rows, names),
        *_last_contacts(rows, names),
        *_late_window(rows),
        *([] if unit_given else _short_durations(rows)),
    ]
    if questions:
        raise InputError(f"{rows.table.header.source}: " + "\n".join(questions))


def _states(rows: History, names: list[str]) -> Iterator[str]:
    """With no --event every end is one, yet a column may say that only some are."""
    ended = rows.outcome.status != CENSORED
    if rows.roles.event or rows.roles.no_censoring or not ended.any():
        return
    going, time = ~ended, rows.outcome.time
    if rows.calendar and not going.any():  # the open rows may have been given the export's date
        last_day = rows.calendar.days(time)
        going = last_day == last_day.max()
    first = rows.table.take(slice(FIRST_ROWS))
    for name in names:
        if not cells.is_plain(first.column(name).type):
            continue
        if len(cells.levels(first, name).names) > MOST_STATES:
            continue
        found = cells.levels(rows.table, name)
        at_end = np.bincount(found.code[ended], minlength=len(found.names))
        named = STATE_NAME.search(name)
        if np.count_nonzero(at_end) > 1 and (named or _marks_open_rows(found.code, going, time)):
            values, option = listing(np.array(found.names)[at_end > 0]), shlex.quote(name)
            yield (
                f"every end would count as the event, but {quoted(name)} has {values} there.\n"
                f"If it says which ends are the event, add --event {option}. If they all are, add "
                f"--no-censoring. In fit, --exclude {option} or --trust {option} says so too."
            )
            return


def _marks_open_rows(code: Array, going: Array, time: Array) -> bool:
    """Whether the rows that go on share a value that most others lack, and the others differ."""
    if going.sum() < ENOUGH or going.all():
        return False
    state = np.bincount(code[going]).argmax()
    # A plan that is new, and whose members have had no time to leave, is no state.
    others = code[~going & (time <= time[going].max())]
    return bool(
        (code[going] == state).mean() > NEARLY_ALL
        and others.size >= ENOUGH
        and others.size - np.bincount(others).max() >= FEWEST
        and (others == state).mean() < 0.5
    )


def _last_contacts(rows: History, names: list[str]) -> Iterator[str]:
    """--as-of says that an open row was event-free until then, yet a column may say otherwise."""
    roles = rows.roles
    if roles.as_of and not roles.last_seen and (name := last_contact(rows.table, roles, names)):
        option = shlex.quote(name)
        yield (
            f"rows with no end would count as event-free until {roles.as_of}, but {quoted(name)} "
            f"seems to say when they were last seen.\nIf so, add --last-seen {option}. "
            f"If every event until then is known, drop it with --exclude {option}."
        )


def last_contact(table: Table, roles: OutcomeRoles, names: list[str]) -> str | None:
    """A column of past dates that open rows have, and that the others lack or have as their end."""
    end, today = read_dates(table, roles.end or "", roles), dates.today() + 1
    going = ~(end < today)
    first = table.take(np.flatnonzero(going)[:FIRST_ROWS])
    for name in names if going.any() else ():
        try:
            if not dates.is_dated(first, name, roles.date_format):
                continue
            start, seen = (read_dates(table, own or "", roles) for own in (roles.start, name))
        except InputError:  # a column that has no role need not be readable
            continue
        as_ends = (np.isnan(seen) | (seen == end))[~going]
        if (
            ((start <= seen) & (seen < today))[going].mean() > NEARLY_ALL
            and (as_ends.sum() > NEARLY_ALL * as_ends.size or CONTACT_NAME.search(name))
            # Contacts that were nearly all at --as-of, or later, would change little.
            and (seen < as_of_day(roles))[going].mean() > MANY
        ):
            return name
    return None


def _late_window(rows: History) -> Iterator[str]:
    """An export may hold everyone who is still there, but only those who left lately.

    That is a fact about the export, so all its ends are evidence, even those after --as-of.
    """
    roles, calendar = rows.roles, rows.calendar
    if not calendar or roles.observed_from or rows.spans:
        return
    end = np.floor(read_dates(rows.table, roles.end or "", roles))
    exported = end.max(where=end <= dates.today(), initial=calendar.origin.max())
    ended = end < exported  # the open rows may have been given the export's date
    if ended.sum() < FEWEST_ABSENT:
        return
    ends = np.sort(end[ended])
    gaps, first = np.diff(ends), int(STRAY_ENDS * ends.size)
    longest = gaps[first : ends.size - 1 - first].max(initial=1)
    while first and gaps[first - 1] <= longest:
        first -= 1
    day, earliest = ends[first], np.floor(calendar.origin.min())
    if day - earliest < LONG_SILENCE * longest:
        return
    time = calendar.times(np.where(ended, end, exported))
    absent = _expected_before(calendar.times(day - 1), rows.outcome.start, time, ended)
    if absent >= max(FEWEST_ABSENT, ABSENT_SHARE * ends.size, 10 * first):
        month = np.datetime64(int(day), "D").astype("M8[M]").astype("M8[D]").astype(int)
        opening = dates.iso(month if day - month <= longest else day)
        yield (
            f"rows start from {dates.iso(earliest)}, but {'almost ' * bool(first)}none ends before "
            f"{dates.iso(day)}, when about {absent:,.0f} would have.\nIf those who ended earlier "
            f"are not in the table, add --observed-from {opening}. "
            f"If there were none, add --observed-from {dates.iso(earliest)}."
        )


def _expected_before(moment: Array, entry: Array, time: Array, ended: Array) -> float:
    """The ends that rows would have had before their moments, at the hazard seen after them."""
    moment = np.clip(moment, entry, time)
    after = time > moment
    times = np.sort(time[after & ended])
    entered, left = (np.searchsorted(np.sort(own[after]), times) for own in (moment, time))
    hazard = np.r_[0, np.cumsum(1 / (entered - left))]  # Nelson-Aalen, with late entry
    until, since = (hazard[np.searchsorted(times, own, "right")] for own in (moment, entry))
    return float((until - since).sum())


def _short_durations(rows: History) -> Iterator[str]:
    """Times of day are dropped by default, which is wrong where much happens within a day."""
    outcome, roles = rows.outcome, rows.roles
    ended = outcome.status != CENSORED
    short = np.flatnonzero(ended & (outcome.time <= 1))
    if short.size <= MANY * ended.sum():
        return
    start, end = (
        dates.read_days(rows.table.take(short), name or "", roles.date_format, exact=True)
        for name in (roles.start, roles.end)
    )
    share = ((start < end) & (end - start < 1)).sum() / ended.sum()
    if share > MANY and (start % 1).any():
        yield (
            f"{share:.0%} of the ends come within a day of their start.\nTo keep the time of day, "
            "add --time-unit hours or --time-unit minutes. To drop it, add --time-unit days."
        )
