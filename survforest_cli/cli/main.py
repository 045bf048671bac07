"""The process: signals, errors and the exit status."""

import contextlib
import gc
import importlib
import os
import signal
import sys
import threading
from typing import Any, NoReturn

from survforest_cli.cli import messages
from survforest_cli.errors import InputError, log
from survforest_cli.io.atomic import discard_unfinished

BAD_INPUT, FAILURE, BROKEN_PIPE = 2, 1, 141

_statuses: list[int] = []


def main() -> NoReturn:
    """The command runs on a thread of its own, so a signal never waits for a kernel or a pipe."""
    gc.set_threshold(200_000)  # importing Numba otherwise sets off hundreds of collections
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and (name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN):
            signal.signal(number, lambda number, _: _leave(128 + number))
    threading.Thread(target=_run_and_leave, daemon=True).start()
    while True:
        # A signal may be delivered to any thread, and is handled when this one next wakes.
        threading.Event().wait(0.05)


def _run_and_leave() -> NoReturn:
    status = FAILURE
    try:
        status = run(sys.argv[1:])
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, AttributeError):
                stream.flush()
    finally:
        _leave(status)


def _leave(status: int) -> NoReturn:
    """Skips the interpreter's teardown, which takes longer than a small job."""
    # A signal can make the command's thread fail too. The first to leave gives the status.
    _statuses.append(status)
    log.disabled = True
    discard_unfinished()
    messages.restore_cursor()
    os._exit(_statuses[0])


def run(arguments: list[str]) -> int:
    """Run one command line, and return its exit status."""
    from survforest_cli.cli.app import OutputClosed, command_line

    messages.start_logging(quiet=False)
    try:
        command = command_line(arguments)
        return command.main(arguments, "survforest", standalone_mode=False) or 0
    except SystemExit as finished:  # shell completion leaves this way
        return finished.code if isinstance(finished.code, int) else 0
    except OutputClosed:
        return BROKEN_PIPE
    except Exception as error:
        message, status = _explained(error)
        if message:
            log.error(message)
        return status


def _explained(error: Any) -> tuple[str, int]:
    """The message and exit status for a failure."""
    if isinstance(error, InputError):
        return str(error), BAD_INPUT
    if hasattr(error, "format_message"):  # Typer's usage errors
        command = error.ctx.command_path if getattr(error, "ctx", None) else "survforest"
        text = error.format_message()
        return text and f"{text}\nSee '{command} --help'.", BAD_INPUT
    if isinstance(error, OSError):
        where = f": {error.filename}" if error.filename else ""
        return f"{error.strerror or error}{where}.", FAILURE
    if isinstance(error, MemoryError):
        return "Out of memory. Use fewer rows, trees or horizons.", FAILURE
    if os.environ.get("SURVFOREST_TRACEBACK"):
        importlib.import_module("traceback").print_exception(error)
    return f"{type(error).__name__}: {error}\nSet SURVFOREST_TRACEBACK=1 for details.", FAILURE
