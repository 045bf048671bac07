"""Choose the moment from which each row of new data is predicted. Its history does the rest."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import InputError, listing, log
from survforest_cli.features.values import feature_columns
from survforest_cli.io import cells, dates
from survforest_cli.io.table import Header, Piece, Table
from survforest_cli.kernels.types import CENSORED, EVENT, Array
from survforest_cli.model.model import Model
from survforest_cli.predict.options import MomentOptions, PredictOptions
from survforest_cli.survival.calendar import (
    Calendar,
    as_of_day,
    read_calendar,
    read_ends,
    read_times,
)
from survforest_cli.survival.history import History, Rows
from survforest_cli.survival.landmarks import EARLIER
from survforest_cli.survival.lifetimes import recurrences
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.reading import Tables
from survforest_cli.survival.visits import ONE_CLOCK, Visits, read_visits


class Now(NamedTuple):
    """The rows of a batch that can be predicted."""

    active: Array  # their indices; the others have ended, or have not begun
    table: Table  # with every feature of the model
    so_far: Array | None  # the time that each has survived, if horizons count from there


def feature_table(model: Model, rows: Rows) -> Table:
    """The rows' table, with any features that the model derives from their past."""
    return model.landmarking.describe(rows) if model.landmarking else rows.table


def usual_rows(model: Model, history: History) -> Rows:
    """The rows that the model would learn from: at its landmarks, if it has any."""
    if not model.landmarking:
        return history.at_entry()
    return model.landmarking.rows(history) if history.changes else history.at(history.outcome.start)


def usual_table(model: Model, data: Tables) -> Table:
    """The features of `usual_rows`. With no outcome in the table, of each subject at the start."""
    table, roles, plan = data.table.with_na(model.schema.na), model.roles, model.landmarking
    if plan and table.header.lookup(roles.time or roles.end or ""):
        return feature_table(model, usual_rows(model, model.schema.read(data)))
    if subject := table.header.lookup(roles.id or ""):
        first = np.unique(cells.levels(table, subject).code, return_index=True)[1]
        table = table.take(np.sort(first))
    history = Moments(model, table.header, MomentOptions(), data.visits).history(table)
    return feature_table(model, history.seen_at(np.full(len(table), plan.earliest if plan else 0)))


