"""Keeping a store within its size, without listing it after every build."""

import contextlib
import math
import os
from pathlib import Path

from ipuflow.cache.problems import CacheError
from ipuflow.cache.storage import maintenance
from ipuflow.cache.storage.store import USAGE, Store

DEFAULT_BYTES = 10 * 10**9

_SHARE_KEPT = 0.8  # of the limit, so that the next build need not collect again
_MOST_LINES = 5000  # of the usage file, before the store is measured afresh
_CLOCK_SLACK = 0.05  # seconds by which a file's time may lag behind the clock


def parse_size(text: str, what: str) -> int:
    from dask.utils import parse_bytes

    with contextlib.suppress(ValueError, OverflowError):
        if any(character.isdigit() for character in text) and (size := parse_bytes(text)) >= 0:
            return size
    raise CacheError(f'{what} takes a size such as 500MB or 2GiB, not "{text}"')


def limit_of(store: Store) -> int | None:
    """A store that the user has placed may be a team's, so it has a limit only if they set one."""
    if store.is_local and (chosen := os.environ.get("IPUFLOW_CACHE_SIZE")):
        return parse_size(chosen, "$IPUFLOW_CACHE_SIZE")
    return DEFAULT_BYTES if store.is_in_home else None


class Quota:
    """Each build appends the bytes that it wrote to the store's usage file, and collects if the sum is too large."""

    def __init__(self, store: Store, in_use_since: float) -> None:
        self._store = store
        self._limit = limit_of(store)
        self._in_use_since = in_use_since - _CLOCK_SLACK
        self._unreported = 0

    def add(self, size: int) -> None:
        self._unreported += size

    def enforce(self) -> None:
        """What this build uses stays, even if it alone is over the limit."""
        if self._limit is None or not self._unreported:
            return
        with contextlib.suppress(OSError, CacheError):  # a store that cannot be changed has been warned about
            if self._report() > self._limit:
                size = maintenance.take_inventory(self._store).total_bytes()
                if size > self._limit:
                    _, size = maintenance.collect(self._store, int(_SHARE_KEPT * self._limit), self._in_use_since)
                self._store.put(USAGE, b"%d\n" % size)

    def _report(self) -> float:
        """Returns the estimated size of the store, which is infinite if it has to be measured."""
        path = Path(self._store.path(USAGE))
        added = self._unreported
        self._unreported = 0
        if not path.exists():
            return math.inf
        with path.open("ab") as usage:
            usage.write(b"%d\n" % added)
        lines = path.read_bytes().split()
        return sum(map(int, lines)) if len(lines) <= _MOST_LINES and all(map(bytes.isdigit, lines)) else math.inf
