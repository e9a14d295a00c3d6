"""The items that a stage has yet to make, and the jobs into which workers cut them."""

import contextlib
import functools
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

Arguments: TypeAlias = tuple[Any, ...]
Job: TypeAlias = Callable[[], dict[str, bytes]]  # it gives the results of its items, by key

_LEAST_SECONDS_SHARED = 0.05
_LEAST_JOB_SECONDS = 0.02


class Maker(Protocol):
    """It makes the items of one function, and can be sent to a worker."""

    @property
    def noun(self) -> str: ...

    @property
    def is_needed_late(self) -> bool: ...

    def has_same_code_here(self) -> bool: ...

    def __call__(self, arguments: Arguments) -> bytes: ...


@dataclass
class Pace:
    """How long a function's items take. The first does not count, since it may import or compile something."""

    count: int = 0
    seconds: float = 0

    def note(self, seconds: float) -> None:
        if self.count:
            self.seconds += seconds
        self.count += 1

    @property
    def seconds_an_item(self) -> float | None:
        return self.seconds / (self.count - 1) if self.count > 1 else None


class Backlog:
    """The stage's thread takes items from the front, and workers take them from the back.

    So the first item that fails is the same however they were shared out. Callers that use threads hold a lock to take.
    """

    def __init__(self, maker: Maker, items: Mapping[str, Arguments], pace: Pace) -> None:
        self.maker = maker
        self.pending = deque(items)
        self.results: dict[str, bytes] = {}
        self._items = items
        self._pace = pace

    @property
    def seconds_left(self) -> float | None:
        seconds = self._pace.seconds_an_item
        return None if seconds is None else seconds * len(self.pending)

    @property
    def is_worth_sharing(self) -> bool:
        seconds = self.seconds_left
        return bool(self.pending) and (seconds is None or seconds >= _LEAST_SECONDS_SHARED)

    def make(self, key: str) -> float:
        """Make one item in this thread. Returns the seconds that it took."""
        started = time.thread_time()
        self.results[key] = self.maker(self._items[key])
        seconds = time.thread_time() - started
        self._pace.note(seconds)
        return seconds

    def take_job(self, most_items: int) -> Job:
        """Quick items go in larger numbers than were asked for, so that a job is worth sending."""
        seconds = self._pace.seconds_an_item
        count = max(1, most_items, int(_LEAST_JOB_SECONDS / seconds) if seconds else 0)
        keys = [self.pending.pop() for _ in range(min(count, len(self.pending)))]
        return functools.partial(_make_on_worker, self.maker, {key: self._items[key] for key in keys})

    def make_the_rest(self) -> None:
        """That includes an item that failed on a worker, whose error is thus raised here."""
        for key in self._items:
            if key not in self.results:
                self.make(key)


class Workers(Protocol):
    def running_stage(self) -> contextlib.AbstractContextManager[None]:
        """The calling thread runs a stage in this block."""

    def work_off(self, backlog: Backlog) -> None:
        """Have its items made, here or elsewhere. Any that are left without a result are the caller's to make."""


def _make_on_worker(maker: Maker, items: Mapping[str, Arguments]) -> dict[str, bytes]:
    """As far as the first that fails. A worker that has other code than the stage makes none."""
    results = {}
    if maker.has_same_code_here():
        with contextlib.suppress(Exception):
            for key, arguments in items.items():
                results[key] = maker(arguments)
    return results
