"""The data of the charts: JSON, then the arrays that it refers to, deflated and in base64. data.js reads it."""

import base64
import json
import zlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ipuflow.base.arrays import AnyArray, Ints, bounds, ints, round_up
from ipuflow.formats.text_columns import Text, codes_of, is_one_of, text_column, values_of
from ipuflow.profile.record.details import Blocks, Deliveries, Phases, Problems
from ipuflow.profile.record.memory_map import has_room
from ipuflow.profile.record.tables import columns, length, take
from ipuflow.profile.record.times import numbered
from ipuflow.profile.recording import Recording
from ipuflow.profile.tables.spans import Spans
from ipuflow.target import chip, memory

_QUICK_FROM = 8 << 20  # bytes, from which it is better to compress quickly than well


def encoded(content: Mapping[str, Any]) -> str:
    arrays = bytearray()

    def refer(value: Text | AnyArray) -> dict[str, Any]:
        if isinstance(value, pa.DictionaryArray):
            return {"values": values_of(value), "codes": codes_of(value)}
        name, narrow = _narrowest(value)
        reference = {"array": name, "offset": len(arrays), "length": len(narrow)}
        arrays.extend(narrow.tobytes().ljust(round_up(narrow.nbytes, 8), b"\0"))
        return reference

    text = json.dumps(content, default=refer).encode()
    text = text.ljust(round_up(len(text), 8))
    whole = len(text).to_bytes(8, "little") + text + arrays
    return base64.b64encode(zlib.compress(whole, 1 if len(whole) > _QUICK_FROM else 6)).decode()


def _narrowest(values: AnyArray) -> tuple[str, AnyArray]:
    if values.dtype.kind != "f":
        for name, dtype in (("Int8", "i1"), ("Int16", "<i2"), ("Int32", "<i4")):
            if np.abs(values).max(initial=0) <= np.iinfo(dtype).max:
                return name, values.astype(dtype)
    return "Float64", values.astype("<f8")


def payload(recording: Recording) -> str:
    """Of one card."""
    steps = recording.steps
    order = np.argsort(recording.tiles, kind="stable")
    numbers = recording.tiles[order]
    peaks = recording.peaks
    is_listed = np.isin(peaks.tile, numbers)

    def by_tile(values: Ints) -> AnyArray:
        return np.bincount(np.searchsorted(numbers, peaks.tile[is_listed]), values[is_listed], len(numbers))

    loops = recording.loops
    phases = recording.details[Phases]
    content = {
        "cycles": recording.cycles,
        "clockHz": recording.file.clock_hz,
        "isRefused": bool(length(recording.details[Problems])),
        "chip": {"tiles": chip.TILES, "memoryBase": memory.BASE, "memoryBytes": memory.SIZE},
        "tiles": {
            "number": numbers,
            "physical": recording.file.tiles[order],
            "samples": recording.file.counts[order],
            "peak": by_tile(peaks.bytes),
            "peakPhase": by_tile(peaks.phase),
        },
        "samples": _samples(recording, np.lexsort((steps.start, np.repeat(np.argsort(order), recording.file.counts)))),
        "spans": _spans(recording),
        "charges": {name: getattr(recording.charges, name) for name in ("operation", "step", "scale", "runs")},
        "operations": columns(recording.operations) | {"title": text_column(recording.titles)},
        "loops": columns(loops) | {"body": phases.body[loops.phase]},
        "phases": {"operation": phases.operation},
        "memory": _memory(recording.details[Blocks], numbers),
    }
    return encoded(content)


def _in_run(spans: Spans, times: Ints) -> Ints:
    """On the axis of the run's cycles, which leaves out the time before the last tile has its inputs."""
    if not len(spans.end):
        return times
    elapsed = bounds(spans.end - spans.start)
    edges = np.column_stack([spans.start, spans.end]).ravel()
    return ints(np.round(np.interp(times, edges, np.column_stack([elapsed[:-1], elapsed[1:]]).ravel())))


def _samples(recording: Recording, rows: Ints) -> dict[str, Any]:
    steps = take(recording.steps, rows)
    times = (steps.start, steps.start + steps.waiting, steps.end)
    start, released, end = (_in_run(recording.spans, moments) for moments in times)
    traffic = {name: ints(np.round(column[rows])) for name, column in columns(recording.traffic).items()}
    return traffic | {
        **{name: columns(steps)[name] for name in ("kind", "kernel", "cause", "metadata")},
        "span": recording.spans.of_sample[rows],
        "gap": start - np.concatenate([[0], end])[:-1],
        "length": end - start,
        "barrier": released - start,
        "early": steps.cycles - (end - start),
    }


def _spans(recording: Recording) -> dict[str, Any]:
    spans = recording.spans
    deliveries = recording.details[Deliveries]
    firsts = numbered(deliveries.phase, codes_of(deliveries.tensor))[1]
    tensors = defaultdict(list)
    for phase, tensor in zip(
        deliveries.phase[firsts].tolist(), deliveries.tensor.take(firsts).to_pylist(), strict=True
    ):
        tensors[phase].append(tensor)
    return {
        "start": _in_run(spans, spans.start),
        "end": _in_run(spans, spans.end),
        "kind": spans.heads.kind,
        "phase": spans.heads.phase,
        "passes": spans.heads.passes,
        "tensors": text_column(", ".join(tensors[phase]) for phase in spans.heads.phase.tolist()),
    }


def _memory(blocks: Blocks, numbers: Ints) -> dict[str, Any]:
    """Most blocks are alike on many tiles, so each tile lists its own by number."""
    used = np.flatnonzero(~is_one_of(blocks.kind, "gap") & np.isin(blocks.tile, numbers))
    blocks = take(blocks, used[np.argsort(blocks.tile[used], kind="stable")])
    described = {name: column for name, column in columns(blocks).items() if name != "tile"}
    described["has_room"] = ints(has_room(blocks))
    keys = (
        codes_of(column) if isinstance(column, pa.DictionaryArray) else column & 0xFFFFFFFF
        for column in described.values()
    )
    number, firsts = numbered(*keys)
    return {
        "blocks": {name: column.take(firsts) for name, column in described.items()},
        "list": number,
        "edges": np.append(np.searchsorted(blocks.tile, numbers), len(number)),
    }
