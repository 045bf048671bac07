"""The options that say which columns are features."""

from survforest_cli.options import option, option_group


@option_group
class FeatureRoles:
    """Features"""

    features: tuple[str, ...] = option(
        (), "The columns to predict from. Default: every other column.", "COL,..."
    )
    exclude: tuple[str, ...] = option((), "Columns to leave out.", "COL,...")
    trust: tuple[str, ...] = option(
        (), "Columns that were known at the start: never left out, or asked about.", "COL,..."
    )
    categorical: tuple[str, ...] = option(
        (), "Columns to treat as categories, even if they hold numbers.", "COL,..."
    )
