"""Build the Typer application from the commands and their declared options."""

import dataclasses
import importlib
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

import typer

from survforest_cli import __version__
from survforest_cli.options import Option, declared, flag, split_list, value_type

COMMANDS = ("fit", "predict", "evaluate", "recalibrate", "importance", "pdp", "inspect")
DESCRIPTION = """Predict the time to an event with oblique or discrete-time survival forests.

Examples:
  survforest fit data.csv
  survforest predict data.sforest new.csv --at 365,730
  survforest evaluate data.sforest test.csv --plot report.png
"""


class OutputClosed(Exception):
    """The reader of standard output has gone. Typer would turn the pipe's own error into 1."""


def command_line(arguments: Sequence[str] = ()) -> Any:
    """The program, as Typer builds it. To start sooner, it has only the command being run."""
    app = typer.Typer(
        help=DESCRIPTION,
        no_args_is_help=True,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_top_level)
    for name in [name for name in COMMANDS if name in arguments[:1]] or COMMANDS:
        function = getattr(importlib.import_module(f"survforest_cli.cli.commands.{name}"), name)
        app.command(name)(_with_options(function))
    return typer.main.get_command(app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"survforest {__version__}")
        raise typer.Exit


def _top_level(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    pass


def _with_options(function: Callable[..., None]) -> Callable[..., None]:
    """Spread each dataclass parameter into options, and gather them again for the call."""
    parameters = inspect.signature(function).parameters.values()
    groups: dict[str, Any] = {
        p.name: p.annotation for p in parameters if dataclasses.is_dataclass(p.annotation)
    }

    def command(**given: Any) -> None:
        gathered = {name: _gather(group, given) for name, group in groups.items()}
        try:
            function(**given, **gathered)
        except BrokenPipeError:
            raise OutputClosed from None

    spread = [_parameter(group, *each) for group in groups.values() for each in declared(group)]
    arguments = [p for p in parameters if p.name not in groups]
    command.__signature__ = inspect.Signature(arguments + spread)  # type: ignore[attr-defined]
    # Prose is wrapped to the terminal, and indented examples keep their lines.
    command.__doc__ = re.sub(r"(?<=\S)\n(?=\S)", " ", inspect.getdoc(function) or "")
    command.__annotations__ = {}
    return command


def _parameter(group: Any, field: dataclasses.Field[Any], rules: Option) -> inspect.Parameter:
    """One declared option, as the parameter from which Typer makes a flag."""
    kind, default = field.type, field.default
    if value_type(field) is tuple:  # a repeated option adds to the list
        kind, default = list[str] | None, None
    name = flag(field.name)
    flags = rules.flags or (f"{name}/--no-{name[2:]}" if default is True else name,)
    methods = group.methods_taking(field.name) if hasattr(group, "methods_taking") else ()
    info = typer.Option(
        *flags,
        help=" ".join((rules.help, *_list("One of", rules.choices), *_list("For", methods))),
        metavar=" " if kind is bool else rules.metavar or field.name.upper(),
        show_default=default not in (None, False, True),
        rich_help_panel=rules.panel or group.__doc__,
    )
    annotation = Annotated[kind, info]  # type: ignore[valid-type]
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(field.name, keyword, default=default, annotation=annotation)


def _list(lead: str, items: tuple[str, ...]) -> Iterator[str]:
    if items:
        yield f"{lead}: {', '.join(item if item.strip('.,') else repr(item) for item in items)}."


def _gather(group: Any, given: dict[str, Any]) -> Any:
    """Take one group's options out of all that were given."""
    values = {field.name: given.pop(field.name) for field, _ in declared(group)}
    for field, _ in declared(group):
        if value_type(field) is tuple:
            values[field.name] = split_list(",".join(values[field.name] or ()))
    return group(**values)
