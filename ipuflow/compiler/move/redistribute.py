"""The one way from any layout to any other. It works on boxes and strides, and never visits elements."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.arrays import Ints, expand, ints
from ipuflow.compiler.emit.builder import Builder
from ipuflow.compiler.emit.nests import Loop
from ipuflow.compiler.kernelgen.kernel_writer import KernelWriter, Level, vector_type
from ipuflow.compiler.move.exchange import Shipment, exchange
from ipuflow.compiler.plan.plan import Sharded
from ipuflow.compiler.plan.spread import spread
from ipuflow.exchange.transfers import Transfers
from ipuflow.target import chip
from ipuflow.target.layout import LINE, Cuts, Layout, in_lines

# A tile that sends to itself saves a call, but the two buffers must then take up different memory elements.
_SMALLEST_SELF_SENDING_SHARD = 4096


class _Pieces(NamedTuple):
    """The overlaps of a source's boxes with a target's. Offsets count lines in a shard."""

    sender: Ints
    receivers: Ints  # by piece and copy
    is_local: NDArray[np.bool_]  # for each receiver, whether it has the piece already
    source_offset: Ints
    target_offset: Ints
    extents: Ints  # by axis and piece


def redistribute(builder: Builder, wanted: Sequence[tuple[Sharded, Layout]]) -> list[Sharded]:
    """Give each tensor in the layout that is wanted of it. What must cross the fabric shares one phase."""
    sources = [replace(value, layout=value.layout.with_rank(len(layout.shape))) for value, layout in wanted]
    sources = [
        value if value.layout.minor == layout.minor else _change_minor(builder, value, layout.minor)
        for value, (_, layout) in zip(sources, wanted, strict=True)
    ]
    results, shipments = [], []
    with builder.because("bring operands to the tiles that need them"):
        for source, (_, layout) in zip(sources, wanted, strict=True):
            if source.layout.same_as(layout):
                results.append(source)
                continue
            target = replace(builder.allocate("operand", layout, source.dtype), zero_padded=source.zero_padded)
            pieces = _intersect(source.layout, layout)
            if not pieces.is_local.all():
                if _should_send_to_itself(builder, target, pieces):
                    pieces = pieces._replace(is_local=np.zeros_like(pieces.is_local))
                shipments.append(Shipment(source, target, _transfers(source, target, pieces)))
            _copy_locally(builder, source, target, pieces)
            results.append(target)
        exchange(builder, shipments)
    return results


def stack(builder: Builder, value: Sharded, entries: Sequence[Layout]) -> Sharded:
    """Copy parts of a tensor to shards that lie end to end, and give the first.

    Each entry is the layout of one part. They have the same block, and their lines run as the tensor's do.
    """
    first = replace(builder.allocate("operand", entries[0], value.dtype, len(entries)), zero_padded=value.zero_padded)
    parts = [_intersect(value.layout, entry) for entry in entries]
    pieces = _Pieces(
        sender=np.concatenate([part.sender for part in parts]),
        receivers=np.concatenate([part.receivers for part in parts]),
        is_local=np.concatenate([part.is_local for part in parts]),
        source_offset=np.concatenate([part.source_offset for part in parts]),
        target_offset=np.concatenate([part.target_offset + n * first.layout.lines for n, part in enumerate(parts)]),
        extents=np.concatenate([part.extents for part in parts], axis=1),
    )
    _copy_locally(builder, value, first, pieces)
    if not pieces.is_local.all():
        exchange(builder, [Shipment(value, first, _transfers(value, first, pieces))])
    return first


def _should_send_to_itself(builder: Builder, target: Sharded, pieces: _Pieces) -> bool:
    only_senders = np.array_equal(pieces.is_local, pieces.receivers == pieces.sender[:, None])
    is_large_multicast = target.layout.copies > 1 and target.shard_bytes >= _SMALLEST_SELF_SENDING_SHARD
    return builder.is_roomy and is_large_multicast and only_senders and bool(pieces.is_local.any())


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
    boxes, receivers = np.arange(source.tiles.size // source.copies), target.tiles[tuple(theirs)]
    box_on = np.full(chip.TILES, -1)
    box_on[source.tiles.ravel()] = np.repeat(boxes, source.copies)
    return _Pieces(
        source.tiles[(*ours, np.arange(len(receivers)) % source.copies)],
        receivers,
        box_on[receivers] == boxes.reshape(source.tiles.shape[:-1])[tuple(ours)][:, None],
        source.strides @ our_start,
        target.strides @ their_start,
        extents,
    )


def _copy_locally(builder: Builder, source: Sharded, target: Sharded, pieces: _Pieces) -> None:
    own, _ = np.nonzero(pieces.is_local)
    loops = [
        Loop(pieces.extents[axis, own], target.layout.strides[axis], source.layout.strides[axis])
        for axis in source.layout.order
    ]
    builder.copy_lines(
        pieces.receivers[pieces.is_local],
        (target, pieces.target_offset[own] * source.line_bytes),
        (source, pieces.source_offset[own] * source.line_bytes),
        loops,
    )


def _transfers(source: Sharded, target: Sharded, pieces: _Pieces) -> Transfers:
    """One multicast for each run of lines that is unbroken in both shards."""
    remote = ~pieces.is_local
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


def _change_minor(builder: Builder, value: Sharded, new: int) -> Sharded:
    """Gather whole squares of 16 lines on each tile, and transpose them there."""
    shape, old = value.layout.shape, value.layout.minor
    squares = spread(in_lines(shape, new), builder.tiles, smallest=1, minor=old)

    def by_lines(minor: int, across: int) -> Layout:
        cuts = list(squares.cuts)
        cuts[across] = cuts[across].in_elements(shape[across])
        return Layout(shape, minor, tuple(cuts), squares.tiles)

    with builder.because("turn an operand's lines to run along another axis"):
        (source,) = redistribute(builder, [(value, by_lines(old, new))])
        target = builder.allocate("transpose", by_lines(new, old), value.dtype)
        read, written = (each.layout.strides * LINE for each in (source, target))
        pitches = read[new], written[old]
        read[new] *= LINE
        written[old] *= LINE
        _turn_squares(builder, target, source, list(zip(squares.block, written, read, strict=True)), *pitches)
    return target


def _turn_squares(
    builder: Builder, target: Sharded, source: Sharded, loops: list[tuple[int, int, int]], down: int, across: int
) -> None:
    """As 8 x 8 squares of 2 x 2 elements. `down` and `across` are the elements from line to line in each tensor."""
    kernel = KernelWriter(builder, target.layout)
    pairs = vector_type(target.dtype, 2)
    kernel.array("out", target, pairs, "Out")
    kernel.array("x", source, pairs)
    levels = [Level(count, {"out": written // 2, "x": read // 2}) for count, written, read in loops]
    levels += [Level(LINE // 2, {"out": 1, "x": down}), Level(LINE // 2, {"out": across, "x": 1})]
    with kernel.loops(levels) as at:
        kernel.write(f"a, b = x[{at['x']}], x[{at['x']} + {down // 2}]")
        kernel.write(f"out[{at['out']}] = {pairs}(a[0], b[0])")
        kernel.write(f"out[{at['out']} + {across // 2}] = {pairs}(a[1], b[1])")
    kernel.call("transpose", cycles=target.layout.lines * LINE * 2)
