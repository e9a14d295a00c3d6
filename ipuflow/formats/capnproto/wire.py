"""Cap'n Proto's encoding, applied to whole arrays of pointers at once. pycapnp takes microseconds for each field."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ipuflow.base.arrays import Ints, bounds, ceil_div, expand, ints
from ipuflow.base.pieces import Pieces
from ipuflow.formats.messages import FormatError

_STRUCT, _LIST, _FAR = range(3)
# What a list holds.
_BYTES = 2
_STRUCTS = 7
MAX_LIST = 2**29 - 1
_READS_PER_WORD = 16  # pointers may share their targets, but not without end

Blob: TypeAlias = bytes | memoryview | Pieces


@dataclass(frozen=True)
class Structs:
    """Where each of some structs starts, and its shape. A null one has no words."""

    start: Ints
    data_words: Ints
    pointers: Ints

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: slice | Ints) -> "Structs":
        return Structs(self.start[rows], self.data_words[rows], self.pointers[rows])


class Message:
    """One unpacked message. A field beyond a struct's stored size reads as zero, and a null list as empty."""

    def __init__(self, data: bytes | memoryview) -> None:
        if len(data) % 8 or len(data) < 16:
            raise FormatError("it is cut short, or is no Cap'n Proto message")
        segments = 1 + int.from_bytes(data[:4], "little")
        table = (segments + 2) // 2 * 8
        if table >= len(data):
            raise FormatError("it is no Cap'n Proto message")
        self._segments = bounds(ints(np.frombuffer(data, "<u4", segments, 4)))
        if not 0 < 8 * self._segments[-1] <= len(data) - table:
            raise FormatError("it is cut short, or is no Cap'n Proto message")
        self._bytes = memoryview(data)[table:]
        self._words: Ints = np.frombuffer(data, "<i8", int(self._segments[-1]), table)
        self._budget = _READS_PER_WORD * len(self._words)

    @property
    def root(self) -> Structs:
        return self.struct(Structs(ints([0]), ints([0]), ints([1])), 0)

    def word(self, structs: Structs, index: int) -> Ints:
        return np.where(index < structs.data_words, self._words.take(structs.start + index, mode="clip"), 0)

    def struct(self, owners: Structs, slot: int) -> Structs:
        target, pointer = self._follow(owners, slot, _STRUCT)
        structs = _shaped(target, pointer)
        self._check(target, structs.data_words + structs.pointers)
        return structs

    def struct_lists(self, owners: Structs, slot: int, limit: int = MAX_LIST) -> tuple[Ints, Structs]:
        """The length of each owner's list, and all the lists' members end to end."""
        target, words = self._lists(owners, slot, _STRUCTS)
        present = np.flatnonzero(words)
        self._check(target[present], words[present] + 1)
        tags = self._words[target[present]]
        firsts = _shaped(target[present] + 1, tags)
        lengths = (tags & 0xFFFFFFFF) >> 2
        stride = firsts.data_words + firsts.pointers
        if (tags & 3).any() or (lengths * np.maximum(stride, 1) > words[present]).any():
            raise FormatError("a list is longer than its space")
        if lengths.sum() > (limit := min(limit, 2 * len(self._words))):
            raise FormatError(f"it lists {lengths.sum():,} items, and the limit is {limit:,}")
        self._spend(int(lengths.sum()))
        parent, number = expand(lengths)
        members = firsts[parent]
        counts = np.zeros_like(words)
        counts[present] = lengths
        return counts, Structs(members.start + number * stride[parent], members.data_words, members.pointers)

    def data(self, owner: Structs, slot: int) -> memoryview:
        (start,), (size,) = self._byte_lists(owner, slot)
        return self._bytes[8 * start : 8 * start + size]

    def texts(self, owners: Structs, slot: int) -> tuple[list[str], Ints]:
        """The distinct texts, and each owner's place among them."""
        start, size = self._byte_lists(owners, slot)
        spread: slice | Ints = slice(None)
        if (np.diff(start[size > 0]) <= 0).any():  # release 0.1.0 pointed at one text from several places
            rows, spread = _distinct(start << 29 | size)
            start = start[rows]
            size = size[rows]
        lengths = ceil_div(size, 8)
        self._spend(int(lengths.sum()))
        samples, codes = distinct_runs(self._words, start, lengths, size)
        return list(map(self._text, start[samples].tolist(), size[samples].tolist())), codes[spread]

    def _text(self, start: int, size: int) -> str:
        try:
            if not size or self._bytes[8 * start + size - 1] == 0:
                return str(self._bytes[8 * start : 8 * start + max(size - 1, 0)], "utf-8")
        except UnicodeDecodeError:
            pass
        raise FormatError("a text is not UTF-8 with a closing NUL")

    def _byte_lists(self, owners: Structs, slot: int) -> tuple[Ints, Ints]:
        start, size = self._lists(owners, slot, _BYTES)
        self._check(start, ceil_div(size, 8))
        return start, size

    def _lists(self, owners: Structs, slot: int, element: int) -> tuple[Ints, Ints]:
        target, pointer = self._follow(owners, slot, _LIST)
        size = pointer >> 35 & MAX_LIST
        if ((pointer >> 32 & 7 != element) & (size > 0)).any():
            raise FormatError("a list holds the wrong kind of item")
        return target, size

    def _follow(self, owners: Structs, slot: int, kind: int) -> tuple[Ints, Ints]:
        """Where each pointer leads, and the word that describes what is there."""
        at = owners.start + owners.data_words + slot
        pointer = np.where(slot < owners.pointers, self._words.take(at, mode="clip"), 0)
        target = _near(at, pointer)
        if len(far := np.flatnonzero(pointer & 3 == _FAR)):
            # A landing pad of one word is a near pointer. One of two is a far pointer, and then a descriptor.
            pad = self._far(pointer[far])
            pad_words = np.where(pointer[far] & 4, 2, 1)
            self._check(pad, pad_words)
            landing = self._words[pad]
            target[far] = _near(pad, landing)
            pointer[far] = self._words[pad + pad_words - 1]
            double = np.flatnonzero(pad_words == 2)
            target[far[double]] = self._far(landing[double])
        is_set = pointer != 0
        if ((pointer & 3 != kind) & is_set).any():
            raise FormatError("a pointer is of the wrong kind")
        return np.where(is_set, target, 0), pointer

    def _far(self, pointer: Ints) -> Ints:
        segment = pointer >> 32 & 0xFFFFFFFF
        if (segment >= len(self._segments) - 1).any():
            raise FormatError("a pointer names a segment that is not there")
        position: Ints = self._segments[segment] + (pointer >> 3 & MAX_LIST)
        return position

    def _check(self, start: Ints, words: Ints) -> None:
        if len(start) and (start.min() < 0 or (start + words).max() > len(self._words)):
            raise FormatError("a pointer leads out of it")

    def _spend(self, words: int) -> None:
        self._budget -= words
        if self._budget < 0:
            raise FormatError("its pointers lead to the same words too many times")


