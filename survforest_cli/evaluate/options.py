"""The options of `evaluate`."""

from survforest_cli.methods.settings import seed_option
from survforest_cli.options import option, option_group
from survforest_cli.predict.options import given_option, horizons_option, new_data_option


@option_group
class EvaluateOptions:
    """Evaluation"""

    at: tuple[str, ...] = horizons_option()
    landmark: str | None = option(
        None,
        "Judge what would have been predicted at this time or date, for those still at risk.",
        "T",
    )
    given: str | None = given_option()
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
    new_data: bool = new_data_option()
    seed: int = seed_option()
