"""Running a graph of tasks on one of Dask's schedulers."""

import contextlib
import copyreg
import functools
import os
import queue
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from typing import Any, TypeAlias

from ipuflow.base.errors import Error
from ipuflow.cache.keys import origins
from ipuflow.cache.keys.memos import MemoisedFunction
from ipuflow.cache.problems import CacheError
from ipuflow.cache.storage.deadlines import within
from ipuflow.cache.workers.cluster import is_cluster_task
from ipuflow.cache.workers.processes import local_worker_count, start_processes

DEFAULT = "auto"
LOCAL = (DEFAULT, "threads", "processes", "sync")
_DASKS_NAMES = {
    "synchronous": "sync",
    "single-threaded": "sync",
    "threading": "threads",
    "multiprocessing": "processes",
}
_CONNECT_SECONDS = 10
_WORKERLESS_SECONDS = 30
_RESULT_SECONDS = 300  # to fetch one that is ready, whose worker may have died since
_POLL_SECONDS = 2
_LONGEST_CAUSE = 300

Graph = dict[str, tuple[Any, ...]]
Scheduler: TypeAlias = Any  # a name in LOCAL, an address, or a `distributed.Client`


def chosen(scheduler: Scheduler | None) -> Scheduler:
    """With None, Dask's own setting holds, which a `distributed.Client` makes when it is created."""
    if not scheduler:
        return _configured() or DEFAULT
    if _is_client(scheduler):
        if scheduler.asynchronous or scheduler.status != "running":
            raise CacheError("the Dask client is closed or asynchronous; give one that is open and blocking")
        return scheduler
    if (
        isinstance(scheduler, str)
        and (name := _DASKS_NAMES.get(scheduler, scheduler))
        and (name in LOCAL or ":" in name)
    ):
        return name
    raise CacheError(
        f'there is no scheduler "{scheduler}"; use {", ".join(LOCAL)}, an address such as tcp://host:8786, '
        "or a distributed.Client"
    )


def _configured() -> Scheduler | None:
    """A task of a cluster does not wait for that cluster, which may have no other thread."""
    if "dask" not in sys.modules or is_cluster_task():
        return None
    import dask.config

    setting = dask.config.get("scheduler", None)
    if setting in ("dask.distributed", "distributed") and "distributed" in sys.modules:
        with contextlib.suppress(ValueError):  # there is none any more
            setting = sys.modules["distributed"].Client.current()
    if _is_client(setting):
        return setting if setting.status == "running" and not setting.asynchronous else None
    return chosen(setting) if setting in (*LOCAL, *_DASKS_NAMES) else None


def _is_client(scheduler: object) -> bool:
    return isinstance(scheduler, getattr(sys.modules.get("distributed"), "Client", ()))


def shares_memory(scheduler: Scheduler) -> bool:
    return scheduler in (DEFAULT, "threads", "sync")


def run(graph: Graph, scheduler: Scheduler, done: Callable[[str, Any], None]) -> None:
    """Call `done` with each task's name and result, as it finishes."""
    if shares_memory(scheduler):
        _run_locally(graph, scheduler, done)
        return
    try:
        with shipping_user_code():
            (_run_locally if scheduler in LOCAL else _run_on_cluster)(graph, scheduler, done)
    except Error:
        raise
    except Exception as error:  # a stage's own failure has been made an Error by now
        cause = f"{type(error).__name__}: {error}".partition("\n")[0][:_LONGEST_CAUSE]
        raise CacheError(
            f"the work cannot be done on scheduler {scheduler} ({cause}); try --scheduler threads"
        ) from error


def _run_locally(graph: Graph, scheduler: str, done: Callable[[str, Any], None]) -> None:
    import dask.local
    import dask.threaded
    from dask.callbacks import Callback

    callback = Callback(posttask=lambda name, result, *_: done(name, result))  # type: ignore[no-untyped-call]
    how: dict[str, Any] = {"callbacks": [callback._callback]}
    if scheduler == "sync":
        dask.local.get_sync(graph, list(graph), **how)
    elif scheduler == "processes":
        _run_in_processes(graph, how)
    else:
        # Dask's own pool lasts as long as the process, and a forked child would inherit it without its threads.
        threads = ThreadPoolExecutor(local_worker_count())
        try:
            dask.threaded.get(graph, list(graph), pool=threads, **how)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


def _run_in_processes(graph: Graph, how: dict[str, Any]) -> None:
    """Neither an error nor Ctrl-C waits for the stages under way."""
    import dask.multiprocessing

    pool = start_processes(min(len(graph), local_worker_count()))
    try:
        dask.multiprocessing.get(graph, list(graph), pool=pool, optimize_graph=False, chunksize=1, **how)
        pool.shutdown()
    except dask.multiprocessing.RemoteException as error:
        raise error.exception from None
    except BrokenExecutor:
        raise CacheError("a worker process died, perhaps for want of memory; try --scheduler threads") from None
    finally:
        pool.shutdown(kill_workers=True)


def _run_on_cluster(graph: Graph, scheduler: Scheduler, done: Callable[[str, Any], None]) -> None:
    import distributed

    with client_of(scheduler) as client:
        address = client.scheduler.address
        futures = set(client.get(graph, list(graph), sync=False))
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for future in futures:
            future.add_done_callback(finished.put)
        try:
            while futures:
                try:
                    future = finished.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    _await_workers(client, address)
                    continue
                futures.remove(future)
                done(future.key, within(_RESULT_SECONDS, future.result))
        except distributed.KilledWorker:
            raise CacheError(
                f"stage {future.key.partition('-')[0]} killed every worker that ran it; they may need more memory"
            ) from None
        finally:
            for future in futures:  # the user's client stays open, and would go on with them
                future.release()


def cluster_address(scheduler: Scheduler) -> str | None:
    """None for a scheduler that works on this host alone."""
    if _is_client(scheduler):
        return str(scheduler.scheduler.address)
    return None if scheduler in LOCAL else str(scheduler)


@contextlib.contextmanager
def client_of(scheduler: Scheduler) -> Iterator[Any]:
    """A client of a cluster that has workers. A task gives up its thread meanwhile, which may be the only one."""
    import distributed

    with contextlib.ExitStack() as stack:
        if _is_client(scheduler):
            client = scheduler
        else:
            client = stack.enter_context(distributed.worker_client() if is_cluster_task() else _connect(scheduler))
        _await_workers(client, client.scheduler.address)
        yield client


def _connect(address: str) -> Any:
    import distributed

    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise CacheError(
            f"cannot reach a Dask scheduler at {address} ({error}); start one with `dask scheduler`"
        ) from None


def _await_workers(client: Any, address: str) -> None:
    """A cluster keeps its work for workers that may never come, so it is given only so long to find one."""
    deadline = time.monotonic() + _WORKERLESS_SECONDS
    while not within(_WORKERLESS_SECONDS, client.nthreads):
        if time.monotonic() > deadline:
            raise CacheError(f"the Dask scheduler at {address} has no workers; start some with `dask worker {address}`")
        time.sleep(0.1)


@contextlib.contextmanager
def shipping_user_code() -> Iterator[None]:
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
