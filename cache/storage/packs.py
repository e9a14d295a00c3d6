"""Small pieces of data by key, kept many to a file, with an index that says which file has which key.

A pack holds the pieces that were written together. The index of one kind of piece is a folder of a few segments.
Both are named by the digest of their content, and never change. A writer adds a segment that includes the small ones,
and only then deletes those. So builds need no lock, and a search makes one listing and a few reads, however many
builds there have been. The index is only a hint: a pack has the whole key of each piece.
"""

import contextlib
import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
import zstandard

from ipuflow.base.arrays import AnyArray
from ipuflow.cache.problems import DamageError
from ipuflow.cache.storage.store import INDEX, PACKS, Store

FORMAT = 1
DIGEST = re.compile("[0-9a-f]{64}")

_PACK_BYTES = 8 << 20  # before compression
_LEVEL = 1
_ROW = np.dtype([("prefix", "<u8"), ("pack", "<u4")])
_SMALL_SEGMENT_ROWS = 20_000
_MOST_SEGMENTS = 3
_MOST_LISTINGS = 5

Piece: TypeAlias = bytes | memoryview


class PackSpan(NamedTuple):
    """Some bytes of a pack's body."""

    pack: str
    start: int
    end: int


@dataclass(frozen=True)
class IndexSegment:
    """For the first 64 bits of each key, in order, the number of its pack."""

    packs: list[str]
    rows: AnyArray

    @staticmethod
    def of_pack(pack: str, keys: Iterable[str]) -> "IndexSegment":
        prefixes = np.sort(_prefixes(keys))
        rows = np.zeros(len(prefixes), _ROW)
        rows["prefix"] = prefixes
        return IndexSegment([pack], rows)

    @staticmethod
    def merged(segments: list["IndexSegment"]) -> "IndexSegment":
        """A key may be in several packs, if two builds made it at once or if one pack was lost. All are kept."""
        packs = sorted({pack for segment in segments for pack in segment.packs})
        rows = np.concatenate([segment._renumbered(packs) for segment in segments])
        rows = rows[np.lexsort((rows["pack"], rows["prefix"]))]
        is_first = np.ones(len(rows), bool)
        is_first[1:] = rows[1:] != rows[:-1]
        return IndexSegment(packs, rows[is_first])

    def restricted_to(self, packs: Collection[str]) -> "IndexSegment":
        kept = [pack for pack in self.packs if pack in packs]
        return IndexSegment(kept, self._renumbered(kept))

    def _renumbered(self, packs: list[str]) -> AnyArray:
        """The rows of those packs, numbered as in that list."""
        numbers = {pack: number for number, pack in enumerate(packs)}
        new_numbers = np.array([numbers.get(pack, -1) for pack in self.packs], np.int64)[self.rows["pack"]]
        rows: AnyArray = self.rows[new_numbers >= 0]
        rows["pack"] = new_numbers[new_numbers >= 0]
        return rows

    @cached_property
    def _sorted_prefixes(self) -> AnyArray:
        return np.ascontiguousarray(self.rows["prefix"])

    def packs_with(self, keys: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Each pack that may have one of these keys, with that key."""
        prefixes = _prefixes(keys)
        firsts = self._sorted_prefixes.searchsorted(prefixes)
        ends = self._sorted_prefixes.searchsorted(prefixes, "right")
        numbers = self.rows["pack"]
        for position in np.flatnonzero(firsts < ends).tolist():
            for row in range(firsts[position], ends[position]):
                yield self.packs[numbers[row]], keys[position]

    def to_bytes(self) -> bytes:
        return _with_header({"packs": self.packs}, self.rows.tobytes())

    @staticmethod
    def parse(data: bytes) -> "IndexSegment":
        header, body = _split_header(data)
        segment = IndexSegment(list(header["packs"]), np.frombuffer(body, _ROW))
        if not all(map(DIGEST.fullmatch, segment.packs)) or (segment.rows["pack"] >= len(segment.packs)).any():
            raise ValueError("a pack that it does not name")
        return segment


def _prefixes(keys: Iterable[str]) -> AnyArray:
    return np.array([int(key[:16], 16) for key in keys], np.uint64)


def _with_header(header: Mapping[str, object], body: bytes) -> bytes:
    return json.dumps({"format": FORMAT, **header}, separators=(",", ":")).encode() + b"\n" + body


def _split_header(data: bytes) -> tuple[dict[str, list[str]], memoryview]:
    end = data.index(b"\n")
    header = json.loads(data[:end])
    if header["format"] != FORMAT:
        raise ValueError(f"format {header['format']}")
    return header, memoryview(data)[end + 1 :]


def pack_file(pack: str) -> str:
    return f"{PACKS}/{pack}.pack"


class Pack:
    """A line of JSON with the keys and sizes of its pieces, and then the pieces, compressed together."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.name = hashlib.sha256(data).hexdigest()

    @staticmethod
    def of(pieces: Mapping[str, Piece]) -> "Pack":
        header = {"keys": list(pieces), "sizes": [len(piece) for piece in pieces.values()]}
        return Pack(_with_header(header, zstandard.compress(b"".join(pieces.values()), _LEVEL)))

    @staticmethod
    def read(store: Store, name: str) -> "Pack | None":
        """None if it has been deleted. Raises `DamageError`."""
        data = store.get(pack_file(name), _PACK_BYTES) if DIGEST.fullmatch(name) else None
        if data is None:
            return None
        if (pack := Pack(data)).name != name:
            raise DamageError(name, f"{pack_file(name)} in {store.location} is damaged")
        return pack

    @cached_property
    def spans(self) -> dict[str, tuple[int, int]]:
        """Where each piece starts and ends in the body."""
        with self._decoding():
            header, _ = _split_header(self.data)
            return dict(zip(header["keys"], pairwise(accumulate(map(int, header["sizes"]), initial=0)), strict=True))

    @cached_property
    def body(self) -> bytes:
        with self._decoding():
            return zstandard.decompress(_split_header(self.data)[1])

    def piece(self, key: str) -> bytes:
        start, end = self.spans[key]
        return self.body[start:end]

    @contextlib.contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, zstandard.ZstdError) as error:
            raise DamageError(self.name, f"{pack_file(self.name)} cannot be decoded ({error})") from None


