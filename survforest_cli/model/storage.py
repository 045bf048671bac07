"""Save a model, and open one. survforest-model(5) describes the format."""

import dataclasses
import itertools
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from survforest_cli import __version__
from survforest_cli.errors import InputError, require
from survforest_cli.features.drift import Normal
from survforest_cli.features.encoding import Encoding
from survforest_cli.features.fingerprints import Fingerprint
from survforest_cli.features.options import FeatureRoles
from survforest_cli.features.schema import Schema
from survforest_cli.features.values import Feature
from survforest_cli.kernels.binning import Bins
from survforest_cli.kernels.types import Array
from survforest_cli.methods.interface import Fitted, Stored
from survforest_cli.methods.settings import Settings
from survforest_cli.methods.table import fitted_class
from survforest_cli.model import archive
from survforest_cli.model.archive import Manifest
from survforest_cli.model.checks import check_model
from survforest_cli.model.migration import from_version_1, from_version_2
from survforest_cli.model.model import Accuracy, Model, Recalibration, Training
from survforest_cli.parallel import Workers
from survforest_cli.survival.events import Events
from survforest_cli.survival.landmarks import Landmarking
from survforest_cli.survival.options import OutcomeRoles
from survforest_cli.survival.time_grid import TimeGrid

FORMAT, VERSION = "survforest-model", 3
# The arrays that every model has, by their part of the model, with their types in memory.
ARRAYS = {
    "bins": {"source": "i8", "missing": "i1", "start": "i8", "edge": "f8", "code": "i1"},
    "encoding": {"kind": "u1", "detail": "f8"},
    "grid": dict.fromkeys(("times", "at_risk", "events", "competing", "damping"), "f8"),
    "fingerprint": {"sketch": "u4"},
}
NORMAL = {"normal": {"features": "u2", "risk": "u2", "edges": "f8"}}  # which version 1 lacks


class NewerFormat(Exception):
    """The file is sound, but from a later release."""


def save(model: Model, file: IO[bytes], workers: Workers) -> None:
    """The same model always gives the same bytes."""
    parts = model.encoding.bins, model.encoding, model.grid, model.fingerprint
    arrays = {
        f"{group}.{name}": getattr(part, name)
        for (group, names), part in zip(ARRAYS.items(), parts, strict=True)
        for name in names
    }
    if model.normal:
        arrays |= {f"normal.{name}": array for name, array in model.normal._asdict().items()}
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "schema": dataclasses.asdict(model.schema),
        "options": model.asked.given(),
        "features": _store_features(model.encoding.features),
        "grid": _fields(model.grid, ARRAYS["grid"]),
        "fingerprint": _fields(model.fingerprint, ARRAYS["fingerprint"]),
        "training": dataclasses.asdict(model.training),
        "landmarking": model.landmarking and vars(model.landmarking),
        "fitted": _store(model.fitted, "fitted", arrays),
    }
    if record := model.recalibration:
        arrays["recalibration.sketch"] = record.fingerprint.sketch
        known = _fields(record.fingerprint, ARRAYS["fingerprint"])
        manifest["recalibration"] = _fields(record) | {"fingerprint": known}
    archive.write(file, manifest, arrays, workers.jobs)


def _fields(part: Any, arrays: Any = ()) -> Manifest:
    return {name: getattr(part, name) for name in part.__match_args__ if name not in arrays}


def _store_features(features: Sequence[Feature]) -> Manifest:
    """A list for each field, which for a wide table opens far sooner than an object for each."""
    return {name: [getattr(f, name) for f in features] for name in Feature.__match_args__}


def _restore_features(entry: Manifest) -> tuple[Feature, ...]:
    entry = entry | {"levels": map(tuple, entry["levels"])}
    rows = zip(*(entry[name] for name in Feature.__match_args__), strict=True)
    return tuple(itertools.starmap(Feature, rows))


