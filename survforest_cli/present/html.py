"""The pieces of a self-contained web page. All text is escaped here, and nowhere else."""

import base64
import functools
import html
import importlib.resources
import io
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from survforest_cli.errors import printable
from survforest_cli.present.plots import panels, save_figure
from survforest_cli.present.terminal import TextTable

MOST_COLUMNS = 5  # of figures; a wider table is continued below, so that it fits on paper
SHORT_TABLE = 20  # rows; up to this many are kept on one sheet
# The page runs no script and fetches nothing, and the browser is told to allow neither.
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def element(tag: str, text: str, style: str = "") -> str:
    """Text within a tag, with an optional class."""
    opening = f'{tag} class="{style}"' if style else tag
    return f"<{opening}>{html.escape(printable(text))}</{tag}>"


def bullets(lines: Iterable[str]) -> str:
    """A list."""
    return f"<ul>{''.join(element('li', line) for line in lines)}</ul>"


def table(content: TextTable, notes: Mapping[str, str] | None = None) -> str:
    """A row whose name begins with a space is indented, and one in `notes` has its note."""
    parts = []
    for start in range(1, len(content.heads), MOST_COLUMNS):
        shown = slice(start, start + MOST_COLUMNS)
        heads = "".join(element("th", head) for head in (content.heads[0], *content.heads[shown]))
        rows = "\n".join(
            f"<tr>{_row_name(row[0], notes or {})}{''.join(map(_figure, row[shown]))}</tr>"
            for row in content.rows
        )
        style = "scroll short" if len(content.rows) <= SHORT_TABLE else "scroll"
        body = f"<thead><tr>{heads}</tr></thead><tbody>\n{rows}\n</tbody>"
        parts.append(f'<div class="{style}"><table>{body}</table></div>')
    return "\n".join(parts)


def _row_name(name: str, notes: Mapping[str, str]) -> str:
    if name.startswith(" "):
        return element("th", name.strip(), "under")
    note = element("small", notes[name]) if name in notes else ""
    return f"<th>{element('span', name)}{note}</th>"


def _figure(text: str) -> str:
    """A narrow cell breaks before its brackets, and never inside them."""
    value, bracket, rest = text.partition(" (")
    extra = " " + element("span", f"({rest}") if bracket else ""
    return f"<td>{element('span', value)}{extra}</td>"


def facts(named: Mapping[str, str]) -> str:
    """Names beside their values."""
    rows = []
    for name, text in named.items():
        # A browser would otherwise break a line within an option, after its dashes.
        words = " ".join(element("span", word) for word in text.split(" "))
        rows.append(f"<tr>{element('th', name)}<td>{words}</td></tr>")
    return f'<table class="facts short"><tbody>{"".join(rows)}</tbody></table>'


def plots(drawings: Iterable[Callable[[Any], None]], size: tuple[float, float]) -> str:
    """Each drawing as a picture of its own, so that they rearrange to fit the screen."""
    images = []
    for drawing in drawings:
        file = io.BytesIO()
        titles = list[str]()
        save_figure(functools.partial(_drawn, drawing, size, titles), file, "svg")
        source = f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
        images.append(f'<img alt="{html.escape(titles[0])}" src="{source}">')
    return f'<div class="plots">{"".join(images)}</div>'


def _drawn(drawing: Callable[[Any], None], size: tuple[float, float], titles: list[str]) -> Any:
    figure, (axes,) = panels(1, 1, *size)
    drawing(axes)
    titles.append(axes.get_title("left"))
    return figure


def document(title: str, parts: Iterable[str]) -> str:
    """A whole page, from pieces that were made here."""
    style = (importlib.resources.files(__package__) / "page.css").read_text()
    head = (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
        f"{element('title', title)}<style>\n{style}</style></head><body>",
    )
    return "\n".join((*head, *parts, "</body></html>\n"))
