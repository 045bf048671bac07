"""The largest input that is accepted. Each limit is set well above real use."""

from survforest_cli.errors import InputError

COLUMNS = 100_000
LEVELS = 100_000
CAUSES = 100
HORIZONS = 2_000
TREES = 10_000
PERIODS = 1_000
TIME_POINTS = 60_000
GRID_POINTS = 10_000
RESULT_ROWS = 50_000_000
GROUPS = 1_000
TOTALS = 20_000
VISIT_KINDS = 200
EXPLAINED = 1_000
CONTRIBUTIONS = 50_000
RECORD_BYTES = 64 << 20
MANIFEST_BYTES = 256 << 20
MODEL_BYTES = 8 << 30


def check(count: int, limit: int, what: str, remedy: str = "") -> None:
    """Raise an InputError if the count is over the limit."""
    if count > limit:
        raise InputError(f"{count:,} {what} is more than the limit of {limit:,}. {remedy}".strip())
