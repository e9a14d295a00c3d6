"""Profile files, as columns with a row for each sample. profile.capnp has the layout."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ipuflow.base.arrays import Ints, Words, bounds, expand, ints
from ipuflow.base.files import read_view
from ipuflow.formats.capnproto.wire import Message, MessageBuilder, Structs, distinct_runs
from ipuflow.formats.messages import FormatError, naming
from ipuflow.formats.profile import Metadata, Step
from ipuflow.formats.text_columns import Text, codes_of, mapped, text_column, values_of

VERSION = 5
EXTENSION_VERSION = 1
MAX_SAMPLES = 50_000_000
MAX_TILES = 65_536

KINDS = ("exchange", "compute", "synchronization", "idle")
EXCHANGE, COMPUTE, SYNCHRONIZATION, IDLE = range(4)
ACTIVITIES = ("send", "receive", "partnerBusy")
SEND, RECEIVE, PARTNER_BUSY = range(3)
ORIGINS = ("unknown", "simulated", "measured")

_CHUNK = 1 << 14  # samples that are decoded together, few enough to stay in the processor's cache
_LOW = 0xFFFFFFFF
_METADATA = pa.list_(pa.struct([("name", pa.string()), ("value", pa.string())]))


@dataclass(frozen=True)
class Activities:
    """What exchange steps were scheduled to do, with all the steps' lists end to end."""

    counts: Ints  # by step
    words: Ints  # the two of each, as stored, so that fields that we do not know are kept

    @property
    def kind(self) -> Ints:
        return self.words[:, 0] & 0xFFFF

    @property
    def start(self) -> Ints:
        return self.words[:, 0] >> 32 & _LOW

    @property
    def end(self) -> Ints:
        return self.words[:, 1] & _LOW

    @property
    def bytes_per_cycle(self) -> Ints:
        return 4 << (self.words[:, 1] >> 32 & 1)


@dataclass(frozen=True)
class Steps:
    local_index: Ints
    phase: Ints
    epoch: Ints
    kind: Ints
    event_cycles: Ints
    operation: Text
    kernel: Text
    metadata: pa.DictionaryArray  # each value is a list of {"name": ..., "value": ...}
    activities: Activities

    @staticmethod
    def of(steps: Sequence[Step]) -> "Steps":
        numbers = [
            (step.local_index, step.phase, step.epoch, KINDS.index(step.kind), step.exchange_event_cycles)
            for step in steps
        ]
        activities = [
            (ACTIVITIES.index(activity.kind) | activity.start_cycle << 32, activity.end_cycle)
            for step in steps
            for activity in step.exchange_activities
        ]
        local_index, phase, epoch, kind, event_cycles = ints(numbers).reshape(-1, 5).T
        distinct = dict.fromkeys(step.metadata for step in steps)
        metadata_codes = {entries: code for code, entries in enumerate(distinct)}
        return Steps(
            local_index,
            phase,
            epoch,
            kind,
            event_cycles,
            text_column(step.operation for step in steps),
            text_column(step.kernel for step in steps),
            metadata_column(list(metadata_codes), ints([metadata_codes[step.metadata] for step in steps])),
            Activities(
                ints([len(step.exchange_activities) for step in steps]),
                np.array(activities, np.uint64).view(np.int64).reshape(-1, 2),
            ),
        )

    def named(self, key: str, default: str = "") -> Text:
        """The value of each step's first metadata entry of this name."""
        return mapped(
            self.metadata, lambda entries: next((entry["value"] for entry in entries if entry["name"] == key), default)
        )


def metadata_column(lists: Sequence[Sequence[Metadata]], rows: Ints) -> pa.DictionaryArray:
    """The column `lists[rows]`."""
    plain = [
        [(entry.name.encode(errors="replace"), entry.value.encode(errors="replace")) for entry in entries]
        for entries in lists
    ]
    return pa.DictionaryArray.from_arrays(rows, pa.array(plain, _METADATA))


@dataclass(frozen=True)
class ProfileExtension:
    origin: str
    tables: bytes = b""


@dataclass(frozen=True)
class ProfileFile:
    """The samples of all tiles, end to end. Their stamps are of a 32-bit counter that all tiles share."""

    clock_hz: int
    tiles: Ints  # physical
    counts: Ints  # of each tile's samples
    steps: Steps
    start: Words
    end: Words
    extension: ProfileExtension | None = None

    def __len__(self) -> int:
        return len(self.start)

    @property
    def physical_tile(self) -> Ints:
        return np.repeat(self.tiles, self.counts)

    @property
    def firsts(self) -> Ints:
        """The first sample of each tile that has any."""
        return bounds(self.counts)[:-1][self.counts > 0]


def read_profile(path: Path) -> ProfileFile:
    data = read_view(path)
    with naming(str(path)):
        return parse_profile(data)


def parse_profile(data: bytes | memoryview) -> ProfileFile:
    try:
        message = Message(data)
        root = message.root
        if root.pointers[0] >= 9:
            raise FormatError("it looks like a package, from which profile-extract makes a profile")
        version = int(message.word(root, 0)[0] & _LOW)
        if 1 <= version <= VERSION:
            return _parse(message, root)
    except FormatError as error:
        raise FormatError(f"this is not a profile that can be read: {error}") from None
    raise FormatError(f"this is a profile of version {version}, or none at all; versions 1 to {VERSION} can be read")


