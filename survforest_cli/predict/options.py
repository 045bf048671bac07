"""The options of `predict`, and those that other commands share with it."""

from typing import Any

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


def id_option() -> Any:
    """--id, where it only labels the output"""
    return option(
        None, "Names the subject, and is copied untouched. Default: the model's, if present.", "COL"
    )


def given_option() -> Any:
    """--given"""
    return option(None, "Each row's time already survived. Horizons then count from it.", "COL")


@option_group
class MomentOptions:
    """Prediction"""

    given: str | None = given_option()
    as_of: str | None = as_of_option(
        "Horizons count from here, and rows that have ended get no risk."
    )
    date_format: str | None = date_format_option()
    extrapolate: bool = option(False, "Past follow-up, go on at a constant hazard.")


@option_group
class PredictOptions(MomentOptions):
    """Prediction"""

    at: tuple[str, ...] = horizons_option()
    type: str = option(
        "risk",
        "What to predict. median and score are one column; the others, one for each horizon.",
        choices=("risk", "survival", "cumhaz", "hazard", "rmst", "median", "score"),
    )
    id: str | None = id_option()
    keep: tuple[str, ...] = option((), "More columns to copy untouched.", "COL,...")
    long: bool = option(False, "One row for each subject and horizon.")
    reasons: int = option(
        0,
        "Add the N features that raise each row's risk most, at the last horizon.",
        "N",
        low=0,
        high=100,
    )
    stability: bool = option(
        False, "Add the 95% range of a risk or survival over training samples."
    )
    oob: bool = option(False, "Out-of-bag predictions, for the training data with its outcome.")


@option_group
class Checks:
    """Monitoring"""

    strict: bool = option(
        False, "Fail on any filled value, unseen level, value out of range or empty result."
    )
    max_drift: float | None = option(
        None, "Fail if a feature's or the risk's population stability index is over X.", "X", low=0
    )
