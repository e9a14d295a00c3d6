"""The operands of a product: where they lie, and bringing them to the tiles of its grid a turn at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple, TypeVar

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div
from ipuflow.compiler.builder import Builder
from ipuflow.compiler.move.redistribute import redistribute
from ipuflow.compiler.plan.plan import Sharded, line_bytes
from ipuflow.compiler.products import costs
from ipuflow.compiler.products.room import Room
from ipuflow.compiler.products.slices import shared_out, sliced
from ipuflow.compiler.products.supply import Lying, Operand, Source
from ipuflow.compiler.values import Values
from ipuflow.ir.primitive import Trait
from ipuflow.ir.types import Shape
from ipuflow.target.layout import LINE, Cuts, Layout

_Item = TypeVar("_Item")
Axis = tuple[int, Cuts] | None  # an axis of a grid of tiles, and how it cuts an axis of a tensor


@dataclass(frozen=True)
class Factor:
    """An operand, with as many axes as the product. The matrix unit needs its lines along its inner axis."""

    index: int
    shape: Shape
    inner_axis: int  # -1 or -2

    @property
    def outer(self) -> int:
        return self.shape[-3 - self.inner_axis]

    @property
    def inner(self) -> int:
        return self.shape[self.inner_axis]

    def inner_last(self, by_axis: Sequence[_Item]) -> tuple[_Item, ...]:
        """From the tensor's order of axes to batch, outer and inner, or back."""
        return (*by_axis[:-2], by_axis[-3 - self.inner_axis], by_axis[self.inner_axis])

    def on_grid(self, tiles: Ints, batch: Sequence[Cuts], outer: Axis, inner: Axis) -> Layout:
        axes = [(axis, cuts) if self.shape[axis] > 1 else None for axis, cuts in enumerate(batch)]
        return Layout.over(tiles, self.shape, self.inner_axis, self.inner_last([*axes, outer, inner]))

    def present_layout(self, values: Values) -> Layout | None:
        layout = values.layout_of(self.index)
        return layout and layout.with_rank(len(self.shape))

    def is_free(self, values: Values) -> bool:
        return not values.found(self.index) and not values.is_waiting(self.index)

    def describe(self, room: Room) -> Operand:
        values, line = room.values, line_bytes(room.values.nodes[self.index].dtype)
        sizes = (*self.shape[:-2], self.outer, ceil_div(self.inner, LINE))
        if self.is_free(values):
            return Operand(sizes, line, False, room.offer(self.index))
        if layout := self.present_layout(values):
            lying = self.lying_in(layout)
        else:
            is_crosswise = values.minor_of(self.index) not in (None, self.inner_axis)
            lying = Lying((), 1, ceil_div(math.prod(sizes), values.builder.tiles), is_crosswise)
        return Operand(sizes, line, self.inner % LINE > 0, lying)

    def lying_in(self, layout: Layout) -> Lying:
        parts = self.inner_last(layout.tiles.shape[:-1])
        return Lying(parts, layout.copies, layout.lines, layout.minor != self.inner_axis)


class Order(NamedTuple):
    """What a grid needs of an operand, over all its turns."""

    factor: Factor
    layout: Layout
    source: Source
    at_once: bool  # or else a turn's part at a time
    is_multiplied: bool = True  # so that its padding must be zeros


class Served(NamedTuple):
    """What the tiles have of an operand for one turn."""

    value: Sharded
    offsets: Ints  # by tile: where the turn's part begins in the shard, in bytes


def turns_of(cuts: Cuts, count: int) -> list[Cuts]:
    """The part of each interval for each turn. Where an interval is too short, it is later turns that get nothing."""
    parts = cuts.split(count)
    return [turn for turn in (parts.every(count, number) for number in range(count)) if turn.block]


def whole_shards(builder: Builder, value: Sharded) -> Served:
    return Served(value, np.zeros(builder.tiles, dtype=np.int64))


class Feed:
    """Brings operands to a grid. Those that are needed together cross the fabric in one phase."""

    def __init__(self, room: Room, orders: Sequence[Order]) -> None:
        values, wanted = room.values, []
        for factor, layout, source, at_once, _ in orders:
            if factor.is_free(values):
                home = layout if source.in_place else sliced(layout, source.across, source.down, room.pool)
                values.near(factor.index, home)
            elif values.is_waiting(factor.index) and not values.nodes[values.origin(factor.index)].has(Trait.VIEW):
                values.near(factor.index, shared_out(layout, room.pool))
            present = factor.present_layout(values)
            if not at_once:
                layout = present if present and present.minor == layout.minor else shared_out(layout, room.pool)
            wanted.append((factor.index, layout))
        self.builder, self.orders = values.builder, orders
        self.homes = [
            self._padded(home, order) if home.layout.same_as(order.layout) else self.builder.settled(home)
            for home, order in zip(values.fetch(wanted), orders, strict=True)
        ]

    def serve(self, turn: Sequence[Layout]) -> list[Served]:
        absent = [not home.layout.same_as(order.layout) for home, order in zip(self.homes, self.orders, strict=True)]
        fetched = iter(redistribute(self.builder, list(compress(zip(self.homes, turn, strict=True), absent))))
        served = []
        for home, order, layout, is_absent in zip(self.homes, self.orders, turn, absent, strict=True):
            if is_absent:
                served.append(whole_shards(self.builder, self._padded(next(fetched), order)))
            else:
                served.append(whole_shards(self.builder, home))
                cells, tiles = layout.holders
                skipped = [
                    part.starts[cell] - whole.starts[cell]
                    for part, whole, cell in zip(layout.cuts, home.layout.cuts, cells, strict=True)
                ]
                served[-1].offsets[tiles] = (home.line_bytes * home.layout.strides @ skipped)[:, None]
        return served

    def _padded(self, value: Sharded, order: Order) -> Sharded:
        if order.is_multiplied and not value.zero_padded:
            with self.builder.because("zero the padding that will be multiplied"):
                _clear_padding(self.builder, value)
        return value


def _clear_padding(builder: Builder, value: Sharded) -> None:
    """The kernels multiply whole lines, and even zero times a stale NaN is NaN."""
    layout = value.layout
    size, cuts = layout.shape[layout.minor], layout.cuts[layout.minor]
    if size % LINE:
        cells, tiles = layout.holders
        along = cells[layout.minor]
        last, pitch = cuts.stops[along] * LINE > size, layout.strides[layout.minor]
        offsets = np.repeat((cuts.sizes[along[last]] - 1) * pitch * value.line_bytes, layout.copies)
        kept = size % LINE * value.line_bytes // LINE
        builder.call(
            "clear_tails",
            tiles[last].ravel(),
            [(value, offsets)],
            pitch,
            value.line_bytes,
            kept,
            cycles=costs.clearing_cycles(int(pitch)),
        )
