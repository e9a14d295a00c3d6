"""A limit on how long a remote service may take, whatever timeouts and retries its own library has."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

_Value = TypeVar("_Value")

ANSWER_SECONDS = 30
_SLOWEST_BYTES_PER_SECOND = 100_000


def seconds_for(size: int) -> float:
    """The time allowed for a request that moves so many bytes."""
    return ANSWER_SECONDS + size / _SLOWEST_BYTES_PER_SECOND


def within(seconds: float, call: Callable[[], _Value]) -> _Value:
    """Raises TimeoutError, and leaves the call to a thread that does not keep the process alive."""
    future: Future[_Value] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    if not wait([future], seconds).done:
        raise TimeoutError(f"no answer in {seconds:.0f} seconds")
    return future.result()
