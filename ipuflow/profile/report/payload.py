"""The data of the charts: JSON, then the arrays that it refers to, deflated and in base64. data.js reads it."""

import base64
import json
import zlib
from typing import Any

import numpy as np
import pyarrow as pa

from ipuflow.base.arrays import AnyArray, Ints, round_up
from ipuflow.formats.text_columns import Text, codes_of, is_one_of, values_of
from ipuflow.profile.record.details import Blocks, Phases
from ipuflow.profile.record.tables import columns, take
from ipuflow.profile.record.times import numbered
from ipuflow.profile.recording import Recording
from ipuflow.target import chip, memory

_SAMPLE_COLUMNS = ("phase", "kind", "operation", "source", "kernel", "cause", "cycles", "waiting", "passes", "metadata")
_QUICK_FROM = 8 << 20  # bytes, from which it is better to compress quickly than well


def payload(recording: Recording) -> str:
    arrays = bytearray()

    def refer(value: Text | AnyArray) -> dict[str, Any]:
        if isinstance(value, pa.DictionaryArray):
            return {"values": values_of(value), "codes": codes_of(value)}
        name, narrow = _narrowest(value)
        reference = {"array": name, "offset": len(arrays), "length": len(narrow)}
        arrays.extend(narrow.tobytes().ljust(round_up(narrow.nbytes, 8), b"\0"))
        return reference

    text = json.dumps(_content(recording), default=refer).encode()
    text = text.ljust(round_up(len(text), 8))
    whole = len(text).to_bytes(8, "little") + text + arrays
    return base64.b64encode(zlib.compress(whole, 1 if len(whole) > _QUICK_FROM else 6)).decode()


def _narrowest(values: AnyArray) -> tuple[str, AnyArray]:
    if values.dtype.kind != "f":
        for name, dtype in (("Int8", "i1"), ("Int16", "<i2"), ("Int32", "<i4")):
            if np.abs(values).max(initial=0) <= np.iinfo(dtype).max:
                return name, values.astype(dtype)
    return "Float64", values.astype("<f8")


def _content(recording: Recording) -> dict[str, Any]:
    steps = recording.steps
    spans = recording.spans
    exchanges = recording.exchanges
    order = np.argsort(recording.tiles, kind="stable")
    numbers = recording.tiles[order]
    rows = np.lexsort((steps.start, np.repeat(np.argsort(order), recording.file.counts)))
    samples = take(steps, rows)

    def by_tile(tile: Ints, values: AnyArray) -> AnyArray:
        known = np.isin(tile, numbers)  # the host is not
        return np.bincount(np.searchsorted(numbers, tile[known]), values[known], len(numbers))

    return {
        "clockHz": recording.file.clock_hz,
        "chip": {"tiles": chip.TILES, "memoryBase": memory.BASE, "memoryBytes": memory.SIZE},
        "tiles": {
            "number": numbers,
            "physical": recording.file.tiles[order],
            "samples": recording.file.counts[order],
            "sent": by_tile(exchanges.sender, exchanges.bytes * exchanges.passes / np.maximum(exchanges.fanout, 1)),
            "received": by_tile(exchanges.receiver, exchanges.bytes * exchanges.passes),
            "peak": by_tile(recording.peaks.tile, recording.peaks.bytes),
            "peakPhase": by_tile(recording.peaks.tile, recording.peaks.phase),
        },
        "samples": {name: columns(samples)[name] for name in _SAMPLE_COLUMNS}
        | {"gap": samples.start - np.concatenate([[0], samples.end])[:-1], "span": spans.of_sample[rows]},
        "spans": {
            "start": spans.start,
            "end": spans.end,
            "scale": np.bincount(recording.charges.step, recording.charges.scale, len(spans.end)),
            "operation": spans.heads.operation,
            "kind": spans.heads.kind,
        },
        "operations": columns(recording.operations),
        "phases": {"operation": recording.details[Phases].operation},
        "memory": _memory(recording.details[Blocks], numbers),
    }


def _memory(blocks: Blocks, numbers: Ints) -> dict[str, Any]:
    """Most blocks are alike on many tiles, so each tile lists its own by number."""
    used = np.flatnonzero(~is_one_of(blocks.kind, "gap") & np.isin(blocks.tile, numbers))
    blocks = take(blocks, used[np.argsort(blocks.tile[used], kind="stable")])
    described = {name: column for name, column in columns(blocks).items() if name != "tile"}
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
