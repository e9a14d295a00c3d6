"""Running a graph of tasks on one of Dask's schedulers."""

import contextlib
import copyreg
import functools
import os
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any

from ipuflow.base.errors import Error
from ipuflow.cache import origins
from ipuflow.cache.problems import CacheError

DEFAULT = "threads"
LOCAL = ("threads", "processes", "sync")
_CONNECT_SECONDS = 10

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
        dask.threaded.get(graph, list(graph), **how)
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
    try:
        yield pool
    except BaseException as error:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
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
        try:
            client.wait_for_workers(1, timeout=3 * _CONNECT_SECONDS)
        except TimeoutError:
            raise CacheError(
                f"the Dask scheduler at {address} has no workers; start some with `dask worker {address}`"
            ) from None
        futures = client.get(graph, list(graph), sync=False)  # type: ignore[no-untyped-call]
        for future in distributed.as_completed(futures, loop=client.loop):  # type: ignore[no-untyped-call]
            try:
                done(future.key, future.result())
            except distributed.KilledWorker:
                raise CacheError(
                    f"stage {future.key.partition('-')[0]} killed every worker that ran it; they may need more memory"
                ) from None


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
    copyreg.pickle(type(functools.cache(len)), _reduce_memoised)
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
