"""The one way from any layout to any other. It works on boxes and strides, and never visits elements."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.arrays import Ints, expand, ints
from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.emit.nests import Loop
from ipuflow.compiler.move.exchange import Shipment, exchange, with_loopbacks
from ipuflow.compiler.move.transpose import transpose_squares
from ipuflow.compiler.plan.buffers import WORD, Sharded
from ipuflow.compiler.plan.squares import in_squares
from ipuflow.exchange.transfers import Transfers
from ipuflow.target import chip
from ipuflow.target.layout import Cuts, Layout


class _Pieces(NamedTuple):
    """The overlaps of a source's boxes with a target's. Offsets count lines in a shard."""

    sender: Ints
    receivers: Ints  # by piece and copy
    is_local: NDArray[np.bool_]  # for each receiver, whether it has the piece already
    source_offset: Ints
    target_offset: Ints
    extents: Ints  # by axis and piece


def redistribute(builder: PlanBuilder, wanted: Sequence[tuple[Sharded, Layout]]) -> list[Sharded]:
    """Give each tensor in the layout that is wanted of it. What must cross the fabric shares one phase."""
    sources = [replace(value, layout=value.layout.with_rank(len(layout.shape))) for value, layout in wanted]
    sources = [
        value if value.layout.minor == layout.minor else _change_minor(builder, value, layout.minor)
        for value, (_, layout) in zip(sources, wanted, strict=True)
    ]
    results = []
    shipments = []
    with builder.because("bring operands to the tiles that need them"):
        for source, (_, layout) in zip(sources, wanted, strict=True):
            if source.layout.same_as(layout):
                results.append(source)
                continue
            target = replace(builder.allocate("operand", layout, source.dtype), zero_padded=source.zero_padded)
            shipments += _ship_or_copy(builder, source, target)
            results.append(target)
        exchange(builder, shipments)
    return results


def _ship_or_copy(builder: PlanBuilder, source: Sharded, target: Sharded) -> list[Shipment]:
    """Copy what is to be copied within tiles, and give the shipment of the rest, if there is any."""
    pieces = _intersect(source.layout, target.layout)
    is_all_local = pieces.is_local.all()
    if builder.is_roomy and not is_all_local:
        all_sent = pieces._replace(is_local=np.zeros_like(pieces.is_local))
        if shipment := with_loopbacks(builder, Shipment(source, target, _transfers(source, target, all_sent))):
            return [shipment]
    _copy_locally(builder, source, target, pieces)
    return [] if is_all_local else [Shipment(source, target, _transfers(source, target, pieces))]


def collect_others(builder: PlanBuilder, value: Sharded, layout: Layout) -> Sharded:
    """Like `redistribute`, but each tile leaves out the one entry of the first axis that it has already.

    That axis must be whole in `layout`, and outermost in its shards. The later entries close up.
    """
    entries, *cuts = layout.cuts
    pieces = _intersect(value.layout, layout)
    entry_lines = int(layout.strides[0])
    own_entry = np.zeros(chip.TILES, np.int64)
    (receivers,), (is_local,) = pieces.receivers.T, pieces.is_local.T
    own_entry[receivers[is_local]] = pieces.target_offset[is_local] // entry_lines
    is_later = pieces.target_offset // entry_lines > own_entry[receivers]
    pieces = pieces._replace(target_offset=pieces.target_offset - np.where(is_later, entry_lines, 0))
    others = replace(layout, shape=(entries.block - 1, *layout.shape[1:]), cuts=(Cuts.whole(entries.block - 1), *cuts))
    target = builder.allocate("operand", others, value.dtype)
    exchange(builder, [Shipment(value, target, _transfers(value, target, pieces))])
    return target


def stack(builder: PlanBuilder, value: Sharded, entries: Sequence[Layout]) -> Sharded:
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


def _overlaps(source: Cuts, target: Cuts) -> Ints:
    """A column for each pair of intervals that overlap: the number of each, the offset in each, and the length."""
    first = np.searchsorted(source.stops, target.starts, "right")
    in_target, number = expand(np.maximum(0, np.searchsorted(source.starts, target.stops) - first))
    in_source = first[in_target] + number
    start = np.maximum(source.starts[in_source], target.starts[in_target])
    length = np.minimum(source.stops[in_source], target.stops[in_target]) - start
    offsets = start - source.starts[in_source], start - target.starts[in_target]
    return ints([in_source, in_target, *offsets, length])[:, length > 0]


def _intersect(source: Layout, target: Layout) -> _Pieces:
    """Every combination of one overlap along each axis is a piece. The source's copies take turns to send them."""
    axes = list(map(_overlaps, source.cuts, target.cuts))
    choices = np.indices([axis.shape[1] for axis in axes]).reshape(len(axes), -1)
    source_cells, target_cells, source_starts, target_starts, extents = np.stack(
        [axis[:, choice] for axis, choice in zip(axes, choices, strict=True)], 1
    )
    receivers = target.tiles[tuple(target_cells)]
    boxes = np.arange(source.tiles.size // source.copies)
    box_on = np.full(chip.TILES, -1)
    box_on[source.tiles.ravel()] = np.repeat(boxes, source.copies)
    return _Pieces(
        sender=source.tiles[(*source_cells, np.arange(len(receivers)) % source.copies)],
        receivers=receivers,
        is_local=box_on[receivers] == boxes.reshape(source.tiles.shape[:-1])[tuple(source_cells)][:, None],
        source_offset=source.strides @ source_starts,
        target_offset=target.strides @ target_starts,
        extents=extents,
    )


def _copy_locally(builder: PlanBuilder, source: Sharded, target: Sharded, pieces: _Pieces) -> None:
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
    read = pieces.source_offset[piece]
    written = pieces.target_offset[piece]
    length = np.ones_like(piece)
    for axis in reversed(source.layout.order):  # each either lengthens the runs so far, or repeats them
        read_stride = source.layout.strides[axis]
        written_stride = target.layout.strides[axis]
        extent = pieces.extents[axis, piece]
        unbroken = (length == read_stride) & (length == written_stride)
        parent, index = expand(np.where(unbroken, 1, extent))
        piece = piece[parent]
        length = np.where(unbroken, length * extent, length)[parent]
        read = read[parent] + index * read_stride
        written = written[parent] + index * written_stride
    order = np.lexsort((read, piece))
    piece = piece[order]
    fanout = remote.sum(axis=1)[piece]
    return Transfers(
        source=pieces.sender[piece],
        address=read[order] * source.line_bytes,
        words=length[order] * source.line_bytes // WORD,
        fanout=fanout,
        receiver=pieces.receivers[piece][remote[piece]],
        destination=np.repeat(written[order] * source.line_bytes, fanout),
    )


def _change_minor(builder: PlanBuilder, value: Sharded, new: int) -> Sharded:
    """Gather whole squares of 16 lines on each tile, and transpose them there."""
    before, after = in_squares(value.layout.shape, builder.tiles, value.layout.minor, new)
    with builder.because("turn an operand's lines to run along another axis"):
        (source,) = redistribute(builder, [(value, before)])
        target = builder.allocate("transpose", after, value.dtype)
        transpose_squares(builder, target, source)
    return target
