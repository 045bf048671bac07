"""Give a function the declared options as its keywords: in its signature, help and errors."""

import contextlib
import dataclasses
import datetime
import difflib
import functools
import inspect
import logging
import re
import shlex
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar, cast

import numpy as np

from survforest_cli.errors import InputError, log, quoted
from survforest_cli.options import flag, refuse_empty, value_type

Function = TypeVar("Function", bound=Callable[..., Any])
Group = TypeVar("Group")
Fields = dict[str, dataclasses.Field[Any]]
# What an option makes its text from: a number, a date such as a Timestamp, or a list of them
Values = str | float | datetime.date | np.datetime64 | Iterable[Any] | None

# scikit-learn's and scikit-survival's names for our options
OTHER_NAMES = {
    "random_state": "seed",
    "n_estimators": "trees",
    "n_jobs": "jobs",
    "max_features": "mtry",
    "min_samples_leaf": "min_leaf",
    "min_samples_split": "min_split",
    "max_samples": "sample_fraction",
    "sample_weight": "weights, which names a column of X or y",
}
FLAG = re.compile(r"(?<![\w'-])--([a-z]+(?:-[a-z]+)*)(?: (\d+\b|[a-z]+(?:-[a-z]+)*))?")
TO_PASTE = re.compile(
    r"^  --(id|exclude|trust|visit-kind) (.+)$", re.M
)  # the answers to a question

_known: Fields = {}  # every option that some function takes


def fields_of(*sources: Any) -> Fields:
    """The options by name. Each source is a group of them, or the field of a single one."""
    groups = ([s] if isinstance(s, dataclasses.Field) else dataclasses.fields(s) for s in sources)
    return {field.name: field for group in groups for field in group}


def takes(*sources: Any) -> Callable[[Function], Function]:
    """Spell out a function's `**options` as these options, and word its messages for Python."""
    fields = fields_of(*sources)
    _known.update(fields)

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
        added = [field for name, field in fields.items() if name not in signature.parameters]
        spelled = signature.replace(parameters=[*own, *map(_parameter, added)])

        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            name = function.__qualname__.removesuffix(".__init__")
            refuse_unknown(name, keywords, spelled.parameters)
            with _in_keywords():
                return function(*arguments, **keywords)

        call.__signature__ = spelled  # type: ignore[attr-defined]
        entries = ["", "Keywords:", *map(_entry, added)] if added else []
        call.__doc__ = "\n".join([inspect.getdoc(function) or "", *entries])
        return cast(Function, call)

    return decorate


def gather(group: type[Group], given: Mapping[str, Any]) -> Group:
    """One group of options, checked, out of all that were given."""
    own = {name: given[name] for name in fields_of(group) if name in given}
    for name, value in own.items():
        refuse_empty(flag(name), value)
    return group(**own)


def refuse_unknown(owner: str, given: Iterable[str], known: Mapping[str, Any]) -> None:
    """Raise for a name that is not known, and suggest ours for it."""
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, list(known), 1)
            hint = f" Did you mean {quoted(close[0])}?" if close else ""
            if name in OTHER_NAMES:
                hint = f" Ours is {OTHER_NAMES[name]}."
            raise InputError(f"{owner} has no parameter {quoted(name)}.{hint}")


def _parameter(field: dataclasses.Field[Any]) -> inspect.Parameter:
    rules, kind = field.metadata["option"], value_type(field)
    is_free_text = kind is str and not rules.choices and rules.metavar != "COL"
    plain = kind | None if field.default is None else kind
    kind = Values if kind is tuple or is_free_text else plain
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(field.name, keyword, default=field.default, annotation=kind)


def _entry(field: dataclasses.Field[Any]) -> str:
    rules = field.metadata["option"]
    choices = f" One of: {', '.join(rules.choices)}." if rules.choices else ""
    text = f"{field.name}: {as_keywords(rules.help)}{choices}"
    return textwrap.fill(text, 88, initial_indent=" " * 4, subsequent_indent=" " * 8)


def as_keywords(message: str) -> str:
    """A message as Python would spell it: min_leaf for --min-leaf, and seed=1 for --seed 1."""
    message = TO_PASTE.sub(
        lambda line: f"  {line[1].replace('-', '_')}={shlex.split(line[2])[0]!r}", message
    )
    return FLAG.sub(_keyword, message)


def _keyword(match: re.Match[str]) -> str:
    name = match[1].replace("-", "_")
    following = match[2] or ""
    field = _known.get(name)
    rest = following and f" {following}"
    if field is None:
        return f"{name[3:]}=False{rest}" if name.startswith("no_") else name + rest
    if value_type(field) is bool:
        return f"{name}=True{rest}"
    if following.isdigit():
        return f"{name}={following}"
    return f"{name}={following!r}" if following in field.metadata["option"].choices else name + rest


@contextlib.contextmanager
def _in_keywords() -> Iterator[None]:
    """The layers below name options as flags, in their errors and in their notes."""

    def reword(record: logging.LogRecord) -> bool:
        record.msg = as_keywords(str(record.msg))
        return True

    log.addFilter(reword)
    try:
        yield
    except InputError as error:
        error.args = (as_keywords(str(error)),)
        raise
    finally:
        log.removeFilter(reword)
