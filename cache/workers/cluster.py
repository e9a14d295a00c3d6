"""Sharing out the items of a stage that is itself a task on a `dask.distributed` worker."""

import contextlib
import functools
import re
import secrets
import sys
from collections.abc import Iterator
from typing import Any

from ipuflow.cache.workers.backlog import Backlog, Job

_JOBS_A_THREAD = 16


class Cluster:
    def running_stage(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def work_off(self, backlog: Backlog) -> None:
        while backlog.pending and backlog.seconds_left is None:
            backlog.make(backlog.pending.popleft())
        if len(backlog.pending) < 2 or not backlog.is_worth_sharing or self._threads < 2:
            return
        size = len(backlog.pending) // (self._threads * _JOBS_A_THREAD)
        jobs = []
        while backlog.pending:
            jobs.append(backlog.take_job(size))
        with contextlib.suppress(Exception):  # such as the death of a worker
            for results in _gather(jobs, name=re.sub(r"\W+", "_", backlog.maker.noun)):
                backlog.results |= results

    @functools.cached_property
    def _threads(self) -> int:
        import distributed

        return sum(distributed.get_client().nthreads().values())  # type: ignore[no-untyped-call]


def _gather(jobs: list[Job], name: str) -> list[dict[str, bytes]]:
    """The dashboard shows them under `name`."""
    import distributed

    with distributed.worker_client() as client:
        return list(client.gather([client.submit(job, key=f"{name}-{secrets.token_hex(16)}") for job in jobs]))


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
