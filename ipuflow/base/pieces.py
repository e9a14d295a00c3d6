"""Bytes that are kept in another order than they are used in, and with what repeats kept once.

Half of a package is copies of the routines that many tiles have. Most of the rest is exchange rows, which an edit
changes phase by phase, while the file has them tile by tile. As pieces, they are hashed and stored for far less.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ipuflow.base.arrays import Bytes, Ints, bounds, ints, joined, round_up

_WORD = 8  # bytes


@dataclass(frozen=True)
class Pieces:
    """It stands for some spans of `data`, end to end. Each is whole 8-byte words."""

    data: Bytes
    spans: Ints  # a row for each: its start and its end
    size: int  # of them all

    @staticmethod
    def of(parts: Sequence["bytes | memoryview | Pieces"]) -> "Pieces":
        """Some parts end to end, each padded to whole words. Equal `bytes` are kept once, and so is shared `data`."""
        shared = {id(part.data): part.data.data for part in parts if isinstance(part, Pieces)}
        buffers: list[bytes | memoryview] = list(shared.values())  # first, so that no other part can move them
        numbers: dict[int | bytes, int] = {identity: number for number, identity in enumerate(shared)}
        buffer_of = []
        for part in parts:
            if isinstance(part, Pieces):
                buffer_of.append(numbers[id(part.data)])
                continue
            buffer_of.append(numbers.setdefault(part, len(buffers)) if isinstance(part, bytes) else len(buffers))
            if buffer_of[-1] == len(buffers):
                buffers.append(part)

        edges = bounds(round_up(ints(list(map(len, buffers))), _WORD))
        data = np.zeros(edges[-1], np.uint8)
        view = data.data
        for buffer, start in zip(buffers, edges[:-1].tolist(), strict=True):
            view[start : start + len(buffer)] = buffer
        spans = _spans(parts, ints(buffer_of), edges)
        return Pieces(data, spans, int(np.diff(spans).sum()))

    def __len__(self) -> int:
        return self.size

    def __bytes__(self) -> bytes:
        return b"".join(self._views())

    @cached_property
    def whole(self) -> memoryview:
        """The same as `bytes(pieces)`, made once."""
        return joined(self._views())[0].data.toreadonly()

    def _views(self) -> list[memoryview]:
        view = self.data.data
        starts, ends = self.spans.T.tolist()
        return [view[start:end] for start, end in zip(starts, ends, strict=True)]


def _spans(parts: Sequence[bytes | memoryview | Pieces], buffer_of: Ints, edges: Ints) -> Ints:
    """A part is all of its buffer, unless it is pieces of it."""
    counts = ints([len(part.spans) if isinstance(part, Pieces) else 1 for part in parts])
    spans: Ints = np.repeat(np.column_stack([edges[buffer_of], edges[buffer_of + 1]]), counts, axis=0)
    is_piece = np.repeat([isinstance(part, Pieces) for part in parts], counts)
    if is_piece.any():
        spans[is_piece] = spans[is_piece, :1] + np.vstack([part.spans for part in parts if isinstance(part, Pieces)])
    return spans
