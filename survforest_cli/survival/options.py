"""The options that say which columns hold the outcome, and what their values mean."""

from survforest_cli.errors import InputError
from survforest_cli.options import option, option_group

INTERVAL_FORMS = "a count (12), a width (width=30) or edges (30,90,180)"
COLUMN_ROLES = ("time", "event", "id", "entry", "visit_time", "weights")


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
    competing: tuple[str, ...] = option((), "The values that mean a competing event.", "V,...")
    censor_value: tuple[str, ...] = option(
        (), "The values that mean censoring, when more than one is left over.", "V,..."
    )
    id: str | None = option(
        None, "Names the subject. A subject's rows are resampled together.", "COL"
    )
    entry: str | None = option(
        None, "The time at which a row comes under observation: it covers (entry, time].", "COL"
    )
    visit_time: str | None = option(
        None, "Rows are measurements of an --id, taken at this time.", "COL"
    )
    weights: str | None = option(None, "Sampling weights. Only their relative sizes matter.", "COL")
    time_unit: str | None = option(
        None,
        "The unit in which dates become times; default: days. It also labels tables and plots.",
        "UNIT",
        choices=("days", "weeks", "months", "years"),
    )
    drop_incomplete: bool = option(False, "Leave out and count rows with no time or no event.")

    def __post_init__(self) -> None:
        if self.visit_time and self.entry:
            raise InputError("A row is either a visit (--visit-time) or a span (--entry).")

    @property
    def columns(self) -> list[str]:
        """The names of the columns that have been given a role."""
        return [name for role in COLUMN_ROLES if (name := getattr(self, role))]
