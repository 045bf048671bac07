"""The container of a model file: a zip of a JSON manifest and compressed arrays."""

import json
import math
import zipfile
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
import pyarrow as pa

from survforest_cli import limits
from survforest_cli.errors import require
from survforest_cli.kernels.types import Array
from survforest_cli.parallel import Workers, stream

MANIFEST = "manifest.json"
STORED_TYPES = ("|u1", "|i1", "<u2", "<i4", "<u4", "<i8", "<f4", "<f8")

Manifest = dict[str, Any]


def write(file: IO[bytes], manifest: Manifest, arrays: Mapping[str, Array], jobs: int) -> None:
    """Write the arrays, and then the manifest with an index of them."""
    size = sum(array.nbytes for array in arrays.values())
    remedy = "Use fewer --trees or a larger --min-leaf."
    limits.check(size, limits.MODEL_BYTES, "bytes of model", remedy)
    # Largest first, so that threads finish together.
    named = sorted(arrays.items(), key=lambda item: -item[1].nbytes)
    index = {}
    with zipfile.ZipFile(file, "w") as archive:
        for name, entry, packed in stream(_packed, named, jobs):
            archive.writestr(zipfile.ZipInfo(name), packed)
            index[name] = entry
        text = json.dumps(manifest | {"arrays": index}, allow_nan=False)
        archive.writestr(zipfile.ZipInfo(MANIFEST), text, zipfile.ZIP_DEFLATED, 1)


def _packed(named: tuple[str, Array]) -> tuple[str, dict[str, Any], bytes]:
    """Offsets are stored as lengths. All first bytes come first, which compresses far better."""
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


def read_manifest(archive: zipfile.ZipFile) -> Manifest:
    """The manifest, unless it would unpack to more than the limit."""
    limits.check(archive.getinfo(MANIFEST).file_size, limits.MANIFEST_BYTES, "bytes of manifest")
    return json.loads(archive.read(MANIFEST))


def read_arrays(archive: zipfile.ZipFile, index: Manifest, workers: Workers) -> dict[str, Array]:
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
