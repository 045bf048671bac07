"""How a table is read, and what its columns are for."""

import codecs
from dataclasses import dataclass

from survforest_cli.errors import InputError, quoted
from survforest_cli.options import option, validate

COLUMN_ROLES = ("time", "event", "id", "entry", "visit_time", "weights")


@dataclass(frozen=True)
class Reading:
    """Input"""

    delimiter: str | None = option(
        None, "The CSV separator. Default: found among comma, semicolon, tab and pipe.", "CHAR"
    )
    encoding: str = option("UTF-8", "The text encoding of a CSV file.", "NAME")
    decimal: str | None = option(
        None,
        "The decimal mark. The other mark may then group thousands.",
        "MARK",
        choices=(".", ","),
    )
    na: tuple[str, ...] = option(
        (), "More words that mean a missing value, in any column. A model remembers them.", "V,..."
    )
    skip_rows: int | None = option(
        None, "Lines above the header. Default: titles are recognised.", "N", low=0
    )

    def __post_init__(self) -> None:
        validate(self)
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        mark = self.delimiter
        if mark is not None and (len(mark.encode()) != 1 or mark in '"\r\n'):
            raise InputError(f"--delimiter must be one character or 'tab', not {quoted(mark)}.")
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise InputError(f"--encoding {quoted(self.encoding)} is not known.") from None


@dataclass(frozen=True)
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
    drop_incomplete: bool = option(False, "Leave out and count rows with no time or no event.")

    def __post_init__(self) -> None:
        validate(self)
        if self.visit_time and self.entry:
            raise InputError("A row is either a visit (--visit-time) or a span (--entry).")

    @property
    def columns(self) -> list[str]:
        return [name for role in COLUMN_ROLES if (name := getattr(self, role))]


@dataclass(frozen=True)
class FeatureRoles:
    """Features"""

    features: tuple[str, ...] = option(
        (), "The columns to predict from. Default: every other column.", "COL,..."
    )
    exclude: tuple[str, ...] = option((), "Columns to leave out.", "COL,...")
    categorical: tuple[str, ...] = option(
        (), "Columns to treat as categories, even if they hold numbers.", "COL,..."
    )

    def __post_init__(self) -> None:
        validate(self)
