"""Write the section 1 man pages from the commands' own declarations.

Usage: python -m survforest_cli.cli.manual FOLDER
"""

import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from survforest_cli import __version__
from survforest_cli.cli.app import COMMANDS, command_line

DATE = "2027-01-04"
STATUSES = {
    "0": "Done.",
    "1": "Any other failure, such as a full disk.",
    "2": "Wrong usage or bad input. Existing outputs are left as they were.",
    "130, 141, 143": "Ended by Ctrl-C, a closed pipe or SIGTERM.",
}
ENVIRONMENT = {
    "NUMBA_CACHE_DIR, XDG_CACHE_HOME, HOME, TMPDIR": (
        "Compiled code is kept in a private folder under the first of these that is usable."
    ),
    "SURVFOREST_TRACEBACK": "If set, an unexpected failure prints its traceback.",
}
OVERVIEW = (
    "A table is CSV or Parquet, a folder of parts, or, with the 'formats' extra, a Stata, "
    "SAS, SPSS or Excel file. It may be compressed by gzip, zstd or zip, and - is standard input. "
    "Results go to standard output: as a table on a terminal, and as CSV in a pipe. Progress, "
    "notes and errors go to standard error."
)


def pages() -> dict[str, str]:
    """The text of each page, by its file name."""
    program = command_line()
    made = {"survforest.1": _page("survforest", program)}
    for name in COMMANDS:
        made[f"survforest-{name}.1"] = _page(f"survforest-{name}", program.commands[name])
    return {name: "\n".join(lines) + "\n" for name, lines in made.items()}


def _escaped(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    return rf"\&{text}" if text.startswith(".") else text


def _prose(text: str) -> Iterator[str]:
    return map(_escaped, textwrap.wrap(text, 64, break_on_hyphens=False))


def _entries(entries: dict[str, str]) -> Iterator[str]:
    for term, meaning in entries.items():
        yield from (".TP", rf"\fB{_escaped(term)}\fR", *_prose(meaning))


def _page(name: str, command: Any) -> Iterator[str]:
    purpose, examples, *details = command.help.strip().split("\n\n")
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    is_program = name == "survforest"
    usage = [p.metavar if p.required else f"[{p.metavar}]" for p in arguments] or ["COMMAND"]
    yield f'.TH {name.upper()} 1 {DATE} "survforest {__version__}" "User Commands"'
    yield from (".SH NAME", rf"{name} \-", *_prose(purpose[0].lower() + purpose[1:-1]))
    yield from (".SH SYNOPSIS", f".B {name.replace('-', ' ')}", f"{' '.join(usage)} [OPTIONS]")
    yield from (".SH DESCRIPTION", *_prose(" ".join(details) or OVERVIEW))
    yield from _entries({argument.metavar: argument.help for argument in arguments})
    if is_program:
        yield ".SH COMMANDS"
        yield from _entries({n: c.help.split("\n")[0] for n, c in command.commands.items()})
    yield from (".SH OPTIONS", *_options(command))
    if is_program:
        yield from (".SH ENVIRONMENT", *_entries(ENVIRONMENT))
    yield from (".SH EXIT STATUS", *_entries(STATUSES))
    commands = (_escaped(line.strip()) for line in examples.split("\n")[1:])
    yield from (".SH EXAMPLES", ".nf", *commands, ".fi")
    others = sorted(f"survforest-{other}" for other in COMMANDS) if is_program else ["survforest"]
    yield from (".SH SEE ALSO", *(f".BR {n} (1)," for n in others), ".BR survforest-model (5)")


def _options(command: Any) -> Iterator[str]:
    panels: dict[str, dict[str, str]] = {}
    for option in (p for p in command.params if p.param_type_name == "option"):
        term = f"{', '.join(option.opts + option.secondary_opts)} {option.metavar or ''}".strip()
        default = f" Default: {option.default}." if option.show_default and option.default else ""
        panel = option.rich_help_panel if isinstance(option.rich_help_panel, str) else "General"
        panels.setdefault(panel, {})[term] = option.help + default
    panels.setdefault("General", {})["--help, -h"] = "Show the help."
    for panel, entries in panels.items():
        yield from (f".SS {panel}", *_entries(entries))


if __name__ == "__main__":
    for file, page in pages().items():
        Path(sys.argv[1], file).write_text(page)
