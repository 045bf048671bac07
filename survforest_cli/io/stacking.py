"""The former place of `cells.fill_plain_numbers`, until its last caller has moved."""

from typing import Any

from survforest_cli.io import cells


def fill_plain_numbers(table: Any, names: Any, values: Any, _: Any, spared: Any) -> set[int]:
    """See `cells.fill_plain_numbers`."""
    return cells.fill_plain_numbers(table, names, values, spared)
