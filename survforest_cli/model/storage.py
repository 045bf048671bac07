"""The model file: a zip of a JSON manifest and compressed arrays. See survforest-model(5)."""

import dataclasses
import json
import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from survforest_cli import __version__, limits
from survforest_cli.data.encoding import Encoding
from survforest_cli.data.features import Feature
from survforest_cli.data.identity import Fingerprint
from survforest_cli.data.options import OutcomeRoles
from survforest_cli.data.timeline import Timeline
from survforest_cli.errors import InputError
from survforest_cli.kernels.binning import Steps
from survforest_cli.kernels.types import TREE_LAYOUT, Array, Trees
from survforest_cli.model.consistency import check_model, require
from survforest_cli.model.cox import Cox
from survforest_cli.model.curves import Calibration
from survforest_cli.model.model import Model, Training
from survforest_cli.model.settings import Settings
from survforest_cli.parallel import Workers, stream

FORMAT, VERSION = "survforest-model", 2
MANIFEST = "manifest.json"
# Each array's type in memory. On disk it takes the narrowest type that holds it exactly.
ARRAYS = {
    "steps": {"source": "i8", "missing": "i1", "start": "i8", "edge": "f8", "code": "i1"},
    "encoding": {"kind": "u1", "detail": "f8"},
    "timeline": dict.fromkeys(("times", "at_risk", "events", "rivals", "damping"), "f8"),
    "fingerprint": {"sketch": "u4", "sketch_start": "i8"},
    "trees": {name: kind for name, (kind, _) in TREE_LAYOUT.items()},
    "cox": dict.fromkeys(("centre", "slope", "hazard", "penalty"), "f8"),
}
STORED_TYPES = ("|u1", "|i1", "<u2", "<i4", "<u4", "<i8", "<f4", "<f8")


def save(model: Model, file: IO[bytes], workers: Workers) -> None:
    parts = {
        "steps": model.encoding.steps,
        "encoding": model.encoding,
        "timeline": model.timeline,
        "fingerprint": model.training.fingerprint,
        "cox" if isinstance(model.fitted, Cox) else "trees": model.fitted,
    }
    arrays = {
        f"{group}.{name}": getattr(part, name)
        for group, part in parts.items()
        for name in ARRAYS[group]
    }
    size = sum(array.nbytes for array in arrays.values())
    limits.check(
        size, limits.MODEL_BYTES, "bytes of model", "Use fewer --trees or a larger --min-leaf."
    )
    # Largest first, so that threads finish together.
    named, index = sorted(arrays.items(), key=lambda item: -item[1].nbytes), {}
    with zipfile.ZipFile(file, "w") as archive:
        for name, entry, packed in stream(_member, named, workers.jobs):
            archive.writestr(zipfile.ZipInfo(name), packed)
            index[name] = entry
        manifest = json.dumps(_manifest(model) | {"arrays": index}, allow_nan=False)
        archive.writestr(zipfile.ZipInfo(MANIFEST), manifest, zipfile.ZIP_DEFLATED, 1)


def _member(named: tuple[str, Array]) -> tuple[str, dict[str, Any], bytes]:
    name, array = named
    stored = _narrowed(np.diff(array) if name.endswith("start") else array)
    return name, {"type": stored.dtype.str, "shape": stored.shape}, _packed(stored)


def _manifest(model: Model) -> dict[str, Any]:
    fingerprint = {k: v for k, v in vars(model.training.fingerprint).items() if "sketch" not in k}
    training = vars(model.training) | {"fingerprint": fingerprint}
    fields = [field.name for field in dataclasses.fields(Feature)]
    return {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "asked": vars(model.asked),
        "settings": vars(model.settings),
        "roles": vars(model.roles),
        "features": [{name: getattr(f, name) for name in fields} for f in model.encoding.features],
        "timeline": {
            name: getattr(model.timeline, name)
            for name in ("start", "follow_up", "periods", "thinned", "binned", "prior")
        },
        "calibration": model.calibration._asdict(),
        "training": training,
        "na": model.na,
    }


def _narrowed(array: Array) -> Array:
    if array.size and array.itemsize > 1 and array.min() >= 0 and (top := array.max()) < 1 << 16:
        narrow = array.astype("u1" if top < 1 << 8 else "<u2")
        if array.dtype.kind != "f" or np.array_equal(narrow, array):
            return narrow
    return array.astype(array.dtype.newbyteorder("<"), copy=False)


