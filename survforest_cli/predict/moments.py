"""Find the moment from which each row is predicted, and what was known of it by then."""

import dataclasses
from typing import NamedTuple

import numpy as np

from survforest_cli.errors import InputError, log
from survforest_cli.features.values import feature_columns
from survforest_cli.io import dates
from survforest_cli.io.table import Header, Table
from survforest_cli.kernels.types import CENSORED, Array
from survforest_cli.model.model import Model
from survforest_cli.predict.options import MomentOptions
from survforest_cli.survival.calendar import Calendar, as_of_day, read_calendar, read_ends
from survforest_cli.survival.history import read_times
from survforest_cli.survival.landmarks import CLOCKS
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.visits import Visits, read_visits


class Now(NamedTuple):
    """The rows of a batch that can be predicted."""

    active: Array  # their indices; the others have ended, or have not begun
    table: Table  # with every feature of the model
    so_far: Array | None  # the time that each has survived, if horizons count from there


class Moments:
    """How one table's rows are placed in time: at their start, at --given, or at --as-of."""

    def __init__(
        self, model: Model, header: Header, options: MomentOptions, visits: Table | None
    ) -> None:
        self.model = model
        self.roles = roles = _roles(model, options)
        self.given: str | None = None  # the column of the times already survived
        if options.given:
            self.given = header.find(options.given, "--given")
        elif model.landmarking and not roles.as_of:
            self.given = header.lookup(roles.entry or "")  # a span's values are known from there
        self.visits: Visits | None = None
        # A table that holds its own visits must be read whole, and then given to `index`.
        self.clock: str | None = None  # the column of their times
        if visits:
            self.visits = read_visits(visits.with_na(model.schema.na), roles, header.names)
        elif model.landmarking:
            self.clock = header.lookup(roles.visit_time or "")
        self.features = self._feature_columns(header)
        self.columns = [*self.features, *self._time_columns(header)]  # None for an absent one
        if header.lookup(roles.start or "") and not self.conditional:
            log.info("Horizons count from each row's start. For the risk ahead, add --as-of.")

    def _feature_columns(self, header: Header) -> list[str]:
        """The table's own. The visits and the landmarks give the other features."""
        wanted = [feature for feature in self.model.encoding.features if feature.name not in CLOCKS]
        joined = (self.visits.joined or ()) if self.visits else ()
        if self.roles.visit_time and not self.visits:  # the likely reason for an absent feature
            header = dataclasses.replace(header, source=f"With no --visits, {header.source}")
        both = dataclasses.replace(header, names=(*header.names, *joined))
        return [name for name in feature_columns(both, wanted) if name not in joined]

    def _time_columns(self, header: Header) -> list[str | None]:
        """Those that place a row in time, and tell whether it has ended."""
        roles = self.roles
        wanted = [roles.start, roles.id] if self.conditional or self.visits else []
        if roles.as_of:
            header.find(roles.start or "", "the model's --start")
            wanted += [roles.end, roles.event, roles.entry]
        return [*(header.lookup(name or "") for name in wanted), self.given, self.clock]

    @property
    def origin(self) -> str | None:
        """The column or date from which horizons count; None if that is each row's start."""
        return self.given or self.roles.as_of or self.clock

    @property
    def conditional(self) -> bool:
        """Whether horizons count from a later time than the start."""
        return bool(self.origin)

    def index(self, table: Table) -> Table:
        """Index a table of visits, and give the rows to score: with --as-of, one a subject."""
        if not table.header.lookup(self.roles.id or ""):
            return table
        rows = table.with_na(self.model.schema.na)
        self.visits = read_visits(rows, self.roles)
        if not self.roles.as_of:
            return table
        # The event may be marked on only one of a subject's rows, which must then stand for it.
        order = np.argsort(self._is_active(rows, read_calendar(rows, self.roles)), kind="stable")
        _, first = np.unique(self.visits.owner[order], return_index=True)
        return table.take(np.sort(order[first]))

    def now(self, table: Table) -> Now:
        """Place a batch of rows."""
        roles, visits = self.roles, self.visits
        table = table.with_na(self.model.schema.na)
        calendar = so_far = since = None
        if table.header.lookup(roles.start or "") and (self.conditional or visits):
            calendar = read_calendar(table, roles)
        active = np.arange(len(table))
        if calendar and roles.as_of:
            active = np.flatnonzero(self._is_active(table, calendar))
            table, calendar = table.take(active), calendar.take(active)
            so_far = calendar.times(as_of_day(roles))
        elif name := self.given or self.clock:
            so_far = read_times(table, name, roles, calendar)
        elif calendar and visits:
            so_far = 0 * calendar.origin  # NaN for a row with no start, whose visits have no place
        moment = np.zeros(len(table)) if so_far is None else np.nan_to_num(so_far)
        if visits:
            if visits.dated and not calendar:
                table.header.find(roles.start or "", "the model's --start")
            owner = visits.owners(table, table.header.find(roles.id or "", "the model's --id"))
            table, since = visits.known_at(table, owner, moment, calendar)
        if self.model.landmarking:
            table = self.model.landmarking.with_clocks(table, moment, since)
        return Now(active, table, so_far)

    def _is_active(self, table: Table, calendar: Calendar) -> Array:
        """A row with no start is kept, so that its empty result is counted as a fault."""
        roles = self.roles
        day = as_of_day(self.roles)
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
            ended |= (end < day) & bool(self.model.landmarking)
        return ~(calendar.origin > day) & ~ended


def _roles(model: Model, options: MomentOptions) -> OutcomeRoles:
    """The model's roles, with this run's day and form of dates."""
    roles = model.roles
    if options.as_of and not roles.start:
        raise InputError("--as-of needs a model fitted with --start and --end. Use --given.")
    if options.as_of and options.given:
        raise InputError("Horizons count from either --as-of or --given.")
    form = dates.parse_format(options.date_format) if options.date_format else roles.date_format
    return dataclasses.replace(roles, as_of=options.as_of, date_format=form)
