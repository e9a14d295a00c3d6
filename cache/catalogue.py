"""Finding and recording entries, in a writable store and the read-only ones beneath it."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from ipuflow.cache.keys.reads import Read
from ipuflow.cache.problems import DamageError
from ipuflow.cache.results import ValueHandle
from ipuflow.cache.storage.store import ENTRIES, READS, RECENT, Record, Store
from ipuflow.cache.storage.stored_values import write_value
from ipuflow.cache.values import text_digest

_RUNS_REMEMBERED = 12  # for each stage and part
_READS_EXPLAINED = 200  # of each of those runs
_READ_SETS_REMEMBERED = 32  # for each key


@dataclass
class Catalogue:
    """What a stage reads is only known once it has run. So the names of its reads are stored under its key, and its
    entry under that key together with their digests. A search takes the digests of the same things as they are now.
    """

    stores: list[Store]
    settings: Mapping[str, str]
    verifies_hits: bool = False  # whether all that is found is made again, and compared
    distrusted: set[tuple[str, str]] = field(default_factory=set)  # location and key of each entry found damaged

    def find(self, key: str, warnings: list[str]) -> ValueHandle | None:
        digest_now = functools.cache(lambda read: read.digest(self.settings))
        for store in self.stores:
            try:
                if found := self._entry(store, key) or self._entry_with_reads(store, key, digest_now):
                    return found
            except DamageError as damage:
                warnings.append(f"a stage will run again, because {damage.reason}")
            if store.outage:
                warnings.append(store.outage)
        return None

    def _entry(self, store: Store, key: str) -> ValueHandle | None:
        if (store.location, key) in self.distrusted or not (record := store.read_record(ENTRIES, key)):
            return None
        store.mark_used(f"{ENTRIES}/{key}.json")
        return ValueHandle(record["digest"], record, key, store)

    def _entry_with_reads(self, store: Store, key: str, digest_now: Callable[[Read], str]) -> ValueHandle | None:
        for reads in _read_sets(store, key):
            if found := self._entry(store, text_digest(key, [digest_now(read) for read in reads])):
                store.mark_used(f"{READS}/{key}.json")
                return found
        return None

    def save(self, key: str, result: ValueHandle, digests: Mapping[Read, str], in_chunks: bool) -> int:
        """Returns the bytes written. Raises OSError, and the result then lives in memory only."""
        assert result.content is not None
        store = self.stores[0]
        reads = sorted(digests)
        record = result.record | write_value(store, result.content, result.record, in_chunks)
        size: int = record["bytes"]
        entry_key = key
        if reads:
            entry_key = text_digest(key, [digests[read] for read in reads])
            record["reads"] = key
            others = []
            with contextlib.suppress(DamageError):
                others = [other for other in _read_sets(store, key) if other != reads]
            size += store.write_record(READS, key, {"sets": [reads, *others][:_READ_SETS_REMEMBERED]})
        size += store.write_record(ENTRIES, entry_key, record)
        result.record = record
        result.key = entry_key
        result.store = store
        return size

    def save_as_zarr(self, result: ValueHandle) -> int:
        """Store again a value that is in chunks, and has been read. Returns the bytes written. Raises OSError."""
        assert result.content is not None
        store = self.stores[0]
        record = {name: field for name, field in result.record.items() if name != "chunks"}
        record |= write_value(store, result.content, record)
        size: int = record["bytes"] + store.write_record(ENTRIES, result.key, record)
        result.record = record
        result.store = store
        return size

    def note(self, name: str) -> Record | None:
        """A record that is only ever a hint, from the first store that has it."""
        for store in self.stores:
            with contextlib.suppress(DamageError):
                if record := store.read_record(RECENT, _file_name(name, None)):
                    return record
        return None

    def keep_note(self, name: str, record: Record) -> None:
        """Raises OSError."""
        self.stores[0].write_record(RECENT, _file_name(name, None), record)

    def recent(self, stage: str, part: int | None) -> Iterator[Record]:
        """A stage's latest runs, newest first: each one's key, what went into that, and what it read."""
        for store in self.stores:
            yield from _recent_in(store, stage, part)

    def remember(
        self, stage: str, part: int | None, key: str, ingredients: Mapping[str, str], digests: Mapping[Read, str]
    ) -> int:
        """Returns the bytes written."""
        reads = [[*read, digest] for read, digest in digests.items()][:_READS_EXPLAINED]
        run = {"key": key, "ingredients": ingredients, "reads": reads}
        # Runs with no list of reads are from release 0.1.0, which wrote down the values of options. They are dropped.
        others = [other for other in _recent_in(self.stores[0], stage, part) if other != run and "reads" in other]
        return self.stores[0].write_record(RECENT, _file_name(stage, part), {"runs": [run, *others][:_RUNS_REMEMBERED]})


def _read_sets(store: Store, key: str) -> list[list[Read]]:
    """What a stage reads may depend on what it has read, so one key can have several sets. The newest is first."""
    record = store.read_record(READS, key) or {"sets": []}
    return [[Read(kind, name) for kind, name in reads] for reads in record["sets"]]


def _recent_in(store: Store, stage: str, part: int | None) -> list[Record]:
    with contextlib.suppress(DamageError):
        return list((store.read_record(RECENT, _file_name(stage, part)) or {"runs": []})["runs"])
    return []


def _file_name(stage: str, part: int | None) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_]', '_', stage)[:80]}-{part or 0}"
