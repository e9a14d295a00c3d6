"""Lowering of reductions and running sums. Each tile reduces its shard, and the partial results are reduced again."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ipuflow.base.arrays import ceil_div
from ipuflow.compiler.builder import Builder
from ipuflow.compiler.kernelgen.expressions import Expression, Walk, literal
from ipuflow.compiler.kernelgen.fusion import Group
from ipuflow.compiler.kernelgen.kernel_writer import KernelWriter, Level, merged, vector_type
from ipuflow.compiler.lower.maps import anchor, fetch_leaves, layout_for
from ipuflow.compiler.move.redistribute import redistribute
from ipuflow.compiler.plan.plan import Sharded
from ipuflow.compiler.plan.spread import cut_up, share_out, spread, subdivide
from ipuflow.compiler.values import Values
from ipuflow.ir.nodes import Node
from ipuflow.target.dtypes import FLOATS
from ipuflow.target.layout import LINE, Cuts, Layout, axis_at_rank

_FAN_IN = 64  # the most lines of partial results that one tile gathers for each line of its own
_SMALL_SHARD = 128  # lines. Up to here, having whole rows on a tile is quicker than a second level
_COMBINED = {"sum": "{} + {}", "max": "maximum({}, {})", "min": "minimum({}, {})", "fmax": "max({}, {})"}
_ITSELF = Group(0, [], [0])


def lower_reduction(values: Values, node: Node) -> Sharded:
    builder, group = values.builder, values.groups[values.builder.node]
    axes = tuple(axis_at_rank(node.shape, axis) for axis in node.options.axes)
    layout = layout_for(values, group)
    longest = int(np.argmax(layout.shape))
    is_sparse = layout.order[0] in axes and layout.shape[layout.minor] <= LINE and layout.lines > _SMALL_SHARD
    if is_sparse and longest not in axes and not anchor(values, group):  # or each result would take up a line
        layout = spread(layout.shape, builder.tiles, minor=longest - len(layout.shape))
    if _parts(layout, axes) > 1:
        rows = spread(layout.shape, builder.tiles, minor=layout.minor, whole=axes)
        layout = rows if rows.lines <= max(2 * layout.lines, _SMALL_SHARD) else layout
    operands = fetch_leaves(values, group, layout)
    return reduced(
        builder,
        node.op,
        _reduce_shards(builder, node.op, node.dtype, layout, axes, values.nodes, group, operands),
        axes,
    )


def reduced(builder: Builder, op: str, partial: Sharded, axes: Sequence[int]) -> Sharded:
    """Finish a reduction, given a tensor in which each tile has just one line along `axes`."""
    while (parts := _parts(layout := partial.layout, axes)) > 1:
        kept = [None if axis in axes else (axis, cuts) for axis, cuts in enumerate(layout.cuts)]
        gathered = Layout.over(layout.tiles, layout.shape, layout.minor, kept)
        if parts > _FAN_IN:
            gathered = _in_groups(gathered, axes, parts)
        elif gathered.lines > _FAN_IN:  # or else every tile works out the result, as most will need it
            gathered = subdivide(gathered, whole=axes)
        with builder.because("gather partial results"):
            operands = redistribute(builder, [(partial, gathered)])
        partial = _reduce_shards(builder, op, partial.dtype, gathered, axes, (), _ITSELF, operands)
    return partial


def _in_groups(gathered: Layout, axes: Sequence[int], parts: int) -> Layout:
    """Each tile takes some of the results from some of the parts, so that none holds much more than it did."""
    kept = [axis for axis in gathered.order if axis not in axes]
    counts = share_out([gathered.block[axis] for axis in kept], min(_FAN_IN, gathered.copies))
    groups = min(gathered.copies // math.prod(counts), ceil_div(parts, _FAN_IN))
    counts += share_out([gathered.block[axis] for axis in axes], groups)
    return cut_up(gathered, [int(count) for _, count in sorted(zip([*kept, *axes], counts, strict=True))])


def _parts(layout: Layout, axes: Sequence[int]) -> int:
    return math.prod(int(np.count_nonzero(layout.cuts[axis].sizes)) for axis in axes)


def _reduce_shards(
    builder: Builder,
    op: str,
    dtype: str,
    layout: Layout,
    axes: Sequence[int],
    nodes: Sequence[Node],
    group: Group,
    operands: Sequence[Sharded],
) -> Sharded:
    """If another level will follow, the 16 lanes of a line are kept apart until then."""
    layout, minor = layout.without_empty_boxes(), layout.order[0]
    joins_lanes = minor in axes and (_parts(layout, axes) == 1 or layout.shape[minor] < LINE)
    shape, cuts = list(layout.shape), list(layout.cuts)
    for axis in axes:
        parts = len(cuts[axis].starts)
        shape[axis] = parts * (LINE if axis == minor and not joins_lanes else 1)
        cuts[axis] = Cuts.whole(parts).split(parts)
    result = builder.allocate("result", replace(layout, shape=tuple(shape), cuts=tuple(cuts)), dtype)

    kernel = KernelWriter(builder, layout)
    walk = Walk(kernel, layout, lanes=2)
    walk.array("out", result, "Out")
    expression = Expression(walk, nodes, group, operands)
    if minor in axes and layout.shape[minor] % LINE:
        walk.count(minor)
    _write_reduction(walk, expression, op, "float32" if dtype in FLOATS else "int32", axes, joins_lanes)
    kernel.call(f"{op}_{expression.name}".rstrip("_"), expression.cycles, expression.flops + math.prod(layout.shape))
    return result


def _write_reduction(
    walk: Walk, expression: Expression, op: str, dtype: str, axes: Sequence[int], joins_lanes: bool
) -> None:
    kernel, layout, minor = walk.kernel, walk.layout, walk.layout.order[0]
    extreme = math.inf if dtype == "float32" else 2**31 - 1
    identity = literal({"sum": 0, "min": extreme}.get(op, -extreme - 1), dtype)

    def between(axis: int, starts: ArrayLike, stops: ArrayLike) -> Level:
        bounds, level = f"{kernel.scalar(starts)}, {kernel.scalar(stops)}", walk.level(axis)
        return level if bounds == f"0, {level.passes}" else level._replace(bounds=bounds)

    kept = [walk.level(axis) for axis in layout.order if axis not in axes] + [walk.along_a_line()] * (not joins_lanes)
    within = [between(axis, 0, layout.spans(axis)[1]) for axis in layout.order[1:] if axis in axes]
    # A line that is partly padding is read by a second copy of the loops, so that only it pays for a mask.
    nests: list[tuple[list[Level], bool]] = [(within, False)]
    if minor in axes:
        elements, within = layout.spans(minor)[1], within + [walk.along_a_line()] * joins_lanes
        full, every = elements // LINE, ceil_div(elements, LINE)
        ranges = [(0 * full, full, False), (full, every, True)]
        nests = [([between(minor, low, high), *within], masked) for low, high, masked in ranges if (low < high).any()]
    # With too few results to share, the workers share the terms of each instead.
    busiest = max((level.utilisation for level in merged(kept)), default=0.0)
    together = busiest < 0.5 and all(merged(levels) for levels, _ in nests) and layout.lines >= 4

    with kernel.loops(kept, shared=not together) as outer:
        kernel.write(f"total = {vector_type(dtype, 2)}({identity})")
        for levels, masked in nests:
            with kernel.loops(levels, outer, shared=together) as at:
                term = f"{dtype}({expression.at(at)})"
                if masked:
                    term = f"where({walk.coordinate(minor, at)} < {layout.shape[minor]}, {term}, {identity})"
                kernel.write(f"total = {_COMBINED[op].format('total', term)}")
        if joins_lanes:
            kernel.write(f"total = {vector_type(dtype, 2)}({_COMBINED[op].format('total[0]', 'total[1]')})")
        if not together:
            kernel.write(f"out[{outer['out']}] = total")
            return
        combined = f"all_{op.removeprefix('f')}(total)"
        if dtype == "float32" and op in ("max", "min"):  # all_max and all_min pass over a NaN
            combined += f" + all_sum(where(isnan(total), total, {literal(0.0, dtype)}))"
        kernel.write(f"total = {combined}")
        with kernel.suite("if worker() == 0"):
            kernel.write(f"out[{outer['out']}] = total")


def lower_cumsum(values: Values, node: Node) -> Sharded:
    builder, (source,) = values.builder, node.inputs
    axis = axis_at_rank(node.shape, node.options.axis)
    layout = layout_for(values, Group(source, [], [source]), whole=[axis])
    if _parts(layout, [axis]) > 1:
        layout = spread(layout.shape, builder.tiles, minor=layout.minor, whole=[axis])
    (operand,) = values.fetch([(source, layout)])
    result = builder.allocate("result", layout, node.dtype)

    kernel, pair = KernelWriter(builder, layout), vector_type(node.dtype, 2)
    walk, in_lines = Walk(kernel, layout, lanes=2), axis == layout.order[0]
    walk.array("out", result, "Out")
    walk.array("x", operand)
    others = [walk.level(each) for each in layout.order if each != axis] + [walk.along_a_line()] * (not in_lines)
    with kernel.loops(others) as outer:
        kernel.write(f"total = {pair}(0)")
        with (
            kernel.loops([walk.level(axis)], outer, shared=False) as line,
            kernel.loops([walk.along_a_line()] * in_lines, line, shared=False) as at,
        ):
            kernel.write(f"term = x[{at['x']}]")
            kernel.write(f"total = total[1] + {pair}(term[0], term[0] + term[1])" if in_lines else "total += term")
            kernel.write(f"out[{at['out']}] = total")
    kernel.call("cumsum", layout.lines * LINE * 2, math.prod(layout.shape))
    builder.may_overwrite(result, [operand])
    return result
