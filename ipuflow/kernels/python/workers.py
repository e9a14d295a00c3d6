"""The six workers as threads that take turns. Each runs until it reaches a barrier, so a run is always the same."""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any


class _AbandonedError(Exception):
    """Another worker has failed."""


class WorkerThreads:
    def __init__(self, count: int) -> None:
        self.count = count
        self.current = 0
        self._turns = [threading.Semaphore(0) for _ in range(count)]
        self._unfinished = set(range(count))
        self._offered: dict[int, Any] = {}
        self._failure: BaseException | None = None

    def run(self, work: Callable[[], object]) -> None:
        """The first worker is the caller's own thread."""
        others = [
            threading.Thread(target=self._serve, args=(number, work), daemon=True) for number in range(1, self.count)
        ]
        for thread in others:
            thread.start()
        self._turns[0].release()
        self._serve(0, work)
        for thread in others:
            thread.join()
        if self._failure:
            raise self._failure

    def _serve(self, number: int, work: Callable[[], object]) -> None:
        try:
            self._await_turn(number)
            work()
        except BaseException as failure:
            self._failure = self._failure or failure
        self._unfinished.remove(number)
        self._hand_on(number)

    def _await_turn(self, number: int) -> None:
        self._turns[number].acquire()
        self.current = number
        if self._failure:
            raise _AbandonedError

    def _hand_on(self, number: int) -> None:
        if self._unfinished:
            self._turns[min(self._unfinished, key=lambda other: (other - number - 1) % self.count)].release()

    def barrier(self) -> None:
        number = self.current
        self._hand_on(number)
        self._await_turn(number)

    def parallel(self, *bounds: int, independent: bool = False) -> Iterator[int]:
        self.barrier()
        yield from range(*bounds)[self.current :: self.count]
        self.barrier()

    def combine(self, operation: Callable[[Any, Any], Any], value: object) -> object:
        self._offered[self.current] = value
        self.barrier()
        result = functools.reduce(operation, (self._offered[number] for number in sorted(self._offered)))
        self.barrier()
        return result
