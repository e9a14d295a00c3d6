"""Layouts for elementwise nodes. A fusion of them is one kernel, which runs where its operands already lie."""

import math
from collections.abc import Collection

from ipuflow.compiler.decide.sequences import slot_for_kept_value
from ipuflow.compiler.decide.updates import overwritten_state
from ipuflow.compiler.decide.work import Elementwise
from ipuflow.compiler.kernelgen.fragments import cut_out
from ipuflow.compiler.kernelgen.fusion import Fusion, cycles
from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.layouts.decisions import Group, PlacedTensor
from ipuflow.compiler.plan.spread import SMALLEST_SHARD, spread, subdivide
from ipuflow.ir.primitives.control import VARIABLE
from ipuflow.target.layout import LINE, Layout, at_rank

_EXCHANGE_LINES = 64  # that a kernel gets through in about the time of a phase
_SLOW_SHARD = 500  # cycles. Where the smallest usual shard would take longer, shards are smaller
_QUICK_SHARD = 100  # cycles


def decide_elementwise(decider: Decider, index: int) -> PlacedTensor | None:
    """With nothing to say where it should run, it is deferred."""
    fusion = decider.fusions.get(index)
    if fusion is None or index in decider.placed:  # it is computed inside other nodes' kernels
        return None
    if _has_only_unplaced_scalar_variables(decider, fusion):  # such as a counter's next value
        return None
    if (state := overwritten_state(decider, index)) is not None:
        return _compute_into(decider, index, decider.place(state, layout_for(decider, fusion)))
    if operand_layout(decider, fusion) or any(map(decider.needs_work, fusion.leaves)):
        layout = layout_for(decider, fusion)
        slot = slot_for_kept_value(decider, index, layout)
        return _compute_into(decider, index, slot) if slot else _compute(decider, index, layout)
    if without_copies := _needing_no_copies(decider, fusion):
        return _compute(decider, index, without_copies)
    return None


def _has_only_unplaced_scalar_variables(decider: Decider, fusion: Fusion) -> bool:
    return all(
        decider.is_scalar(leaf)
        and not decider.found(leaf)
        and decider.nodes[decider.origin(leaf)].primitive is VARIABLE
        for leaf in fusion.leaves
    )


def line_cycles(decider: Decider, fusion: Fusion) -> int:
    """About what a kernel takes for each line. Loads and stores run beside the arithmetic."""
    arithmetic = sum(cycles(decider.nodes[member]) for member in fusion.members)
    return LINE // 2 * (1 + max(len(fusion.leaves), arithmetic))


def place_elementwise(decider: Decider, index: int, layout: Layout) -> PlacedTensor:
    return _compute(decider, index, layout)


def operand_layout(decider: Decider, fusion: Fusion) -> Layout | None:
    """The layout of the oldest operand of the full shape, unless another is spread far better."""
    nodes = decider.nodes
    shape = at_rank(nodes[fusion.result].shape)
    full = (leaf for leaf in fusion.leaves if at_rank(nodes[leaf].shape, len(shape)) == shape)
    is_random = decider.is_random(fusion)
    if decider.is_scalar(fusion.result) and not is_random:  # every tile that can work it out does
        homes = (value.layout for value in map(decider.found, fusion.leaves) if value)
        suited = (layout.with_rank(len(shape)) for layout in homes if -layout.minor <= len(shape))
        return max(suited, key=lambda layout: layout.copies, default=None)

    def usable(layout: Layout) -> Layout:
        """Copies of a small tensor are worth keeping in step, since that saves sending the result to them."""
        keeps_copies = layout.copies == 1 or (layout.lines <= SMALLEST_SHARD and not is_random)
        return layout if keeps_copies else subdivide(layout)

    layouts = [usable(layout.with_rank(len(shape))) for layout in map(decider.layout_of, full) if layout]
    least = min((layout.lines for layout in layouts), default=0)
    return next((layout for layout in layouts if layout.lines <= 2 * least + SMALLEST_SHARD), None)


def _needing_no_copies(decider: Decider, fusion: Fusion) -> Layout | None:
    """An input is sent only once. If it is broadcast, leaving those axes whole may cost less than an exchange."""
    shape = at_rank(decider.nodes[fusion.result].shape)
    sent_once = (leaf for leaf in fusion.leaves if not decider.found(leaf) and not decider.may_replicate(leaf))
    shapes = [at_rank(decider.nodes[leaf].shape, len(shape)) for leaf in sent_once]
    whole = {axis for sizes in shapes for axis, size in enumerate(sizes) if size < shape[axis]}
    if not whole or all(map(decider.is_scalar, fusion.leaves)):  # each tile that needs the result gets the scalars
        return None
    layout = spread(shape, decider.tiles, whole=whole)
    return layout if layout.lines <= spread(shape, decider.tiles).lines + _EXCHANGE_LINES else None


def layout_for(decider: Decider, fusion: Fusion, whole: Collection[int] = ()) -> Layout:
    """That of an operand, or else an even spread that does not cut the axes in `whole`."""
    shape = decider.nodes[fusion.result].shape
    minors = (decider.minor_of(leaf) for leaf in fusion.leaves if decider.nodes[leaf].shape == shape)
    minor = next(filter(None, minors), None)
    per_line = line_cycles(decider, fusion)
    is_slow = per_line * min(SMALLEST_SHARD, math.prod(shape) // LINE) > _SLOW_SHARD
    smallest = max(1, _QUICK_SHARD // per_line) if is_slow else SMALLEST_SHARD
    return operand_layout(decider, fusion) or spread(shape, decider.tiles, smallest, minor, whole)


def fetch_leaves(decider: Decider, index: int, layout: Layout) -> list[PlacedTensor]:
    """The operands of a node's fusion, each as the shards of `layout` need it."""
    leaves = decider.fusions[index].leaves
    wanted = [(leaf, layout.broadcast_source(decider.nodes[leaf].shape)) for leaf in leaves]
    if layout.lines <= SMALLEST_SHARD:
        # A view of another of the views then reads their common source, and both can share a phase.
        for leaf, source_layout in reversed(wanted):
            decider.place(leaf, source_layout)
    return decider.fetch(index, wanted)


def _compute(decider: Decider, index: int, layout: Layout) -> PlacedTensor:
    fusion = decider.fusions[index]
    work = Elementwise(cut_out(decider.nodes, fusion.leaves, fusion.members), layout)
    return decider.compute(index, work, fetch_leaves(decider, index, layout), layout)


def _compute_into(decider: Decider, index: int, target: PlacedTensor) -> PlacedTensor:
    fusion = decider.fusions[index]
    work = Elementwise(cut_out(decider.nodes, fusion.leaves, fusion.members), target.layout, has_target=True)
    decider.add(Group(work, (target, *fetch_leaves(decider, index, target.layout)), (), index))
    return target
