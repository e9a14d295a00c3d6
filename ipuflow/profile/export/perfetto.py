"""A timeline for ui.perfetto.dev, as its own protobuf or as Chrome's JSON. A card is a process, and a tile a thread."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ipuflow.profile.findings import headline
from ipuflow.profile.recording import Recording
from ipuflow.target import chip

_FIRST_THREAD = 10_000  # a thread whose number is 0, or its process's, has a meaning of its own
_BEGIN = 1
_END = 2


class _Label(NamedTuple):
    name: str
    kind: str
    operation: str
    source: str
    cause: str


class _Slice(NamedTuple):
    thread: int
    start: int  # nanoseconds
    end: int
    cycles: int
    phase: int
    label: _Label


def _processes(recording: Recording) -> Iterator[tuple[int, str, Recording]]:
    """The number and the name of each card's. Each card's times are from its own start."""
    for number, card in enumerate(recording.cards):
        yield number + 1, f"card {number}: {card.cycles:,} cycles" if recording.others else headline(card), card


def _threads(recording: Recording, process: int) -> list[tuple[int, str]]:
    pairs = zip(recording.tiles.tolist(), recording.file.tiles.tolist(), strict=True)
    return [(process * _FIRST_THREAD + tile, f"tile {tile} (physical {physical})") for tile, physical in pairs]


def _slices(recording: Recording, process: int) -> Iterator[_Slice]:
    """The wait before an exchange is a slice of its own."""
    steps = recording.steps
    rate = 1e9 / (recording.file.clock_hz or chip.CLOCK_HZ)
    start, released, end = (
        np.round(np.clip(rate * cycle, 0, 2**62)).astype(np.int64)
        for cycle in (steps.start, steps.start + steps.waiting, steps.end)
    )
    numbers = (steps.tile + process * _FIRST_THREAD, steps.phase, start, released, end, steps.waiting, steps.cycles)
    texts = (steps.kind, steps.kernel, steps.operation, steps.source, steps.cause)
    for thread, phase, begun, freed, ended, waiting, cycles, kind, kernel, *about in zip(
        *(column.tolist() for column in numbers),
        *(column.dictionary_decode().tolist() for column in texts),
        strict=True,
    ):
        if waiting:
            yield _Slice(thread, begun, freed, waiting, phase, _Label("sync", "synchronization", *about))
        if cycles > waiting:
            name = kind if kind == "idle" else f"{about[0]}: {kernel or kind}"
            yield _Slice(thread, freed, ended, cycles - waiting, phase, _Label(name, kind, *about))


def json_trace(recording: Recording) -> Iterator[bytes]:
    def naming(what: str, process: int, name: str, **more: Any) -> str:
        return json.dumps({"ph": "M", "pid": process, "name": what, "args": {"name": name}, **more})

    @cache
    def labelled(label: _Label) -> str:
        arguments = {"operation": label.operation, "source": label.source, "cause": label.cause}
        return json.dumps({"name": label.name, "cat": label.kind, "args": arguments})[1:-2]

    names = []
    for process, title, card in _processes(recording):
        names.append(naming("process_name", process, title))
        names += (naming("thread_name", process, name, tid=thread) for thread, name in _threads(card, process))
    other = json.dumps({"origin": recording.origin, "clockHz": recording.file.clock_hz})
    yield (f'{{"displayTimeUnit":"ns","otherData":{other},"traceEvents":[\n' + ",\n".join(names)).encode()
    for process, _, card in _processes(recording):
        for piece in _slices(card, process):
            yield (
                f',\n{{"ph":"X","pid":{process},"tid":{piece.thread},"ts":{piece.start / 1000:.3f},'
                f'"dur":{(piece.end - piece.start) / 1000:.3f},{labelled(piece.label)},'
                f'"phase":{piece.phase},"cycles":{piece.cycles}}}}}'
            ).encode()
    yield b"\n]}\n"


def protobuf_trace(recording: Recording) -> Iterator[bytes]:
    for process, title, card in _processes(recording):
        yield from _packets(card, process, title)


def _packets(recording: Recording, process: int, title: str) -> Iterator[bytes]:
    """The field numbers are those of Perfetto's trace.proto."""

    def packet(*fields: bytes) -> bytes:
        return _nested(1, _number(10, 1), *fields)  # all on one sequence

    def annotation(name: str, value: bytes) -> bytes:
        return _nested(4, _text(10, name), value)

    @cache
    def labelled(label: _Label, phase: int) -> bytes:
        about = (annotation(name, _text(6, getattr(label, name))) for name in ("operation", "source", "cause"))
        return b"".join([_text(23, label.name), _text(22, label.kind), *about, annotation("phase", _number(3, phase))])

    yield packet(_nested(60, _number(1, process), _nested(3, _number(1, process), _text(6, title))))
    for thread, name in _threads(recording, process):
        described = _nested(4, _number(1, process), _number(2, thread), _text(5, name))
        yield packet(_nested(60, _number(1, thread), described))
    for piece in _slices(recording, process):
        track = _number(11, piece.thread)
        cycles = annotation("cycles", _number(3, piece.cycles))
        begin = _nested(11, _number(9, _BEGIN), track, labelled(piece.label, piece.phase), cycles)
        yield packet(_number(8, piece.start), begin) + packet(
            _number(8, piece.end), _nested(11, _number(9, _END), track)
        )


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    digits.append(value)
    return bytes(digits)


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value)


def _nested(field: int, *parts: bytes) -> bytes:
    content = b"".join(parts)
    return _varint(field << 3 | 2) + _varint(len(content)) + content


def _text(field: int, text: str) -> bytes:
    return _nested(field, text.encode(errors="replace"))
