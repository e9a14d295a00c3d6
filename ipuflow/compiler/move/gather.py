"""Building a tensor from any elements of others, at positions that are known now.

Data moves in granules: lines or words. If every granule of the result is a copy of one granule of a source, those
are delivered straight to their places. Lines can serve any other gather too: each tile is delivered the lines that
hold its elements, and picks them out. Of the ways that would do, the cheapest is taken.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.compiler.emit.builder import CALL_CYCLES, PlanBuilder
from ipuflow.compiler.move.delivery import Delivery, deliver, plan_delivery
from ipuflow.compiler.move.picking import Picking, elements_per_load, lines_needed, pick, picking_cycles, plan_picking
from ipuflow.compiler.move.runs import FIRST_ADDRESS, PADDING, find_runs, is_aligned
from ipuflow.compiler.plan.buffers import WORD, Sharded, element_bits, line_bytes
from ipuflow.target.layout import LINE, Cuts, Layout


class _Route(NamedTuple):
    """One way to do a gather."""

    delivery: Delivery | None  # None if each tile picks from its own shard of the one source
    picking: Picking | None = None  # None if the delivery is to the result itself
    lines: int = 0  # that each tile is delivered to pick from

    @property
    def cost(self) -> float:
        return sum(part.cost for part in (self.delivery, self.picking) if part is not None)


def gather(
    builder: PlanBuilder, layout: Layout, dtype: str, addresses: AnyArray, sources: Sequence[Sharded], fill: bytes = b""
) -> Sharded:
    """The tensor whose elements are those at `addresses`, which move/runs.py explains. `fill` is one element."""
    return _take_route(
        builder, layout, dtype, _cheapest_route(layout, dtype, layout.pack(addresses), sources), sources, fill
    )


def gather_lines(
    builder: PlanBuilder, layout: Layout, dtype: str, addresses: AnyArray, sources: Sequence[Sharded]
) -> Sharded:
    """The same for a tensor whose lines are whole lines of the sources, from one address for each."""
    numbers = layout.line_numbers()
    by_box = np.where(numbers >= 0, addresses.take(numbers, mode="clip"), PADDING).reshape(-1, layout.lines)
    runs = find_runs(sources, layout.holders.tiles, by_box, LINE, element_bits(dtype))
    route = _Route(plan_delivery(runs, sources, layout.lines * line_bytes(dtype)))
    return _take_route(builder, layout, dtype, route, sources, fill=b"")


def _take_route(
    builder: PlanBuilder, layout: Layout, dtype: str, route: _Route, sources: Sequence[Sharded], fill: bytes
) -> Sharded:
    delivery, picking, lines = route
    word = int.from_bytes((fill * WORD)[:WORD], "little")
    if picking is None:
        assert delivery is not None
        if delivery.base is not None and delivery.only_copies_base:
            base = sources[delivery.base]
            if prod(base.layout.shape) == prod(layout.shape):  # or else clearing its padding would erase elements
                return replace(base, layout=layout, zero_padded=False)
        result = builder.allocate("view", layout, dtype)
        deliver(builder, delivery, result, sources, word)
        return result

    if delivery is None:
        (collected,) = sources
    else:
        collected = builder.allocate("lines for a view", _lines_for_each_box(layout, lines), dtype)
        deliver(builder, delivery, collected, sources, word)
    result = builder.allocate("view", layout, dtype)
    pick(builder, picking, result, collected)
    return result


def _cheapest_route(layout: Layout, dtype: str, addresses: AnyArray, sources: Sequence[Sharded]) -> _Route:
    """`addresses` has a row for each box of the layout."""
    bits = element_bits(dtype)

    def directly(granule: int) -> _Route:
        runs = find_runs(sources, layout.holders.tiles, addresses[:, ::granule], granule, bits)
        return _Route(plan_delivery(runs, sources, layout.lines * line_bytes(dtype)))

    per_word = 8 * WORD // bits  # the chip can neither send nor store a part of a word
    if is_aligned(addresses, LINE):
        by_lines = directly(LINE)
        if layout.shape[layout.minor] % LINE == 0:  # with no padding to leave behind, words make the same runs
            return by_lines
        return min(by_lines, directly(per_word), key=lambda route: route.cost)
    per_load = elements_per_load(addresses, bits)
    if per_load < per_word:
        return _by_picking(layout, dtype, addresses, sources, per_load)
    by_words = directly(per_word)
    cost = by_words.cost
    if cost <= CALL_CYCLES + picking_cycles(layout.lines, per_load):  # the least that picking could cost
        return by_words
    by_picking = _by_picking(layout, dtype, addresses, sources, per_load)
    return by_words if cost <= by_picking.cost else by_picking


def _by_picking(layout: Layout, dtype: str, addresses: AnyArray, sources: Sequence[Sharded], per_load: int) -> _Route:
    lines, among_lines = lines_needed(addresses)
    runs = find_runs(sources, layout.holders.tiles, lines, LINE, element_bits(dtype))
    if len(sources) == 1 and (runs.source == 0).all() and (runs.sender == runs.receiver).all():
        in_shard = FIRST_ADDRESS + (addresses - FIRST_ADDRESS) % (sources[0].layout.lines * LINE)
        return _Route(None, plan_picking(np.where(addresses < FIRST_ADDRESS, addresses, in_shard), per_load))
    count = lines.shape[1]
    return _Route(plan_delivery(runs, sources, count * line_bytes(dtype)), plan_picking(among_lines, per_load), count)


def _lines_for_each_box(layout: Layout, lines: int) -> Layout:
    tiles = layout.holders.tiles
    cuts = Cuts.whole(len(tiles)).split(len(tiles)), Cuts.whole(lines)
    return Layout((len(tiles), lines * LINE), -1, cuts, tiles[:, None])