class PackIndex:
    """The pieces of one kind in one store. It is read when first needed, and sees no later writes but its own.

    With `keys_per_pack`, it lists only so many keys of each pack. That suits pieces that are wanted together: one of
    them leads to the pack, which has the rest.
    """

    def __init__(self, store: Store, kind: str, keys_per_pack: int | None = None) -> None:
        self.store = store
        self.damage: list[str] = []
        self.bytes_written = 0
        self._folder = f"{INDEX}/{kind}"
        self._keys_per_pack = keys_per_pack
        self._segments: dict[str, IndexSegment] | None = None
        self._tried: set[str] = set()
        self._homes: dict[str, Pack] = {}  # by key, for all the packs that have been read

    def find(self, keys: Collection[str]) -> dict[str, Pack]:
        """The pack of each key that has one. Those that promise most are read first, which may spare the others."""
        if self._segments is None:
            self._segments = self.read_segments()
        unknown = [key for key in keys if key not in self._homes]
        promised = defaultdict(list)
        for segment in self._segments.values():
            for name, key in segment.packs_with(unknown):
                promised[name].append(key)
        for name in sorted(promised, key=lambda name: -len(promised[name])):
            if name not in self._tried and not all(key in self._homes for key in promised[name]):
                self._read_pack(name)
        return {key: self._homes[key] for key in keys if key in self._homes}

    def _read_pack(self, name: str) -> None:
        self._tried.add(name)
        try:
            if pack := Pack.read(self.store, name):
                self._homes |= dict.fromkeys(pack.spans, pack)
                self.store.mark_used(pack_file(name))
        except DamageError as damage:
            self.damage.append(damage.reason)
            if not self.store.is_team:
                with contextlib.suppress(OSError):
                    self.store.delete(pack_file(name))

    def read_segments(self) -> dict[str, IndexSegment]:
        """By file. One that goes missing has been merged into another, which the next listing shows."""
        segments: dict[str, IndexSegment] = {}
        for _ in range(_MOST_LISTINGS):
            names = [name for name in self.store.names_in(self._folder) if DIGEST.fullmatch(name)]
            files = {name: self.store.get(f"{self._folder}/{name}", _PACK_BYTES) for name in names - segments.keys()}
            for name, data in files.items():
                if data is not None:
                    segments[name] = self._parsed(name, data)
            if None not in files.values():
                break
        return segments

    def _parsed(self, name: str, data: bytes) -> IndexSegment:
        """A damaged segment counts as empty, so the next writer deletes it."""
        if hashlib.sha256(data).hexdigest() == name:
            with contextlib.suppress(ValueError, LookupError, TypeError):
                return IndexSegment.parse(data)
        self.damage.append(f"{self._folder}/{name} in {self.store.location} is damaged")
        return IndexSegment([], np.zeros(0, _ROW))

    def add(self, pieces: Mapping[str, Piece]) -> dict[str, PackSpan]:
        """Raises OSError."""
        places: dict[str, PackSpan] = {}
        added = []
        for contents in _by_pack(pieces):
            pack = Pack.of(contents)
            self.store.put(pack_file(pack.name), pack.data)
            places |= {key: PackSpan(pack.name, *span) for key, span in pack.spans.items()}
            added.append(IndexSegment.of_pack(pack.name, sorted(contents)[: self._keys_per_pack]))
            self.bytes_written += len(pack.data) + added[-1].rows.nbytes
        if added:
            segments = self.read_segments()
            replaced = _worth_merging(segments, sum(len(segment.rows) for segment in added))
            self.replace(replaced, IndexSegment.merged([*added, *(segments[name] for name in replaced)]))
        return places

    def replace(self, names: Iterable[str], segment: IndexSegment) -> None:
        """Raises OSError."""
        data = segment.to_bytes()
        new_name = hashlib.sha256(data).hexdigest()
        if segment.packs:
            self.store.put(f"{self._folder}/{new_name}", data)
        for name in names:
            if name != new_name or not segment.packs:
                with contextlib.suppress(OSError):  # as in a bucket where only an administrator may delete
                    self.store.delete(f"{self._folder}/{name}")
        self._segments = None


def _by_pack(pieces: Mapping[str, Piece]) -> Iterator[dict[str, Piece]]:
    contents: dict[str, Piece] = {}
    size = 0
    for key, piece in pieces.items():
        contents[key] = piece
        size += len(piece)
        if size >= _PACK_BYTES:
            yield contents
            contents = {}
            size = 0
    if contents:
        yield contents


def _worth_merging(segments: Mapping[str, IndexSegment], new_rows: int) -> list[str]:
    """The smallest segments. A large one is rewritten only once the others have grown to a quarter of its size."""
    chosen: list[str] = []
    rows = new_rows
    for name in sorted(segments, key=lambda name: len(segments[name].rows)):
        size = len(segments[name].rows)
        if size > max(_SMALL_SEGMENT_ROWS, 4 * rows) and len(segments) - len(chosen) < _MOST_SEGMENTS:
            break
        chosen.append(name)
        rows += size
    return chosen
