"""Notes, warnings, errors and progress, all on standard error."""

import contextlib
import functools
import logging
import os
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from typing import Any

from survforest_cli.errors import log, printable

BAR_DELAY = 0.1  # seconds; a shorter job would only flicker
USUAL_WIDTH = 80  # for a terminal that does not say

_bars: list[Any] = []


class _Handler(logging.Handler):
    """Says each thing once, though a table may be read again for each model or date."""

    def __init__(self) -> None:
        super().__init__()
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() in self.said:
            return
        self.said.add(record.getMessage())
        prefix = {logging.WARNING: "warning: ", logging.ERROR: "error: "}.get(record.levelno, "")
        with contextlib.suppress(OSError):
            if sys.stderr:
                text = prefix + printable(record.getMessage())
                print(_wrapped(text) if sys.stderr.isatty() else text, file=sys.stderr, flush=True)


def _wrapped(text: str) -> str:
    """Broken between words, to the terminal's width. Paths and options stay whole."""
    width = os.get_terminal_size(sys.stderr.fileno()).columns or USUAL_WIDTH
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, text.split("\n")))


def start_logging(quiet: bool) -> None:
    """Send the log to standard error. If `quiet`, only its warnings and errors."""
    log.handlers = [_Handler()]
    log.propagate = False
    log.setLevel(logging.WARNING if quiet else logging.INFO)


@contextlib.contextmanager
def progress_bar(quiet: bool) -> Iterator[Callable[[str, int, int], None] | None]:
    """Gives a function of what is being done, how much is done, and the total (0 if unknown)."""
    if quiet or not (sys.stderr and sys.stderr.isatty()):
        yield None
        return
    started = functools.cache(time.monotonic)  # at the first step

    def show(label: str, done: int, total: int) -> None:
        if not _bars and started() + BAR_DELAY < time.monotonic() and done != total:
            _bars.append(_new_bar())
        for bar in _bars:
            bar.update(bar.task_ids[0], description=label, completed=done, total=total or None)

    try:
        yield show
    finally:
        stop_progress()


def _new_bar() -> Any:
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task("")
    bar.start()
    return bar


def stop_progress() -> None:
    """Take the bar off the screen, before a result is printed."""
    while _bars:
        _bars.pop().stop()


def restore_cursor() -> None:
    """For a signal handler, which must take no lock."""
    if _bars:
        with contextlib.suppress(OSError):
            os.write(2, b"\x1b[?25h\n")
