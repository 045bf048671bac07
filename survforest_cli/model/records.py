"""Turn nested dataclasses into JSON and arrays, and back, by their type annotations.

A field that is added to any part of a model is thereby saved, and is checked on loading. Its name
then belongs to the file's format. An array whose name ends in "start" must be offsets from 0.
"""

import collections.abc
import dataclasses
import functools
import math
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from survforest_cli.errors import require
from survforest_cli.kernels.types import Array
from survforest_cli.methods.interface import Learner
from survforest_cli.methods.table import learner_class

Arrays = Mapping[str, Array]
Restorer = Callable[[Any, Arrays], Any]


def flatten(value: Any, path: str, arrays: dict[int, tuple[str, Array]]) -> Any:
    """As JSON can hold it. Each array is put in `arrays`, only once, and its path stands for it."""
    if isinstance(value, np.ndarray):
        return arrays.setdefault(id(value), (path, value))[0]
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if fields := _fields(value.__class__):
        kind = {"kind": value.kind} if hasattr(value, "kind") else {}  # which tells learners apart
        value = kind | {name: getattr(value, name) for name in fields}
    if isinstance(value, dict):
        return {k: flatten(item, f"{path}.{k}".lstrip("."), arrays) for k, item in value.items()}
    return [flatten(item, f"{path}.{at}", arrays) for at, item in enumerate(value)]


def restore(hint: Any, value: Any, arrays: Arrays) -> Any:
    """The reverse of `flatten`, for a value of this type. An array may also stand in place."""
    return _restorer(hint)(value, arrays)


@functools.cache
def _fields(kind: Any) -> dict[str, Any]:
    """The type of each field of a dataclass or a named tuple; nothing for any other type."""
    if dataclasses.is_dataclass(kind):
        return {field.name: field.type for field in dataclasses.fields(kind)}
    return dict(kind.__annotations__) if hasattr(kind, "_fields") else {}


@functools.cache
def _restorer(hint: Any) -> Restorer:
    """Worked out once for each type, since a wide table has thousands of features."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return lambda value, _: value
    if origin is typing.Annotated:
        return functools.partial(_array, parts[1])
    if origin in (typing.Union, types.UnionType):
        (present,) = (_restorer(part) for part in parts if part is not types.NoneType)
        return lambda value, arrays: None if value is None else present(value, arrays)
    if origin is dict:
        item = _restorer(parts[1])
        return lambda value, arrays: {key: item(own, arrays) for key, own in value.items()}
    if origin in (tuple, list, collections.abc.Sequence):
        item, container = _restorer(parts[0]), tuple if origin is tuple else list
        return lambda value, arrays: container(item(own, arrays) for own in value)
    if hint is Learner:
        return _learner
    if fields := {name: _restorer(own) for name, own in _fields(hint).items()}:
        return lambda value, arrays: hint(**{k: fields[k](own, arrays) for k, own in value.items()})
    if hint not in (str, int, float, bool):
        raise TypeError(f"a model file cannot hold {hint}")
    return functools.partial(_plain, hint)


def _learner(value: dict[str, Any], arrays: Arrays) -> Any:
    fields = {name: own for name, own in value.items() if name != "kind"}
    return restore(learner_class(value["kind"]), fields, arrays)


def _array(kind: str, value: str | Array, arrays: Arrays) -> Array:
    array = arrays[value] if isinstance(value, str) else value
    return np.ascontiguousarray(array, kind)


def _plain(kind: type, value: Any, _: Arrays) -> Any:
    fits = type(value) is kind or (kind is float and type(value) is int)
    if not fits or (kind is float and not math.isfinite(value)):
        require(False, f"{value!r:.40} in place of a {kind.__name__}")
    return value
