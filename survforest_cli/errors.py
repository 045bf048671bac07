"""What is said to users when something is wrong."""

import logging
from collections.abc import Iterable

log = logging.getLogger("survforest")


class InputError(ValueError):
    """Wrong usage or bad input. The message names the cause and the remedy."""


def quoted(text: object) -> str:
    """A user's text for a message: short, and with control characters made visible."""
    text = str(text)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(items: Iterable[object], most: int = 10) -> str:
    shown = [quoted(item) for item in items]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
