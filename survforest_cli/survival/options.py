"""The options that say which columns hold the outcome, and what their values mean."""

from typing import Any

from survforest_cli.errors import InputError
from survforest_cli.options import option, option_group

INTERVAL_FORMS = "a count (12), a width (width=30) or edges (30,90,180)"
COLUMN_ROLES = (
    "time",
    "start",
    "end",
    "last_seen",
    "event",
    "id",
    "entry",
    "visit_time",
    "weights",
)
DATED_ROLES = ("as_of", "last_seen", "observed_from")  # which need --start and --end
DATES: dict[str, Any] = {"panel": "Dates and visits"}
DAYS_IN = {"minutes": 1 / 1440, "hours": 1 / 24, "days": 1.0, "weeks": 7.0}
DAYS_IN |= {"months": 30.4375, "years": 365.25}


def as_of_option(help: str) -> Any:
    """--as-of"""
    return option(None, f"{help} A date, or today.", "DATE", **DATES)


def date_format_option() -> Any:
    """--date-format"""
    return option(
        None,
        "For dates with two readings: dmy or mdy. For day numbers: excel, sas or stata. "
        "Or a pattern such as %b-%y.",
        "FORM",
        **DATES,
    )


@option_group
class VisitsFile:
    """Dates and visits"""

    visits: str | None = option(
        None, "A second table of measurements over time, joined to the first by --id.", "FILE"
    )


@option_group
class OutcomeRoles:
    """Outcome"""

    time: str | None = option(
        None, "The time to the event or to censoring. Default: 'time' or 'duration'.", "COL"
    )
    event: str | None = option(
        None, "Whether the event happened. Default: 'event' or 'status'.", "COL"
    )
    event_value: tuple[str, ...] = option(
        (), "The values that mean the event. Not needed for 0/1, true/false or yes/no.", "V,..."
    )
    competing: tuple[str, ...] = option(
        (), "The values that mean a competing event. Each is a cause of its own.", "V,..."
    )
    censor_value: tuple[str, ...] = option(
        (), "The values that mean censoring, when more than one is left over.", "V,..."
    )
    id: str | None = option(
        None, "Names the subject. A subject's rows are resampled together.", "COL"
    )
    entry: str | None = option(
        None, "The time at which a row comes under observation: it covers (entry, time].", "COL"
    )
    weights: str | None = option(None, "Sampling weights. Only their relative sizes matter.", "COL")
    censor_at: float | None = option(None, "End follow-up at this time.", "T", low=0)
    no_censoring: bool = option(False, "Every end is an event, so there is no event column.")
    first_row: bool = option(False, "Where a subject's rows repeat its outcome, use the first.")
    drop_incomplete: bool = option(
        False, "Leave out and count rows with no time, event or time at risk."
    )
    start: str | None = option(
        None, "The date at which time starts. With --end, in place of --time.", "COL", **DATES
    )
    end: str | None = option(
        None, "The date of the event, or of the --event. Empty if it has not come.", "COL", **DATES
    )
    as_of: str | None = as_of_option("Nothing later is known, so open rows are censored here.")
    last_seen: str | None = option(
        None, "With --end: the date at which a row with no end is censored.", "COL", **DATES
    )
    observed_from: str | None = option(
        None,
        "Those who ended before this date are not in the table, so earlier starters enter late.",
        "DATE",
        **DATES,
    )
    time_unit: str | None = option(
        None,
        "The unit in which dates become times; default: days. It also labels tables and plots. "
        "With hours or minutes, timestamps keep their time of day.",
        "UNIT",
        choices=tuple(DAYS_IN),
        **DATES,
    )
    date_format: str | None = date_format_option()
    visit_time: str | None = option(
        None, "Rows are measurements of an --id, taken at this time or date.", "COL", **DATES
    )
    visit_kind: str | None = option(
        None, "Says what each visit row is: an event's type, or a test's name.", "COL", **DATES
    )

    def __post_init__(self) -> None:
        if self.visit_kind and not self.visit_time:
            raise InputError("--visit-kind needs --visit-time, to say when each visit was.")
        if self.no_censoring and self.event:
            raise InputError("With --no-censoring every row is an event, so --event has no use.")
        if self.time and (self.start or self.end):
            raise InputError("Give either --time, or the dates in --start and --end.")

    @property
    def exact(self) -> bool:
        """Whether dates keep their time of day."""
        return DAYS_IN[self.time_unit or "days"] < 1

    @property
    def columns(self) -> list[str]:
        """The names of the columns that have been given a role."""
        return [name for role in COLUMN_ROLES if (name := getattr(self, role))]
