"""Layouts for reductions and running sums. Each tile reduces its shard, and the partial results are reduced again."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import ceil_div, round_up
from ipuflow.compiler.decide.elementwise import fetch_leaves, layout_for, line_cycles, operand_layout
from ipuflow.compiler.decide.work import CombinePartials, RunningSum, ShardReduction
from ipuflow.compiler.kernelgen.fragments import Fragment, cut_out
from ipuflow.compiler.kernelgen.fusion import Fusion
from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.layouts.decisions import PlacedTensor
from ipuflow.compiler.plan.buffers import WORD, line_bytes
from ipuflow.compiler.plan.spread import SMALLEST_SHARD, cut_up, share_out, spread, subdivide
from ipuflow.exchange.estimate import PHASE_CYCLES, phase_events
from ipuflow.ir.nodes import BACKWARD
from ipuflow.ir.primitive import Primitive, Trait
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.ir.types import TensorType
from ipuflow.target import chip
from ipuflow.target.layout import LINE, Cuts, Layout, axis_at_rank

_FAN_IN = 64  # the most lines of partial results that one tile gathers for each line of its own
_SPARSE_SHARD = 128  # lines, from which it matters that they are mostly padding
_LOOK_AHEAD = 48  # nodes
_PART_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 46, 64, 128, 256, 512)
_LEVEL_CYCLES = 350  # for the kernel that combines partial results, however few
_PARTIAL_CYCLES = 2  # for each word that it combines
_ROW_CYCLES = 12  # to finish each of a tile's results
_STRIP_CYCLES = 250  # for each strip of a shard, which is a message of its own for each tile of a product that needs it
_MANY_BOXES = 16  # down the rows, from which those messages count
_TILE_PRICE = 0.25  # cycles. Every tile in use makes builds and simulations slower


class _Passes(NamedTuple):
    """The work that follows a reduction's layout. A softmax, say, has two reductions and reads its rows four times."""

    line_cycles: int
    reductions: int
    is_multiplied: bool  # whether a product is likely to read the result


def decide_reduction(decider: Decider, index: int) -> PlacedTensor | None:
    node = decider.nodes[index]
    fusion = decider.fusions[index]
    axes = tuple(axis_at_rank(node.shape, axis) for axis in node.options.axes)
    layout = _quickest_layout(decider, index, axes)
    follower = _follower(decider, index)
    epilogue = None
    if follower is not None:
        epilogue = cut_out(decider.nodes, [index], decider.fusions[follower].members)

    terms = cut_out(decider.nodes, fusion.leaves, fusion.members)
    work = _shard_reduction(node.primitive, axes, terms, layout, epilogue)
    partial = decider.compute(index, work, fetch_leaves(decider, index, layout), work.result)
    if work.is_packed:
        combining = CombinePartials(node.op, work.lines_of_results, epilogue)
        result = decider.compute(index, combining, [partial], combining.result)
    else:
        result = finish_reduction(decider, index, node.primitive, partial, axes, epilogue)
    if follower is None:
        return result
    decider.placed[follower] = result
    return None


def _follower(decider: Decider, index: int) -> int | None:
    """The end of a fusion that is the only reader of a reduction, reads nothing else, and cannot raise an error.

    The reduction's last kernel computes it too. In a norm it is the mean, the epsilon and the root.
    """
    nodes = decider.nodes
    node = nodes[index]
    readers = set(decider.computation.consumers[index])
    reading = decider.loaded_by.get(index, [])
    if len(reading) != 1:
        return None
    (root,) = reading
    fusion = decider.fusions[root]
    is_alike = (nodes[root].type, nodes[root].region) == (node.type, node.region) and fusion.result == root
    members = [nodes[member] for member in fusion.members if nodes[member].primitive is not CONSTANT]
    is_plain = all(member.type == node.type and not member.has(Trait.ASSERTS | Trait.GENERATED) for member in members)
    return root if is_alike and is_plain and fusion.leaves == [index] and readers <= set(fusion.members) else None


