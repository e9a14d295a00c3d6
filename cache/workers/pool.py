"""Sharing out the items of this process's stages between it and a process for each other core."""

import contextlib
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ipuflow.cache.workers.backlog import Backlog, Job
from ipuflow.cache.workers.processes import local_worker_count, start_processes

# Starting a process and importing the compiler takes most of a second, which a small build would not win back.
_SECONDS_BEFORE_A_POOL = 2.0
_BETWEEN_STAGES_SECONDS = 0.01  # after a stage ends, this process leaves Dask so long to start the next
_JOBS_IN_FLIGHT = 2  # for each worker, so that it need not wait for this process between them
_JOBS_A_CORE = 8  # in what is left of a backlog. So jobs shrink towards its end, and all cores finish together
# A thread that passes on a job waits this long for Python's lock, several times over. The default is ten times as long.
_SWITCH_SECONDS = 0.0005
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}  # or each worker starts one for every core as it imports NumPy


class ProcessPool:
    """Worker processes, and this one too whenever no stage needs it.

    The workers start once a build has proved to be large. One starts at once if there are items that are needed late.

    Of several backlogs, the latest goes first. Its stage is further along, and the serial work after it can then
    overlap the others' items: as `resolve`, which follows `exchange`, does those of `kernels`.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()  # it guards all that follows, and the taking of items
        self._seconds_spent = 0.0
        self._executors: list[Any] = []  # of one process each
        self._feeders = 0  # the threads that give them jobs. One ends if its worker dies
        self._is_closed = False
        self._busy_threads: set[int] = set()  # those that are running a stage, and not waiting here
        self._stage_ended = 0.0
        self._backlogs: list[Backlog] = []
        self._jobs_out: Counter[Backlog] = Counter()
        self._usual_switch_seconds = sys.getswitchinterval()

    @contextlib.contextmanager
    def running_stage(self) -> Iterator[None]:
        with self._changed:
            self._busy_threads.add(threading.get_ident())
        try:
            yield
        finally:
            with self._changed:
                self._busy_threads.discard(threading.get_ident())
                self._stage_ended = time.monotonic()

    def work_off(self, backlog: Backlog) -> None:
        with self._changed:
            self._backlogs.append(backlog)
            if backlog.maker.is_needed_late:  # another core is idle while the first stages run
                self._grow_to(1, backlog)
        try:
            while key := self._next_item(backlog):
                seconds = backlog.make(key)
                with self._changed:
                    self._seconds_spent += seconds
        finally:
            with self._changed:
                self._backlogs.remove(backlog)
                self._changed.notify_all()

    def _next_item(self, backlog: Backlog) -> str | None:
        """Wait until this thread should make an item, or else until workers have made them all."""

        def is_done() -> bool:
            return not backlog.pending and not self._jobs_out[backlog]

        with self._changed:
            if backlog.seconds_left and self._seconds_spent + backlog.seconds_left > _SECONDS_BEFORE_A_POOL:
                self._grow_to(sys.maxsize, backlog)
            self._busy_threads.discard(threading.get_ident())
            self._changed.notify_all()
            while not (is_done() or self._has_turn(backlog)):
                self._changed.wait(_BETWEEN_STAGES_SECONDS)
            self._busy_threads.add(threading.get_ident())
            return backlog.pending.popleft() if backlog.pending else None

    def _has_turn(self, backlog: Backlog) -> bool:
        """Python runs one thread at a time, so an item that a worker could make would only delay the other stages."""
        if not backlog.pending:
            return False
        if not (self._feeders and backlog.is_worth_sharing):
            return True
        is_idle = not self._busy_threads and time.monotonic() > self._stage_ended + _BETWEEN_STAGES_SECONDS
        return is_idle and backlog is self._first_in_line()

    def _first_in_line(self) -> Backlog | None:
        return next((backlog for backlog in reversed(self._backlogs) if backlog.is_worth_sharing), None)

    def _grow_to(self, workers: int, backlog: Backlog) -> None:
        # Some processes may not start others, such as the daemons of `multiprocessing`.
        with contextlib.suppress(OSError, AssertionError, RuntimeError):
            while not self._is_closed and len(self._executors) < min(workers, local_worker_count() - 1):
                self._executors.append(executor := start_processes(1, _ONE_THREAD))
                warm_up = executor.submit(backlog.maker.has_same_code_here)
                sys.setswitchinterval(_SWITCH_SECONDS)
                for _ in range(_JOBS_IN_FLIGHT):
                    threading.Thread(target=self._feed, args=(executor, warm_up), daemon=True).start()
                    self._feeders += 1

    def _feed(self, executor: Any, warm_up: Any) -> None:
        """Give a worker jobs, until it dies or the pool closes."""
        with contextlib.suppress(Exception):
            warm_up.result()
            while taken := self._next_job():
                backlog, job = taken
                try:
                    backlog.results |= executor.submit(job).result()
                finally:
                    with self._changed:
                        self._jobs_out -= Counter([backlog])
                        self._changed.notify_all()
        with self._changed:
            self._feeders -= 1
            self._changed.notify_all()

    def _next_job(self) -> tuple[Backlog, Job] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or self._first_in_line())
            backlog = self._first_in_line()
            if self._is_closed or not backlog:
                return None
            self._jobs_out[backlog] += 1
            cores = len(self._executors) + 1
            return backlog, backlog.take_job(len(backlog.pending) // (cores * _JOBS_A_CORE))

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for executor in self._executors:
            executor.shutdown(kill_workers=True)
        if self._executors:
            sys.setswitchinterval(self._usual_switch_seconds)
