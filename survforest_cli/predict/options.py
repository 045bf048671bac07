"""The options of `predict`, and those that other commands share with it."""

from typing import Any

from survforest_cli.options import option, option_group


def horizons_option() -> Any:
    """--at"""
    return option(
        (), "The horizons. Default: round times near the quartiles of the event times.", "T,..."
    )


def new_data_option() -> Any:
    """--new-data"""
    return option(False, "The rows are new, however like the training data they look.")


@option_group
class PredictOptions:
    """Prediction"""

    at: tuple[str, ...] = horizons_option()
    type: str = option(
        "risk",
        "What to predict. median and score are one column; the others, one for each horizon.",
        choices=("risk", "survival", "cumhaz", "hazard", "rmst", "median", "score"),
    )
    id: str | None = option(
        None, "Names the subject, and is copied untouched. Default: the model's, if present.", "COL"
    )
    keep: tuple[str, ...] = option((), "More columns to copy untouched.", "COL,...")
    given: str | None = option(
        None, "The time already survived. Horizons then count from it.", "COL"
    )
    long: bool = option(False, "One row for each subject and horizon.")
    oob: bool = option(False, "Out-of-bag predictions, for the training data with its outcome.")
