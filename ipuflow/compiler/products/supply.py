"""What it costs to bring an operand to the tiles of a grid, for many grids at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, ints
from ipuflow.compiler.products import costs
from ipuflow.compiler.products.slices import Slicing, best_slicing
from ipuflow.exchange.pairing import SHORTEST_PAIRED
from ipuflow.target.layout import LINE

_LONG_MESSAGE = 8192  # bytes. Thinner slices of a stored operand only make more messages


@dataclass(frozen=True)
class Lying:
    """An operand that is on the chip already."""

    parts: tuple[int, ...]  # of each axis. Empty if it is a view, or is otherwise still to be made
    copies: int
    lines: int  # in a shard
    is_crosswise: bool  # whether its lines run along another axis than the inner one


@dataclass(frozen=True)
class Free:
    """An operand from the host, whose place is still to be chosen."""

    share: int  # the bytes that it may take on every tile
    scarcity: float  # the bytes that a tile would be short of, for each byte over that, if all stored tensors did so
    leeway: int  # how much of that shortage may be taken from the product's own memory, for the sake of fewer messages
    may_replicate: bool
    is_brief: bool  # whether its memory is free again once it has been read
    headroom: tuple[int, ...] = ()  # the bytes that it may take instead on 1, 2, ... tiles that store little else


@dataclass(frozen=True)
class Operand:
    sizes: tuple[int, ...]  # the batch axes, the outer axis, and the strips of the inner axis
    line_bytes: int
    is_ragged: bool  # whether its lines end in padding that must be cleared
    place: Lying | Free

    @property
    def size(self) -> int:
        return math.prod(self.sizes) * self.line_bytes


class Demand(NamedTuple):
    """What each grid needs of an operand, with the operand's axes."""

    parts: Sequence[Ints]
    block: Sequence[Ints]
    tiles: Ints  # in the grid

    @property
    def copies(self) -> Ints:
        return ints(self.tiles // math.prod(self.parts))


def demand(
    operand: Operand, parts: Ints, block: Ints, outer: tuple[Any, Any], inner: tuple[Any, Any], tiles: Ints
) -> Demand:
    """`parts` and `block` begin with the grids' batch axes. `outer` and `inner` are each parts and a block."""
    is_cut = ints(operand.sizes[:-2])[:, None] > 1
    cuts, extents = (np.where(is_cut, each[: len(is_cut)], 1) for each in (parts, block))
    return Demand([*cuts, outer[0], inner[0]], [*extents, outer[1], inner[1]], tiles)


class Source(NamedTuple):
    """Where one grid takes an operand from."""

    in_place: bool  # whether it is multiplied where it lies
    across: int  # how a free operand is sliced otherwise
    down: int


class Supply(NamedTuple):
    source: tuple[Any, Any, Any]  # the fields of `Source`
    cycles: Any  # without the phase's own
    saving: Any  # cycles less, if the two tiles of each pair need the same box
    price: Any
    stored: Any  # bytes that lie on a tile throughout
    gathered: Any  # bytes that a tile receives
    shortage: Any  # bytes that the other stored tensors would lack

    @property
    def is_moved(self) -> Any:
        return np.logical_not(self.source[0])

    def source_of(self, grid: int) -> Source:
        in_place, across, down = (pick(each, grid) for each in self.source)
        return Source(bool(in_place), across, down)


def pick(values: Any, grid: int) -> int:
    """One grid's value, of an array or of a number that holds for all grids."""
    return int(values[grid] if np.ndim(values) else values)


def copying_choices(operands: Sequence[Operand]) -> tuple[bool, ...]:
    may_copy = any(isinstance(each.place, Free) and each.place.may_replicate for each in operands)
    return (True, False) if may_copy else (False,)


def supply(operand: Operand, wanted: Demand, pool: int, copying: bool, in_place: Lying | None = None) -> Supply:
    """`copying` allows copies from the host, and `in_place` is the layout that the grids were made for, if any."""
    if isinstance(operand.place, Free):
        return _from_host(operand, operand.place, wanted, pool, copying)
    lying, size = in_place or operand.place, math.prod(wanted.block) * operand.line_bytes
    stored = lying.lines * operand.line_bytes
    cycles = operand.is_ragged * costs.clearing_cycles(math.prod(wanted.block[:-1]))
    if in_place:
        return Supply((True, 0, 0), cycles, 0, 0, stored, 0, 0)
    if lying.is_crosswise or not lying.parts:
        cycles = cycles + lying.is_crosswise * costs.transposing_cycles(operand.size, pool)
        runs = peers = np.minimum(ceil_div(math.prod(wanted.block), LINE), np.maximum(wanted.block[-1], wanted.copies))
    else:
        runs = _runs(lying.parts, wanted)
        peers = np.maximum(runs, runs * math.prod(wanted.parts) / math.prod(lying.parts))
    moving, saving = _moving(size, stored, runs, peers)
    return Supply((False, 0, 0), cycles + moving, saving, costs.MESSAGE_PRICE * runs, stored, size, 0)


def _moving(received: Any, sent: Any, runs: Any, peers: Any) -> tuple[Any, Any]:
    """From bytes to cycles, and those that 64-bit items would save."""
    narrow, wide = (costs.exchange_cycles(sent / 4, received / item, peers) for item in (4, 8))
    return narrow, (narrow - wide) * (received >= 4 * SHORTEST_PAIRED * runs)


def _runs(parts: tuple[int, ...], wanted: Demand) -> Any:
    """The messages that a tile receives, if the operand is cut evenly into `parts`."""
    runs: Any = 1
    unbroken: Any = True
    for axis in (*reversed(range(len(parts) - 1)), -1):
        theirs, ours, extent = parts[axis], wanted.parts[axis], wanted.block[axis]
        overlaps = ceil_div(theirs, ours) + ((theirs % ours > 0) & (ours % theirs > 0))
        runs = runs * np.where(unbroken, np.minimum(overlaps, extent), extent)
        unbroken = unbroken & (theirs == ours)
    return runs


def _from_host(operand: Operand, free: Free, wanted: Demand, pool: int, copying: bool) -> Supply:
    size, copies = math.prod(wanted.block) * operand.line_bytes, wanted.copies
    fits = (size <= free.share) | (copying and free.may_replicate and free.is_brief)
    has_room = fits & ((copies == 1) | (copying and free.may_replicate))
    if free.headroom:
        has_room |= (copies == 1) & (size <= ints(free.headroom)[wanted.tiles - 1])

    def shortage(way: Slicing) -> Any:
        return np.maximum(0, way.lines * operand.line_bytes - free.share) * free.scarcity

    def runs(way: Slicing) -> Any:
        return way.across * way.down * way.runs

    def price(way: Slicing) -> Any:
        return np.maximum(0, shortage(way) - free.leeway) + runs(way)

    most = np.minimum(pool // math.prod(wanted.parts), ceil_div(2 * size, min(free.share, _LONG_MESSAGE)))
    way = best_slicing(wanted.block[-1], wanted.block[:-1], most, price)
    borrowed = np.minimum(shortage(way), free.leeway)
    stored = way.lines * operand.line_bytes
    in_place = has_room | ((copies == 1) & (stored == size))  # then moving it would save nothing
    moved = ~in_place
    moving, saving = _moving(size, stored, runs(way), runs(way))
    return Supply(
        (in_place, way.across, way.down),
        moved * moving,
        moved * saving,
        np.where(in_place, costs.UPLOAD_PRICE * size * (copies > 1), costs.MESSAGE_PRICE * runs(way)),
        np.where(has_room, size, stored + borrowed),
        moved * size,
        ~has_room * (shortage(way) - borrowed),
    )