def _parse(message: Message, root: Structs) -> ProfileFile:
    tiles = message.struct_lists(root, 0, MAX_TILES)[1]
    counts, samples = message.struct_lists(tiles, 0, MAX_SAMPLES)
    stamps = message.word(samples, 0)
    return ProfileFile(
        int(message.word(root, 1)[0]) % 2**64,
        message.word(tiles, 0) & _LOW,
        counts,
        _steps(message, message.struct(samples, 0)),
        stamps.astype(np.uint32),
        (stamps >> 32).astype(np.uint32),
        _extension(message, message.struct(root, 1)),
    )


def _steps(message: Message, structs: Structs) -> Steps:
    chunks = [structs[first : first + _CHUNK] for first in range(0, len(structs), _CHUNK)]
    first, second, third = (message.word(structs, index) for index in range(3))
    counts, activities = message.struct_lists(structs, 3)
    steps = Steps(
        first & _LOW,
        first >> 32 & _LOW,
        second & _LOW,
        second >> 32 & 0xFFFF,
        third & _LOW,
        text_column(*_joined(message.texts(chunk, 0) for chunk in chunks)),
        text_column(*_joined(message.texts(chunk, 1) for chunk in chunks)),
        metadata_column(*_joined(_metadata(message, chunk) for chunk in chunks)),
        Activities(counts, np.stack([message.word(activities, index) for index in range(2)], axis=1)),
    )
    if (steps.kind >= len(KINDS)).any() or (steps.activities.kind >= len(ACTIVITIES)).any():
        raise FormatError("a step or an activity is of an unknown kind")
    return steps


def _joined(chunks: Iterable[tuple[list[Any], Ints]]) -> tuple[list[Any], Ints]:
    """Each chunk of a column has its own values, and its rows' places among them. Give the same for the whole."""
    values: list[Any] = []
    rows = [ints([])]
    for own_values, own_rows in chunks:
        rows.append(len(values) + own_rows)
        values += own_values
    return values, np.concatenate(rows)


def _metadata(message: Message, steps: Structs) -> tuple[list[list[Metadata]], Ints]:
    counts, entries = message.struct_lists(steps, 2)
    names, name_codes = message.texts(entries, 0)
    values, value_codes = message.texts(entries, 1)
    edges = bounds(counts)
    samples, codes = distinct_runs(name_codes << 32 | value_codes, edges[:-1], counts, counts)
    lists = (range(edges[sample], edges[sample + 1]) for sample in samples.tolist())
    return [[Metadata(names[name_codes[row]], values[value_codes[row]]) for row in rows] for rows in lists], codes


def _extension(message: Message, struct: Structs) -> ProfileExtension | None:
    word = int(message.word(struct, 0)[0])
    version = word & _LOW
    origin = word >> 32 & 0xFFFF
    if version > EXTENSION_VERSION or origin >= len(ORIGINS):
        raise FormatError(f"its added fields are of version {version}, which needs a later ipuflow")
    return ProfileExtension(ORIGINS[origin], bytes(message.data(struct, 0))) if version else None


def write_profile(profile: ProfileFile) -> bytes:
    builder = MessageBuilder()
    steps = profile.steps
    clock = np.array([profile.clock_hz], np.uint64).view(np.int64)
    root = builder.structs([VERSION, clock], 2 if profile.extension else 1, ints([0]))
    lists, tiles = builder.struct_lists([profile.tiles], 1, ints([len(profile.tiles)]))
    builder.link(root, lists)
    lists, samples = builder.struct_lists([ints(profile.start) | ints(profile.end) << 32], 1, profile.counts)
    builder.link(tiles, lists)

    data = [steps.local_index | steps.phase << 32, steps.epoch | steps.kind << 32, steps.event_cycles]
    slots = builder.structs(data, 4, samples)
    builder.link(slots, builder.texts(values_of(steps.operation), codes_of(steps.operation)))
    builder.link(slots + 1, builder.texts(values_of(steps.kernel), codes_of(steps.kernel)))
    _write_metadata(builder, steps.metadata, slots + 2)
    builder.link(slots + 3, builder.struct_lists(list(steps.activities.words.T), 0, steps.activities.counts)[0])

    if profile.extension:
        tables = builder.structs([EXTENSION_VERSION | ORIGINS.index(profile.extension.origin) << 32], 1, root + 1)
        builder.link(tables, builder.blobs([profile.extension.tables]))
    return bytes(builder.finish())


def _write_metadata(builder: MessageBuilder, column: pa.DictionaryArray, pointers: Ints) -> None:
    distinct = values_of(column)
    codes = codes_of(column)
    sizes = ints(list(map(len, distinct)))
    lists, slots = builder.struct_lists([], 2, sizes[codes])
    builder.link(pointers, lists)
    step, number = expand(sizes[codes])
    rows = bounds(sizes)[codes[step]] + number  # among the entries of all the distinct lists
    for slot, field in enumerate(("name", "value")):
        builder.link(slots + slot, builder.texts([entry[field] for entries in distinct for entry in entries], rows))
