"""Starting worker processes on this host."""

import os
import signal
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any

from ipuflow.base.process import tune_allocation

_PARENT_POLL_SECONDS = 0.2
_QUIET_TRACKER = "ignore:resource_tracker"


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

    tune_allocation()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize  # or it takes a large stage for a leak, and warns