class Moments:
    """Where one table's rows are predicted from: their start, --given, or --as-of."""

    def __init__(
        self, model: Model, header: Header, options: MomentOptions, visits: Table | None
    ) -> None:
        self.model, self.header = model, header
        stability = isinstance(options, PredictOptions) and options.stability
        self.wanted = model.replicated_features if stability else model.encoding.features
        self.roles = roles = _roles(model, options)
        self.given: str | None = None  # the column of the times already survived
        if options.given:
            self.given = header.find(options.given, "--given")
        elif (model.landmarking or model.on_spans) and not roles.as_of:
            self.given = header.lookup(roles.entry or "")  # a span's values are known from there
        self.visits: Visits | None = None
        # A table that holds its own visits must be read whole, and then given to `settle_whole`.
        self.clock: str | None = None  # the column of their times
        if visits:
            self.visits = read_visits(visits.with_na(model.schema.na), roles, header.names)
            self._check(self.visits)
        elif model.landmarking:
            self.clock = header.lookup(roles.visit_time or "")
        # So must one that holds the earlier events of its subjects.
        self.recurs = any(feature.name == EARLIER for feature in model.encoding.features)
        self.recurs &= bool(
            header.lookup(roles.id or "") and header.lookup(roles.time or roles.end or "")
        )
        self.earlier: Visits | None = None
        self.features = self._feature_columns()
        self.columns = [*self.features, *self._time_columns()]

    @property
    def reads_whole(self) -> bool:
        """Whether a row's past is in other rows of the table."""
        return bool(self.clock or self.recurs)

    def _check(self, visits: Visits) -> None:
        """Notice visits that would vanish: unseen kinds, and dates that are stored as numbers."""
        plan = self.model.landmarking
        if plan and self.roles.visit_kind:
            known = {*plan.visit_shares, *(own.kind for own in plan.series)}
            if unseen := sorted({*visits.kinds} - known):
                log.warning(f"Ignored visits of kinds that are new: {listing(unseen)}.")
        if (
            plan
            and not visits.dated
            and visits.time.min() > max(2 * plan.reach, dates.LONGEST_TIME)
        ):
            cause = "every visit is far past the model's follow-up"
            raise visits.table.error(0, visits.clock or "", cause, ONE_CLOCK)

    def _feature_columns(self) -> list[str]:
        """The table's own. The visits and the landmarks give the other features."""
        header, plan, visits = self.header, self.model.landmarking, self.visits
        series = plan.series if plan else ()
        wanted = [feature for feature in self.wanted if not feature.origin]
        joined = [*visits.measured] if visits else []
        if visits or self.clock:
            joined += [own.name for own in series if own.kind]
        elif series and not any(own.column for own in series):
            raise InputError("The model counts each subject's past visits, so add --visits.")
        elif self.roles.visit_time:  # the likely reason for an absent feature
            header = dataclasses.replace(header, source=f"With no --visits, {header.source}")
        both = dataclasses.replace(header, names=(*header.names, *joined))
        return [name for name in feature_columns(both, wanted) if name not in joined]

    def _time_columns(self) -> list[str]:
        """Those that place a row in time, and tell whether it has ended."""
        roles = self.roles
        wanted = [roles.start, roles.id] if self.conditional or self.model.landmarking else []
        if roles.as_of or (self.visits and self.visits.dated):
            self.header.find(roles.start or "", "the model's --start")
        if roles.as_of:
            wanted += [roles.end, roles.event, roles.entry]
        found = (self.header.lookup(name or "") for name in (*wanted, self.given, self.clock))
        return [name for name in found if name]

    @property
    def origin(self) -> str | None:
        """The column or date from which horizons count; None if that is each row's start."""
        return self.given or self.roles.as_of or self.clock

    @property
    def conditional(self) -> bool:
        """Whether horizons count from a later time than the start."""
        return bool(self.origin)

    def settle(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        """The same pieces, once the file has shown whether its days or its months come first."""
        roles, lookup = self.roles, self.header.lookup
        if lookup(roles.start or "") and not self.conditional:
            log.info("Horizons count from each row's start. For the risk ahead, add --as-of.")
        dated = (roles.start, roles.end, roles.entry, self.given, self.clock) if roles.start else ()
        names = [name for role in dated if (name := lookup(role or "")) in self.columns and name]
        if names and not roles.date_format:
            order, held = dates.Order(), []
            for piece in pieces:
                held.append(table := piece().with_na(self.model.schema.na))
                for name in names:
                    order.see(table, name)
                if not order.in_doubt:
                    break
            self.roles = dataclasses.replace(roles, date_format=order.settled() or dates.NO_ORDER)
            again = [functools.partial(table.take, slice(None)) for table in held]
            return itertools.chain(again, pieces)
        return pieces

    def settle_whole(self, table: Table) -> Table:
        """As `settle`, and index the table's own visits. With --as-of, gives one row a subject."""
        self.settle(iter([lambda: table]))
        rows = table.with_na(self.model.schema.na)
        if self.recurs:
            self.earlier = recurrences(self._ended(rows))
        if not (self.clock and table.header.lookup(self.roles.id or "")):
            return table
        self.visits = read_visits(rows, self.roles)
        self._check(self.visits)
        if not self.roles.as_of:
            return table
        # The event may be marked on only one of a subject's rows, which must then stand for it.
        order = np.argsort(self._is_active(rows, read_calendar(rows, self.roles)), kind="stable")
        _, first = np.unique(self.visits.owner[order], return_index=True)
        return table.take(np.sort(order[first]))

    def _ended(self, table: Table) -> History:
        """The rows with their ends, as far as those are known. An open one's is infinite."""
        history, roles = self.history(table), self.roles
        if history.calendar:
            time = history.calendar.times(read_ends(table, roles, history.calendar))
        else:
            time = read_times(table, table.header.find(roles.time or "", "--time"), roles, None)
        time = np.nan_to_num(time, nan=np.inf, posinf=np.inf)
        ended = np.flatnonzero(time < np.inf)
        status = np.zeros(len(table), np.uint8)
        status[ended] = EVENT
        if roles.event:
            name = table.header.find(roles.event, "the model's --event")
            status[ended] = self.model.schema.events.read(table.take(ended), name)
        outcome = dataclasses.replace(history.outcome, time=time, status=status)
        return dataclasses.replace(history, outcome=outcome)

    def finish(self) -> None:
        """After the last batch: count the visits that no row has claimed."""
        if self.visits and self.visits.joined:
            self.visits.report_unmatched(self.header.source, log)

    def history(self, table: Table) -> History:
        """A batch of rows, as lifetimes whose ends are not known."""
        roles, visits = self.roles, self.visits
        table = table.with_na(self.model.schema.na)
        calendar = owner = None
        if table.header.lookup(roles.start or "") in self.columns:
            calendar = read_calendar(table, roles)
        if visits and visits.ids:
            owner = visits.ids.owners(table, table.header.find(roles.id or "", "the model's --id"))
        outcome, events = Outcome.unknown(len(table)), self.model.schema.events
        return History(roles, events, table, outcome, calendar, visits, owner, earlier=self.earlier)

    def now(self, table: Table) -> Now:
        """The rows of a batch that are active, each as it was at its moment."""
        history, active, so_far = self.history(table), np.arange(len(table)), None
        calendar = history.calendar
        if calendar and self.roles.as_of:
            active = np.flatnonzero(self._is_active(history.table, calendar))
            history, so_far = history.take(active), calendar.times(as_of_day(self.roles))[active]
        elif name := self.given or self.clock:
            so_far = read_times(history.table, name, self.roles, calendar)
        elif calendar:
            so_far = 0 * calendar.origin  # NaN for a row with no start, whose visits have no place
        rows = history.seen_at(np.zeros(len(table)) if so_far is None else np.nan_to_num(so_far))
        return Now(active, feature_table(self.model, rows), so_far)

    def _is_active(self, table: Table, calendar: Calendar) -> Array:
        """A row with no start is kept, so that its empty result is counted as a fault."""
        roles, day = self.roles, as_of_day(self.roles)
        end = np.full(len(table), np.inf)
        if table.header.lookup(roles.end or ""):
            end = read_ends(table, roles, calendar)
        ended = end <= day
        if name := table.header.lookup(roles.event or ""):
            # The end of a censored row only says when it was last seen.
            rows = table.take(np.flatnonzero(ended))
            ended[ended] = self.model.schema.events.read(rows, name) != CENSORED
        if entry := table.header.lookup(roles.entry or ""):
            # A span holds only from its entry, and only until its end.
            ended |= read_times(table, entry, roles, calendar) > calendar.times(day)
            spans = self.model.on_spans or (self.model.landmarking and not roles.visit_time)
            ended |= (end < day) & bool(spans)
        return ~(calendar.origin > day) & ~ended


def _roles(model: Model, options: MomentOptions) -> OutcomeRoles:
    """The model's roles, with this run's day and form of dates."""
    roles = model.roles
    if options.as_of and not roles.start:
        raise InputError("--as-of needs a model fitted with --start and --end. Use --given.")
    if options.as_of and options.given:
        raise InputError("Horizons count from either --as-of or --given.")
    form = dates.parse_format(options.date_format) if options.date_format else roles.date_format
    as_of = options.as_of
    if as_of and as_of.lower() == "today":  # which must not move on between batches
        as_of = dates.iso(dates.today(roles.exact))
    return dataclasses.replace(roles, as_of=as_of, date_format=form, drop_incomplete=False)
