"""The order in which a reader expects a category's levels."""

import re
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from survforest_cli.io import cells
from survforest_cli.io.table import Table

NUMBER = re.compile(r"((?:(?<![\w.)\]])-)?\d+(?:\.\d+)?)")  # in 20-50, the dash is no minus
BELOW = re.compile(r"(<=?|≤|under|below|less than|up to) *")
ABOVE = re.compile(r"(>=?|≥|over|above|more than) *")
ROMAN = re.compile(r"\b(x?(?:ix|iv|vi{0,3}|i{1,3})|x)(?=[abc]?\b)")
NUMERALS = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x")
SCALES = (
    ("none", "very low", "low", "medium", "moderate", "intermediate", "high", "very high"),
    ("none", "mild", "moderate", "severe"),
    ("never", "former", "current"),
    ("small", "medium", "large"),
    ("poor", "fair", "good", "very good", "excellent"),
)


def in_natural_order(levels: Iterable[str]) -> list[str]:
    """By the numbers in them (<=20, 20-50, >50; IV, IX), or along a scale. Missing comes last."""
    levels = list(levels)
    named = {level.casefold() for level in levels if level}
    for scale in SCALES:
        if named <= set(scale):
            return sorted(levels, key=lambda level: (*scale, "").index(level.casefold()))
    roman = all(name == "0" or ROMAN.search(name) for name in named)
    return sorted(levels, key=lambda level: (not level, _key(level.casefold(), roman), level))


def _key(text: str, roman: bool) -> tuple[Any, ...]:
    if roman:
        text = ROMAN.sub(
            lambda m: str(NUMERALS.index(m[0]) + 1) if m[0] in NUMERALS else m[0], text
        )
    side, text = 0, text.lstrip("([")
    for direction, words in ((-1, BELOW), (1, ABOVE)):
        if match := words.match(text):
            side, text = direction, text[match.end() :]
    # Splitting on a group gives text and numbers in turn, so like is always compared with like.
    parts = [float(part) if at % 2 else part for at, part in enumerate(NUMBER.split(text))]
    return parts[:2], side, parts[2:]


def in_order(levels: Iterable[str], table: Table, name: str) -> list[str]:
    """As the table's column declares them, if it is a factor, and otherwise in natural order."""
    natural, column = in_natural_order(levels), table.column(name)
    if not pa.types.is_dictionary(column.type):
        return natural
    words = (cells.spelling(str(v)) for part in column.chunks for v in part.dictionary.to_pylist())
    declared = {word: place for place, word in enumerate(dict.fromkeys(words))}
    return sorted(natural, key=lambda level: declared.get(cells.spelling(level), len(declared)))
