"""Save a model, and open one.

Its file is a zip of a JSON manifest and compressed arrays, which survforest-model(5) describes.
"""

import json
import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from survforest_cli import __version__, limits
from survforest_cli.errors import InputError, require
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.model.records import flatten, restore
from survforest_cli.parallel import Workers, stream

FORMAT, VERSION = "survforest-model", 3
MANIFEST = "manifest.json"
STORED_TYPES = ("|u1", "|i1", "<u2", "<i4", "<u4", "<i8", "<f4", "<f8")

Manifest = dict[str, Any]


class NewerFormat(Exception):
    """The file is sound, but from a later release."""


def save(model: Model, file: IO[bytes], workers: Workers) -> None:
    """The same model always gives the same bytes."""
    arrays: dict[int, tuple[str, Array]] = {}
    manifest: Manifest = {"format": FORMAT, "version": VERSION, "written_by": __version__}
    manifest |= {"model": flatten(model, "", arrays), "arrays": {}}
    size = sum(array.nbytes for _, array in arrays.values())
    remedy = "Use fewer --trees or a larger --min-leaf."
    limits.check(size, limits.MODEL_BYTES, "bytes of model", remedy)
    # Largest first, so that threads finish together.
    named = sorted(arrays.values(), key=lambda item: -item[1].nbytes)
    with zipfile.ZipFile(file, "w") as archive:
        for name, entry, packed in stream(_packed, named, workers.jobs):
            archive.writestr(zipfile.ZipInfo(name), packed)
            manifest["arrays"][name] = entry
        text = json.dumps(manifest, allow_nan=False)
        archive.writestr(zipfile.ZipInfo(MANIFEST), text, zipfile.ZIP_DEFLATED, 1)


def load(path: str | Path, workers: Workers) -> Model:
    """Open a model of any released format, and check all of it."""
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from None
    with file:
        if file.peek(2)[:2] != b"PK":
            raise InputError(f"{path} is not a survforest model.\nMake one with 'survforest fit'.")
        try:
            return _read(zipfile.ZipFile(file), workers)
        except NewerFormat as error:
            raise InputError(f"{path} {error}\nUpgrade survforest to open it.") from None
        except Exception as error:  # damage can surface as nearly any exception
            raise InputError(
                f"{path} is damaged, or is not a survforest model ({error}).\n"
                "Copy it again, or fit it again."
            ) from None


def _read(archive: zipfile.ZipFile, workers: Workers) -> Model:
    limits.check(archive.getinfo(MANIFEST).file_size, limits.MANIFEST_BYTES, "bytes of manifest")
    manifest = json.loads(archive.read(MANIFEST))
    require(manifest["format"] == FORMAT, "another format")
    version = manifest["version"]
    if version > VERSION:
        raise NewerFormat(f"has format version {version}, newer than {VERSION}.")
    require(version in range(1, VERSION + 1), "an unknown version")
    arrays = _read_arrays(archive, manifest["arrays"], workers)
    if version < VERSION:
        from survforest_cli.model import migration  # which imports the growing of forests

        if version == 1:
            manifest, arrays = migration.from_version_1(manifest, arrays)
        manifest["model"] = migration.from_version_2(manifest, arrays)
    model: Model = restore(Model, manifest["model"], arrays)
    model.check()
    return model


def _packed(named: tuple[str, Array]) -> tuple[str, dict[str, Any], bytes]:
    """An array's name, its entry in the index, and its bytes.

    Two things help it to compress. Offsets, whose names end in "start", are stored as the lengths
    between them. And the first bytes of all the items come first, then the second bytes, and so on.
    """
    name, array = named
    stored = _narrowed(np.diff(array) if name.endswith("start") else array)
    planes = np.ascontiguousarray(stored).reshape(-1, 1).view(np.uint8).T
    packed = pa.Codec("zstd", 1).compress(np.ascontiguousarray(planes).ravel(), asbytes=True)
    return name, {"type": stored.dtype.str, "shape": stored.shape}, packed


def _narrowed(array: Array) -> Array:
    """In one or two bytes an item, or as float32, if that holds it exactly."""
    if array.size and array.itemsize > 1 and array.min() >= 0 and (top := array.max()) < 1 << 16:
        narrow = array.astype("u1" if top < 1 << 8 else "<u2")
        if array.dtype.kind != "f" or np.array_equal(narrow, array):
            return narrow
    with np.errstate(over="ignore"):
        if array.dtype == np.float64 and np.array_equal(short := array.astype("<f4"), array):
            return short
    return array.astype(array.dtype.newbyteorder("<"), copy=False)


def _read_arrays(archive: zipfile.ZipFile, index: Manifest, workers: Workers) -> dict[str, Array]:
    """Every array, in the type that it was stored in. Sizes are checked before any is read."""
    unpacked = 0
    for name, entry in index.items():
        require(entry["type"] in STORED_TYPES and min(entry["shape"]) >= 0, f"the type of {name}")
        require(archive.getinfo(name).compress_type == zipfile.ZIP_STORED, "repacked")
        unpacked += math.prod(entry["shape"]) * np.dtype(entry["type"]).itemsize
    limits.check(unpacked, limits.MODEL_BYTES, "bytes, unpacked,")

    def read(name: str) -> Array:
        entry = index[name]
        kind = np.dtype(entry["type"])
        size = math.prod(entry["shape"])
        packed = archive.read(name)
        raw = pa.Codec("zstd").decompress(packed, size * kind.itemsize)
        planes = np.frombuffer(raw, np.uint8).reshape(kind.itemsize, size)
        stored = np.stack(list(planes), axis=1).view(kind).reshape(entry["shape"])
        require(kind.kind != "f" or np.isfinite(stored).all(), f"the values of {name}")
        return np.r_[0, stored.cumsum(dtype=np.int64)] if name.endswith("start") else stored

    return dict(zip(index, workers.each(read, list(index)), strict=True))
