"""What users can ask of a fitted model."""

from dataclasses import dataclass
from typing import Any

from survforest_cli import limits
from survforest_cli.model.settings import SEED
from survforest_cli.options import option, validate


def _at() -> Any:
    return option(
        (), "The horizons. Default: round times near the quartiles of the event times.", "T,..."
    )


def _seed() -> Any:
    return option(SEED, "The same seed gives the same result.", "N", low=0, high=2**63 - 1)


def _new_data() -> Any:
    return option(False, "The rows are new, however like the training data they look.")


def _rows(default: int) -> Any:
    return option(default, "Use a random sample if there are more rows than this.", "N", low=1)


@dataclass(frozen=True)
class Predicting:
    """Prediction"""

    at: tuple[str, ...] = _at()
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

    def __post_init__(self) -> None:
        validate(self)


@dataclass(frozen=True)
class Evaluating:
    """Evaluation"""

    at: tuple[str, ...] = _at()
    bootstrap: int = option(
        0, "Resamples of subjects, for 95% confidence intervals.", "N", low=0, high=100_000
    )
    by: str | None = option(None, "Also report for each value of this column.", "COL")
    folds: int | None = option(
        None, "Cross-validate: refit and retune the model without each fold.", "K", low=2, high=100
    )
    groups: int = option(10, "Risk groups for calibration.", "N", low=2, high=100)
    table: str = option(
        "metrics",
        "The table to give. --json holds all three.",
        choices=("metrics", "calibration", "net-benefit"),
    )
    score: str | None = option(
        None, "The ranking column of a scored table. Default: its summed risks.", "COL"
    )
    new_data: bool = _new_data()
    seed: int = _seed()

    def __post_init__(self) -> None:
        validate(self)


@dataclass(frozen=True)
class Ranking:
    """Importance"""

    kind: str = option(
        "permutation",
        "Shuffle each feature, or reverse its effect in every split.",
        choices=("permutation", "negation"),
    )
    at: tuple[str, ...] = _at()
    rows: int = _rows(50_000)
    new_data: bool = _new_data()
    seed: int = _seed()

    def __post_init__(self) -> None:
        validate(self)


@dataclass(frozen=True)
class Varying:
    """Dependence"""

    feature: tuple[str, ...] = option((), "The feature to vary. May be repeated.", "COL")
    by: str | None = option(None, "A second feature, to cross with the first.", "COL")
    values: tuple[str, ...] = option(
        (), "The grid. Default: from the 5th to the 95th percentile, or the levels.", "V,..."
    )
    points: int = option(20, "The size of the default grid.", "N", low=2, high=limits.GRID_POINTS)
    at: tuple[str, ...] = _at()
    ice: bool = option(False, "One curve for each row.")
    observed: bool = option(False, "Variable dependence: predictions for the unaltered rows.")
    rows: int = _rows(10_000)
    seed: int = _seed()

    def __post_init__(self) -> None:
        validate(self)
