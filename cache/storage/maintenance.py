"""Listing, verifying and shrinking a store. All of it is safe while builds are using the store.

A store may share its folder with the user's files, so only files that have the names that we give are ever touched.
"""

import contextlib
import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from ipuflow.cache.problems import CacheError, DamageError
from ipuflow.cache.storage.packs import Pack, PackIndex, pack_file
from ipuflow.cache.storage.store import ENTRIES, INDEX, MARKER, PACKS, READS, RECENT, USAGE, VALUES, Record, Store
from ipuflow.cache.storage.stored_values import check_files

_DIGEST = "[0-9a-f]{64}"
_OUR_NAMES = {
    ENTRIES: re.compile(rf"{_DIGEST}\.json"),
    READS: re.compile(rf"{_DIGEST}\.json"),
    PACKS: re.compile(rf"{_DIGEST}\.pack"),
    INDEX: re.compile(rf"\w+/{_DIGEST}"),
    RECENT: re.compile(r"\w+-\d+\.json"),
    VALUES: re.compile(rf"{_DIGEST}/(zarr\.json|(value|rest|array_\d+)/(zarr\.json|c(/\d+)*))"),
}
_DRAFT = re.compile(r"(.*/|)\.([^/]+)\.[0-9a-f]{12}\.tmp")  # of a write that is under way, or was cut short
_MOST_LISTINGS = 20
_LISTING_BYTES = 50 << 20  # for its deadline


class StoredFile(NamedTuple):
    name: str  # from the store's root
    size: int
    modified: float


@dataclass(frozen=True)
class StoredEntry:
    key: str
    record: Record | None  # None if it is damaged
    file: StoredFile
    shared_files: list[StoredFile]  # its value and the names of its reads, which other entries may use too

    @property
    def stage(self) -> str:
        return str(self.record.get("stage", "(options)")) if self.record else "(damaged)"

    @property
    def digest(self) -> str | None:
        return self.record.get("digest") if self.record else None

    @property
    def last_used(self) -> float:
        return self.file.modified


@dataclass
class Inventory:
    """Every file of a store."""

    entries: list[StoredEntry] = field(default_factory=list)  # the most recently used first
    packs: list[StoredFile] = field(default_factory=list)  # those with chunks are files of entries too
    index: list[StoredFile] = field(default_factory=list)
    history: list[StoredFile] = field(default_factory=list)
    unused: list[StoredFile] = field(default_factory=list)  # arguments sent to workers, and what interruptions left
    bookkeeping: list[StoredFile] = field(default_factory=list)

    def entry_sizes(self) -> dict[str, int]:
        """By key. A file that several entries share counts for the one that was used last."""
        counted: set[StoredFile] = set()
        sizes = {}
        for entry in self.entries:
            files = {entry.file, *entry.shared_files} - counted
            counted |= files
            sizes[entry.key] = size_of(files)
        return sizes

    def item_files(self) -> list[StoredFile]:
        """The index, and the packs that no entry uses."""
        shared = {file for entry in self.entries for file in entry.shared_files}
        return [*self.index, *(pack for pack in self.packs if pack not in shared)]

    def total_bytes(self) -> int:
        others = [*self.item_files(), *self.history, *self.unused, *self.bookkeeping]
        return sum(self.entry_sizes().values()) + size_of(others)


def size_of(files: Iterable[StoredFile]) -> int:
    return sum(file.size for file in files)


def take_inventory(store: Store) -> Inventory:
    inventory = Inventory()
    if not store.check_format(create=False):
        return inventory
    files: dict[str, list[StoredFile]] = defaultdict(list)  # by record, or by value
    for folder, our_names in _OUR_NAMES.items():
        for file in _list_folder(store, folder):
            name = file.name.removeprefix(f"{folder}/")
            if our_names.fullmatch(name) and folder in (PACKS, INDEX):
                (inventory.packs if folder == PACKS else inventory.index).append(file)
            elif our_names.fullmatch(name):
                files[f"{folder}/{name.partition('/')[0].removesuffix('.json')}"].append(file)
            elif (draft := _DRAFT.fullmatch(name)) and our_names.fullmatch(draft[1] + draft[2]):
                inventory.unused.append(file)

    packs = {pack.name: pack for pack in inventory.packs}
    used = set()
    for name, (file, *_) in list(files.items()):
        folder, _, key = name.partition("/")
        if folder not in (ENTRIES, RECENT):
            continue
        used.add(name)
        record, is_ours = _record(store, folder, key)
        if is_ours and folder == RECENT:
            inventory.history.append(file)
        elif is_ours:
            shared = [f"{VALUES}/{(record or {}).get('digest')}", f"{READS}/{(record or {}).get('reads')}"]
            used.update(shared)
            shared_files = [found for part in shared for found in files[part]]
            chunk_packs = map(pack_file, (record or {}).get("chunks", {}).get("packs", ()))
            shared_files += [packs[pack] for pack in chunk_packs if pack in packs]
            inventory.entries.append(StoredEntry(key, record, file, shared_files))
    for name in files.keys() - used:
        folder, _, key = name.partition("/")
        if folder == VALUES or _record(store, folder, key)[1]:
            inventory.unused += files[name]

    inventory.entries.sort(key=lambda entry: -entry.last_used)
    inventory.bookkeeping = [StoredFile(name, len(store.get(name) or b""), 0) for name in (MARKER, USAGE)]
    return inventory


