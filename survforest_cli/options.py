"""Declare an option once, as a dataclass field.

The command line, the man pages, validation, the model file and the Python API all read these.
"""

import dataclasses
import math
import numbers
import typing
from collections.abc import Iterator
from typing import Any

from survforest_cli.errors import InputError, listing, quoted

Group = typing.TypeVar("Group")


@dataclasses.dataclass(frozen=True)
class Option:
    """An option's help text and the values that it allows."""

    help: str
    metavar: str | None = None  # what stands for its value in the help
    low: float = -math.inf  # the bounds of a number, inclusive
    high: float = math.inf
    choices: tuple[str, ...] = ()
    panel: str | None = None  # its heading in the help, if not its group's
    flags: tuple[str, ...] = ()  # if not simply the field's name


def option(default: Any, help: str, metavar: str | None = None, **rules: Any) -> Any:
    """A dataclass field that is also an option. `rules` are further fields of Option."""
    return dataclasses.field(default=default, metadata={"option": Option(help, metavar, **rules)})


@typing.dataclass_transform(frozen_default=True, field_specifiers=())
def option_group(group: type[Group]) -> type[Group]:
    """Make a frozen dataclass of options, which checks its values. Its docstring heads its help.

    Any `__post_init__` of its own runs after those checks.
    """
    own_checks = getattr(group, "__post_init__", lambda _: None)
    group.__post_init__ = lambda self: own_checks(_validated(self))  # type: ignore[attr-defined]
    return dataclasses.dataclass(frozen=True)(group)


def declared(group: Any) -> Iterator[tuple[dataclasses.Field[Any], Option]]:
    """Each field of a dataclass of options, with its Option."""
    for field in dataclasses.fields(group):
        yield field, field.metadata["option"]


def flag(name: str) -> str:
    """A field's name on the command line: min_leaf is --min-leaf."""
    return "--" + name.replace("_", "-")


def value_type(field: dataclasses.Field[Any]) -> Any:
    """The field's type without `| None`; tuple for a list of names."""
    if typing.get_origin(field.type) is tuple:
        return tuple
    return (typing.get_args(field.type) or (field.type,))[0]


def _validated(group: Any) -> Any:
    """Check a group of options against its declarations, and give each value its plain type."""
    for field, rules in declared(group):
        value = getattr(group, field.name)
        if value is None and field.default is None:
            continue
        name = flag(field.name)
        kind = value_type(field)
        value = _converted(value, kind, name)
        if rules.choices and value not in rules.choices:
            raise InputError(
                f"{name} must be one of {listing(rules.choices)}, not {quoted(value)}."
            )
        if kind in (int, float) and not (math.isfinite(value) and rules.low <= value <= rules.high):
            most = f" and at most {rules.high:,}" if rules.high < math.inf else ""
            raise InputError(f"{name} must be at least {rules.low:,}{most}, not {value}.")
        object.__setattr__(group, field.name, value)
    return group


def _converted(value: Any, kind: Any, name: str) -> Any:
    if kind is tuple:
        return split_list(value)
    if kind is str:
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if not isinstance(value, numbers.Real if kind is float else numbers.Integral):
        raise InputError(f"{name} must be of type {kind.__name__}, not {quoted(value)}.")
    return kind(value)


def refuse_empty(name: str, value: Any) -> None:
    """An unset shell variable gives empty text, which must not pass for the option's default."""
    if isinstance(value, str) and not (value if name == "--delimiter" else value.strip()):
        raise InputError(f"{name} is empty. Give it a value, or leave it out.")


def split_list(value: Any) -> tuple[str, ...]:
    """Names or values, from comma-separated text or a sequence."""
    if value is None:
        return ()
    if isinstance(value, str):
        return tuple(part.strip() for part in value.split(",") if part.strip())
    return tuple(map(str, value)) if hasattr(value, "__iter__") else (str(value),)