def _near(at: Ints, pointer: Ints) -> Ints:
    return at + 1 + (pointer << 32 >> 34)


def _shaped(start: Ints, descriptor: Ints) -> Structs:
    return Structs(start, descriptor >> 32 & 0xFFFF, descriptor >> 48 & 0xFFFF)


def _distinct(keys: Ints) -> tuple[Ints, Ints]:
    """A row for each distinct key, and each row's number among those. `np.unique` is slower, to give first rows."""
    ordered = np.sort(keys)
    found = ordered[np.flatnonzero(np.diff(ordered, prepend=ordered[:1] - 1))]
    codes = np.searchsorted(found, keys)
    samples = np.zeros_like(found)
    samples[codes] = np.arange(len(keys))
    return samples, codes


def distinct_runs(words: Ints, start: Ints, lengths: Ints, tag: Ints) -> tuple[Ints, Ints]:
    """Number the runs `words[start : start + length]` by their content and tag, as `_distinct` does."""
    samples = [ints([])]
    codes = np.zeros_like(start)
    for length in lengths[_distinct(lengths)[0]].tolist():
        rows = np.flatnonzero(lengths == length)
        content = np.vstack([tag[rows], words[start[rows] + np.arange(length)[:, None]]])
        weights = np.random.default_rng(0).integers(2**63, size=(length + 1, 1)) | 1
        chosen, numbers = _distinct(((content ^ content >> 29) * weights).sum(axis=0))
        if not np.array_equal(content, content.take(chosen[numbers], axis=1)):  # two hashes are the same
            _, chosen, numbers = np.unique(content, axis=1, return_index=True, return_inverse=True)
        codes[rows] = numbers.ravel() + sum(map(len, samples))
        samples.append(rows[chosen])
    return np.concatenate(samples), codes


