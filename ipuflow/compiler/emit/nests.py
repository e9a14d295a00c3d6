"""Copies over nests of loops, as calls of the copying kernels of device/move.S."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints, expand, ints
from ipuflow.compiler.plan.buffers import HALF_UNIT, UNIT

_NEST_DEPTH = 3  # loops that `copy_nest` has


class Loop(NamedTuple):
    """One level of a nest."""

    counts: Ints | int  # for each tile
    target_stride: int
    source_stride: int


class CopyCalls(NamedTuple):
    """Each array has an entry for each call."""

    kernel: str
    places: Ints  # of its tile, among those that the loops are for
    target_offsets: Ints  # in bytes
    source_offsets: Ints
    scalars: list[Ints | int]


def copy_calls(tiles: int, loops: Sequence[Loop], unit: int) -> CopyCalls:
    """The calls that copy a unit at each point of a nest, on so many tiles. The outermost loop comes first.

    Strides count units, of `unit` bytes.
    """
    merged: list[Loop] = []  # innermost first
    for loop in reversed(loops):
        counts = ints(np.broadcast_to(loop.counts, tiles))
        if merged and _continues(merged[-1], loop):
            merged[-1] = merged[-1]._replace(counts=merged[-1].counts * counts)
        elif counts.max() > 1:
            merged.append(loop._replace(counts=counts))

    places = ints(np.arange(tiles))
    written = read = np.zeros_like(places)
    if len(merged) <= 1 and all(loop.target_stride == loop.source_stride == 1 for loop in merged):
        return CopyCalls("copy", places, written, read, [unit // HALF_UNIT * (merged[0].counts if merged else 1)])

    merged.sort(key=lambda loop: -int(np.max(loop.counts)))
    merged += [Loop(np.ones_like(places), 0, 0)] * (_NEST_DEPTH - len(merged))
    for loop in merged[_NEST_DEPTH:]:  # these become separate calls
        parent, index = expand(ints(loop.counts)[places])
        places = places[parent]
        written = written[parent] + unit * loop.target_stride * index
        read = read[parent] + unit * loop.source_stride * index
    scalars: list[Ints | int] = []
    for loop in merged[:_NEST_DEPTH]:
        scalars += [ints(loop.counts)[places], loop.target_stride | loop.source_stride << 16]
    return CopyCalls("copy_nest" if unit == UNIT else "copy_half_nest", places, written, read, scalars)


def _continues(inner: Loop, outer: Loop) -> bool:
    """Whether each pass of `outer` starts where `inner` has just ended."""
    return bool(
        np.all(inner.counts * inner.target_stride == outer.target_stride)
        and np.all(inner.counts * inner.source_stride == outer.source_stride)
    )
