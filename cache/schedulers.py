"""Running a graph of tasks on one of Dask's schedulers."""

import contextlib
import copyreg
import functools
import os
import queue
import signal
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from ipuflow.base.errors import Error
from ipuflow.cache import origins
from ipuflow.cache.keys.memos import MemoisedFunction
from ipuflow.cache.problems import CacheError
from ipuflow.cache.storage.deadlines import within

DEFAULT = "threads"
LOCAL = ("threads", "processes", "sync")
_CONNECT_SECONDS = 10
_WORKERLESS_SECONDS = 30
_RESULT_SECONDS = 300  # to fetch one that is ready, whose worker may have died since
_POLL_SECONDS = 2

Graph = dict[str, tuple[Any, ...]]


def check_name(scheduler: str) -> None:
    if not isinstance(scheduler, str) or (scheduler not in LOCAL and ":" not in scheduler):
        raise CacheError(
            f'there is no scheduler "{scheduler}"; use {", ".join(LOCAL)}, or an address such as tcp://host:8786'
        )


def shares_memory(scheduler: str) -> bool:
    return scheduler in ("threads", "sync")


def run(graph: Graph, scheduler: str, done: Callable[[str, Any], None]) -> None:
    """Call `done` with each task's name and result, as it finishes."""
    if shares_memory(scheduler):
        _run_locally(graph, scheduler, done)
        return
    try:
        with _shipping_user_code():
            (_run_locally if scheduler in LOCAL else _run_on_cluster)(graph, scheduler, done)
    except Error:
        raise
    except Exception as error:  # a stage's own failure has been made an Error by now
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise CacheError(
            f"the work cannot be done on scheduler {scheduler} ({cause}); try --scheduler threads"
        ) from error


def _run_locally(graph: Graph, scheduler: str, done: Callable[[str, Any], None]) -> None:
    import dask.config
    import dask.local
    import dask.multiprocessing
    import dask.threaded
    from dask.callbacks import Callback
    from dask.system import CPU_COUNT

    callback = Callback(posttask=lambda name, result, *_: done(name, result))  # type: ignore[no-untyped-call]
    how: dict[str, Any] = {"callbacks": [callback._callback]}
    if scheduler == "sync":
        dask.local.get_sync(graph, list(graph), **how)
    elif scheduler == "threads":
        # Dask's own pool lasts as long as the process, and a forked child would inherit it without its threads.
        threads = ThreadPoolExecutor(dask.config.get("num_workers", None) or CPU_COUNT)
        try:
            dask.threaded.get(graph, list(graph), pool=threads, **how)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
    else:
        try:
            with _process_pool(min(len(graph), CPU_COUNT)) as pool:
                dask.multiprocessing.get(graph, list(graph), pool=pool, optimize_graph=False, chunksize=1, **how)
        except dask.multiprocessing.RemoteException as error:
            raise error.exception from None


@contextlib.contextmanager
def _process_pool(size: int) -> Iterator[Executor]:
    """Ctrl-C is the parent's to handle, and it does not wait for the stages under way."""
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(
        size, multiprocessing.get_context("spawn"), signal.signal, (signal.SIGINT, signal.SIG_IGN)
    )
    has_started = False
    try:
        pool.submit(int).result()
        has_started = True
        yield pool
    except BaseException as error:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        if isinstance(error, BrokenProcessPool) and not has_started:
            raise CacheError(
                "the worker processes cannot start. Each imports your script again, so compute under "
                '`if __name__ == "__main__":`, or use scheduler="threads"'
            ) from None
        if isinstance(error, BrokenProcessPool):
            raise CacheError("a worker process died, perhaps for want of memory; try --scheduler threads") from None
        raise
    finally:
        pool.shutdown()


def _run_on_cluster(graph: Graph, address: str, done: Callable[[str, Any], None]) -> None:
    import distributed

    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise CacheError(
            f"cannot reach a Dask scheduler at {address} ({error}); start one with `dask scheduler`"
        ) from None
    with client:
        _await_workers(client, address)
        futures = set(client.get(graph, list(graph), sync=False))  # type: ignore[no-untyped-call]
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for future in futures:
            future.add_done_callback(finished.put)
        while futures:
            try:
                future = finished.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                _await_workers(client, address)
                continue
            futures.remove(future)
            try:
                done(future.key, within(_RESULT_SECONDS, future.result))
            except distributed.KilledWorker:
                raise CacheError(
                    f"stage {future.key.partition('-')[0]} killed every worker that ran it; they may need more memory"
                ) from None


def _await_workers(client: Any, address: str) -> None:
    """A cluster keeps its work for workers that may never come, so it is given only so long to find one."""
    deadline = time.monotonic() + _WORKERLESS_SECONDS
    while not within(_WORKERLESS_SECONDS, client.nthreads):
        if time.monotonic() > deadline:
            raise CacheError(f"the Dask scheduler at {address} has no workers; start some with `dask worker {address}`")
        time.sleep(0.1)


@contextlib.contextmanager
def _shipping_user_code() -> Iterator[None]:
    """Workers get the user's modules as they are in this process, so that they run the very code that was hashed."""
    import cloudpickle

    modules = [
        module
        for name, module in list(sys.modules.items())
        if getattr(module, "__name__", None) == name
        and os.path.splitext(getattr(module, "__file__", None) or "")[1] == ".py"
        and origins.owner_of(name) == "user"
        and name not in cloudpickle.list_registry_pickle_by_value()
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    copyreg.pickle(MemoisedFunction, _reduce_memoised)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _reduce_memoised(function: Any) -> Any:
    """By default these are sent by name, which a worker cannot look up in the user's file."""
    if origins.owner_of(function.__module__) != "user":
        return function.__qualname__
    return functools.lru_cache(**function.cache_parameters()), (function.__wrapped__,)
