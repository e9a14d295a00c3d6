"""Causal attention in bands of queries. Each band is a product of its own, on only the keys that it can see.

One grid for all the queries would save nothing, since the tile with the last of them sets the pace. With n bands,
(n + 1) / 2n of the work is left. They run side by side, on tiles in proportion to their work, if none needs stages or
passes. Otherwise each in turn has all the tiles.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import ceil_div
from ipuflow.compiler.plan.spread import spread
from ipuflow.compiler.products.planner.attention import AttentionProblem, schedule_attention
from ipuflow.compiler.products.planner.operands import Placed, ProductOperand
from ipuflow.compiler.products.planner.schedule import minor_last
from ipuflow.compiler.products.planner.tiling import Tiling, on_tiles_from
from ipuflow.target.layout import LINE, Cuts, Layout

_BAND_COUNTS = (2, 3, 4, 6, 8)
_BAND_PRICE = 0.012  # of the cycles, for the code and the building time of one more band


class Band(NamedTuple):
    queries: range
    keys: range
    tiling: Tiling


@dataclass(frozen=True)
class Bands:
    bands: tuple[Band, ...]
    are_side_by_side: bool
    cycles: float

    def result_layout(self, tiles: int) -> Layout:
        """Where the bands' results are joined."""
        last = self.bands[-1]
        *batch, _, width = last.tiling.result.shape
        return spread((*batch, last.queries.stop, width), tiles, minor=-1)

    def __str__(self) -> str:
        return f"causal attention in {len(self.bands)} bands, {'side by side' if self.are_side_by_side else 'in turn'}"


def best_bands(whole: AttentionProblem, layouts: Sequence[Layout], tiles: int, budget: int) -> Bands | None:
    """The operands lie in `layouts`, with their lines running as the product needs. None if no bands fit the budget."""
    fitting = (work for work in _candidates(whole, layouts, tiles, budget) if work.cycles < math.inf)
    return min(fitting, key=lambda work: work.cycles * (1 + _BAND_PRICE * len(work.bands)), default=None)


def _candidates(whole: AttentionProblem, layouts: Sequence[Layout], tiles: int, budget: int) -> Iterator[Bands]:
    def planned(
        intervals: Sequence[tuple[range, range]], pools: Sequence[range]
    ) -> tuple[tuple[Band, ...], list[float]]:
        bands = []
        cycles = []
        for (queries, keys), pool in zip(intervals, pools, strict=True):
            choice = schedule_attention(_band_problem(whole, layouts, queries, keys), len(pool), budget)
            bands.append(Band(queries, keys, on_tiles_from(choice.schedule, pool.start, pool)))
            cycles.append(choice.cycles if choice.is_within_budget else math.inf)
        return tuple(bands), cycles

    strips = Cuts.whole(ceil_div(whole.q.outer, LINE))
    for count in _BAND_COUNTS:
        edges = np.unique(strips.split(count).in_elements(whole.q.outer).stops).tolist()
        intervals = [(range(first, stop), range(min(stop, whole.k.outer))) for first, stop in pairwise([0, *edges])]
        pools = _pools([len(queries) * len(keys) for queries, keys in intervals], tiles)
        if all(pools):
            bands, cycles = planned(intervals, pools)
            if all(band.tiling.schedule.stages == band.tiling.schedule.passes == 1 for band in bands):
                yield Bands(bands, True, max(cycles))
                continue
        bands, cycles = planned(intervals, [range(tiles)] * len(intervals))
        yield Bands(bands, False, sum(cycles))


def _pools(areas: Sequence[int], tiles: int) -> list[range]:
    """Tiles in proportion to the areas. Each pool starts with the first tile of a pair."""
    starts = 2 * np.round(np.cumsum([0, *areas[:-1]]) / sum(areas) * (tiles // 2)).astype(int)
    return [range(first, stop) for first, stop in pairwise([*starts.tolist(), tiles])]


def band_layouts(layouts: Sequence[Layout], queries: range, keys: range) -> list[Layout]:
    q, k, v, *masks = layouts
    parts = [_part(q, -2, queries), _part(k, -2, keys), _part(v, -2, keys)]
    for mask in masks:
        parts.append(_part(_part(mask, -2, queries) if mask.shape[-2] > 1 else mask, -1, keys))
    return parts


def _part(layout: Layout, axis: int, kept: range) -> Layout:
    """The same memory, as the source of a copy of an interval of one axis, which starts at a multiple of 16.

    A box that begins before the interval has a negative start.
    """
    unit = LINE if axis == layout.minor else 1
    first, stop = kept.start // unit, ceil_div(kept.stop, unit)
    cuts = list(layout.cuts)
    along = cuts[axis]
    boxes = np.flatnonzero((along.starts < stop) & (along.stops > first) & (along.sizes > 0))
    cuts[axis] = Cuts(along.starts[boxes] - first, np.minimum(along.stops[boxes], stop) - first, along.block)
    shape = list(layout.shape)
    shape[axis] = len(kept)
    return Layout(tuple(shape), layout.minor, tuple(cuts), layout.tiles.take(boxes, axis - 1))


def _band_problem(whole: AttentionProblem, layouts: Sequence[Layout], queries: range, keys: range) -> AttentionProblem:
    def described(operand: ProductOperand, layout: Layout) -> ProductOperand:
        parts = minor_last(layout.tiles.shape[:-1], operand.minor)
        place = Placed(parts, layout.copies, layout.lines, is_transposed=False, is_temporary=False)
        return ProductOperand(layout.shape, operand.minor, operand.dtype, place)

    q, k, v, *mask = map(described, whole.operands, band_layouts(layouts, queries, keys))
    softmax = whole.softmax._replace(first_query=queries.start)
    return AttentionProblem(q, k, v, mask[0] if mask else None, whole.partials, softmax)
