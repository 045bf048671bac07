"""The options of `importance`, `pdp` and `explain`."""

from typing import Any

from survforest_cli import limits
from survforest_cli.evaluate.options import censoring_option
from survforest_cli.methods.settings import seed_option
from survforest_cli.options import option, option_group
from survforest_cli.predict.options import (
    MomentOptions,
    cause_option,
    horizons_option,
    id_option,
    new_data_option,
    rounds_option,
)


def _rows(default: int) -> Any:
    return option(default, "Use a random sample if there are more rows than this.", "N", low=1)


@option_group
class ImportanceOptions:
    """Importance"""

    kind: str = option(
        "permutation",
        "Shuffle each feature, reverse its effect in every split, or rank pairs that act together.",
        choices=("permutation", "negation", "interaction"),
    )
    at: tuple[str, ...] = horizons_option()
    cause: str | None = cause_option()
    censoring: str = censoring_option()
    rows: int = _rows(50_000)
    new_data: bool = new_data_option()
    seed: int = seed_option()


@option_group
class DependenceOptions:
    """Dependence"""

    feature: tuple[str, ...] = option((), "The feature to vary. May be repeated.", "COL")
    by: str | None = option(None, "A second feature, to cross with the first.", "COL")
    values: tuple[str, ...] = option(
        (), "The grid. Default: from the 5th to the 95th percentile, or the levels.", "V,..."
    )
    points: int = option(20, "The size of the default grid.", "N", low=2, high=limits.GRID_POINTS)
    at: tuple[str, ...] = horizons_option()
    cause: str | None = cause_option()
    ice: bool = option(False, "One curve for each row.")
    observed: bool = option(False, "Variable dependence: predictions for the unaltered rows.")
    rows: int = _rows(10_000)
    seed: int = seed_option()


@option_group
class ExplainOptions(MomentOptions):
    """Explanation"""

    at: tuple[str, ...] = horizons_option()
    cause: str | None = cause_option()
    id: str | None = id_option()
    rounds: int = rounds_option()


@option_group
class BackgroundFile:
    """Explanation"""

    background: str | None = option(
        None,
        "The rows to compare with. Default: made-up rows that are typical of training.",
        "FILE",
    )
