"""Connect to a Dask cluster whose workers run this very code."""

import contextlib
from collections.abc import Iterator
from typing import Any

from survforest_cli import __version__
from survforest_cli.errors import InputError
from survforest_cli.kernels.runtime.cache import source_digest

TIMEOUT = 10  # seconds


@contextlib.contextmanager
def connect(address: str) -> Iterator[Any]:
    """A client of the scheduler at this address, once its workers have been checked."""
    try:
        import distributed
    except ImportError:
        raise InputError(
            "--scheduler needs Dask. Install survforest with its 'dask' extra, "
            "or run: pip install 'dask[distributed]'"
        ) from None
    try:
        client = distributed.Client(address, timeout=TIMEOUT)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=TIMEOUT)
        except TimeoutError:
            raise InputError(f"The Dask scheduler at {address} has no workers.") from None
        _check_versions(client.run(installed_version, on_error="return"))
        yield client


def installed_version() -> str:
    """What must be the same on every machine for results to be."""
    return f"{__version__} (kernels {source_digest()[:8]})"


def _check_versions(answers: dict[str, Any]) -> None:
    for worker, answer in answers.items():
        # A worker that has just died gives a connection error, and its work goes to the others.
        if answer != installed_version() and not isinstance(answer, OSError):
            theirs = f"version {answer}" if isinstance(answer, str) else "no usable version"
            raise InputError(
                f"The worker {worker} has {theirs} of survforest, and this machine has "
                f"{installed_version()}.\nInstall the same version on every worker."
            )
