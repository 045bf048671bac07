"""Every decision about how to read a table. `fit` makes them, and new data is read by them."""

import dataclasses
import logging

from survforest_cli.errors import InputError, listing, log, quoted
from survforest_cli.features.options import FeatureRoles
from survforest_cli.kernels.types import CENSORED
from survforest_cli.survival.events import Events, stated_values
from survforest_cli.survival.history import History
from survforest_cli.survival.options import DATED_ROLES, OutcomeRoles
from survforest_cli.survival.reading import Known, Tables, read_history


@dataclasses.dataclass(frozen=True)
class Schema:
    """How a model reads a table. Each feature's kind and levels are in its encoding."""

    roles: OutcomeRoles  # with every column, event value, date and unit spelled out
    events: Events
    choice: FeatureRoles  # the user's own choices of features
    na: tuple[str, ...]  # the user's own words for a missing value

    @property
    def causes(self) -> tuple[str, ...]:
        """The name of the event, and then of each competing cause."""
        return self.events.causes

    def cause_number(self, name: str) -> int:
        """A cause's status, from its name or any of its values. The event's is 1."""
        if name in self.causes:
            return 1 + self.causes.index(name)
        number = self.events.status_of(name)
        if not number:
            what = "means censoring" if number == CENSORED else "is not a cause in this model"
            raise InputError(
                f"{quoted(name)} {what}. Its causes are {listing(self.causes, 20)}.\n"
                "To add one, fit again with its value in --competing."
            )
        return number

    def read(self, data: Tables, log: logging.Logger = log) -> History:
        """The lifetimes of new data, read as the model's were, apart from options given anew."""
        roles = self._roles(data, log)
        anew = stated_values(data.roles) or not (self.roles.event and roles.event)
        tables = Tables(data.table.with_na(self.na), roles, data.visits)
        return read_history(tables, Known(self.events, settled=not anew), log=log)

    def _roles(self, data: Tables, log: logging.Logger) -> OutcomeRoles:
        given, header = data.roles, data.table.header
        stated = {name: value for name, value in vars(given).items() if value}
        # An option that is given anew clears the model's options that would contradict it.
        for is_given, cleared in (
            (given.event_value, {"competing": (), "censor_value": ()}),
            (given.entry or given.visit_time, {"entry": None, "visit_time": None}),
            (given.event, {"no_censoring": False}),
            (given.no_censoring, {"event": None}),
            (given.time, dict.fromkeys(("start", "end", *DATED_ROLES))),
            (given.start or given.end, {"time": None}),
        ):
            if is_given:
                stated = cleared | stated
        for role in ("id", "weights"):  # new data need not have these
            name = getattr(self.roles, role)
            if name and role not in stated and header.lookup(name) is None:
                log.info(f"{header.source} has no column {quoted(name)}, so no --{role} is used.")
                stated[role] = None
        return dataclasses.replace(self.roles, **stated)
