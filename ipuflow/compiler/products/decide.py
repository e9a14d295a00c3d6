"""From a product's node to its schedule: describing the operands to the planner, and putting them where it says."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import ceil_div, ints
from ipuflow.compiler.plan.plan import Sharded
from ipuflow.compiler.products.budget import MemoryBudget
from ipuflow.compiler.products.emit.nest import emit_product
from ipuflow.compiler.products.planner.attention import Attention, schedule_attention
from ipuflow.compiler.products.planner.matmul import Matmul, Pins, schedule_matmul
from ipuflow.compiler.products.planner.operands import Operand, Placed, Unplaced
from ipuflow.compiler.products.planner.schedule import Schedule, SoftmaxOptions, minor_last
from ipuflow.compiler.products.planner.tiling import Tiling, can_be_adopted, on_tiles_from, on_tiles_of
from ipuflow.compiler.products.readers import summed_axes, wanted_minor
from ipuflow.compiler.values import Values
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Trait
from ipuflow.target.layout import Layout, at_rank, in_lines


class Decision(NamedTuple):
    tiling: Tiling
    operands: list[Sharded]  # as the emitter needs them
    reasons: str


def lower_matmul(values: Values, node: Node) -> Sharded:
    return _emit(values, decide_matmul(values, values.builder.node))


def lower_attention(values: Values, node: Node) -> Sharded:
    return _emit(values, decide_attention(values, values.builder.node))


def _emit(values: Values, decision: Decision) -> Sharded:
    values.builder.note(decision.reasons)
    return emit_product(values.builder, decision.tiling, decision.operands)


def decide_matmul(values: Values, index: int) -> Decision:
    node = values.nodes[index]
    budget = MemoryBudget(values, node.options.tiles or range(values.builder.tiles))
    left_rank, right_rank = (len(values.nodes[operand].shape) for operand in node.inputs)
    rank = max(2, left_rank, right_rank)
    operands = [
        _with_adoptable_layouts(budget, operand, _describe(budget, operand, rank, minor))
        for operand, minor in zip(node.inputs, summed_axes(values.computation, node), strict=True)
    ]

    pins = Pins(**dict(node.options.plan))
    has_vector = 1 in (left_rank, right_rank)
    if has_vector:  # it streams, as one row, so that the result's lines run along the matrix
        pins = pins._replace(swapped=right_rank == 1)
    wanted = None if has_vector else wanted_minor(values.computation, index)
    left, right = operands
    matmul = Matmul(left, right, node.options.partials, node.dtype, wanted, pins)
    schedule, reasons = schedule_matmul(matmul, len(budget.pool), budget.for_product(node.inputs))

    if schedule.adopted is None:
        tiling = on_tiles_from(schedule, _first_tile(budget, schedule, node.inputs, operands), budget.pool, has_vector)
    else:
        is_b = schedule.inputs[schedule.adopted].matrix == schedule.multiplies[0].b
        layout = _adoptable_layout(budget, node.inputs[schedule.adopted], operands[schedule.adopted], is_b)
        assert layout
        tiling = on_tiles_of(schedule, layout, budget.pool, has_vector)
    return Decision(tiling, _fetch_operands(values, tiling, node.inputs), reasons)


def decide_attention(values: Values, index: int) -> Decision:
    node = values.nodes[index]
    budget = MemoryBudget(values, range(values.builder.tiles))
    operands = [
        _describe(budget, operand, len(node.shape), minor)
        for operand, minor in zip(node.inputs, summed_axes(values.computation, node), strict=True)
    ]
    q, k, v, *mask = operands
    options = node.options
    softmax = SoftmaxOptions(options.scale, options.causal, options.fill, options.safe_softmax)
    attention = Attention(q, k, v, mask[0] if mask else None, options.partials, softmax)
    schedule, reasons = schedule_attention(attention, len(budget.pool), budget.for_product(node.inputs))
    tiling = on_tiles_from(schedule, _first_tile(budget, schedule, node.inputs, operands), budget.pool)
    return Decision(tiling, _fetch_operands(values, tiling, node.inputs), reasons)


def _is_unplaced(values: Values, index: int) -> bool:
    """Whether it comes from the host, and may be put anywhere at no cost."""
    return not values.found(index) and not values.is_waiting(index)


def _describe(budget: MemoryBudget, index: int, rank: int, minor: int) -> Operand:
    values = budget.values
    node = values.nodes[index]
    shape = at_rank(node.shape, rank)
    if _is_unplaced(values, index):
        return Operand(shape, minor, node.dtype, budget.for_operand(index))
    if layout := values.layout_of(index):
        return Operand(shape, minor, node.dtype, _placed(values, index, layout.with_rank(rank), minor))
    lines = ceil_div(math.prod(in_lines(shape, minor)), values.builder.tiles)
    is_transposed = values.minor_of(index) not in (None, minor)
    return Operand(shape, minor, node.dtype, Placed((), 1, lines, is_transposed, _is_temporary(values, index)))


def _placed(values: Values, index: int, layout: Layout, minor: int) -> Placed:
    parts = minor_last(layout.tiles.shape[:-1], minor)
    return Placed(parts, layout.copies, layout.lines, layout.minor != minor, _is_temporary(values, index))


def _is_temporary(values: Values, index: int) -> bool:
    origin = values.origin(index)
    has_one_reader = all(len(values.computation.consumers[name]) == 1 for name in (index, origin))
    return has_one_reader and not values.nodes[origin].has(Trait.RESIDENT | Trait.CARRIER)


def _with_adoptable_layouts(budget: MemoryBudget, index: int, operand: Operand) -> Operand:
    def adoptable(as_b: bool) -> Placed | None:
        layout = _adoptable_layout(budget, index, operand, as_b)
        return _placed(budget.values, index, layout, operand.minor) if layout else None

    return replace(operand, adoptable=adoptable(as_b=False), adoptable_as_b=adoptable(as_b=True))


def _adoptable_layout(budget: MemoryBudget, index: int, operand: Operand, as_b: bool) -> Layout | None:
    """The latest layout that an operand has been given, of those of which a grid can be made."""
    versions = budget.values.versions(index) if budget.values.found(index) else []
    layouts = (version.layout for version in reversed(versions) if version.layout.minor == operand.minor)
    at_product_rank = (layout.with_rank(len(operand.shape)) for layout in layouts)
    return next(
        (layout for layout in at_product_rank if can_be_adopted(layout, operand.minor, budget.pool, as_b)), None
    )


def _first_tile(budget: MemoryBudget, schedule: Schedule, indices: Sequence[int], operands: Sequence[Operand]) -> int:
    """A grid lies at one end of its pool, and if possible at the end where no operand does.

    What a tile has already must be copied in a step of its own. Whatever has no layout yet will start from tile 0.
    """
    values, pool = budget.values, budget.pool
    for operand, source in zip(operands, schedule.sources, strict=True):
        if isinstance(operand.place, Unplaced) and operand.place.headroom and source.in_place:
            return budget.emptiest_tiles(schedule.tiles)
    if all(isinstance(operand.place, Unplaced) for operand in operands):
        return pool.start
    last = pool.start + (len(pool) - schedule.tiles) // 2 * 2
    layouts = filter(None, map(values.layout_of, indices))
    taken = np.concatenate([ints([0]), *(layout.tiles.ravel() for layout in layouts)])
    return int(last) if taken.max() < last else pool.start


def _fetch_operands(values: Values, tiling: Tiling, indices: Sequence[int]) -> list[Sharded]:
    """Those that are needed before the loops cross the fabric in one phase."""
    wanted = []
    for number, index in enumerate(indices):
        is_view = values.nodes[values.origin(index)].has(Trait.VIEW)  # which is made straight into the layout it needs
        if not values.found(index) and not is_view:
            values.near(index, tiling.storage(number))
        rank = len(tiling.schedule.result.shape)
        present = values.layout_of(index)
        wanted.append((index, tiling.operand_layout(number, present and present.with_rank(rank))))
    return values.fetch(wanted)
