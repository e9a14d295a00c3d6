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
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate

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


@dataclass(frozen=True)
class Segment:
    """For the first 64 bits of each key, in order, the number of its pack."""

    packs: list[str]
    rows: AnyArray

    @staticmethod
    def of_pack(pack: str, keys: Iterable[str]) -> "Segment":
        prefixes = np.sort(_prefixes(keys))
        rows = np.zeros(len(prefixes), _ROW)
        rows["prefix"] = prefixes
        return Segment([pack], rows)

    @staticmethod
    def merged(segments: list["Segment"]) -> "Segment":
        """A key may be in several packs, if two builds made it at once or if one pack was lost. All are kept."""
        packs = sorted({pack for segment in segments for pack in segment.packs})
        rows = np.concatenate([segment._renumbered(packs) for segment in segments])
        rows = rows[np.lexsort((rows["pack"], rows["prefix"]))]
        is_first = np.ones(len(rows), bool)
        is_first[1:] = rows[1:] != rows[:-1]
        return Segment(packs, rows[is_first])

    def restricted_to(self, packs: Collection[str]) -> "Segment":
        kept = [pack for pack in self.packs if pack in packs]
        return Segment(kept, self._renumbered(kept))

    def _renumbered(self, packs: list[str]) -> AnyArray:
        """The rows of those packs, numbered as in that list."""
        numbers = {pack: number for number, pack in enumerate(packs)}
        new_numbers = np.array([numbers.get(pack, -1) for pack in self.packs], np.int64)[self.rows["pack"]]
        rows: AnyArray = self.rows[new_numbers >= 0]
        rows["pack"] = new_numbers[new_numbers >= 0]
        return rows

    def packs_with(self, key: str) -> list[str]:
        prefix = np.uint64(int(key[:16], 16))
        prefixes = self.rows["prefix"]
        rows = self.rows[prefixes.searchsorted(prefix) : prefixes.searchsorted(prefix, "right")]
        return [self.packs[number] for number in rows["pack"].tolist()]

    def to_bytes(self) -> bytes:
        return _with_header({"packs": self.packs}, self.rows.tobytes())

    @staticmethod
    def parse(data: bytes) -> "Segment":
        header, body = _split_header(data)
        segment = Segment(list(header["packs"]), np.frombuffer(body, _ROW))
        if not all(map(DIGEST.fullmatch, segment.packs)) or (segment.rows["pack"] >= len(segment.packs)).any():
            raise ValueError("a pack that it does not name")
        return segment


def _prefixes(keys: Iterable[str]) -> AnyArray:
    return np.array([int(key[:16], 16) for key in keys], np.uint64)


def _with_header(header: Mapping[str, object], body: bytes) -> bytes:
    return json.dumps({"format": FORMAT, **header}, separators=(",", ":")).encode() + b"\n" + body


def _split_header(data: bytes) -> tuple[dict[str, list[str]], bytes]:
    text, _, body = data.partition(b"\n")
    header = json.loads(text)
    if header["format"] != FORMAT:
        raise ValueError(f"format {header['format']}")
    return header, body


def pack_file(pack: str) -> str:
    return f"{PACKS}/{pack}.pack"


def read_pack(store: Store, pack: str) -> dict[str, bytes] | None:
    """Its pieces by key, or None if it has been deleted. Raises `DamageError`."""
    data = store.get(pack_file(pack), _PACK_BYTES) if DIGEST.fullmatch(pack) else None
    if data is None:
        return None
    if hashlib.sha256(data).hexdigest() == pack:
        with contextlib.suppress(ValueError, LookupError, TypeError, zstandard.ZstdError):
            header, compressed = _split_header(data)
            body = zstandard.decompress(compressed)
            ends = list(accumulate(map(int, header["sizes"])))
            return {key: body[start:end] for key, start, end in zip(header["keys"], [0, *ends], ends, strict=False)}
    raise DamageError(pack, f"{pack_file(pack)} in {store.location} is damaged")


class Index:
    """The pieces of one kind in one store. It is read when first needed, and sees no later writes but its own."""

    def __init__(self, store: Store, kind: str) -> None:
        self.store = store
        self.damage: list[str] = []
        self._folder = f"{INDEX}/{kind}"
        self._segments: dict[str, Segment] | None = None
        self._packs: dict[str, dict[str, bytes]] = {}

    def find(self, key: str) -> tuple[str, bytes] | None:
        """A piece, after the name of its pack."""
        if self._segments is None:
            self._segments = self.read_segments()
        for segment in self._segments.values():
            for pack in segment.packs_with(key):
                if (piece := self._pieces_of(pack).get(key)) is not None:
                    return pack, piece
        return None

    def _pieces_of(self, pack: str) -> dict[str, bytes]:
        if pack not in self._packs:
            self._packs[pack] = {}
            try:
                self._packs[pack] = read_pack(self.store, pack) or {}
                self.store.mark_used(pack_file(pack))
            except DamageError as damage:
                self.damage.append(damage.reason)
        return self._packs[pack]

    def read_segments(self) -> dict[str, Segment]:
        """By file. One that goes missing has been merged into another, which the next listing shows."""
        segments: dict[str, Segment] = {}
        for _ in range(_MOST_LISTINGS):
            names = [name for name in self.store.names_in(self._folder) if DIGEST.fullmatch(name)]
            files = {name: self.store.get(f"{self._folder}/{name}", _PACK_BYTES) for name in names - segments.keys()}
            for name, data in files.items():
                if data is not None:
                    segments[name] = self._parsed(name, data)
            if None not in files.values():
                break
        return segments

    def _parsed(self, name: str, data: bytes) -> Segment:
        """A damaged segment counts as empty, so the next writer deletes it."""
        if hashlib.sha256(data).hexdigest() == name:
            with contextlib.suppress(ValueError, LookupError, TypeError):
                return Segment.parse(data)
        self.damage.append(f"{self._folder}/{name} in {self.store.location} is damaged")
        return Segment([], np.zeros(0, _ROW))

    def add(self, pieces: Mapping[str, bytes]) -> tuple[dict[str, str], int]:
        """Returns the pack of each key, and the bytes by which the store grew. Raises OSError."""
        homes: dict[str, str] = {}
        added = []
        size = 0
        for keys in _pack_contents(pieces):
            body = zstandard.compress(b"".join(pieces[key] for key in keys), _LEVEL)
            data = _with_header({"keys": keys, "sizes": [len(pieces[key]) for key in keys]}, body)
            pack = hashlib.sha256(data).hexdigest()
            self.store.put(pack_file(pack), data)
            homes |= dict.fromkeys(keys, pack)
            added.append(Segment.of_pack(pack, keys))
            size += len(data) + len(keys) * _ROW.itemsize
        if added:
            segments = self.read_segments()
            replaced = _worth_merging(segments, len(pieces))
            self.replace(replaced, Segment.merged([*added, *(segments[name] for name in replaced)]))
        return homes, size

    def replace(self, names: Iterable[str], segment: Segment) -> None:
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


def _pack_contents(pieces: Mapping[str, bytes]) -> Iterator[list[str]]:
    keys: list[str] = []
    size = 0
    for key, piece in pieces.items():
        keys.append(key)
        size += len(piece)
        if size >= _PACK_BYTES:
            yield keys
            keys = []
            size = 0
    if keys:
        yield keys


def _worth_merging(segments: Mapping[str, Segment], new_rows: int) -> list[str]:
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