def _restore_schema(entry: Manifest) -> Schema:
    events = Events(tuple(map(str, entry["events"]["causes"])), entry["events"]["statuses"])
    roles, choice = OutcomeRoles(**entry["roles"]), FeatureRoles(**entry["choice"])
    return Schema(roles, events, choice, tuple(map(str, entry["na"])))


def _store(fitted: Fitted, path: str, arrays: dict[str, Array]) -> Manifest:
    """Its entry in the manifest. Its arrays, and its parts', are added under their paths."""
    stored = fitted.stored()
    arrays |= {f"{path}.{name}": array for name, array in stored.arrays.items()}
    parts = [_store(part, f"{path}.{at}", arrays) for at, part in enumerate(stored.parts)]
    return {"kind": fitted.kind, "fields": stored.fields, "parts": parts}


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


def _read(file: zipfile.ZipFile, workers: Workers) -> Model:
    manifest = archive.read_manifest(file)
    require(manifest["format"] == FORMAT, "another format")
    if manifest["version"] > VERSION:
        raise NewerFormat(f"has format version {manifest['version']}, newer than {VERSION}.")
    if manifest["version"] == 1:
        manifest = from_version_1(manifest)
    if manifest["version"] == 2:
        manifest = from_version_2(manifest)
    require(manifest["version"] == VERSION, "an unknown version")
    arrays = _read_arrays(file, manifest, workers)
    features = _restore_features(manifest["features"])
    training, accuracy = manifest["training"], manifest["training"]["accuracy"]
    model = Model(
        schema=_restore_schema(manifest["schema"]),
        asked=Settings(**manifest["options"]),
        encoding=Encoding(features, Bins(**arrays["bins"]), **arrays["encoding"]),
        grid=TimeGrid(**manifest["grid"], **arrays["grid"]),
        fitted=_restore(manifest["fitted"], "fitted", arrays),
        fingerprint=Fingerprint(**manifest["fingerprint"], **arrays["fingerprint"]),
        training=Training(**training | {"accuracy": accuracy and Accuracy(**accuracy)}),
        landmarking=manifest["landmarking"] and Landmarking(**manifest["landmarking"]),
        normal=Normal(**arrays["normal"]) if "normal" in arrays else None,
        recalibration=_recalibration(manifest, arrays),
    )
    check_model(model)
    return model


def _read_arrays(file: zipfile.ZipFile, manifest: Manifest, workers: Workers) -> Manifest:
    """The arrays that this model should have, by their part of it and then by name."""
    groups = ARRAYS | dict(_array_types(manifest["fitted"], "fitted"))
    if "normal.risk" in manifest["arrays"]:
        groups |= NORMAL
    if "recalibration" in manifest:
        groups["recalibration"] = ARRAYS["fingerprint"]
    types = {f"{group}.{name}": kind for group, own in groups.items() for name, kind in own.items()}
    found = archive.read_arrays(file, manifest["arrays"], types, workers)
    return {group: {name: found[f"{group}.{name}"] for name in groups[group]} for group in groups}


def _recalibration(manifest: Manifest, arrays: Manifest) -> Recalibration | None:
    if not (entry := manifest.get("recalibration")):
        return None
    fingerprint = Fingerprint(**entry["fingerprint"], **arrays["recalibration"])
    return Recalibration(**entry | {"fingerprint": fingerprint})


def _array_types(entry: Manifest, path: str) -> Iterator[tuple[str, dict[str, str]]]:
    yield path, fitted_class(entry["kind"]).array_types
    for at, part in enumerate(entry["parts"]):
        yield from _array_types(part, f"{path}.{at}")


def _restore(entry: Manifest, path: str, arrays: dict[str, dict[str, Array]]) -> Fitted:
    parts = [_restore(part, f"{path}.{at}", arrays) for at, part in enumerate(entry["parts"])]
    return fitted_class(entry["kind"]).restored(Stored(entry["fields"], arrays[path], parts))
