"""One parallel map, for this machine's cores and for a Dask cluster."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from trialbridge.core.errors import InputError

T = TypeVar("T")
R = TypeVar("R")

# Starting workers costs about a second, so shorter work stays in this process.
WORTH_WORKERS_SECONDS = 2.5
# Threads start at once, but only compiled code runs side by side in them.
WORTH_THREADS_SECONDS, THREADS_UP_TO_SECONDS = 0.2, 20


def parallel_map(
    function: Callable[[T], R],
    tasks: Sequence[T],
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    label: str = "Working",
    compiled: bool = False,
) -> Iterator[R]:
    """Yield `function(task)` in order, each computed on one thread, with progress on a terminal.

    `jobs=None` means all cores. The results never depend on `jobs` or `scheduler`. `compiled` says
    that the function spends most of its time in numba, outside the interpreter's lock.
    """
    if scheduler:
        results = _on_cluster(function, tasks, scheduler)
    else:
        results = _here(function, tasks, jobs, compiled)
    if len(tasks) < 2 or not sys.stderr.isatty():
        return results
    from rich.console import Console
    from rich.progress import track

    return iter(track(results, label, len(tasks), console=Console(stderr=True), transient=True))


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # Its BLAS must be loaded before it can be limited.

    return ThreadpoolController()


def on_one_thread(function: Callable[[T], R], task: T) -> R:
    """Threads change the order of sums, and only slow matrices as small as ours."""
    with _libraries().limit(limits=1):
        return function(task)


def _here(
    function: Callable[[T], R], tasks: Sequence[T], jobs: int | None, compiled: bool
) -> Iterator[R]:
    """Tasks run in this process until their times show that sharing the rest would pay."""
    seconds: list[float] = []
    for done, task in enumerate(tasks):
        left = len(tasks) - done
        # The first task also pays for imports, so it says little of the rest unless it is long.
        ahead = (sum(seconds) - seconds[0]) / (done - 1) * left if done > 1 else sum(seconds)
        if jobs != 1 and left > 1:
            threads = (
                compiled and done > 1 and WORTH_THREADS_SECONDS < ahead < THREADS_UP_TO_SECONDS
            )
            if threads or ahead > WORTH_WORKERS_SECONDS:
                yield from _shared(function, tasks[done:], jobs or -1, threads)
                return
        start = time.perf_counter()
        result = on_one_thread(function, task)
        seconds.append(time.perf_counter() - start)
        yield result


def _shared(
    function: Callable[[T], R], tasks: Sequence[T], jobs: int, threads: bool
) -> Iterator[R]:
    from joblib import Parallel, delayed

    workers: dict[str, Any] = {"backend": "threading"}
    if not threads:
        workers = {"backend": "loky", "initializer": _end_with, "initargs": _lifeline()[:1]}
    parallel = Parallel(n_jobs=jobs, return_as="generator", max_nbytes=None, **workers)
    # The limit is the process's. Held here, no thread can lift it for another.
    with _libraries().limit(limits=1):
        yield from parallel(delayed(on_one_thread)(function, task) for task in tasks)


@cache
def _lifeline() -> tuple[Any, Any]:
    """A pipe that is never written to. The system closes it however this process ends."""
    from multiprocessing import Pipe

    return Pipe(duplex=False)


def _end_with(lifeline: Any) -> None:
    """Workers hold patients' rows, and must not outlive a parent that is killed."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _on_cluster(function: Callable[[T], R], tasks: Sequence[T], address: str) -> Iterator[R]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError("A scheduler needs Dask: install trialbridge[cluster].") from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at '{address}': {error}") from None
    with client:
        if not client.nthreads():
            print(f"Waiting for a worker to join the scheduler at {address}.", file=sys.stderr)
        futures = [client.submit(_on_dask_worker, function, task, pure=False) for task in tasks]
        futures.reverse()
        try:
            while futures:
                yield futures.pop().result()
        except (KilledWorker, CancelledError) as error:
            raise InputError(f"The cluster at '{address}' gave up the work: {error}") from None


def _on_dask_worker(function: Callable[[T], R], task: T) -> R:
    # The limit is the process's, so lifting it again would undo it for the worker's other threads.
    _libraries().limit(limits=1)
    return function(task)
