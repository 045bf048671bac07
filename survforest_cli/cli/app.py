"""Build the Typer application from the commands and their declared options."""

import dataclasses
import errno
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, get_args

import typer
import typer.core

from survforest_cli import __version__
from survforest_cli.cli.job import Job, start_job
from survforest_cli.errors import InputError
from survforest_cli.options import Option, declared, flag, refuse_empty, split_list, value_type

# The module that holds each command
COMMANDS = {
    "fit": "fitting",
    "predict": "scoring",
    "evaluate": "scoring",
    "recalibrate": "fitting",
    "importance": "scoring",
    "pdp": "scoring",
    "explain": "scoring",
    "export": "scoring",
    "inspect": "fitting",
}
FULL_HELP = "--help-all"
DESCRIPTION = """Predict the time to an event with oblique or discrete-time survival forests.

Examples:
  survforest fit data.csv
  survforest predict data.sforest new.csv --at 365,730
  survforest evaluate data.sforest test.csv --plot report.png
"""


class OutputClosed(Exception):
    """The reader of standard output has gone. Typer would turn the pipe's own error into 1."""


class _StrictCommand(typer.core.TyperCommand):
    """Refuses what a script gives by mistake: an empty value, or two values for one option."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, _, order = self.make_parser(ctx).parse_args(list(args))
        for parameter in [] if ctx.resilient_parsing else order:
            is_option = parameter.param_type_name == "option"
            name = parameter.opts[0] if is_option else parameter.metavar
            given: Any = values.get(parameter.name or "")
            for value in given if isinstance(given, list) else [given]:
                refuse_empty(name or "", value.strip(", ") if parameter.multiple else value)
            is_switch = getattr(parameter, "is_flag", False) and not parameter.secondary_opts
            if order.count(parameter) > 1 and not (parameter.multiple or is_switch):
                raise InputError(f"{name} is given more than once. Keep the one that you mean.")
        return super().parse_args(ctx, args)


def command_line(arguments: Sequence[str] = ()) -> Any:
    """The program, as Typer builds it. To start sooner, it has only the command being run."""
    # Completion and the man pages ask for no help, and so see every option.
    brief = bool({"-h", "--help"} & set(arguments))
    helps = ["-h", "--help", FULL_HELP] if FULL_HELP in arguments else ["-h", "--help"]
    app = typer.Typer(
        help=DESCRIPTION,
        no_args_is_help=True,
        context_settings={"help_option_names": helps},
    )
    app.callback()(_top_level)
    being_run = [name for name in COMMANDS if name in arguments[:1]]
    for name in being_run or COMMANDS:
        function = getattr(importlib.import_module(f"survforest_cli.cli.{COMMANDS[name]}"), name)
        command, epilog = _with_options(function, brief)
        app.command(name, cls=_StrictCommand, epilog=epilog)(command)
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


def _with_options(function: Callable[..., None], brief: bool) -> tuple[Callable[..., None], str]:
    """Spread each dataclass parameter into options, and gather them again for the call.

    A `brief` help only names the options that belong to particular methods.
    """
    parameters = inspect.signature(function).parameters.values()
    groups = {p.name: own for p in parameters if (own := _groups(p.annotation))}

    def command(**given: Any) -> None:
        gathered = {group: _gather(group, given) for own in groups.values() for group in own}
        named = {name: gathered[own[0]] for name, own in groups.items() if name != "job"}
        try:
            with start_job(gathered) as job:
                function(**given, **named, job=job)
        except OSError as error:
            if _is_closed_pipe(error):
                raise OutputClosed from None
            raise

    options = [
        (group, *each) for own in groups.values() for group in own for each in declared(group)
    ]
    options.sort(key=lambda option: _place_in_help(_own_methods(*option)))
    spread = [_parameter(*option, brief) for option in options]
    arguments = [p for p in parameters if p.name not in groups]
    command.__signature__ = inspect.Signature(arguments + spread)  # type: ignore[attr-defined]
    # Prose is wrapped to the terminal, and indented examples keep their lines.
    command.__doc__ = re.sub(r"(?<=\S)\n(?=\S)", " ", inspect.getdoc(function) or "")
    command.__annotations__ = {}
    return command, _methods_epilog(options) if brief else ""


def _groups(annotation: Any) -> tuple[Any, ...]:
    """The groups of options that a parameter stands for: its own class, or those of a Job."""
    kind, *groups = get_args(annotation) or (annotation,)
    if kind is Job:
        return tuple(groups)
    return (kind,) if dataclasses.is_dataclass(kind) else ()


def _place_in_help(methods: tuple[str, ...]) -> tuple[bool, int]:
    """First what everyone needs, and then what fewer and fewer methods take."""
    return bool(methods), -len(methods)


def _is_closed_pipe(error: OSError) -> bool:
    """Windows reports one as EINVAL. So it does a bad file name, but that error has the name."""
    on_windows = sys.platform == "win32" and error.errno == errno.EINVAL and not error.filename
    return on_windows or isinstance(error, BrokenPipeError)


def _own_methods(group: Any, field: dataclasses.Field[Any], rules: Option) -> tuple[str, ...]:
    """The methods that an advanced option is for; none, if it is an everyday option."""
    return _methods(group, field) if rules.panel else ()


def _methods(group: Any, field: dataclasses.Field[Any]) -> tuple[str, ...]:
    return group.methods_taking(field.name) if hasattr(group, "methods_taking") else ()


def _heading(methods: tuple[str, ...]) -> str:
    return f"For {', '.join(methods)}"


def _methods_epilog(options: list[tuple[Any, dataclasses.Field[Any], Option]]) -> str:
    """One line for each set of methods, with the names of its options."""
    flags: dict[str, list[str]] = {}
    for group, field, rules in options:
        if methods := _own_methods(group, field, rules):
            flags.setdefault(_heading(methods), []).append(flag(field.name))
    lines = "\n".join(f"  {heading}: {' '.join(names)}" for heading, names in flags.items())
    lead = f"More options, which {FULL_HELP} describes. Most defaults depend on the method."
    return f"{lead}\n{lines}" if lines else ""


def _parameter(
    group: Any, field: dataclasses.Field[Any], rules: Option, brief: bool
) -> inspect.Parameter:
    """One declared option, as the parameter from which Typer makes a flag."""
    kind, default = field.type, field.default
    if value_type(field) is tuple:  # a repeated option adds to the list
        kind, default = list[str] | None, None
    name = flag(field.name)
    flags = rules.flags or (f"{name}/--no-{name[2:]}" if default is True else name,)
    own = _own_methods(group, field, rules)
    methods = () if own else _methods(group, field)
    info = typer.Option(
        *flags,
        help=" ".join((rules.help, *_list("One of", rules.choices), *_list("For", methods))),
        metavar=" " if kind is bool else rules.metavar or field.name.upper(),
        show_default=default not in (None, False, True),
        rich_help_panel=_heading(own) if own else rules.panel or group.__doc__,
        hidden=brief and bool(own),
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
