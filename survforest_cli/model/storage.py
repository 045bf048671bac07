"""Save a model, and open one. survforest-model(5) describes the format."""

import zipfile
from pathlib import Path
from typing import IO

from survforest_cli import __version__
from survforest_cli.errors import InputError, require
from survforest_cli.kernels.types import Array
from survforest_cli.model import archive
from survforest_cli.model.model import Model
from survforest_cli.model.records import flatten, restore
from survforest_cli.parallel import Workers

FORMAT, VERSION = "survforest-model", 3


class NewerFormat(Exception):
    """The file is sound, but from a later release."""


def save(model: Model, file: IO[bytes], workers: Workers) -> None:
    """The same model always gives the same bytes."""
    arrays: dict[int, tuple[str, Array]] = {}
    manifest = {"format": FORMAT, "version": VERSION, "written_by": __version__}
    manifest["model"] = flatten(model, "", arrays)
    archive.write(file, manifest, dict(arrays.values()), workers.jobs)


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
    version = manifest["version"]
    if version > VERSION:
        raise NewerFormat(f"has format version {version}, newer than {VERSION}.")
    require(version in range(1, VERSION + 1), "an unknown version")
    arrays = archive.read_arrays(file, manifest["arrays"], workers)
    if version < VERSION:
        from survforest_cli.model import migration  # which imports the growing of forests

        if version == 1:
            manifest, arrays = migration.from_version_1(manifest, arrays)
        manifest["model"] = migration.from_version_2(manifest, arrays)
    model: Model = restore(Model, manifest["model"], arrays)
    model.check()
    return model
