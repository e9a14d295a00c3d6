"""Listing, verifying and shrinking a store. All of it is safe while builds are using the store."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ipuflow.cache.problems import CacheError, DamageError
from ipuflow.cache.store import ENTRIES, RECENT, VALUES, Record, Store


@dataclass(frozen=True)
class Entry:
    key: str
    record: Record | None  # None if it is damaged
    last_used: float
    own_bytes: int
    value_bytes: int  # which other entries may share

    @property
    def stage(self) -> str:
        return str(self.record.get("stage", "(options)")) if self.record else "(damaged)"

    @property
    def digest(self) -> str | None:
        return self.record.get("digest") if self.record else None


def _files(store: Store, folder: str) -> dict[str, dict[str, Any]]:
    """By path below the folder."""
    prefix = store.path(folder) + "/"
    while True:
        with contextlib.suppress(FileNotFoundError):  # a build renamed something meanwhile
            found = store.fs.find(prefix, detail=True)
            return {path.removeprefix(prefix): details for path, details in found.items()}


def _modified(details: dict[str, Any]) -> float:
    when = details.get("mtime") or details.get("LastModified") or details.get("created") or 0
    return when.timestamp() if isinstance(when, datetime) else float(when)


def _value_sizes(store: Store) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for path, details in _files(store, VALUES).items():
        sizes[path.partition("/")[0]] += details["size"]
    return sizes


def entries(store: Store) -> list[Entry]:
    """Most recently used first."""
    if not store.check_format(create=False):
        return []
    sizes, found = _value_sizes(store), []
    for path, details in _files(store, ENTRIES).items():
        key = path.removesuffix(".json")
        if key.isalnum():
            try:
                if (record := store.read_record(ENTRIES, key)) is None:
                    continue
            except DamageError:
                record = None
            found.append(
                Entry(key, record, _modified(details), details["size"], sizes[(record or {}).get("digest", "")])
            )
    return sorted(found, key=lambda entry: -entry.last_used)


def total_bytes(listed: list[Entry]) -> int:
    return sum(entry.own_bytes for entry in listed) + sum(
        {entry.digest: entry.value_bytes for entry in listed}.values()
    )


def damaged(store: Store, listed: list[Entry]) -> Iterator[tuple[Entry, str]]:
    for entry in listed:
        try:
            if entry.record is None:
                yield entry, "its record is damaged"
            elif entry.digest:
                store.read_files(entry.key, entry.record)
        except DamageError as damage:
            yield entry, damage.reason


def remove(store: Store, name: str) -> None:
    try:
        store.fs.rm(store.path(name), recursive=True)
    except OSError as error:
        # A build may be writing there, or another collection deleting.
        if isinstance(error, PermissionError):
            raise CacheError(f"cannot delete {name} from {store.location}: {error}") from None


def collect(store: Store, max_bytes: int | None) -> tuple[int, int]:
    """Keep only the most recently used entries that fit. Returns the entries deleted and the bytes kept."""
    if not store.check_format(create=False):
        return 0, 0
    listed, kept, values, size = entries(store), set(), set(), 0
    for entry in listed:
        needs = entry.own_bytes + entry.value_bytes * (entry.digest not in values)
        if entry.record and (max_bytes is None or size + needs <= max_bytes):
            kept.add(f"{entry.key}.json")
            values.add(entry.digest)
            size += needs
    # Entries go first, so that a reader finds a miss rather than damage.
    for name in set(_files(store, ENTRIES)) - kept:
        remove(store, f"{ENTRIES}/{name}")
    for digest in set(_value_sizes(store)) - values:
        remove(store, f"{VALUES}/{digest}")
    for name, details in _files(store, RECENT).items():
        if name.endswith(".json") and (max_bytes is None or size + details["size"] <= max_bytes):
            size += details["size"]
        else:
            remove(store, f"{RECENT}/{name}")
    return len(listed) - len(kept), size
