"""Lowering of attention. Each tile has some queries and some keys: it scores them, weighs them, and mixes the values.

Scores exist for all of a tile's keys at once if they fit. Otherwise the keys come in stages, and the softmax is online.
Tiles that share queries then merge their sums, by the statistics that each kept. If even the sums do not fit, a loop
takes a tile's queries some at a time.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, ints
from ipuflow.compiler.builder import Builder, Loop
from ipuflow.compiler.plan.plan import UNIT, Sharded
from ipuflow.compiler.products.attention_kernels import merging_source, weighing_source
from ipuflow.compiler.products.attention_search import (
    Attention,
    AttentionGrid,
    merging_cycles,
    rank_attention_grids,
    weighing_cycles,
)
from ipuflow.compiler.products.costs import MATRIX_KERNELS
from ipuflow.compiler.products.factors import Factor, Feed, Order, Served, turns_of, whole_shards
from ipuflow.compiler.products.multiply import LINES_READ_PAST, multiply
from ipuflow.compiler.products.notes import explain_attention
from ipuflow.compiler.products.room import Room
from ipuflow.compiler.products.slices import sliced
from ipuflow.compiler.products.sums import gather_parts
from ipuflow.compiler.values import Values
from ipuflow.ir.nodes import Node
from ipuflow.target.layout import LINE, Cuts, Layout, at_rank

# FP16 scores hide a key by -65,504, which such a scale leaves far below any other score.
_HALF_SCALES = (2.0**-7, 2.0**7)
_DIAGONAL = 6  # its place among the weighing kernel's arguments


def lower_attention(values: Values, node: Node) -> Sharded:
    room, options = Room(values), node.options
    factors = [
        Factor(index, at_rank(values.nodes[index].shape, len(node.shape)), inner_axis)
        for index, inner_axis in zip(node.inputs, (-1, -1, -2, -1), strict=False)
    ]
    may_be_half = len(factors) == 3 and _HALF_SCALES[0] <= options.scale <= _HALF_SCALES[1]
    attention = Attention(
        tuple(each.describe(room) for each in factors),
        node.dtype,
        scoring=MATRIX_KERNELS[node.dtype, options.partials if may_be_half else "float32"],
        mixing=MATRIX_KERNELS[node.dtype, options.partials],
    )
    budget = room.budget(node.inputs)
    grids = rank_attention_grids(attention, len(room.pool), budget)
    values.builder.note(explain_attention(grids, budget))
    return _Emitter(room, node, attention, grids[0], factors).run()


class _Pass(NamedTuple):
    depth: int  # of its loop
    queries: int
    excess: int  # queries by which the last pass overshoots


class _Emitter:
    def __init__(
        self, room: Room, node: Node, attention: Attention, grid: AttentionGrid, factors: list[Factor]
    ) -> None:
        self.room, self.node, self.attention, self.grid, self.factors = room, node, attention, grid, factors
        self.builder: Builder = room.values.builder
        self.rows = list(map(Cuts.split, map(Cuts.whole, attention.rows), grid.rows))
        self.loop: _Pass | None = None
        # By batch axes, queries and keys.
        self.tiles: Ints = room.clear_of(grid.tiles, node.inputs) + np.arange(grid.tiles).reshape(*grid.rows, grid.keys)
        if grid.pairs_share_keys:
            self.tiles = self.tiles.reshape(*grid.rows[:-1], grid.keys, grid.rows[-1]).swapaxes(-1, -2)

    def run(self) -> Sharded:
        grid, keys = self.grid, Cuts.whole(self.attention.key_strips).split(self.grid.keys)
        at_once = (True, grid.stages == 1, grid.stages == 1, grid.stages == 1 or grid.passes > 1)
        layouts = self.operand_layouts(keys)
        feed = Feed(
            self.room, list(map(Order, self.factors, layouts, grid.sources, at_once, (True, True, True, False)))
        )
        return self.attend(feed, keys) if grid.passes == 1 else self.attend_in_passes(feed, keys)

    def attend_in_passes(self, feed: Feed, keys: Cuts) -> Sharded:
        """A loop, each pass of which takes as many queries. Those past a tile's last only fill the result's padding."""
        builder, (*batch, queries) = self.builder, self.rows
        chunk = ceil_div(queries.block, self.grid.passes)
        passes = ceil_div(queries.block, chunk)
        cuts = (*batch, replace(queries, block=passes * chunk), Cuts.whole(self.attention.value_strips))
        result = builder.allocate("result", Layout(self.node.shape, -1, cuts, self.tiles[..., None]), self.node.dtype)

        self.rows[-1] = Cuts(queries.starts, np.minimum(queries.starts + chunk, queries.stops), chunk)
        with builder.repeat(passes) as depth:
            self.loop = _Pass(depth, chunk, passes * chunk - queries.block)
            part, units = self.attend(feed, keys), result.line_bytes // UNIT
            loops = map(Loop, part.layout.block, units * result.layout.strides, units * part.layout.strides)
            tiles = part.layout.holders.tiles.ravel()
            builder.copy_nest(tiles, (self.moving(result), 0), (part, 0), [*loops, Loop(units, 1, 1)])
        return result

    def moving(self, value: Sharded) -> Sharded:
        """Each pass's rows of a tensor that has one for each query."""
        if not self.loop or value.layout.shape[-2] == 1:
            return value
        self.builder.constrain(value, self.loop.excess + LINES_READ_PAST)
        return replace(value, advance=(*value.advance, (self.loop.depth, self.loop.queries * value.line_bytes)))

    def attend(self, feed: Feed, keys: Cuts) -> Sharded:
        builder, attention, strips = self.builder, self.attention, self.attention.value_strips
        cuts = (*self.rows, Cuts.whole(strips + 1))  # the last strip is for the statistics
        layout = Layout((*attention.rows, LINE * (strips + 1)), -1, cuts, self.tiles[..., None, :])
        sums = builder.allocate("partial sums", layout, attention.mixing.sums)
        width = ints([ceil_div(self.factors[0].inner, LINE)])
        for stage, part in enumerate(turns_of(keys, self.grid.stages)):
            q, k, v, *mask = feed.serve(self.operand_layouts(part))
            q, *mask = (each._replace(value=self.moving(each.value)) for each in (q, *mask))
            layout = Layout((*attention.rows, self.factors[1].outer), -1, (*self.rows, part), self.tiles[..., None])
            scores = builder.allocate("scores", layout, attention.scoring.sums)
            multiply(builder, attention.scoring, scores, q, k, width, part.sizes, adding=False)
            weights = whole_shards(builder, self.weigh(scores, sums, mask[0] if mask else None, rescaling=stage > 0))
            multiply(builder, attention.mixing, sums, weights, v, part.sizes, ints([strips]), adding=stage > 0)
        return self.merge(sums)

    def operand_layouts(self, keys: Cuts) -> list[Layout]:
        q, k, v, *mask = self.factors
        *batch, queries = self.rows
        by_query, by_key = (len(batch), queries), (len(batch) + 1, keys)
        return [
            q.on_grid(self.tiles, batch, by_query, None),
            k.on_grid(self.tiles, batch, (len(batch) + 1, keys.in_elements(k.outer)), None),
            v.on_grid(self.tiles, batch, None, by_key),
            *(each.on_grid(self.tiles, batch, by_query if each.outer > 1 else None, by_key) for each in mask),
        ]

    def weigh(self, scores: Sharded, sums: Sharded, mask: Served | None, rescaling: bool) -> Sharded:
        builder, layout, options = self.builder, scores.layout, self.node.options
        weights = scores if scores.dtype == self.node.dtype else builder.allocate("weights", layout, self.node.dtype)
        source = weighing_source(
            weights, scores, sums, mask and mask.value, options.scale, options.causal, self.grid.stages > 1
        )
        (*_, query, key), tiles = layout.holders
        keys, tiles = layout.cuts[-1].in_elements(layout.shape[-1]), tiles.ravel()
        builder.call(
            builder.generated("attention_weights", source),
            tiles,
            [(weights, 0), (scores, 0), (sums, 0), (mask.value, mask.offsets[tiles]) if mask else (scores, 0)],
            _rows_in_use(layout),
            keys.sizes[key],
            (layout.cuts[-2].starts[query] - keys.starts[key] + 1) * options.causal % 2**32,
            rescaling,
            cycles=int(weighing_cycles(self.attention, layout.strides[-1], layout.block[-1], rescaling)),
            advances=[(_DIAGONAL, self.loop.depth, self.loop.queries)] if self.loop else [],
        )
        return weights

    def merge(self, sums: Sharded) -> Sharded:
        builder, layout, parts = self.builder, sums.layout, self.grid.keys
        if parts > 1:
            layout = sliced(layout, 1, self.grid.slices, self.room.pool)
            sums = gather_parts(builder, sums, layout)
        layout = replace(
            layout, shape=self.node.shape, cuts=(*layout.cuts[:-1], Cuts.whole(self.attention.value_strips))
        )
        result = builder.allocate("result", layout, self.node.dtype)
        source = merging_source(result, sums.dtype, parts, self.node.options.scale, len(self.factors) > 3)
        builder.call(
            builder.generated("attention_merge", source),
            layout.holders.tiles.ravel(),
            [(result, 0), (sums, 0)],
            _rows_in_use(layout),
            cycles=int(merging_cycles(self.attention, layout.strides[-1], parts)),
        )
        return result


def _rows_in_use(layout: Layout) -> Ints:
    """For each holder, the lines of a strip up to its last that is not padding."""
    extents = [cuts.sizes[cell] - 1 for cuts, cell in zip(layout.cuts[:-1], layout.holders.cells, strict=False)]
    return ints(1 + layout.strides[:-1] @ extents)
