"""The options of `predict`, and those that other commands share with it."""

from typing import Any

from survforest_cli import limits
from survforest_cli.errors import InputError, quoted
from survforest_cli.options import option, option_group
from survforest_cli.survival.options import as_of_option, date_format_option


def horizons_option() -> Any:
    """--at"""
    return option(
        (), "The horizons. Default: round times near the quartiles of the event times.", "T,..."
    )


def new_data_option() -> Any:
    """--new-data"""
    return option(False, "The rows are new, however like the training data they look.")


def cause_option() -> Any:
    """--cause, where only one can be meant"""
    return option(None, "The cause whose risk is meant. Default: the event.", "NAME")


def rounds_option() -> Any:
    """--rounds"""
    help = "Take N times as many samples for each contribution. Four rounds halve the error."
    return option(1, help, "N", low=1, high=100)


def id_option() -> Any:
    """--id, where it only labels the output"""
    return option(
        None, "Names the subject, and is copied untouched. Default: the model's, if present.", "COL"
    )


def given_option() -> Any:
    """--given"""
    return option(None, "Each row's time already survived. Horizons then count from it.", "COL")


def extrapolate_option() -> Any:
    """--extrapolate"""
    return option(False, "Past follow-up, go on at a constant hazard.")


@option_group
class MomentOptions:
    """Prediction"""

    given: str | None = given_option()
    as_of: str | None = as_of_option(
        "Horizons count from here, and rows that have ended get no risk."
    )
    date_format: str | None = date_format_option()
    extrapolate: bool = extrapolate_option()


@option_group
class ForecastOptions:
    """Prediction"""

    given: str | None = given_option()
    extrapolate: bool = extrapolate_option()
    at: tuple[str, ...] = horizons_option()
    type: str = option(
        "risk",
        "What to predict. All but median, quantile and score have a column for each horizon.",
        choices=("risk", "survival", "cumhaz", "hazard", "rmst", "median", "quantile", "score"),
    )
    cause: tuple[str, ...] = option(
        (), "The causes whose risks to give, or all. Default: the event.", "NAME,..."
    )
    quantiles: tuple[str, ...] = option(
        (), "With --type quantile: the shares that have had an event by then.", "P,..."
    )
    discount: float = option(
        0.0, "With --type rmst: discount at this rate for each unit of time.", "RATE", low=0
    )

    def __post_init__(self) -> None:
        if self.discount and self.type != "rmst":
            raise InputError("--discount applies to --type rmst.")
        if bool(self.quantiles) != (self.type == "quantile"):
            raise InputError("--type quantile and --quantiles go together, as in: 0.1,0.9")
        limits.check(len(self.quantiles), limits.HORIZONS, "quantiles")
        # Survival has seven decimals, so a share that is nearer to 0 or 1 could not be told.
        usable = {share for share in self.shares if 1e-6 <= share <= 1 - 1e-6}
        if len(usable) < len(self.quantiles):
            raise InputError(
                "--quantiles takes different shares between 0 and 1, such as 0.1,0.9, and not "
                f"{quoted(','.join(self.quantiles))}."
            )

    @property
    def shares(self) -> list[float]:
        """The numbers of --quantiles; none if they are not numbers."""
        try:
            return [*map(float, self.quantiles)]
        except ValueError:
            return []


@option_group
class PredictOptions(ForecastOptions, MomentOptions):
    """Prediction"""

    id: str | None = id_option()
    keep: tuple[str, ...] = option((), "More columns to copy untouched.", "COL,...")
    inputs: bool = option(
        False, "Add the features as an exported model takes them, with those derived from visits."
    )
    long: bool = option(False, "One row for each subject and horizon.")
    reasons: int = option(
        0,
        "Add the N features that raise each row's risk most, beyond noise, at the last horizon.",
        "N",
        low=0,
        high=100,
    )
    rounds: int = rounds_option()
    stability: bool = option(
        False, "Add the 95% range of a risk or survival over training samples."
    )
    oob: bool = option(False, "Out-of-bag predictions, for the training data with its outcome.")
    totals: bool = option(
        False, "One row for each horizon: how many will have the event, with a 95% range."
    )
    value: str | None = option(None, "With --totals: add up this column over those who do.", "COL")
    by: str | None = option(None, "With --totals: give them for each group.", "COL")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.value or self.by) and not self.totals:
            raise InputError("--value and --by apply to --totals.")
        if self.rounds > 1 and not self.reasons:
            raise InputError("--rounds applies to --reasons.")
        of_rows = self.keep or self.inputs or self.long or self.reasons or self.stability
        if self.totals and (of_rows or self.type != "risk"):
            raise InputError(
                "--totals adds up risks, so it takes no --type, --keep, --inputs, --long, "
                "--reasons or --stability."
            )


@option_group
class Checks:
    """Monitoring"""

    strict: bool = option(
        False, "Fail on any filled value, unseen level, value out of range or empty result."
    )
    max_drift: float | None = option(
        None, "Fail if a feature's or the risk's population stability index is over X.", "X", low=0
    )
    drift_ignore: tuple[str, ...] = option(
        (), "Columns that --max-drift does not judge, such as a month.", "COL,..."
    )