def _quickest_layout(decider: Decider, index: int, axes: tuple[int, ...]) -> Layout:
    """Where the operand lies, unless moving it saves more than it costs."""
    fusion = decider.fusions[index]
    layout = layout_for(decider, fusion)
    is_placed = operand_layout(decider, fusion) is not None
    longest = int(np.argmax(layout.shape))
    is_sparse = layout.order[0] in axes and layout.shape[layout.minor] <= LINE and layout.lines > _SPARSE_SHARD
    if is_sparse and longest not in axes and not is_placed:  # or each result would take a line
        layout = spread(layout.shape, decider.tiles, minor=longest - len(layout.shape))
    if is_placed and _parts(layout, axes) == 1:
        return layout

    passes = _passes(decider, index)
    full = [
        decider.nodes[leaf] for leaf in fusion.leaves if decider.nodes[leaf].shape == decider.nodes[fusion.result].shape
    ]
    line_words = sum(line_bytes(leaf.dtype) for leaf in full) // WORD

    def cost(candidate: Layout) -> float:
        cycles = _lines_in_time(candidate, axes) * passes.line_cycles + passes.reductions * _finishing_cycles(
            candidate, axes
        )
        if passes.is_multiplied and candidate.block[-2] * _MANY_BOXES <= candidate.shape[-2]:
            cycles += _STRIP_CYCLES * candidate.block[candidate.minor]
        if is_placed and candidate is not layout:
            senders = ceil_div(candidate.lines, layout.block[layout.minor])
            cycles += PHASE_CYCLES + phase_events(layout.lines * line_words, candidate.lines * line_words, senders)
        return float(cycles + _TILE_PRICE * candidate.tiles.size)

    return min((layout, *_rows_in_parts(layout, axes, decider.tiles, passes)), key=cost)


def _lines_in_time(layout: Layout, axes: tuple[int, ...]) -> float:
    """As many as a tile could get through if no worker idled. They share its results, unless those are very few."""
    results = _results_on_a_tile(layout, axes)
    if layout.order[0] not in axes or 2 * results < chip.WORKERS:
        return layout.lines
    return layout.lines * round_up(results, chip.WORKERS) / results


def _passes(decider: Decider, index: int) -> _Passes:
    """Over this reduction's operands, and over what is made from them before the next product."""
    nodes = decider.nodes
    shape = nodes[decider.fusions[index].result].shape
    tensors = {leaf for leaf in decider.fusions[index].leaves if nodes[leaf].shape == shape}
    cycles = line_cycles(decider, decider.fusions[index])
    reductions = 1
    is_gradient = nodes[index].phase == BACKWARD  # which goes on to a product, though that may be far ahead
    for later in range(index + 1, min(len(nodes), index + _LOOK_AHEAD)):
        if nodes[later].has(Trait.PRODUCT | Trait.REGION | Trait.ASSIGNMENT):
            is_read = not tensors.isdisjoint(nodes[later].inputs)
            return _Passes(cycles, reductions, is_multiplied=(is_read or is_gradient) and decider.largest_product > 0)
        fusion = decider.fusions.get(later)
        if fusion and nodes[fusion.result].shape == shape and tensors.intersection(fusion.leaves):
            cycles += line_cycles(decider, fusion)
            if nodes[later].has(Trait.REDUCTION):
                reductions += 1
            else:
                tensors.add(later)
    return _Passes(cycles, reductions, is_multiplied=is_gradient and decider.largest_product > 0)