def _record(store: Store, folder: str, name: str) -> tuple[Record | None, bool]:
    """A record, or None if it is damaged; and whether the file is there and is ours."""
    try:
        record = store.read_record(folder, name)
    except DamageError:
        text = store.get(f"{folder}/{name}.json") or b""
        if text.startswith(b'{"checksum"'):
            return None, True
        try:
            json.loads(text)
        except (ValueError, RecursionError):
            return None, folder != RECENT  # nobody else would name a file by a digest and put rubbish in it
        return None, False
    return record, record is not None


def _list_folder(store: Store, folder: str) -> list[StoredFile]:
    prefix = store.path(folder) + "/"
    for _ in range(_MOST_LISTINGS):
        try:
            found = store.request(lambda: store.fs.find(prefix, detail=True), _LISTING_BYTES)
        except FileNotFoundError:  # a build renamed something meanwhile
            continue
        except Exception as error:  # each remote file system has errors of its own
            raise CacheError(f"cannot list the cache {store.location}: {error}; check it") from None
        return [
            StoredFile(f"{folder}/{path.removeprefix(prefix)}", details["size"], _modified(details))
            for path, details in found.items()
        ]
    raise CacheError(f"the cache {store.location} keeps changing while it is listed; try again when builds are quieter")


def _modified(details: dict[str, Any]) -> float:
    when = details.get("mtime") or details.get("LastModified") or details.get("created") or 0
    return when.timestamp() if isinstance(when, datetime) else float(when)


def damaged(store: Store, entries: list[StoredEntry]) -> Iterator[tuple[StoredEntry, str]]:
    for entry in entries:
        try:
            if entry.record is None:
                yield entry, "its record is damaged"
            elif entry.digest:
                check_files(store, entry.key, entry.record)
        except DamageError as damage:
            yield entry, damage.reason


def damaged_packs(store: Store, packs: list[StoredFile]) -> Iterator[tuple[StoredFile, str]]:
    for file in packs:
        try:
            Pack.read(store, PurePosixPath(file.name).stem)
        except DamageError as damage:
            yield file, damage.reason


def remove(store: Store, file: StoredFile) -> None:
    """Delete one file, and the folders of a value that this leaves empty."""
    try:
        store.delete(file.name)
    except OSError as error:
        raise CacheError(f"cannot delete {file.name} from {store.location}: {error}; check its permissions") from None
    if store.is_local:
        with contextlib.suppress(OSError):
            for folder in PurePosixPath(file.name).parents[:-2]:
                os.rmdir(store.path(str(folder)))


def collect(store: Store, max_bytes: int | None, in_use_since: float = math.inf) -> tuple[int, int]:
    """Delete what no entry uses, and the least recently used entries beyond a size.

    Whatever has been used since `in_use_since` stays. Returns the entries deleted and the bytes kept.
    """
    inventory = take_inventory(store)
    limit = math.inf if max_bytes is None else max_bytes
    kept = {file for file in inventory.unused if file.modified >= in_use_since}
    kept.update(inventory.bookkeeping, inventory.index)
    size = size_of(kept)
    users = [(entry.last_used, {entry.file, *entry.shared_files}) for entry in inventory.entries if entry.record]
    users += [(file.modified, {file}) for file in [*inventory.history, *inventory.packs]]
    is_full = False
    for last_used, files in sorted(users, key=lambda user: -user[0]):
        needed = size_of(files - kept)
        if last_used >= in_use_since or (not is_full and size + needed <= limit):
            kept |= files
            size += needed
        elif needed <= limit:  # one that could never fit does not push out those before it
            is_full = True

    # Entries go first, so that a reader finds a miss rather than damage.
    dropped = [entry.file for entry in inventory.entries if entry.file not in kept]
    shared = {file for entry in inventory.entries for file in entry.shared_files}
    for file in [*dropped, *({*shared, *inventory.packs, *inventory.history, *inventory.unused} - kept)]:
        remove(store, file)
    if _prune_index(store, {PurePosixPath(file.name).parent.name for file in inventory.index}):
        size += size_of(_list_folder(store, INDEX)) - size_of(inventory.index)
    return len(dropped), size


def _prune_index(store: Store, kinds: set[str]) -> bool:
    """Drop the rows of packs that have gone. Returns whether there were any.

    A pack is written before its rows, so the packs are listed after the rows are read.
    """
    indexes = [PackIndex(store, kind) for kind in kinds]
    segments = [(index, *named) for index in indexes for named in index.read_segments().items()]
    packs = {PurePosixPath(file.name).stem for file in _list_folder(store, PACKS)} if segments else set()
    stale = [(index, name, rows) for index, name, rows in segments if not (rows.packs and packs.issuperset(rows.packs))]
    try:
        for index, name, segment in stale:
            index.replace([name], segment.restricted_to(packs))
    except OSError as error:
        raise CacheError(f"cannot write to the cache {store.location}: {error}; check its permissions") from None
    return bool(stale)
