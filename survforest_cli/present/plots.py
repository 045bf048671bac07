"""Figures. matplotlib is optional, so it is imported only when one is drawn."""

import contextlib
import importlib.util
import logging
import math
import textwrap
import warnings
from collections.abc import Callable, Iterator
from typing import IO, Any

from survforest_cli.errors import InputError, log

# The palette of Okabe and Ito, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
GREY = "#777777"
STYLE = {
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "savefig.dpi": 200,
    "svg.hashsalt": "survforest",
    "pdf.fonttype": 42,
}
UNDATED: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def require_matplotlib(what: str) -> None:
    """Say how to install it, before any work is done."""
    if importlib.util.find_spec("matplotlib") is None:
        raise InputError(
            f"{what} needs matplotlib. Install survforest with its 'plot' extra "
            "(survforest[plot]), or run: pip install matplotlib"
        )


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Figures that are made meanwhile have the project's style."""
    import matplotlib

    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        yield


def save_figure(draw: Callable[[], Any], file: IO[bytes], form: str) -> None:
    """Draw a figure in the project's style, and write it as PNG, SVG or PDF."""
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    with style(), warnings.catch_warnings(record=True) as caught:
        draw().savefig(file, format=form, metadata=UNDATED.get(form))
    if any("Glyph" in str(warning.message) for warning in caught):
        log.warning("The plot's font lacks some characters. Set font.family in your matplotlibrc.")


def panels(count: int, across: int, width: float, height: float) -> tuple[Any, list[Any]]:
    """A figure with `count` axes of about the given size in inches."""
    from matplotlib.figure import Figure

    across = min(across, count)
    down = math.ceil(count / across)
    figure = Figure((width * across, height * down), layout="constrained")
    return figure, [figure.add_subplot(down, across, number + 1) for number in range(count)]


def line_style(number: int) -> dict[str, Any]:
    """The colour of a plot's nth line, with dashes once the colours run out."""
    dashes = ("-", "--", ":", "-.")[number // len(COLOURS) % 4]
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": dashes}


def shortened(text: str, width: int, lines: int = 2) -> str:
    """A name that fits its place. A leading underscore would hide it from a legend."""
    visible = "".join(character if character.isprintable() else " " for character in text)
    # Wrapping at words wastes a few characters of each line but the last.
    room = width * lines - 6 * (lines - 1)
    if len(visible) > room:  # names that differ at all usually differ at one end
        visible = f"{visible[: room // 2]}…{visible[-(room // 2) :]}"
    shown = "\n".join(textwrap.wrap(visible, width + 1))
    return f" {shown}" if shown.startswith("_") else shown
