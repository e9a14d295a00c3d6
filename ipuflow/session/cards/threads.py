"""The threads that drive the cards, one for each, and what becomes of them when a card fails."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from ipuflow.base.errors import Error
from ipuflow.driver.card import CardError
from ipuflow.driver.faults import ChipError
from ipuflow.driver.operation_errors import OperationError

_Result = TypeVar("_Result")

RELEASE_SECONDS = 5  # that closing waits for the cards. Only a function of the user's can hold one up for longer
_CLOSED = "this session is closed; load the package again"


class ReleasedError(CardError):
    """A card was stopped, since another has failed or the session was closed."""


class CardThreads:
    """Every card does the same jobs in the same order, each at its own pace.

    When one fails in a job, the earlier jobs are finished, and that job and all later ones are given up. Each card is
    then released, by `release(card)` on its own thread. `names` are for errors.
    """

    def __init__(self, names: Sequence[str], release: Callable[[int], None]) -> None:
        self._names = names
        self._release = release
        self._executors = [ThreadPoolExecutor(1, f"ipuflow-card-{number}") for number in range(len(names))]
        self._lock = threading.Lock()
        self._jobs = 0
        self._current = [0] * len(names)  # each card's job
        self._given_up_from = math.inf
        self._failure: BaseException | None = None  # the cause of that

    def check(self, card: int) -> None:
        """For a card's thread to call while it waits."""
        if self._current[card] >= self._given_up_from:
            raise ReleasedError(_CLOSED)

    def start(self, job: Callable[[int], _Result]) -> list[Future[_Result]]:
        """Have every card call `job` with its number."""
        with self._lock:
            if not self._executors:
                raise CardError(_CLOSED)
            self._jobs += 1
            return [executor.submit(self._work, card, self._jobs, job) for card, executor in enumerate(self._executors)]

    def results(self, futures: Sequence[Future[_Result]]) -> list[_Result]:
        """Wait for a job. If it has failed, or at Ctrl-C, all the cards are released before this raises."""
        try:
            return [future.result() for future in futures]
        except BaseException as error:
            if isinstance(error, Exception):
                wait(futures, RELEASE_SECONDS)
            self.close()
            raise self._failure if self._failure and isinstance(error, Exception) else error from None

    def _work(self, card: int, number: int, job: Callable[[int], _Result]) -> _Result:
        self._current[card] = number
        try:
            self.check(card)
            return job(card)
        except BaseException as error:
            with self._lock:
                if number < self._given_up_from:
                    self._given_up_from = number
                    self._failure = _naming(self._names[card], card, error)
            self._release(card)
            raise

    def close(self) -> None:
        with self._lock:
            self._given_up_from = 0
            executors = self._executors
            self._executors = []
        released = [executor.submit(self._release, card) for card, executor in enumerate(executors)]
        for executor in executors:
            executor.shutdown(wait=False)
        wait(released, RELEASE_SECONDS)


def _naming(name: str, card: int, error: BaseException) -> BaseException:
    """It keeps its class and its fields, and gains `card`. What the user's own functions raise is left as it is."""
    if isinstance(error, ChipError):
        error.summary = f"{name}: {error.summary}"
    elif isinstance(error, OperationError):
        error.explanation = f"on {name}, {error.explanation}"
    elif isinstance(error, Error):
        error.args = (f"{name}: {error}",)
    else:
        return error
    vars(error)["card"] = card
    return error
