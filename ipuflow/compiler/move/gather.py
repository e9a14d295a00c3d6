"""Building a tensor from any elements of others, at positions that are known now.

Whole lines travel straight to their places. Otherwise each tile first collects the lines that it needs, and then
picks elements out of them by a table.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray, Ints, bounds, expand, ints
from ipuflow.compiler.builder import Builder
from ipuflow.compiler.kernelgen.kernel_writer import WORDS, KernelWriter, scalar_type, vector_type
from ipuflow.compiler.plan.plan import UNIT, Exchange, Move, Sharded
from ipuflow.exchange.transfers import Transfers
from ipuflow.target.layout import LINE, Cuts, Layout

# An address counts elements through the shards of all the sources, end to end. Packing leaves 0 in the padding.
PADDING, FILL, FIRST_ADDRESS = 0, 1, LINE
_BEYOND = 1 << 24  # any shard


class Gather(NamedTuple):
    layout: Layout
    dtype: str
    addresses: AnyArray  # of each element
    sources: tuple[Sharded, ...]
    fill: bytes | None  # the element that FILL stands for


class _Lines(NamedTuple):
    """Lines that are to be moved, in the order of the boxes that want them."""

    box: Ints  # among the target's holders
    place: Ints  # in its shard
    line: Ints  # address / 16


def gather(builder: Builder, plans: Sequence[Gather]) -> list[Sharded]:
    """They share one phase of exchange."""
    moves: list[Move] = []
    collected = [_collect(builder, plan, moves) for plan in plans]
    if moves:
        builder.steps.append(Exchange(builder.node, tuple(moves), builder.cause))
    return [
        value if positions is None else _pick(builder, plan, value, positions)
        for plan, (value, positions) in zip(plans, collected, strict=True)
    ]


def _by_line(plan: Gather) -> AnyArray:
    return plan.layout.pack(plan.addresses).reshape(-1, plan.layout.lines, LINE)


def in_runs(addresses: AnyArray, length: int) -> bool:
    """Whether each aligned run of so many elements comes from one aligned run, or is all fill."""
    runs = addresses.reshape(-1, length)
    first, is_filled = runs[:, :1], runs[:, :1] == FILL
    expected = first + np.arange(length, dtype=np.int32) * ~is_filled
    return bool((is_filled | (first % length == 0)).all() and ((runs == expected) | (runs == PADDING)).all())


def moves_whole_lines(plan: Gather) -> bool:
    return in_runs(_by_line(plan), LINE)


def _collect(builder: Builder, plan: Gather, moves: list[Move]) -> tuple[Sharded, AnyArray | None]:
    """The result; or else lines to pick it from, and the address of each element among those."""
    addresses, layout = _by_line(plan), plan.layout
    is_filled = bool((addresses == FILL).any())
    if in_runs(addresses, LINE):
        target = builder.allocate("view", layout, plan.dtype)
        if is_filled:
            _fill(builder, plan, target, 0)
        box, place = np.nonzero(addresses[..., 0] >= FIRST_ADDRESS)
        _move_lines(builder, plan.sources, target, _Lines(box, place, ints(addresses[box, place, 0] // LINE)), moves)
        return target, None

    span = int(addresses.max()) // LINE + 1
    keys = (addresses // LINE + span * np.arange(len(addresses))[:, None, None]).ravel()
    changes = np.flatnonzero(np.diff(keys, prepend=-1))  # neighbours mostly share a line, so this sorts far fewer
    wanted = np.unique(keys[changes])
    wanted = wanted[wanted % span > 0]
    box, line = np.divmod(wanted, span)
    lines = _Lines(box, np.arange(len(box)) - np.searchsorted(box, box), line)
    if len(plan.sources) == 1 and not is_filled and _are_local(plan.sources[0], layout, lines):
        staged, lines = plan.sources[0], lines._replace(place=(line - 1) % plan.sources[0].layout.lines)
    else:
        slots = int(lines.place.max()) + 1
        staged = builder.allocate("lines for a view", _side_by_side(layout, slots + is_filled), plan.dtype)
        if is_filled:
            _fill(builder, plan, staged, slots)
        _move_lines(builder, plan.sources, staged, lines, moves)
    places = lines.place[np.minimum(np.searchsorted(wanted, keys[changes]), len(wanted) - 1)]
    places = np.repeat(places, np.diff(changes, append=len(keys))).reshape(addresses.shape)
    return staged, np.where(addresses < FIRST_ADDRESS, addresses, FIRST_ADDRESS + places * LINE + addresses % LINE)


def _are_local(source: Sharded, layout: Layout, lines: _Lines) -> bool:
    senders = source.layout.holders.tiles[(lines.line - 1) // source.layout.lines, :1]
    return bool((layout.holders.tiles[lines.box] == senders).all())


def _side_by_side(layout: Layout, lines: int) -> Layout:
    """So many lines for each box of a layout."""
    tiles = layout.holders.tiles
    cuts = Cuts.whole(len(tiles)).split(len(tiles)), Cuts.whole(lines)
    return Layout((len(tiles), lines * LINE), -1, cuts, tiles[:, None])


def _fill(builder: Builder, plan: Gather, target: Sharded, first_line: int) -> None:
    assert plan.fill
    word = int.from_bytes(plan.fill * 2 if plan.dtype == "float16" else plan.fill, "little")
    offset, tiles = first_line * target.line_bytes, target.layout.holders.tiles.ravel()
    builder.call("fill", tiles, [(target, offset)], (target.shard_bytes - offset) // UNIT, word)


def _move_lines(
    builder: Builder, sources: Sequence[Sharded], target: Sharded, lines: _Lines, moves: list[Move]
) -> None:
    firsts = 1 + bounds(ints([len(each.layout.holders.tiles) * each.layout.lines for each in sources]))
    owner, size = np.searchsorted(firsts, lines.line, "right") - 1, target.line_bytes
    for number in np.unique(owner):
        source, (box, place, line) = sources[number], (column[owner == number] for column in lines)
        their_box, their_place = np.divmod(line - firsts[number], source.layout.lines)
        steps = np.diff([box, their_box, place, their_place], prepend=-2)
        starts = np.flatnonzero((steps != np.array([[0], [0], [1], [1]])).any(axis=0))
        length, read, written = np.diff(starts, append=len(box)), their_place[starts], place[starts]
        sender, receivers = source.layout.holders.tiles[their_box[starts], 0], target.layout.holders.tiles[box[starts]]

        remote = receivers != sender[:, None]
        if len(own := np.flatnonzero(~remote.all(axis=1))):
            run, within = expand(length[own])
            _copy_lines(builder, target, source, sender[own][run], written[own][run] + within, read[own][run] + within)
        if (sent := remote.any(axis=1)).any():
            fanout = remote.sum(axis=1)[sent]
            transfers = Transfers(
                source=sender[sent],
                address=source.offset + read[sent] * size,
                words=length[sent] * size // 4,
                fanout=fanout,
                receiver=receivers[remote],
                destination=np.repeat(written[sent] * size, fanout),
            )
            moves.append(Move(source.buffer, target.buffer, transfers))


def table_rows(owner: Ints, entries: AnyArray, count: int) -> AnyArray:
    """A row for each of `count` owners, with its entries in order, and zeros after them."""
    order, sizes = np.argsort(owner, kind="stable"), np.bincount(owner, minlength=count)
    table = np.zeros((count, sizes.max(), *entries.shape[1:]), entries.dtype)
    table[expand(sizes)] = entries[order]
    return table.reshape(count, -1)


def _copy_lines(builder: Builder, target: Sharded, source: Sharded, tile: Ints, written: Ints, read: Ints) -> None:
    tiles, owner, counts = np.unique(tile, return_inverse=True, return_counts=True)
    kernel, words = KernelWriter(builder, tiles), target.line_bytes // 8
    kernel.array("out", target, WORDS, "Out")
    kernel.array("x", source, WORDS)
    kernel.array("table", builder.table(tiles, table_rows(owner, written | read << 16, len(tiles))), "int32")
    with kernel.suite(f"for line in parallel({kernel.scalar(counts)})"):
        kernel.write(f"to, start = out + (table[line] & 0xffff) * {words}, x + (table[line] >> 16) * {words}")
        with kernel.suite(f"for word in unrolled({words})"):
            kernel.write("to[word] = start[word]")
    kernel.call("copy_lines", int(counts.max()) * (2 * words + 8))


def _pick(builder: Builder, plan: Gather, staged: Sharded, addresses: AnyArray) -> Sharded:
    """For each line, the table has a base and a pattern of offsets from it. Regular views need few patterns."""
    per_word = 8 * LINE // staged.line_bytes
    run = next(length for length in (per_word, 2, 1) if in_runs(addresses, length))
    addresses = ints(addresses[..., ::run])
    is_data, positions = addresses >= FIRST_ADDRESS, (addresses - FIRST_ADDRESS) // run
    base = np.where(is_data, positions, _BEYOND).min(axis=-1, keepdims=True) % _BEYOND
    offsets = np.where(is_data, positions - base, _BEYOND * (addresses == FILL))

    boxes, lines, width = offsets.shape
    rows = np.column_stack([np.arange(boxes * lines) // lines, offsets.reshape(-1, width)]).astype(">i4")
    _, first, pattern = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    owner = first // lines
    pattern = 2 * lines + width * (pattern - np.searchsorted(owner, owner)[pattern]).reshape(base.shape)
    table = np.hstack([np.dstack([base, pattern]).reshape(boxes, -1), table_rows(owner, ints(rows[first, 1:]), boxes)])

    target, kernel = builder.allocate("view", plan.layout, plan.dtype), KernelWriter(builder, plan.layout)
    piece = WORDS if run == per_word else "int32" if 2 * run == per_word else scalar_type(plan.dtype)
    stored = vector_type(plan.dtype, 2) if piece == "float16" else piece
    kernel.array("out", target, stored, "Out")
    kernel.array("x", staged, piece)
    kernel.array("table", builder.table(kernel.tiles, np.repeat(table, plan.layout.copies, axis=0)), "int32")
    position = "base + offsets[{}]"
    if (addresses == FILL).any():
        position = f"min({position}, {(staged.layout.lines - 1) * LINE // run})"
    load = f"x[{position}]"
    value = load.format("i") if stored == piece else f"{stored}({load.format('2 * i')}, {load.format('2 * i + 1')})"
    stores = width if stored == piece else width // 2
    with kernel.suite(f"for line in parallel({lines})"):
        kernel.write("base, offsets = table[2 * line], table + table[2 * line + 1]")
        with kernel.suite(f"for i in range({stores})"):
            kernel.write(f"out[line * {stores} + i] = {value}")
    kernel.call("pick", lines * (4 * width + 8))
    return target
