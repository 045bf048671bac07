"""Turn Arrow's rarer column types into the plain ones that the rest of the code reads."""

import base64
import uuid
from typing import Any

import pyarrow as pa


def declared_categories(metadata: dict[bytes, bytes] | None) -> set[str]:
    """A Parquet file's categorical columns. pyarrow gives those of numbers back as plain ones."""
    if not (stored := (metadata or {}).get(b"ARROW:schema")):
        return set()
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))
    return {field.name for field in schema if pa.types.is_dictionary(field.type)}


def plain_types(cells: pa.Table, categories: set[str] | None = None) -> pa.Table:
    """Make string views, UUIDs and intervals text, and the named `categories` dictionaries."""
    for at, (name, kind) in enumerate(zip(cells.column_names, cells.schema.types, strict=True)):
        declared = pa.types.is_dictionary(kind)
        if convert := _converter(kind.value_type if declared else kind):
            column = cells.column(at)
            if declared:
                column = pa.chunked_array(
                    [convert(part.dictionary).take(part.indices) for part in column.chunks], "str"
                )
            cells = cells.set_column(at, name, column if declared else convert(column))
        elif categories and name in categories and not declared:
            cells = cells.set_column(at, name, cells.column(at).dictionary_encode())
    return cells


def _converter(kind: pa.DataType) -> Any:
    """The function that gives a column of this type as text, if it needs one."""
    if kind.id == pa.string_view().id:
        return lambda column: column.cast(pa.string())
    if getattr(kind, "extension_name", "") == "arrow.uuid" or kind == pa.binary(16):
        return lambda column: _texts(column, _uuid)
    parts = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(parts) and [field.name for field in parts] == ["left", "right"]:
        return lambda column: _texts(column.cast(parts), "{0[left]} to {0[right]}".format)  # pd.cut
    return None


def _uuid(value: Any) -> str:
    return str(uuid.UUID(bytes=value) if isinstance(value, bytes) else value)


def _texts(column: Any, text_of: Any) -> pa.Array:
    return pa.array([None if v is None else text_of(v) for v in column.to_pylist()], pa.string())
