"""The workers among which a running stage shares out its items: a pool of processes, or the rest of its cluster."""

import contextlib
import functools
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, Protocol

# Starting a process and importing the compiler takes most of a second, which a small build would not win back.
_SECONDS_BEFORE_A_POOL = 2.0
# Lone items, such as products, each wait for the one before. In a cold build, far more work follows so many of them.
_LONE_SECONDS_BEFORE_A_POOL = 0.25
_LEAST_SECONDS_SHARED = 0.05
_GIVE_WAY_SECONDS = 0.02
_PARENT_POLL_SECONDS = 0.2
_QUIET_TRACKER = "ignore:resource_tracker"
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000
# Items make and drop large arrays all the time. By default glibc hands each back, and the next costs page faults.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}  # or each worker starts one for every core as it imports NumPy

Jobs = Mapping[str, Callable[[], Any]]  # by the names that Dask shows


class Workers(Protocol):
    def available(self, spent: float, left: float | None, warm_up: Callable[[], object]) -> int:
        """How many would take over now, given the seconds of the last item made, and an estimate for those left."""

    def note_lone_item(self, seconds: float, warm_up: Callable[[], object]) -> None:
        """A stage has made an item that it could not share out, since it had asked for no others."""

    def running_stage(self) -> contextlib.AbstractContextManager[None]:
        """The calling thread runs a stage in this block."""

    def give_way(self) -> None:
        """Wait until workers are ready, or until the other stages have no use for this process."""

    def run(self, jobs: Jobs) -> list[Any]: ...


def local_worker_count() -> int:
    import dask.config
    from dask.system import CPU_COUNT

    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def start_processes(count: int, environment: Mapping[str, str] | None = None) -> Any:
    """An executor. Unlike the standard library's, its processes do not import the user's script again."""
    import loky
    from loky.backend import resource_tracker

    # After Ctrl-C this helper process frees the pool's semaphores. It takes our -W options, and would call that a leak.
    sys.warnoptions.append(_QUIET_TRACKER)
    try:
        resource_tracker.ensure_running()
    finally:
        sys.warnoptions.remove(_QUIET_TRACKER)
    return loky.ProcessPoolExecutor(count, initializer=_prepare_process, initargs=(os.getpid(),), env=environment)


def _prepare_process(parent: int) -> None:
    """Ctrl-C is the parent's to handle, and a worker does not outlive it."""
    import loky.process_executor

    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize  # or it takes a large stage for a leak, and warns


class ProcessPool:
    """It starts once a build has proved to be large. Stages make their own items until it is ready."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.is_cold = False  # whether no stage of the build has been found in the cache
        self._spent = 0.0
        self._spent_alone = 0.0
        self._size = 0
        self._executor: Any = None
        self._warm_ups: list[Future[object]] = []
        self._is_closed = False
        self._busy_threads: set[int] = set()  # those that are running a stage
        self._queue: list[object] = []  # a ticket for each stage that has jobs to hand out
        self._queue_changed = threading.Condition()

    def available(self, spent: float, left: float | None, warm_up: Callable[[], object]) -> int:
        with self._lock:
            self._spent += spent
            if self._is_closed or (left is not None and left < _LEAST_SECONDS_SHARED):
                return 0
            if not self._size and left is not None and self._spent + left > _SECONDS_BEFORE_A_POOL:
                self._start(warm_up)
            return self._size if self._is_ready() else 0

    def _is_ready(self) -> bool:
        return any(future.done() and not future.exception() for future in self._warm_ups)

    @contextlib.contextmanager
    def running_stage(self) -> Iterator[None]:
        self._busy_threads.add(threading.get_ident())
        try:
            yield
        finally:
            self._busy_threads.discard(threading.get_ident())

    def give_way(self) -> None:
        """Python runs one thread at a time, so items that were made here would only delay the other stages."""
        self._busy_threads.discard(threading.get_ident())
        while self._busy_threads and not (self._is_closed or self._is_ready()):
            time.sleep(_GIVE_WAY_SECONDS)
        self._busy_threads.add(threading.get_ident())

    def note_lone_item(self, seconds: float, warm_up: Callable[[], object]) -> None:
        """The other cores are idle meanwhile, so it is the best time for processes to start."""
        with self._lock:
            self._spent_alone += seconds
            is_large = self.is_cold and self._spent_alone > _LONE_SECONDS_BEFORE_A_POOL
            if is_large and not (self._size or self._is_closed):
                self._start(warm_up)

    def _start(self, warm_up: Callable[[], object]) -> None:
        self._size = local_worker_count()
        if self._size > 1:
            # Some processes may not start others, such as the daemons of `multiprocessing`.
            with contextlib.suppress(OSError, AssertionError, RuntimeError):
                self._executor = start_processes(self._size, _KEEP_FREED_MEMORY | _ONE_THREAD)
                self._warm_ups = [self._executor.submit(warm_up) for _ in range(self._size)]

    def run(self, jobs: Jobs) -> list[Any]:
        """Of several stages, the latest goes first. It is further along, and the serial work after it can then overlap
        the others' items: as `resolve`, which follows `exchange`, does those of `kernels`.
        """
        futures: list[Future[Any]] = []
        running: set[Future[Any]] = set()
        with self._queueing() as wait_for_turn:
            for job in jobs.values():
                # Each worker has a second job waiting, so that it need not wait for this process.
                if len(running) >= 2 * self._size:
                    running = wait(running, return_when=FIRST_COMPLETED).not_done
                wait_for_turn()
                futures.append(self._executor.submit(job))
                running.add(futures[-1])
        return [future.result() for future in futures]

    @contextlib.contextmanager
    def _queueing(self) -> Iterator[Callable[[], None]]:
        """It gives a function that returns once no later stage has jobs to hand out."""
        ticket = object()

        def wait_for_turn() -> None:
            with self._queue_changed:
                self._queue_changed.wait_for(lambda: self._queue[-1] is ticket)

        with self._queue_changed:
            self._queue.append(ticket)
        try:
            yield wait_for_turn
        finally:
            with self._queue_changed:
                self._queue.remove(ticket)
                self._queue_changed.notify_all()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        if self._executor:
            self._executor.shutdown(kill_workers=True)


class Cluster:
    """For a stage that is itself a task on a `dask.distributed` worker."""

    def available(self, spent: float, left: float | None, warm_up: Callable[[], object]) -> int:
        return 0 if left is None or left < _LEAST_SECONDS_SHARED or self._threads < 2 else self._threads

    def note_lone_item(self, seconds: float, warm_up: Callable[[], object]) -> None:
        """Its workers are there already."""

    def running_stage(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def give_way(self) -> None:
        """Its stages have processes of their own."""

    @functools.cached_property
    def _threads(self) -> int:
        import distributed

        return sum(distributed.get_client().nthreads().values())  # type: ignore[no-untyped-call]

    def run(self, jobs: Jobs) -> list[Any]:
        import distributed

        with distributed.worker_client() as client:
            return list(client.gather([client.submit(job, key=name) for name, job in jobs.items()]))


def is_cluster_task() -> bool:
    """Whether this thread is running a task of a `dask.distributed` worker."""
    worker = sys.modules.get("distributed.worker")
    return hasattr(getattr(worker, "thread_state", None), "execution_state")


@contextlib.contextmanager
def holding(lock: Any) -> Iterator[None]:
    """A task that must wait gives up its place on a cluster, since the lock's holder may need that for its items."""
    if not lock.acquire(blocking=False):
        with sys.modules["distributed"].worker_client() if is_cluster_task() else contextlib.nullcontext():
            lock.acquire()
    try:
        yield
    finally:
        lock.release()
