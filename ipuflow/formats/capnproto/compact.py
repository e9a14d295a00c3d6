"""A message as it is built and cached. Half of a package is copies of the routines that many tiles have."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ipuflow.base.arrays import Bytes, Ints, bounds, ints, joined, round_up

_WORD = 8


@dataclass(frozen=True)
class CompactMessage:
    """A message's bytes, with the parts that repeat kept once."""

    data: Bytes
    spans: Ints  # of `data`: the start and the end of each part of the message

    @staticmethod
    def of(parts: Sequence[bytes | memoryview]) -> "CompactMessage":
        """Each part is padded to whole words. Only `bytes` are compared, since they keep their hashes."""
        distinct: list[bytes | memoryview] = []
        known: dict[bytes, int] = {}
        numbers = []
        for part in parts:
            numbers.append(known.setdefault(part, len(distinct)) if type(part) is bytes else len(distinct))
            if numbers[-1] == len(distinct):
                distinct.append(part)
        edges = bounds(round_up(ints(list(map(len, distinct))), _WORD))
        data = np.zeros(edges[-1], np.uint8)
        view = data.data
        for part, start in zip(distinct, edges.tolist(), strict=False):
            view[start : start + len(part)] = part
        return CompactMessage(data, np.column_stack([edges[:-1], edges[1:]])[numbers])

    @cached_property
    def whole(self) -> memoryview:
        return joined(self._parts())[0].data.toreadonly()

    def tobytes(self) -> bytes:
        return b"".join(self._parts())

    def _parts(self) -> list[memoryview]:
        view = self.data.data
        return [view[start:end] for start, end in self.spans.tolist()]
