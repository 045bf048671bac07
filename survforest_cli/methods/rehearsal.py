"""On a machine's first fit, compile the later kernels on a second core.

Numba compiles one kernel at a time in a process, and the grower takes as long as all the rest. So
another process corrects a made-up forest meanwhile, and leaves those kernels in the cache.
"""

import contextlib
import gc
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from survforest_cli.kernels.growing import grow_trees
from survforest_cli.kernels.runtime.cache import awaits
from survforest_cli.kernels.runtime.lanes import LANES
from survforest_cli.kernels.types import Bagging
from survforest_cli.methods.boosting.correction import correct
from survforest_cli.methods.fitted import Fitted
from survforest_cli.methods.forest.fitted import Forest
from survforest_cli.methods.interface import Result
from survforest_cli.methods.trees import trees_from
from survforest_cli.parallel import Workers
from survforest_cli.survival.outcome import Outcome
from survforest_cli.survival.time_grid import event_time_grid

ROWS = 250


@contextlib.contextmanager
def rehearsing(workers: Workers) -> Iterator[None]:
    """Run `rehearse` beside a fit that has yet to compile the grower, and never wait for it."""
    process = _start() if workers.jobs > 1 and awaits(grow_trees) else None
    try:
        yield
    finally:
        if process:
            process.kill()
            process.communicate()


def _start() -> subprocess.Popen[bytes] | None:
    """None if the system allows no other process. The fit then compiles everything itself."""
    # -P keeps the working folder off the import path.
    command, nothing = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
    with contextlib.suppress(OSError):
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=nothing, stderr=nothing)
    return None


def rehearse() -> Result:
    """Correct a forest of one leaf, on rows whose first column tells their time."""
    time, events = np.arange(1.0, ROWS + 1), np.ones(ROWS, "u1")
    outcome = Outcome(time, events, np.ones(ROWS), np.arange(ROWS, dtype="u4"))
    grid, x = event_time_grid(outcome, None), np.zeros((ROWS, LANES), "i1")
    x[:, 0] = time // 2
    sample = grid.sample(x, grid.place(outcome))._replace(columns=1)
    leaf = trees_from(
        node_start=[0, 1], left=[0], threshold=[-1], term_start=[0, 0], tally_start=[0, 0]
    )
    forest = Forest(leaf, Bagging(0, 0.5, False), "survival")
    no_encoding: Any = None  # which only importance would need
    return correct(Result(Fitted(no_encoding, grid, forest), {}), sample, 0, Workers(1))


def _leave_with_the_fit() -> None:
    """The pipe closes when the fit ends, however it is killed."""
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_leave_with_the_fit, daemon=True).start()
    gc.disable()  # compiling otherwise sets off hundreds of collections
    rehearse()
