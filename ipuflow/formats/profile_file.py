"""Profile files, as columns with a row for each sample. profile.capnp has the layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ipuflow.base.arrays import Ints, Words, bounds, ints
from ipuflow.base.files import read_view
from ipuflow.formats.coded import Coded, concatenate
from ipuflow.formats.messages import FormatError, naming
from ipuflow.formats.profile import Metadata, Step
from ipuflow.formats.wire import Builder, Message, Structs, distinct_runs

VERSION, EXTENSION_VERSION = 5, 1
MAX_SAMPLES, MAX_TILES = 50_000_000, 65_536

KINDS = ("exchange", "compute", "synchronization", "idle")
EXCHANGE, COMPUTE, SYNCHRONIZATION, IDLE = range(4)
ACTIVITIES = ("send", "receive", "partnerBusy")
SEND, RECEIVE, PARTNER_BUSY = range(3)
ORIGINS = ("unknown", "simulated", "measured")

_CHUNK = 1 << 14  # samples that are decoded together, few enough to stay in the processor's cache
_LOW = 0xFFFFFFFF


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
    operation: Coded[str]
    kernel: Coded[str]
    metadata: Coded[tuple[Metadata, ...]]
    activities: Activities

    @staticmethod
    def of(steps: Sequence[Step]) -> "Steps":
        numbers = [
            (each.local_index, each.phase, each.epoch, KINDS.index(each.kind), each.exchange_event_cycles)
            for each in steps
        ]
        activities = [
            (ACTIVITIES.index(each.kind) | each.start_cycle << 32, each.end_cycle)
            for step in steps
            for each in step.exchange_activities
        ]
        local_index, phase, epoch, kind, event_cycles = ints(numbers).reshape(-1, 5).T
        return Steps(
            local_index,
            phase,
            epoch,
            kind,
            event_cycles,
            Coded.of(each.operation for each in steps),
            Coded.of(each.kernel for each in steps),
            Coded.of(each.metadata for each in steps),
            Activities(
                ints([len(each.exchange_activities) for each in steps]),
                np.array(activities, np.uint64).view(np.int64).reshape(-1, 2),
            ),
        )

    def named(self, key: str, default: str = "") -> Coded[str]:
        """The value of each step's first metadata entry of this name."""
        return self.metadata.renamed(
            next((each.value for each in entries if each.name == key), default) for entries in self.metadata.values
        )


@dataclass(frozen=True)
class Extension:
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
    extension: Extension | None = None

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
        concatenate(message.texts(chunk, 0) for chunk in chunks),
        concatenate(message.texts(chunk, 1) for chunk in chunks),
        concatenate(_metadata(message, chunk) for chunk in chunks),
        Activities(counts, np.stack([message.word(activities, index) for index in range(2)], axis=1)),
    )
    if (steps.kind >= len(KINDS)).any() or (steps.activities.kind >= len(ACTIVITIES)).any():
        raise FormatError("a step or an activity is of an unknown kind")
    return steps


def _metadata(message: Message, steps: Structs) -> Coded[tuple[Metadata, ...]]:
    counts, entries = message.struct_lists(steps, 2)
    names, values, edges = message.texts(entries, 0), message.texts(entries, 1), bounds(counts)
    samples, codes = distinct_runs(names.codes << 32 | values.codes, edges[:-1], counts, counts)
    lists = (range(edges[sample], edges[sample + 1]) for sample in samples.tolist())
    return Coded(tuple(tuple(Metadata(names[row], values[row]) for row in rows) for rows in lists), codes)


def _extension(message: Message, struct: Structs) -> Extension | None:
    word = int(message.word(struct, 0)[0])
    version, origin = word & _LOW, word >> 32 & 0xFFFF
    if version > EXTENSION_VERSION or origin >= len(ORIGINS):
        raise FormatError(f"its added fields are of version {version}, which needs a later ipuflow")
    return Extension(ORIGINS[origin], bytes(message.data(struct, 0))) if version else None


def write_profile(profile: ProfileFile) -> bytes:
    builder, steps = Builder(), profile.steps
    clock = np.array([profile.clock_hz], np.uint64).view(np.int64)
    root = builder.structs([VERSION, clock], 2 if profile.extension else 1, ints([0]))
    lists, tiles = builder.struct_lists([profile.tiles], 1, ints([len(profile.tiles)]))
    builder.link(root, lists)
    lists, samples = builder.struct_lists([ints(profile.start) | ints(profile.end) << 32], 1, profile.counts)
    builder.link(tiles, lists)

    data = [steps.local_index | steps.phase << 32, steps.epoch | steps.kind << 32, steps.event_cycles]
    slots = builder.structs(data, 4, samples)
    builder.link(slots, builder.texts(steps.operation))
    builder.link(slots + 1, builder.texts(steps.kernel))
    lists, entries = builder.struct_lists([], 2, ints(list(map(len, steps.metadata.values))))
    builder.link(slots + 2, lists[steps.metadata.codes])
    pairs = [each for listed in steps.metadata.values for each in listed]
    builder.link(entries, builder.texts(Coded.of(each.name for each in pairs)))
    builder.link(entries + 1, builder.texts(Coded.of(each.value for each in pairs)))
    builder.link(slots + 3, builder.struct_lists(list(steps.activities.words.T), 0, steps.activities.counts)[0])

    if profile.extension:
        tables = builder.structs([EXTENSION_VERSION | ORIGINS.index(profile.extension.origin) << 32], 1, root + 1)
        builder.link(tables, builder.blobs([profile.extension.tables]))
    return builder.finish()
