"""The options of `evaluate` and `recalibrate`."""

import dataclasses
import itertools
import math
from typing import Any, Self

from survforest_cli import limits
from survforest_cli.errors import InputError, quoted
from survforest_cli.methods.settings import seed_option
from survforest_cli.options import option, option_group
from survforest_cli.predict.options import (
    cause_option,
    given_option,
    horizons_option,
    new_data_option,
)

MOST_FOLDS = 100
MOST_CUTS = 9
MOST_LANDMARKS = 100
TABLES = ("metrics", "calibration", "smooth-calibration", "net-benefit", "risk-groups", "gains")
PAGE_ROUNDS = 200  # of the bootstrap; a page with no intervals would mislead its reader


def censoring_option() -> Any:
    """--censoring"""
    return option(
        "conditional",
        "Weight rows by their own chance of being observed, or by one that ignores the features.",
        choices=("conditional", "marginal"),
    )


@option_group
class EvaluateOptions:
    """Evaluation"""

    at: tuple[str, ...] = horizons_option()
    cause: str | None = cause_option()
    landmark: tuple[str, ...] = option(
        (),
        "Judge what would have been predicted at these times or dates, for those still at risk.",
        "T,...",
    )
    refit: bool = option(False, "Fit the model again at each landmark, to what was known then.")
    given: str | None = given_option()
    bootstrap: int | None = option(
        None,
        f"Resamples of subjects, for 95% intervals. Default: none, or {PAGE_ROUNDS} for a page.",
        "N",
        low=0,
        high=100_000,
    )
    by: str | None = option(
        None, "Also report for each value of this column, or each quartile of a number.", "COL"
    )
    folds: int | None = option(
        None,
        "Cross-validate: refit and retune the model without each fold.",
        "K",
        low=2,
        high=MOST_FOLDS,
    )
    folds_by: str | None = option(
        None, "Cross-validate by leaving out each value of this column, such as a site.", "COL"
    )
    censoring: str = censoring_option()
    risk_groups: tuple[str, ...] = option(
        (), "Cut the predicted risk here, and report what happened to each group.", "P,..."
    )
    groups: int = option(10, "Groups of equal size, for calibration.", "N", low=2, high=100)
    table: str = option(
        "metrics",
        "The table to give. --json holds them all.",
        choices=TABLES,
    )
    score: str | None = option(
        None, "The ranking column of a scored table. Default: its summed risks.", "COL"
    )
    new_data: bool = new_data_option()
    seed: int = seed_option()

    def __post_init__(self) -> None:
        if self.folds and self.folds_by:
            raise InputError("Give either --folds or --folds-by.")
        if self.refit and not self.landmark:
            raise InputError("--refit needs the dates to fit at, as in: --landmark 2026-01-31")
        if self.refit and self.cross_validated:
            raise InputError("--refit and --folds are two ways to fit again. Give one of them.")
        limits.check(len(self.landmark), MOST_LANDMARKS, "landmarks")
        if self.table == "risk-groups" and not self.risk_groups:
            raise InputError("--table risk-groups needs the cuts, as in: --risk-groups 0.1,0.3")
        rising = all(low < high for low, high in itertools.pairwise([0, *self.cuts, 1]))
        if not rising or len(self.cuts) > MOST_CUTS:
            raise InputError(
                f"--risk-groups takes up to {MOST_CUTS} rising risks between 0 and 1, such as "
                f"0.1,0.3, and not {quoted(','.join(self.risk_groups))}."
            )

    @property
    def cuts(self) -> list[float]:
        """The risks of --risk-groups; NaN if they are not numbers."""
        try:
            return [*map(float, self.risk_groups)]
        except ValueError:
            return [math.nan]

    @property
    def cross_validated(self) -> bool:
        """Whether the model is to be refitted without each fold."""
        return bool(self.folds or self.folds_by)

    @property
    def grouped_by(self) -> str | None:
        """The column whose values each get a report of their own."""
        return self.by or self.folds_by

    def for_page(self) -> Self:
        """With intervals, unless --bootstrap says otherwise."""
        return dataclasses.replace(self, bootstrap=PAGE_ROUNDS) if self.bootstrap is None else self


@option_group
class RecalibrateOptions:
    """Recalibration"""

    at: tuple[str, ...] = horizons_option()
    new_data: bool = new_data_option()
