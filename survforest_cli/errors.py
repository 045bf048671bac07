"""The error for bad input, the log, and helpers for wording messages."""

import logging
import re
from collections.abc import Iterable

log = logging.getLogger("survforest")
CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class InputError(ValueError):
    """Wrong usage or bad input. The message names the cause and the remedy."""


def quoted(text: object) -> str:
    """A user's text for a message: short, and with control characters made visible."""
    text = str(text)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(items: Iterable[object], most: int = 10) -> str:
    """The first few items, quoted, and a count of the rest."""
    shown = [quoted(item) for item in items]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def counted(count: int, noun: str) -> str:
    """A count with its noun: "1 row" or "2 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """A user's text with its control characters made visible, so it cannot steer a terminal."""
    return CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def require(condition: object, what: str) -> None:
    """Refuse a model file whose parts do not fit together."""
    if not condition:
        raise ValueError(f"inconsistent: {what}")