def _packed(array: Array) -> bytes:
    """All first bytes, then all second bytes and so on, which compress far better."""
    planes = np.ascontiguousarray(array).reshape(-1, 1).view(np.uint8).T
    return pa.Codec("zstd", 1).compress(np.ascontiguousarray(planes).ravel(), asbytes=True)


def _unpacked(packed: bytes, kind: np.dtype[Any], shape: list[int]) -> Array:
    size = math.prod(shape)
    raw = pa.Codec("zstd").decompress(packed, size * kind.itemsize)
    planes = np.frombuffer(raw, np.uint8).reshape(kind.itemsize, size)
    return np.stack(list(planes), axis=1).view(kind).reshape(shape)


def load(path: str | Path, workers: Workers) -> Model:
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


class NewerFormat(Exception):
    pass


def _read(archive: zipfile.ZipFile, workers: Workers) -> Model:
    limits.check(archive.getinfo(MANIFEST).file_size, limits.MANIFEST_BYTES, "bytes of manifest")
    manifest = json.loads(archive.read(MANIFEST))
    require(manifest["format"] == FORMAT, "another format")
    if manifest["version"] > VERSION:
        raise NewerFormat(f"has format version {manifest['version']}, newer than {VERSION}.")
    require(manifest["version"] in (1, VERSION), "an unknown version")
    arrays = _read_arrays(archive, manifest["arrays"], workers)
    if manifest["version"] == 1:
        _upgrade_version_1(manifest, arrays)
    features = (Feature(**f | {"levels": tuple(f["levels"])}) for f in manifest["features"])
    training = manifest["training"]
    fingerprint = Fingerprint(**training["fingerprint"], **arrays["fingerprint"])
    model = Model(
        asked=Settings(**manifest["asked"]),
        settings=Settings(**manifest["settings"]),
        roles=OutcomeRoles(**manifest["roles"]),
        encoding=Encoding(tuple(features), Steps(**arrays["steps"]), **arrays["encoding"]),
        timeline=Timeline(**manifest["timeline"], **arrays["timeline"]),
        fitted=Cox(**arrays["cox"]) if "cox" in arrays else Trees(**arrays["trees"]),
        training=Training(**training | {"fingerprint": fingerprint}),
        calibration=Calibration(**manifest["calibration"]),
        na=tuple(map(str, manifest["na"])),
    )
    check_model(model)
    return model


def _upgrade_version_1(manifest: dict[str, Any], arrays: dict[str, dict[str, Any]]) -> None:
    """Version 1 kept one view of the rows, no --na words and no time of first entry."""
    fingerprint = manifest["training"]["fingerprint"]
    fingerprint |= {"outcomes": "", "chances": [fingerprint.pop("chance")]}
    arrays["fingerprint"]["sketch_start"] = np.array([0, arrays["fingerprint"]["sketch"].size])
    manifest["timeline"] |= {"start": 0.0, "periods": manifest["settings"]["method"] == "discrete"}
    manifest["timeline"]["thinned"] = False
    manifest["na"] = []


def _read_arrays(
    archive: zipfile.ZipFile, index: dict[str, Any], workers: Workers
) -> dict[str, dict[str, Any]]:
    unpacked = 0
    for member, entry in index.items():
        group, name = member.split(".")
        require(entry["type"] in STORED_TYPES and min(entry["shape"]) >= 0, f"the type of {member}")
        require(archive.getinfo(member).compress_type == zipfile.ZIP_STORED, "repacked")
        width = max(np.dtype(kind).itemsize for kind in (entry["type"], ARRAYS[group][name]))
        unpacked += math.prod(entry["shape"]) * width
    limits.check(unpacked, limits.MODEL_BYTES, "bytes, unpacked,")

    def read(member: str) -> Array:
        (group, name), entry = member.split("."), index[member]
        stored = _unpacked(archive.read(member), np.dtype(entry["type"]), entry["shape"])
        require(stored.dtype.kind != "f" or np.isfinite(stored).all(), f"the values of {member}")
        if name.endswith("start"):
            return np.r_[0, stored.cumsum(dtype=np.int64)]
        return stored.astype(ARRAYS[group][name], copy=False)

    arrays: dict[str, dict[str, Array]] = {}
    for member, array in zip(index, workers.each(read, list(index)), strict=True):
        group, name = member.split(".")
        arrays.setdefault(group, {})[name] = array
    return arrays