class MessageBuilder:
    """A message of one segment. Each method adds to it, and returns where what it added starts."""

    def __init__(self) -> None:
        """It starts with only the root's pointer."""
        self._parts: list[Blob] = []
        self._starts: list[int] = []  # of the parts that are arrays of words, which alone hold pointers
        self._arrays: list[Ints] = []
        self._size = 0
        self.add(ints([0]))

    def add(self, words: Ints) -> int:
        """The builder takes the array over, and may write pointers into it."""
        self._arrays.append(words.astype("<i8", copy=False).ravel())
        self._parts.append(self._arrays[-1].view(np.uint8).data)
        self._starts.append(self._size)
        self._size += words.size
        return self._starts[-1]

    def structs(self, data: list[Any], pointers: int, at: Ints) -> Ints:
        """A struct for each pointer in `at`, with the columns `data`. Returns where each one's pointers are."""
        table = _table(data, pointers, len(at))
        start = self.add(table) + table.shape[1] * np.arange(len(at))
        self.link(at, Targets(start, np.full(len(at), _shape(len(data), pointers))))
        return ints(start + len(data))

    def struct_lists(self, data: list[Any], pointers: int, counts: Ints) -> tuple["Targets", Ints]:
        """Lists of `counts` structs, with the columns `data`. Also returns where each member's pointers are."""
        table = _table(data, pointers, int(counts.sum()))
        stride = table.shape[1]
        present = counts > 0
        firsts = bounds(counts)[:-1] * stride
        tags = counts[present] << 2 | _shape(len(data), pointers)
        base = self.add(np.insert(table.ravel(), firsts[present], tags))
        start = base + firsts + np.cumsum(present) - 1
        parent, number = expand(counts)
        lists = Targets(start, list_descriptor(_STRUCTS, counts * stride))
        return lists, start[parent] + 1 + number * stride + len(data)

    def blobs(self, contents: Sequence[Blob]) -> "Targets":
        sizes = ints(list(map(len, contents)))
        self._parts += contents
        edges = self._size + bounds(ceil_div(sizes, 8))
        self._size = int(edges[-1])
        return Targets(edges[:-1], list_descriptor(_BYTES, sizes))

    def texts(self, values: Sequence[str], rows: Ints) -> "Targets":
        """A copy of `values[row]` for each of `rows`, since Cap'n Proto lets only one pointer lead to an object."""
        encoded = list(map(_encoded_text, values))
        sizes = ints(list(map(len, encoded)))
        lengths = ceil_div(sizes, 8)
        words = np.frombuffer(b"".join(text + bytes(-len(text) % 8) for text in encoded), "<i8")
        copy, word = expand(lengths[rows])
        start = self.add(words[bounds(lengths)[rows][copy] + word])
        return Targets(start + bounds(lengths[rows])[:-1], list_descriptor(_BYTES, sizes[rows]))

    def link(self, at: Ints, targets: "Targets") -> None:
        """Write pointers, which all lie in what one call added."""
        if len(at):
            part = bisect_right(self._starts, at[0]) - 1
            self._arrays[part][at - self._starts[part]] = targets.pointers_at(at)

    def finish(self) -> Pieces:
        return Pieces.of([_segment_table(self._size), *self._parts])


def _segment_table(words: int) -> bytes:
    if words > MAX_LIST:
        raise FormatError("it would be larger than 4 GiB")
    return (words << 32).to_bytes(8, "little")


def with_text(data: bytes | memoryview, owner: Structs, slot: int, text: str) -> bytes:
    """A message of one segment with a text added at its end, to which a pointer of one struct now leads."""
    segment = memoryview(data)[8:]
    encoded = _encoded_text(text)
    padded = encoded + bytes(-len(encoded) % 8)
    at = owner.start + owner.data_words + slot
    pointer = Targets(ints([len(segment) // 8]), list_descriptor(_BYTES, ints([len(encoded)]))).pointers_at(at)
    before = segment[: 8 * at[0]]
    after = segment[8 * at[0] + 8 :]
    table = _segment_table((len(segment) + len(padded)) // 8)
    return b"".join([table, before, pointer.astype("<i8").tobytes(), after, padded])


def _encoded_text(text: str) -> bytes:
    return text.encode(errors="replace") + b"\0" if text else b""


@dataclass(frozen=True)
class Targets:
    """What some pointers are to lead to. A descriptor is a pointer with no offset, and 0 makes it null."""

    start: Ints
    descriptor: Ints

    def pointers_at(self, at: Ints) -> Ints:
        return np.where(self.descriptor != 0, (self.start - at - 1) << 2 & 0xFFFFFFFF | self.descriptor, 0)


def _table(data: list[Any], pointers: int, rows: int) -> Ints:
    table = np.zeros((rows, len(data) + pointers), np.int64)
    for index, column in enumerate(data):
        table[:, index] = column
    return table


def _shape(data_words: int, pointers: int) -> int:
    return data_words << 32 | pointers << 48


def list_descriptor(element: int, size: Ints) -> Ints:
    """An empty list is stored as a null pointer."""
    if (size > MAX_LIST).any():
        raise FormatError("one of its lists would be too long for Cap'n Proto")
    return np.where(size > 0, _LIST | element << 32 | size << 35, 0)
