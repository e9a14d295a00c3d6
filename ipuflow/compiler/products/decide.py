"""From a product's node to its schedule: describing the operands to the planner, and putting them where it says."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ipuflow.base.arrays import ceil_div, ints
from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.layouts.decisions import PlacedTensor
from ipuflow.compiler.products.budget import MemoryBudget
from ipuflow.compiler.products.causal import decide_in_bands
from ipuflow.compiler.products.few_queries import decide_few_queries, offer, softmax_options
from ipuflow.compiler.products.planner.attention import AttentionProblem, schedule_attention
from ipuflow.compiler.products.planner.convolution import ConvolutionProblem, schedule_convolution
from ipuflow.compiler.products.planner.estimate import is_cut_like
from ipuflow.compiler.products.planner.matmul import MatmulProblem, Pins, schedule_matmul
from ipuflow.compiler.products.planner.operands import Placed, ProductOperand, Unplaced
from ipuflow.compiler.products.planner.schedule import Schedule, minor_last
from ipuflow.compiler.products.planner.tiling import Tiling, can_be_adopted, on_tiles_from, on_tiles_of
from ipuflow.compiler.products.readers import partner_layout, summed_axes, wanted_minor
from ipuflow.ir.primitive import Trait
from ipuflow.target.layout import Layout, at_rank, in_lines


def decide_matmul(decider: Decider, index: int) -> PlacedTensor:
    node = decider.nodes[index]
    budget = MemoryBudget(decider, node.options.tiles or range(decider.tiles))
    left_rank, right_rank = (len(decider.nodes[operand].shape) for operand in node.inputs)
    rank = max(2, left_rank, right_rank)
    operands = [
        _with_adoptable_layouts(budget, operand, _describe(budget, operand, rank, minor))
        for operand, minor in zip(node.inputs, summed_axes(decider.computation, node), strict=True)
    ]

    pins = Pins(**dict(node.options.plan))
    has_vector = 1 in (left_rank, right_rank)
    if has_vector:  # it streams, as one row, so that the result's lines run along the matrix
        pins = pins._replace(swapped=right_rank == 1)
    wanted = None if has_vector else wanted_minor(decider.computation, index)
    left, right = operands
    matmul = MatmulProblem(left, right, node.options.partials, node.dtype, wanted, pins, node.options.exponent)
    return _decide_product(budget, index, matmul, has_vector)


def decide_packed_matmul(decider: Decider, index: int) -> PlacedTensor:
    node = decider.nodes[index]
    budget = MemoryBudget(decider, range(decider.tiles))
    x, weights = node.inputs
    packed = replace(_describe(budget, weights, 2, -1), packing=node.options.packing)
    operands = _describe(budget, x, 2, -1), _with_adoptable_layouts(budget, weights, packed)
    wanted = wanted_minor(decider.computation, index)
    return _decide_product(budget, index, MatmulProblem(*operands, node.options.partials, node.dtype, wanted, Pins()))


def _decide_product(budget: MemoryBudget, index: int, matmul: MatmulProblem, has_vector: bool = False) -> PlacedTensor:
    decider = budget.decider
    node = decider.nodes[index]
    operands = matmul.left, matmul.right
    partner = None if has_vector or len(budget.pool) < decider.tiles else partner_layout(decider, index)
    if budget.is_scarce:  # and results whose lines all run one way need fewer kernels
        pins = matmul.pins._replace(swapped=bool(matmul.pins.swapped))
        matmul = replace(matmul, spares_code=True, pins=pins)
    if partner:
        matmul = replace(matmul, partner=partner.tiles.shape[:-1])
    schedule, reasons, *_ = schedule_matmul(matmul, len(budget.pool), budget.for_product(node.inputs))

    if partner and _can_lie_with(partner, schedule, operands):
        tiling = replace(on_tiles_from(schedule, 0, budget.pool), tiles=partner.tiles)
    elif schedule.adopted is None:
        tiling = on_tiles_from(schedule, _first_tile(budget, schedule, node.inputs, operands), budget.pool, has_vector)
    else:
        is_b = schedule.inputs[schedule.adopted].matrix == schedule.multiplies[0].b
        layout = _adoptable_layout(budget, node.inputs[schedule.adopted], operands[schedule.adopted], is_b)
        assert layout
        tiling = on_tiles_of(schedule, layout, budget.pool, has_vector)
    return decider.compute(index, tiling, _fetch_operands(decider, index, tiling), tiling.result, note=reasons)


def _can_lie_with(partner: Layout, schedule: Schedule, operands: Sequence[ProductOperand]) -> bool:
    is_alike = not schedule.is_swapped and is_cut_like(schedule, partner.tiles.shape[:-1])
    return bool(is_alike) and not _needs_emptiest_tiles(schedule, operands)


def decide_attention(decider: Decider, index: int) -> PlacedTensor:
    node = decider.nodes[index]
    budget = MemoryBudget(decider, range(decider.tiles))
    operands = [
        _describe(budget, operand, len(node.shape), minor)
        for operand, minor in zip(node.inputs, summed_axes(decider.computation, node), strict=True)
    ]
    q, k, v, *mask = operands
    attention = AttentionProblem(q, k, v, mask[0] if mask else None, node.options.partials, softmax_options(node))
    schedule, reasons, cycles, _ = schedule_attention(attention, len(budget.pool), budget.for_product(node.inputs))
    by_dot_products = offer(decider, index, budget.for_product(node.inputs))
    if by_dot_products and by_dot_products.cycles < cycles:
        return decide_few_queries(decider, index, by_dot_products)
    if in_bands := decide_in_bands(decider, index, attention, cycles, budget.for_product(node.inputs)):
        return in_bands
    tiling = on_tiles_from(schedule, _first_tile(budget, schedule, node.inputs, operands), budget.pool)
    return decider.compute(index, tiling, _fetch_operands(decider, index, tiling), tiling.result, note=reasons)


def decide_convolution(decider: Decider, index: int) -> PlacedTensor:
    node = decider.nodes[index]
    budget = MemoryBudget(decider, range(decider.tiles))
    images, filters = operands = [_describe(budget, operand, len(node.shape), -1) for operand in node.inputs]
    options = node.options
    windows = tuple(options.windows(images.shape[2:4], options.taps(filters.shape)))
    convolution = ConvolutionProblem(images, filters, windows, options.partials, bool(options.run), options.exponent)
    schedule, reasons, *_ = schedule_convolution(convolution, len(budget.pool), budget.for_product(node.inputs))
    tiling = on_tiles_from(schedule, _first_tile(budget, schedule, node.inputs, operands), budget.pool)
    return decider.compute(index, tiling, _fetch_operands(decider, index, tiling), tiling.result, note=reasons)


def _is_unplaced(decider: Decider, index: int) -> bool:
    """Whether it comes from the host, and may be put anywhere at no cost."""
    return not decider.found(index) and not decider.needs_work(index)


def _describe(budget: MemoryBudget, index: int, rank: int, minor: int) -> ProductOperand:
    decider = budget.decider
    node = decider.nodes[index]
    shape = at_rank(node.shape, rank)
    if _is_unplaced(decider, index):
        return ProductOperand(shape, minor, node.dtype, budget.for_operand(index))
    if layout := decider.layout_of(index):
        return ProductOperand(shape, minor, node.dtype, _placed(decider, index, layout.with_rank(rank), minor))
    lines = ceil_div(math.prod(in_lines(shape, minor)), decider.tiles)
    is_transposed = decider.minor_of(index) not in (None, minor)
    return ProductOperand(shape, minor, node.dtype, Placed((), 1, lines, is_transposed, _is_temporary(decider, index)))


def _placed(decider: Decider, index: int, layout: Layout, minor: int) -> Placed:
    parts = minor_last(layout.tiles.shape[:-1], minor)
    return Placed(parts, layout.copies, layout.lines, layout.minor != minor, _is_temporary(decider, index))


def _is_temporary(decider: Decider, index: int) -> bool:
    origin = decider.origin(index)
    has_one_reader = all(len(decider.computation.consumers[name]) == 1 for name in (index, origin))
    return has_one_reader and not decider.nodes[origin].has(Trait.RESIDENT | Trait.CARRIER)


def _with_adoptable_layouts(budget: MemoryBudget, index: int, operand: ProductOperand) -> ProductOperand:
    def adoptable(as_b: bool) -> Placed | None:
        layout = _adoptable_layout(budget, index, operand, as_b)
        return _placed(budget.decider, index, layout, operand.minor) if layout else None

    return replace(operand, adoptable=adoptable(as_b=False), adoptable_as_b=adoptable(as_b=True))


def _adoptable_layout(budget: MemoryBudget, index: int, operand: ProductOperand, as_b: bool) -> Layout | None:
    """The latest layout that an operand has been given, of those of which a grid can be made."""
    versions = budget.decider.versions(index) if budget.decider.found(index) else []
    layouts = (version.layout for version in reversed(versions) if version.layout.minor == operand.minor)
    at_product_rank = (layout.with_rank(len(operand.shape)) for layout in layouts)
    for layout in at_product_rank:
        if can_be_adopted(layout, operand.minor, budget.pool, as_b, operand.packing):
            return layout
    return None


def _needs_emptiest_tiles(schedule: Schedule, operands: Sequence[ProductOperand]) -> bool:
    """Whether the grid stores an operand that was allowed the room of the tiles that store least."""
    return any(
        isinstance(operand.place, Unplaced) and operand.place.headroom and source.in_place
        for operand, source in zip(operands, schedule.sources, strict=True)
    )


def _first_tile(
    budget: MemoryBudget, schedule: Schedule, indices: Sequence[int], operands: Sequence[ProductOperand]
) -> int:
    """A grid lies at one end of its pool, and if possible at the end where no operand does.

    What a tile has already must be copied in a step of its own. Whatever has no layout yet will start from tile 0.
    """
    decider = budget.decider
    pool = budget.pool
    if _needs_emptiest_tiles(schedule, operands):
        return budget.emptiest_tiles(schedule.tiles)
    if all(isinstance(operand.place, Unplaced) for operand in operands):
        return pool.start
    last = pool.start + (len(pool) - schedule.tiles) // 2 * 2
    layouts = filter(None, map(decider.layout_of, indices))
    taken = np.concatenate([ints([0]), *(layout.tiles.ravel() for layout in layouts)])
    return int(last) if taken.max() < last else pool.start


def _fetch_operands(decider: Decider, product: int, tiling: Tiling) -> list[PlacedTensor]:
    """Those that are needed before the loops cross the fabric in one phase."""
    wanted = []
    for number, index in enumerate(decider.nodes[product].inputs):
        # A view is made straight into the layout that is wanted of it.
        is_view = decider.nodes[decider.origin(index)].has(Trait.VIEW)
        if not decider.found(index) and not is_view:
            decider.place(index, tiling.storage(number))
        rank = len(tiling.schedule.result.shape)
        present = decider.layout_of(index)
        wanted.append((index, tiling.operand_layout(number, present and present.with_rank(rank))))
    return decider.fetch(product, wanted)
