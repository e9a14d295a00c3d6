"""The steps of attention with very few queries: scores, the values' weighted sums, and the merging of their parts."""

import math
from collections.abc import Sequence

import numpy as np

from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.move.gather import gather
from ipuflow.compiler.move.runs import FIRST_ADDRESS, PADDING
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.compiler.products.emit import few_queries_kernels as kernels
from ipuflow.compiler.products.emit.padding import clear_padding
from ipuflow.compiler.products.planner import costs
from ipuflow.compiler.products.planner.few_queries import RECORD_WORDS, SharedKeys
from ipuflow.target.layout import LINE, Cuts, Layout


def emit_shared_keys(builder: PlanBuilder, work: SharedKeys, operands: Sequence[Sharded]) -> Sharded:
    q, k, v, *masks = operands
    if q.buffer == k.buffer:  # the dot products load from both at once, so they must lie apart
        q = builder.copied("operand", q)
    scores = _scores(builder, work, q, k)
    mask = masks[0] if masks else None
    sums = _mix(builder, work, scores, v, mask)
    if work.parts > 1:
        sums = _gather_parts(builder, work, sums)
    return _merge(builder, work, sums, mask)


def _scratch(builder: PlanBuilder, role: str, like: Layout, elements: int, dtype: str = "float32") -> Sharded:
    """A plain array on each tile of a layout."""
    return builder.allocate(role, _row_on_each_tile(like, elements), dtype)


def _row_on_each_tile(like: Layout, elements: int) -> Layout:
    tiles = like.holders.tiles.ravel()
    rows = Cuts.whole(len(tiles)).split(len(tiles))
    return Layout.over(tiles, (len(tiles), elements), -1, [(0, rows), None])


def _scores(builder: PlanBuilder, work: SharedKeys, q: Sharded, k: Sharded) -> Sharded:
    """A call for each of a tile's heads."""
    layout = work.scores
    scores = builder.allocate("scores", layout, "float32")
    clear_padding(builder, q)
    clear_padding(builder, k)
    builder.apart.append((q.buffer, k.buffer))

    kernel = costs.VECTOR_KERNELS[q.dtype]
    queries = work.queries_on_a_tile
    rows = int(layout.strides[-1])
    heads = work.heads_on_a_tile
    tiles = layout.holders.tiles.ravel()
    head = np.tile(np.arange(heads), len(tiles))
    depth = q.layout.block[-1]
    strips = layout.block[-1]
    arrays = [(scores, queries), (q, queries), (k, strips * LINE)]
    builder.call(
        kernel.symbol,
        np.repeat(tiles, heads),
        [(value, head * lines * value.line_bytes) for value, lines in arrays],
        queries,
        depth,
        strips,
        rows | rows << 16,
        k.layout.strides[-1],
        cycles=heads * int(kernel.cycles(queries, depth, strips)),
        flops=2 * math.prod(layout.shape) * work.problem.q[-1],
        peak=kernel.peak,
    )
    return scores


def _mix(builder: PlanBuilder, work: SharedKeys, scores: Sharded, v: Sharded, mask: Sharded | None) -> Sharded:
    layout = scores.layout
    rows = int(layout.strides[-1])
    sums = _scratch(builder, "partial sums", layout, work.sums.lines * RECORD_WORDS)
    weights = _scratch(builder, "weights", layout, layout.lines * LINE, v.dtype)
    chunks = _scratch(builder, "weights", layout, 2 * rows * kernels.row_chunks(rows))
    source = kernels.mixing_source(scores, v, mask, work.queries_on_a_tile, work.softmax)
    _, keys = layout.spans(len(layout.shape) - 1)
    builder.call(
        builder.generated("attention_mix", source),
        layout.holders.tiles.ravel(),
        [(value, 0) for value in (sums, sums, weights, chunks, scores, v, mask or scores)],
        keys,
        cycles=work.cycles,
        flops=2 * math.prod(layout.shape) * work.problem.v[-1],
    )
    return sums


def _gather_parts(builder: PlanBuilder, work: SharedKeys, sums: Sharded) -> Sharded:
    """Each tile of the result gets the record of each of its lines, from one part after another."""
    boxes = work.sums
    shard = sums.layout.lines * LINE
    first_part = np.arange(len(boxes.holders.tiles))[:, None] * work.parts * shard
    # Every element is marked with the address of its line's record in the first part, and taken to the result's layout.
    marks = np.repeat(FIRST_ADDRESS + first_part + RECORD_WORDS * np.arange(boxes.lines), LINE, axis=1)
    records = work.result.pack(boxes.unpack(marks.astype(np.int32)))[:, None, ::LINE, None]
    within = shard * np.arange(work.parts)[:, None, None] + np.arange(RECORD_WORDS)
    addresses = np.where(records == PADDING, PADDING, records + within).reshape(len(records), -1).astype(np.int32)
    with builder.because("bring the parts of each sum together"):
        return gather(builder, _row_on_each_tile(work.result, addresses.shape[1]), "float32", addresses, [sums])


def _merge(builder: PlanBuilder, work: SharedKeys, sums: Sharded, mask: Sharded | None) -> Sharded:
    layout = work.result
    result = builder.allocate("result", layout, work.problem.dtype)
    shares = _scratch(builder, "weights", layout, layout.lines * work.parts)
    totals = _scratch(builder, "weights", layout, layout.lines * kernels.part_chunks(layout.lines, work.parts))
    builder.call(
        builder.generated("attention_merge", kernels.merging_source(result, work.parts, work.softmax, mask)),
        layout.holders.tiles.ravel(),
        [(value, 0) for value in (result, shares, totals, sums)],
        cycles=work.problem.merging_cycles(layout.lines, work.parts),
    )
    return result
