"""Write a file or a folder whole or not at all."""

import contextlib
import io
import json
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from survforest_cli.errors import InputError, quoted

MARKER = "_SUCCESS"  # Spark's sign of a finished folder. Ours lists the files that we wrote.

_unfinished: dict[Path, Any] = {}  # each temporary file, with its raw stream once it is open


@contextlib.contextmanager
def replacing(path: str | Path) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces `path` only if the block succeeds.

    A symlink is followed. A pipe or a device cannot be replaced, so it is written directly.
    """
    target = Path(os.path.realpath(path))
    if _is_stream(Path(path)):
        with _opened(Path(path), "ab", path) as file:
            yield file
        return
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"Cannot write {path}: it is read-only.")
    temporary = _beside(target)
    _unfinished[temporary] = None
    try:
        with _opened(temporary, "xb", path) as file:
            _unfinished[temporary] = file.raw
            with contextlib.suppress(OSError):
                _copy_permissions(target.stat(), temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
        del _unfinished[temporary]


@contextlib.contextmanager
def replacing_folder(path: str) -> Iterator[Path]:
    """Give a temporary folder that replaces `path` only if the block succeeds."""
    target = Path(os.path.realpath(path))
    _refuse_to_lose(target, path)
    temporary, old = _beside(target), _beside(target)
    _unfinished[temporary] = None
    try:
        try:
            temporary.mkdir()
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from None
        yield temporary
        (temporary / MARKER).write_text(json.dumps(sorted(_files_in(temporary))))
        if target.exists():
            _refuse_to_lose(target, path)
            with contextlib.suppress(OSError):
                _copy_permissions(target.stat(), temporary)
            target.rename(old)
        temporary.rename(target)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
        del _unfinished[temporary]


def _refuse_to_lose(folder: Path, shown: str) -> None:
    """A folder is replaced whole, so it must hold only what an earlier run wrote."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{shown} is not a folder. Choose another output.")
    ours = {MARKER}
    with contextlib.suppress(OSError, ValueError, TypeError):
        ours.update(json.loads((folder / MARKER).read_text()))
    if other := next((name for name in _files_in(folder) if name not in ours), None):
        raise InputError(
            f"{shown} would be replaced, and holds {quoted(other)}, which survforest did not put "
            "there.\nEmpty the folder, or choose another output."
        )


def _files_in(folder: Path) -> Iterator[str]:
    return (f.relative_to(folder).as_posix() for f in folder.rglob("*") if not f.is_dir())


def _beside(target: Path) -> Path:
    return target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.tmp")


def _copy_permissions(old: os.stat_result, new: Path) -> None:
    new.chmod(stat.S_IMODE(old.st_mode))
    if hasattr(os, "chown"):
        os.chown(new, -1, old.st_gid)
        os.chown(new, old.st_uid, -1)  # which only root may do, so the group goes first


class _NamedFile(io.FileIO):
    """A file whose failures to write, such as on a full disk, say which file it is."""

    shown = ""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            error.filename = self.shown
            raise


def _is_stream(path: Path) -> bool:
    names_a_descriptor = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return names_a_descriptor or (path.exists() and not path.is_file())


def _opened(path: Path, mode: str, shown: str | Path) -> io.BufferedWriter:
    try:
        file = _NamedFile(path, mode)
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise InputError(f"Cannot write {shown}: {error.strerror}.") from None
    file.shown = str(shown)
    return io.BufferedWriter(file)


def discard_unfinished() -> None:
    """Delete the temporary files. A signal handler cannot wait for their writers to do it."""
    for temporary, file in list(_unfinished.items()):
        with contextlib.suppress(OSError):
            if file and sys.platform == "win32":  # which cannot delete an open file
                file.close()
            shutil.rmtree(temporary) if temporary.is_dir() else temporary.unlink()


def refuse_overwriting(inputs: Iterable[str | None], outputs: Iterable[str | None]) -> None:
    """Raise if two outputs are one file, or an output is an input or inside an input folder."""
    targets = [
        Path(name) for name in outputs if name and name != "-" and not _is_stream(Path(name))
    ]
    if len({target.resolve() for target in targets}) < len(targets):
        raise InputError("Two outputs name the same file. Give each its own.")
    for name in filter(None, inputs):
        for target in targets:
            if _holds(name, target):
                raise InputError(f"{target} is an input, or inside one. Choose another output.")


def _holds(name: str, target: Path) -> bool:
    """Whether an input is the target, or a folder that contains it."""
    if name != "-" and Path(name).resolve() in target.resolve().parents:
        return True
    try:
        source = os.fstat(sys.stdin.fileno()) if name == "-" else Path(name).stat()
        return os.path.samestat(source, target.stat())
    except OSError:
        return False
