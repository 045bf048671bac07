"""Keep compiled kernels between runs.

Numba's own cache overlooks changes to a callee, lets two processes swap signatures, and
raises on a damaged file or an unwritable home. This one keeps a checksummed file per signature,
in a folder named for the sources and the compiler. Anything amiss only costs a compilation.
"""

import contextlib
import functools
import hashlib
import inspect
import logging
import os
import pickle
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, serialize

log = logging.getLogger("survforest")
DIGEST_BYTES = 32
KERNELS = Path(__file__).parent.parent
# Those that change the code. One run with NUMBA_OPT=0 must not slow down every later one.
COMPILER_SETTINGS = (
    *("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "ENABLE_AVX", "BOUNDSCHECK"),
    *("DEBUG_JIT", "DEBUGINFO_DEFAULT", "EXTEND_VARIABLE_LIFETIMES"),
)


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """What a Numba dispatcher asks before and after it compiles."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The stored code for this signature, or None if it must be compiled."""
        with contextlib.suppress(OSError):
            stored = self._path(signature, context).read_bytes()
            digest, code = stored[:DIGEST_BYTES], stored[DIGEST_BYTES:]
            if hashlib.sha256(code).digest() == digest:
                return compiler.CompileResult._rebuild(context, *pickle.loads(code))
        _announce_compilation()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Store newly compiled code, if the folder can be written."""
        code = serialize.dumps(compiled._reduce())
        with contextlib.suppress(OSError):
            # A torn write fails the checksum, so racing processes need no lock.
            path = self._path(compiled.signature.args, compiled.target_context)
            path.write_bytes(hashlib.sha256(code).digest() + code)

    def _path(self, signature: Any, context: Any) -> Path:
        # Code from outside the kernels' folder is not in its digest, so those files count too:
        # the kernel's own, and those that define its arguments, as a method's search does.
        code = self.function.__code__
        classes = [kind.instance_class for kind in signature if hasattr(kind, "instance_class")]
        files = sorted({code.co_filename, *map(inspect.getfile, classes)})
        sources = [Path(file).read_bytes() for file in files if not file.startswith(str(KERNELS))]
        name = self.function.__module__, code.co_qualname, code.co_firstlineno
        key = repr((sources, name, tuple(signature), context.codegen().magic_tuple()))
        return folder() / f"{code.co_name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"


def awaits(kernel: Any) -> bool:
    """Whether there is a cache, and it has no form of this kernel yet."""
    with contextlib.suppress(OSError):
        return not any(folder().glob(f"{kernel.__name__}-*"))
    return False


@functools.cache
def source_digest() -> str:
    """A hash of all the kernels' sources."""
    sources = sorted(KERNELS.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


@functools.cache
def folder() -> Path:
    """The first usable cache folder. It holds code that we run, so no one else may write there."""
    settings = repr([getattr(numba.config, setting, None) for setting in COMPILER_SETTINGS])
    version = f"numba{numba.__version__}-{hashlib.sha256(settings.encode()).hexdigest()[:8]}"
    name = f"{source_digest()}-{version}-{sys.implementation.cache_tag}"
    for root in _roots():
        with contextlib.suppress(OSError):
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if _is_private(root):
                (root / name).mkdir(mode=0o700, exist_ok=True)
                return root / name
    raise PermissionError("no usable cache folder")


def _roots() -> Iterator[Path]:
    for variable, below in (("NUMBA_CACHE_DIR", ""), ("XDG_CACHE_HOME", ""), ("HOME", ".cache")):
        if os.environ.get(variable):
            yield Path(os.environ[variable], below, "survforest")
    user = os.getuid() if os.name == "posix" else "cache"
    yield Path(tempfile.gettempdir(), f"survforest-{user}")


def _is_private(root: Path) -> bool:
    status = root.lstat()
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


@functools.cache
def _announce_compilation() -> None:
    log.info("Compiling for this machine. Later runs start at once.")
