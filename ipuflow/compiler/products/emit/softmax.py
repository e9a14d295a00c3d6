"""Calling attention's own kernels: those that turn scores into weights, and the one that merges the sums."""

from ipuflow.base.arrays import Ints, ints
from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.kernelgen.padding import last_places
from ipuflow.compiler.plan.buffers import Advance, Sharded
from ipuflow.compiler.products.emit.attention_kernels import bias_rows, merging_source, weighing_source
from ipuflow.compiler.products.emit.turns import Turn
from ipuflow.compiler.products.planner import costs
from ipuflow.compiler.products.planner.schedule import Narrow, OnlineSoftmax
from ipuflow.target.layout import LINE, Layout

_DIAGONAL = 7  # its place among the weighing kernel's arguments
_LINES_READ_PAST = 3  # the end of the weights, by the kernel that narrows them


def weigh(
    builder: PlanBuilder,
    step: OnlineSoftmax,
    turn: Turn,
    weights: Sharded,
    scores: Sharded,
    sums: Sharded,
    mask: Sharded | None,
) -> None:
    layout = scores.layout
    schedule = turn.tiling.schedule
    query_axis, key_axis = step.scores.outer_axis, step.scores.minor_axis
    queries = layout.cuts[-2]
    keys = layout.cuts[-1].in_elements(layout.shape[-1])
    (*_, query, key), tiles = layout.holders

    diagonal: Ints | int = 0
    advance: Advance = ()
    if step.options.is_causal:  # how many keys a tile's first query sees
        diagonal = (step.options.first_query + queries.starts[query] - keys.starts[key] + 1) % 2**32
        advance = turn.advance(query_axis, queries.block) + turn.advance(key_axis, -keys.block)
    is_rescaling = not turn.is_first(key_axis)
    rescaled_strips = sums.layout.block[-1] - 1 if is_rescaling else 0
    source = weighing_source(weights, scores, sums, mask, step.options, schedule.stages > 1)
    cycles = costs.softmax_cycles(layout.strides[-1], keys.block // LINE, scores.dtype, bool(mask), rescaled_strips)
    bias = weights
    if mask and scores.dtype == "float16":
        elements = bias_rows(scores, mask) * keys.block
        bias = builder.allocate(
            "mask in float16", Layout.over(tiles.ravel(), (1, elements), -1, [None, None]), "float16"
        )
    builder.call(
        builder.generated("attention_weights", source),
        tiles.ravel(),
        [(weights, 0), (scores, 0), (sums, 0), (mask or scores, 0), (bias, 0)],
        _rows_in_use(layout) | is_rescaling << 16,
        keys.sizes[key],
        diagonal,
        cycles=int(cycles),
        advances=[(_DIAGONAL, depth, stride) for depth, stride in advance],
    )


def narrow(builder: PlanBuilder, step: Narrow, target: Sharded, source: Sharded) -> None:
    layout = source.layout
    builder.constrain(source, _LINES_READ_PAST, must_interleave=True)
    builder.call(
        "narrow_weights",
        layout.holders.tiles.ravel(),
        [(target, 0), (source, 0)],
        layout.lines,
        step.exponent,
        cycles=costs.narrowing_cycles(layout.lines),
    )


def merge(builder: PlanBuilder, step: OnlineSoftmax, result: Sharded, sums: Sharded, parts: int) -> None:
    layout = result.layout
    is_checked = builder.checks_overflow and result.dtype == "float16"
    source = merging_source(result, sums.dtype, parts, step, is_checked, builder.overflow_is_error)
    scalars = [_rows_in_use(layout), last_places(layout)] if is_checked else [_rows_in_use(layout)]
    builder.call(
        builder.generated("attention_merge", source),
        layout.holders.tiles.ravel(),
        [(result, 0), (sums, 0)],
        *scalars,
        cycles=int(costs.merge_cycles(layout.strides[-1], parts, layout.block[-1], sums.dtype)),
    )


def _rows_in_use(layout: Layout) -> Ints:
    """For each holder, the lines of a strip up to its last that is not padding."""
    extents = [cuts.sizes[cell] - 1 for cuts, cell in zip(layout.cuts[:-1], layout.holders.cells, strict=False)]
    return ints(1 + layout.strides[:-1] @ extents)
