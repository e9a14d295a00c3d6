"""The one way from any layout to any other. It works on boxes and strides, and never visits elements."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ipuflow.arrays import Ints, expand, ints
from ipuflow.compiler.builder import Builder, Loop
from ipuflow.compiler.plan import UNIT, Exchange, Move, Sharded
from ipuflow.compiler.spread import spread
from ipuflow.exchange.transfers import Transfers
from ipuflow.layout import LINE, Cuts, Layout, in_lines
from ipuflow.tensors import SHORT_NAMES


class _Pieces(NamedTuple):
    """The overlaps of a source's boxes with a target's. Offsets count lines in a shard."""

    sender: Ints
    receivers: Ints  # by piece and copy
    source_offset: Ints
    target_offset: Ints
    extents: Ints  # by axis and piece


def redistribute(builder: Builder, wanted: Sequence[tuple[Sharded, Layout]]) -> list[Sharded]:
    """Give each tensor in the layout that is wanted of it. What must cross the fabric shares one phase."""
    sources = [replace(value, layout=value.layout.with_rank(len(layout.shape))) for value, layout in wanted]
    sources = [
        value if value.layout.minor == layout.minor else _change_minor(builder, value)
        for value, (_, layout) in zip(sources, wanted, strict=True)
    ]
    results, moves = [], []
    for source, (_, layout) in zip(sources, wanted, strict=True):
        if source.layout.same_as(layout):
            results.append(source)
            continue
        target = replace(builder.allocate("operand", layout, source.dtype), zero_padded=source.zero_padded)
        pieces = _intersect(source.layout, layout)
        _copy_locally(builder, source, target, pieces)
        if len(transfers := _transfers(source, target, pieces)):
            moves.append(Move(source.buffer, target.buffer, transfers))
        results.append(target)
    if moves:
        builder.steps.append(Exchange(builder.node, tuple(moves)))
    return results


def _overlaps(source: Cuts, target: Cuts) -> Ints:
    """Columns of the source interval, the target interval, the offset in each, and the length."""
    first = np.searchsorted(source.stops, target.starts, "right")
    theirs, number = expand(np.maximum(0, np.searchsorted(source.starts, target.stops) - first))
    ours = first[theirs] + number
    start = np.maximum(source.starts[ours], target.starts[theirs])
    length = np.minimum(source.stops[ours], target.stops[theirs]) - start
    return ints([ours, theirs, start - source.starts[ours], start - target.starts[theirs], length])[:, length > 0]


def _intersect(source: Layout, target: Layout) -> _Pieces:
    axes = list(map(_overlaps, source.cuts, target.cuts))
    choices = np.indices([axis.shape[1] for axis in axes]).reshape(len(axes), -1)
    ours, theirs, our_start, their_start, extents = np.stack(
        [axis[:, choice] for axis, choice in zip(axes, choices, strict=True)], 1
    )
    return _Pieces(
        source.tiles[(*ours, 0)],
        target.tiles[tuple(theirs)],
        source.strides @ our_start,
        target.strides @ their_start,
        extents,
    )


def _copy_locally(builder: Builder, source: Sharded, target: Sharded, pieces: _Pieces) -> None:
    """A tile cannot send to itself."""
    own = (pieces.receivers == pieces.sender[:, None]).any(axis=1)
    units = source.line_bytes // UNIT
    loops = [
        Loop(pieces.extents[axis, own], units * target.layout.strides[axis], units * source.layout.strides[axis])
        for axis in source.layout.order
    ]
    builder.call_nest(
        "copy",
        pieces.sender[own],
        (target, pieces.target_offset[own] * source.line_bytes),
        (source, pieces.source_offset[own] * source.line_bytes),
        [*loops, Loop(units, 1, 1)],
    )


def _transfers(source: Sharded, target: Sharded, pieces: _Pieces) -> Transfers:
    """One multicast for each run of lines that is unbroken in both shards."""
    remote = pieces.receivers != pieces.sender[:, None]
    piece = np.flatnonzero(remote.any(axis=1))
    read, written, length = pieces.source_offset[piece], pieces.target_offset[piece], np.ones_like(piece)
    for axis in reversed(source.layout.order):
        read_stride, written_stride = source.layout.strides[axis], target.layout.strides[axis]
        extent = pieces.extents[axis, piece]
        unbroken = (length == read_stride) & (length == written_stride)
        parent, index = expand(np.where(unbroken, 1, extent))
        piece, length = piece[parent], np.where(unbroken, length * extent, length)[parent]
        read, written = read[parent] + index * read_stride, written[parent] + index * written_stride
    order = np.lexsort((read, piece))
    piece, fanout, size = piece[order], remote.sum(axis=1)[piece[order]], source.line_bytes
    return Transfers(
        source=pieces.sender[piece],
        address=read[order] * size,
        words=length[order] * size // 4,
        fanout=fanout,
        receiver=pieces.receivers[piece][remote[piece]],
        destination=np.repeat(written[order] * size, fanout),
    )


def _change_minor(builder: Builder, value: Sharded) -> Sharded:
    """Gather whole squares of 16 lines on each tile, and transpose them there."""
    shape, minor = value.layout.shape, value.layout.minor
    other = -3 - minor
    squares = spread(in_lines(shape, -2), builder.tiles, smallest=1)

    def by_lines_along(axis: int) -> Layout:
        cuts = list(squares.cuts)
        cuts[-3 - axis] = cuts[-3 - axis].in_elements(shape[-3 - axis])
        return Layout(shape, axis, tuple(cuts), squares.tiles)

    (source,) = redistribute(builder, [(value, by_lines_along(minor))])
    target = builder.allocate("transpose", by_lines_along(other), value.dtype)
    read, written = (each.layout.strides * value.line_bytes // UNIT for each in (source, target))
    read[other] *= LINE
    written[minor] *= LINE
    loops = list(map(Loop, squares.block, written, read))
    builder.call_nest(
        f"transpose_{SHORT_NAMES[value.dtype]}", squares.holders.tiles.ravel(), (target, 0), (source, 0), loops
    )
    return target
