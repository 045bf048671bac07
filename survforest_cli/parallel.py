"""Run independent tasks on threads or a cluster, with results in order."""

import collections
import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from survforest_cli import __version__
from survforest_cli.errors import InputError

Result = TypeVar("Result")
Progress = Callable[[str, int, int], None]  # what is being done, tasks done, tasks in all
ATTEMPTS = 5  # at a cluster's work; more losses than that are no accident
CGROUP = Path("/sys/fs/cgroup")
# The CPU time allowed in each period, and the period: in version 2 of cgroups, and in version 1
QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
TIMEOUT = 10  # seconds to wait for a cluster


def available_cores() -> int:
    """The number of cores that this process may use, within any container's CPU quota.

    joblib.cpu_count() gives the same, but importing joblib would slow every small job.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for files in QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):  # no such file, or a quota of "max"
            quota, period = map(int, " ".join((CGROUP / f).read_text() for f in files).split())
            if quota > 0:
                return min(cores or 1, math.ceil(quota / period))
    return cores or 1


@dataclasses.dataclass(frozen=True)
class Workers:
    """Where tasks run, and who is told of their progress."""

    jobs: int = dataclasses.field(default_factory=available_cores)  # threads
    progress: Progress | None = None
    cluster: Any = None  # a connected Dask client

    def map(
        self, function: Callable[..., Result], shared: Any, tasks: Sequence[Any], label: str = ""
    ) -> Generator[Result, None, None]:
        """Yield function(shared, task) for each task in order, from threads or the cluster.

        This is for heavy work, through joblib. A cluster's workers get `shared` once. Close the
        generator if it may be left unfinished.
        """
        if len(tasks) <= 1 or (self.jobs == 1 and self.cluster is None):
            results = (function(shared, task) for task in tasks)
        else:
            results = self._resuming(function, shared, tasks)
        with contextlib.closing(results):
            yield from self._watched(results, len(tasks), label)

    def _resuming(
        self, function: Callable[..., Result], shared: Any, tasks: Sequence[Any]
    ) -> Generator[Result, None, None]:
        """Dask cancels a task whose data was only on a worker that died, so that is sent again."""
        import joblib

        done = 0
        for attempts_left in reversed(range(ATTEMPTS)):
            parcel = Parcel(shared)
            if self.cluster is None:
                backend = joblib.parallel_config("threading", n_jobs=self.jobs)
            else:
                backend = joblib.parallel_config(
                    "dask", client=self.cluster, scatter=[parcel], n_jobs=-1
                )
            try:
                with backend:
                    calls = (joblib.delayed(_unpack)(function, parcel, t) for t in tasks[done:])
                    for result in joblib.Parallel(return_as="generator", batch_size=1)(calls):
                        done += 1
                        yield result
                return
            except CancelledError:
                if not attempts_left:
                    raise

    def each(
        self, function: Callable[[Any], Result], tasks: Sequence[Any], label: str = ""
    ) -> list[Result]:
        """function(task) for each task, on local threads: for work too short to start joblib."""
        if len(tasks) <= 1 or self.jobs == 1:
            return list(self._watched(map(function, tasks), len(tasks), label))
        with ThreadPoolExecutor(self.jobs) as pool:
            return list(self._watched(pool.map(function, tasks), len(tasks), label))

    def together(self, *calls: Callable[[], Any]) -> list[Any]:
        """Run different calls side by side, and return their results in order."""
        return self.each(lambda call: call(), calls)

    def _watched(self, results: Iterable[Result], count: int, label: str) -> Iterator[Result]:
        for done, result in enumerate(results, 1):
            if self.progress and label:
                self.progress(label, done, count)
            yield result


class Parcel:
    """A wrapper that Dask passes on whole, as it would not a tuple or a dataclass."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _unpack(function: Callable[..., Result], parcel: Parcel, task: Any) -> Result:
    return function(parcel.content, task)


def slices(count: int, size: int) -> list[slice]:
    """Divide range(count) into consecutive slices of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def stream(function: Callable[[Any], Result], items: Iterable[Any], jobs: int) -> Iterator[Result]:
    """Map over a stream on threads, in order, reading only a few items ahead.

    joblib's generators would read without bound.
    """
    waiting: collections.deque[Future[Result]] = collections.deque()
    pool = ThreadPoolExecutor(jobs)
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            while waiting and (len(waiting) > jobs + 1 or waiting[0].done()):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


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
    from survforest_cli.kernels.runtime.cache import source_digest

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
