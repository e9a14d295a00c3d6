"""Collecting the buffers and steps of a plan."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ipuflow.arrays import Ints, expand, ints
from ipuflow.compiler import runtime
from ipuflow.compiler.misfit import Consumer, Misfit, RejectedError
from ipuflow.compiler.plan import UNIT, Buffer, Compute, Sharded, Step
from ipuflow.layout import Layout
from ipuflow.target import memory

_CALL_CYCLES = 1000
_SLOWEST_BYTE_CYCLES = 12  # in any kernel that makes one pass over its buffers
_STAMP_BYTES = 8
_NEST_DEPTH = 3


class Loop(NamedTuple):
    """One level of a nest. Strides count units of 32 bytes."""

    counts: Ints | int  # for each tile
    target_stride: int
    source_stride: int


class Builder:
    def __init__(self, tiles: int) -> None:
        self.tiles = tiles
        self.buffers: list[Buffer] = []
        self.apart: list[tuple[int, int]] = []
        self.steps: list[Step] = []
        self.code_bytes = np.zeros(tiles, dtype=np.int64)  # at least this much, on each tile
        self.node = 0  # the one being lowered

    def allocate(self, role: str, layout: Layout, dtype: str) -> Sharded:
        value = Sharded(len(self.buffers), layout, dtype)
        if value.shard_bytes > len(runtime.DATA):
            consumer = Consumer(value.shard_bytes, role, self.node)
            raise RejectedError(Misfit("on the fullest tile", value.shard_bytes, len(runtime.DATA), (consumer,)))
        self.buffers.append(Buffer(role, self.node, value.shard_bytes))
        return value

    def constrain(self, value: Sharded, lines_read_past: int = 0, **needs: bool) -> None:
        buffer = self.buffers[value.buffer]
        size = max(buffer.size, value.shard_bytes + lines_read_past * value.line_bytes)
        self.buffers[value.buffer] = replace(buffer, size=size, **needs)  # type: ignore[arg-type]

    def call(
        self, kernel: str, tiles: Ints, operands: list[tuple[Sharded, ArrayLike]], *scalars: ArrayLike, cycles: int = 0
    ) -> None:
        """Call a kernel once for each entry of `tiles`. An operand is a tensor and an offset in its shard, in bytes."""
        if len(tiles):
            columns = np.broadcast_arrays(tiles, *(offset for _, offset in operands), *scalars)[1:]
            cycles = cycles or _SLOWEST_BYTE_CYCLES * max(value.shard_bytes for value, _ in operands)
            cycles += _CALL_CYCLES * int(np.bincount(tiles).max())
            buffers = tuple(value.buffer for value, _ in operands)
            self._require_code(tiles, 4 * (len(columns) + 1))
            self.steps.append(Compute(self.node, kernel, ints(tiles), ints(np.stack(columns, axis=1)), buffers, cycles))

    def _require_code(self, tiles: Ints, call_bytes: int) -> None:
        """Stop a graph that is far too long here, rather than after generating its code for every tile."""
        self.code_bytes += _STAMP_BYTES + call_bytes * np.bincount(tiles, minlength=self.tiles)
        needed, available = int(self.code_bytes.max()), sum(map(len, runtime.code_regions(memory.INTERLEAVED)))
        if needed > available:
            consumer = Consumer(needed, "calls of kernels, up to those", self.node)
            raise RejectedError(Misfit("or more of code memory on the fullest tile", needed, available, (consumer,)))

    def call_on_shards(self, kernel: str, operands: list[Sharded], *scalars: ArrayLike) -> None:
        """Call a kernel on every shard of the first operand, with the start of each operand's."""
        self.call(kernel, operands[0].layout.holders.tiles.ravel(), [(value, 0) for value in operands], *scalars)

    def call_nest(
        self,
        kernel: str,
        tiles: Ints,
        target: tuple[Sharded, ArrayLike],
        source: tuple[Sharded, ArrayLike],
        loops: list[Loop],
    ) -> None:
        """Call one of the kernels of device/move.S that run a nest of loops, given outermost first."""
        if not len(tiles):
            return
        merged: list[Loop] = []
        for loop in reversed(loops):
            counts = ints(np.broadcast_to(loop.counts, len(tiles)))
            if merged and _continues(merged[-1], loop):
                merged[-1] = merged[-1]._replace(counts=merged[-1].counts * counts)
            elif counts.max() > 1:
                merged.append(loop._replace(counts=counts))
        merged.sort(key=lambda loop: -int(np.max(loop.counts)))
        merged += [Loop(np.ones_like(tiles), 0, 0)] * (_NEST_DEPTH - len(merged))

        rows = np.arange(len(tiles))
        offsets = [np.broadcast_to(offset, len(tiles)) for _, offset in (target, source)]
        for passes, *strides in merged[_NEST_DEPTH:]:  # these become separate calls
            parent, index = expand(ints(passes)[rows])
            rows = rows[parent]
            offsets = [offset[parent] + UNIT * stride * index for offset, stride in zip(offsets, strides, strict=True)]
        scalars = [
            column
            for loop in merged[:_NEST_DEPTH]
            for column in (ints(loop.counts)[rows], loop.target_stride | loop.source_stride << 16)
        ]
        self.call(kernel, tiles[rows], [(target[0], offsets[0]), (source[0], offsets[1])], *scalars)


def _continues(inner: Loop, outer: Loop) -> bool:
    """Whether each pass of `outer` starts where `inner` has just ended."""
    return bool(
        np.all(inner.counts * inner.target_stride == outer.target_stride)
        and np.all(inner.counts * inner.source_stride == outer.source_stride)
    )
