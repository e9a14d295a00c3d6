"""Noticing that the state in a stage's key has changed under it, as when two stages draw from one global generator."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_lock = threading.Lock()
_under_way: list["Watch"] = []


@dataclass(eq=False)
class Watch:
    had_company: bool = False
    was_disturbed: bool = False


@contextmanager
def watching(is_as_keyed: Callable[[], bool]) -> Iterator[Watch]:
    """A stage that runs alone may change its own state: its result still follows from the state in its key."""
    watch = Watch()
    with _lock:
        _under_way.append(watch)
        for each in _under_way:
            each.had_company |= len(_under_way) > 1
    try:
        watch.was_disturbed = not is_as_keyed()
        yield watch
    finally:
        with _lock:
            _under_way.remove(watch)
    watch.was_disturbed = watch.was_disturbed or (watch.had_company and not is_as_keyed())