def _rows_in_parts(like: Layout, axes: tuple[int, ...], tiles: int, passes: _Passes) -> Iterator[Layout]:
    """Layouts that give each group of neighbouring tiles as few results as can be, and share their terms within it."""
    terms = Layout.over(np.arange(1), like.shape, like.minor, [None] * len(like.shape)).block
    most = min(tiles, math.prod(terms[axis] for axis in axes))
    smallest = int(np.clip(_LEVEL_CYCLES // passes.line_cycles, 1, SMALLEST_SHARD))
    for parts in (*(count for count in _PART_COUNTS if count < most), most):
        rows = spread(like.shape, tiles // parts, smallest * parts, like.minor, whole=axes)
        counts = dict(zip(axes, share_out([terms[axis] for axis in axes], parts), strict=True))
        used = math.prod(counts.values())
        groups = replace(rows, tiles=rows.tiles * used + np.arange(used))
        yield cut_up(groups, [int(counts.get(axis, 1)) for axis in range(len(like.shape))])


def _finishing_cycles(layout: Layout, axes: tuple[int, ...]) -> float:
    """What one reduction takes besides reading its terms."""
    parts = _parts(layout, axes)
    results = _results_on_a_tile(layout, axes)
    if parts == 1:
        return _ROW_CYCLES * results
    levels = 1 if parts <= _FAN_IN else 2
    fan_in = parts ** (1 / levels)
    # Whole lines of results are shared out among the tiles once they are many.
    words = fan_in * results if layout.order[0] in axes else LINE * max(results, min(_FAN_IN, fan_in * results))
    level = PHASE_CYCLES + phase_events(0, words, fan_in) + _LEVEL_CYCLES + _PARTIAL_CYCLES * words
    return float(_ROW_CYCLES * results + levels * level)


def finish_reduction(
    decider: Decider,
    index: int,
    reduction: Primitive,
    partial: PlacedTensor,
    axes: tuple[int, ...],
    epilogue: Fragment | None = None,
) -> PlacedTensor:
    """Reduce a tensor of which each tile has one entry along `axes`, as work for a node. None of them is the minor."""
    while (parts := _parts(layout := partial.layout, axes)) > 1:
        kept = [None if axis in axes else (axis, cuts) for axis, cuts in enumerate(layout.cuts)]
        gathered = Layout.over(layout.tiles, layout.shape, layout.minor, kept)
        if parts > _FAN_IN:
            gathered = _in_groups(gathered, axes, parts)
        elif gathered.lines > _FAN_IN:  # or else every tile works out the result, as most will need it
            gathered = subdivide(gathered, whole=axes)
        operands = decider.rearrange(index, [(partial, gathered)], "gather partial results")
        itself = Fragment((TensorType(layout.shape, partial.dtype),), ())
        work = _shard_reduction(reduction, axes, itself, gathered, epilogue)
        partial = decider.compute(index, work, operands, work.result)
    return partial


def _in_groups(gathered: Layout, axes: Sequence[int], parts: int) -> Layout:
    """Each tile takes some of the results from some of the parts, so that none holds much more than it did."""
    kept = [axis for axis in gathered.order if axis not in axes]
    counts = share_out([gathered.block[axis] for axis in kept], min(_FAN_IN, gathered.copies))
    groups = min(gathered.copies // math.prod(counts), math.isqrt(parts - 1) + 1)
    counts += share_out([gathered.block[axis] for axis in axes], groups)
    return cut_up(gathered, [int(count) for _, count in sorted(zip([*kept, *axes], counts, strict=True))])


def _parts(layout: Layout, axes: Sequence[int]) -> int:
    """How many tiles share the terms of each result."""
    return math.prod(int(np.count_nonzero(layout.cuts[axis].sizes)) for axis in axes)


def _results_on_a_tile(layout: Layout, axes: Sequence[int]) -> int:
    """Lines of them, unless the minor axis is reduced."""
    return math.prod(block for axis, block in enumerate(layout.block) if axis not in axes)


def _shard_reduction(
    reduction: Primitive, axes: tuple[int, ...], terms: Fragment, layout: Layout, epilogue: Fragment | None
) -> ShardReduction:
    """The epilogue is left out unless this is the last level."""
    layout = layout.without_empty_boxes()
    parts = _parts(layout, axes)
    if parts > 1 and layout.order[0] in axes:
        return ShardReduction(reduction.name, axes, terms, layout, _packed(layout, axes), is_packed=True)
    shape = list(layout.shape)
    cuts = list(layout.cuts)
    for axis in axes:
        shape[axis] = len(cuts[axis].starts)
        cuts[axis] = Cuts.whole(shape[axis]).split(shape[axis])
    result = replace(layout, shape=tuple(shape), cuts=tuple(cuts))
    return ShardReduction(reduction.name, axes, terms, layout, result, epilogue=epilogue if parts == 1 else None)


def _packed(layout: Layout, axes: tuple[int, ...]) -> Layout:
    """For partial results of a word each, with axes of boxes, of parts, and of the results in a box."""
    parts = _parts(layout, axes)
    results = _results_on_a_tile(layout, axes)
    rank = len(layout.shape)
    tiles = np.moveaxis(layout.tiles, sorted(axes), range(rank - len(axes), rank)).reshape(-1, parts, 1, layout.copies)
    cuts = (Cuts.whole(len(tiles)).split(len(tiles)), Cuts.whole(parts).split(parts))
    return Layout((len(tiles), parts, results), -1, (*cuts, Cuts.whole(ceil_div(results, LINE))), tiles)


def decide_cumsum(decider: Decider, index: int) -> PlacedTensor:
    node = decider.nodes[index]
    (source,) = node.inputs
    axis = axis_at_rank(node.shape, node.options.axis)
    layout = layout_for(decider, Fusion(source, [], [source]), whole=[axis])
    if _parts(layout, [axis]) > 1:
        layout = spread(layout.shape, decider.tiles, minor=layout.minor, whole=[axis])
    return decider.compute(index, RunningSum(axis), decider.fetch(index, [(source, layout)]), layout)
