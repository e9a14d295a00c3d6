"""Layouts for reductions and running sums. Each tile reduces its shard, and the partial results are reduced again."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ipuflow.base.arrays import ceil_div
from ipuflow.compiler.decide.elementwise import fetch_leaves, layout_for, operand_layout
from ipuflow.compiler.decide.work import RunningSum, ShardReduction
from ipuflow.compiler.kernelgen.fragments import Fragment, cut_out
from ipuflow.compiler.kernelgen.fusion import Fusion
from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.layouts.decisions import PlacedTensor
from ipuflow.compiler.plan.spread import cut_up, share_out, spread, subdivide
from ipuflow.ir.primitive import Primitive
from ipuflow.ir.types import TensorType
from ipuflow.target.layout import LINE, Cuts, Layout, axis_at_rank

_FAN_IN = 64  # the most lines of partial results that one tile gathers for each line of its own
_SMALL_SHARD = 128  # lines. Up to here, having whole rows on a tile is quicker than a second level


def decide_reduction(decider: Decider, index: int) -> PlacedTensor:
    node = decider.nodes[index]
    fusion = decider.fusions[index]
    axes = tuple(axis_at_rank(node.shape, axis) for axis in node.options.axes)
    layout = layout_for(decider, fusion)
    longest = int(np.argmax(layout.shape))
    is_sparse = layout.order[0] in axes and layout.shape[layout.minor] <= LINE and layout.lines > _SMALL_SHARD
    if is_sparse and longest not in axes and not operand_layout(decider, fusion):  # or each result would take a line
        layout = spread(layout.shape, decider.tiles, minor=longest - len(layout.shape))
    if _parts(layout, axes) > 1:
        rows = spread(layout.shape, decider.tiles, minor=layout.minor, whole=axes)
        if rows.lines <= max(2 * layout.lines, _SMALL_SHARD):
            layout = rows
    work = _shard_reduction(node.primitive, axes, cut_out(decider.nodes, fusion.leaves, fusion.members), layout)
    partial = decider.compute(index, work, fetch_leaves(decider, index, layout), work.result)
    return finish_reduction(decider, index, node.primitive, partial, axes)


def finish_reduction(
    decider: Decider, index: int, reduction: Primitive, partial: PlacedTensor, axes: tuple[int, ...]
) -> PlacedTensor:
    """Reduce a tensor of which each tile has just one line along `axes`, as work for a node."""
    while (parts := _parts(layout := partial.layout, axes)) > 1:
        kept = [None if axis in axes else (axis, cuts) for axis, cuts in enumerate(layout.cuts)]
        gathered = Layout.over(layout.tiles, layout.shape, layout.minor, kept)
        if parts > _FAN_IN:
            gathered = _in_groups(gathered, axes, parts)
        elif gathered.lines > _FAN_IN:  # or else every tile works out the result, as most will need it
            gathered = subdivide(gathered, whole=axes)
        operands = decider.rearrange(index, [(partial, gathered)], "gather partial results")
        itself = Fragment((TensorType(layout.shape, partial.dtype),), ())
        work = _shard_reduction(reduction, axes, itself, gathered)
        partial = decider.compute(index, work, operands, work.result)
    return partial


def _in_groups(gathered: Layout, axes: Sequence[int], parts: int) -> Layout:
    """Each tile takes some of the results from some of the parts, so that none holds much more than it did."""
    kept = [axis for axis in gathered.order if axis not in axes]
    counts = share_out([gathered.block[axis] for axis in kept], min(_FAN_IN, gathered.copies))
    groups = min(gathered.copies // math.prod(counts), ceil_div(parts, _FAN_IN))
    counts += share_out([gathered.block[axis] for axis in axes], groups)
    return cut_up(gathered, [int(count) for _, count in sorted(zip([*kept, *axes], counts, strict=True))])


def _parts(layout: Layout, axes: Sequence[int]) -> int:
    """How many tiles share the terms of each result."""
    return math.prod(int(np.count_nonzero(layout.cuts[axis].sizes)) for axis in axes)


def _shard_reduction(reduction: Primitive, axes: tuple[int, ...], fragment: Fragment, layout: Layout) -> ShardReduction:
    layout = layout.without_empty_boxes()
    minor = layout.order[0]
    joins_lanes = minor in axes and (_parts(layout, axes) == 1 or layout.shape[minor] < LINE)
    shape = list(layout.shape)
    cuts = list(layout.cuts)
    for axis in axes:
        parts = len(cuts[axis].starts)
        shape[axis] = parts * LINE if axis == minor and not joins_lanes else parts
        cuts[axis] = Cuts.whole(parts).split(parts)
    result = replace(layout, shape=tuple(shape), cuts=tuple(cuts))
    return ShardReduction(reduction.name, axes, fragment, layout, joins_lanes, result)


def decide_cumsum(decider: Decider, index: int) -> PlacedTensor:
    node = decider.nodes[index]
    (source,) = node.inputs
    axis = axis_at_rank(node.shape, node.options.axis)
    layout = layout_for(decider, Fusion(source, [], [source]), whole=[axis])
    if _parts(layout, [axis]) > 1:
        layout = spread(layout.shape, decider.tiles, minor=layout.minor, whole=[axis])
    return decider.compute(index, RunningSum(axis), decider.fetch(index, [(source, layout)]), layout)
