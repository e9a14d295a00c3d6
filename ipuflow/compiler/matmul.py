"""Lowering of matrix products. There is one recipe: gather, multiply in one or more stages, and sum."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ipuflow.arrays import Ints, ceil_div, expand
from ipuflow.compiler import runtime
from ipuflow.compiler.builder import Builder
from ipuflow.compiler.gemm_search import LINES_READ_PAST, Grid, Operand, Product, choose_grid
from ipuflow.compiler.plan import Sharded
from ipuflow.compiler.redistribute import redistribute
from ipuflow.compiler.spread import subdivide
from ipuflow.compiler.sums import add_up
from ipuflow.compiler.values import Values
from ipuflow.graph.nodes import Node, Shape
from ipuflow.layout import LINE, Cuts, Layout, at_rank


@dataclass(frozen=True)
class _Factor:
    """An operand, with as many axes as the product."""

    index: int
    shape: Shape
    inner_axis: int  # -1 or -2

    @property
    def outer(self) -> int:
        return self.shape[-3 - self.inner_axis]


def lower_matmul(values: Values, node: Node) -> Sharded:
    a, b = _factors(values, node)
    rows = (*map(max, a.shape[:-2], b.shape[:-2]), a.outer)
    left, right = (
        Operand(each.shape[:-2], each.index not in values.placed, values.may_replicate(each.index)) for each in (a, b)
    )
    product = Product(
        left,
        right,
        rows=rows,
        inner_strips=ceil_div(a.shape[a.inner_axis], LINE),
        column_strips=ceil_div(b.outer, LINE),
        dtype=node.dtype,
        partials=str(node.options["partials"]),
    )
    operands = (values.nodes[index] for index in node.inputs)
    stored = values.host_bytes + sum(each.nbytes for each in operands if not each.from_host)
    budget = values.strategy.working_share * (len(runtime.DATA) - stored / values.builder.tiles)
    result = _multiply(values, product, choose_grid(product, values.builder.tiles, int(budget)), a, b)
    return result if result.layout.shape == at_rank(node.shape) else _without_rows(result)


def _factors(values: Values, node: Node) -> tuple[_Factor, _Factor]:
    shapes = [values.nodes[index].shape for index in node.inputs]
    rank = max(2, *map(len, shapes))
    is_vector = len(shapes[1]) == 1
    inner_axes = (-2 if node.options["transpose_a"] else -1, -1 if node.options["transpose_b"] or is_vector else -2)
    a, b = map(_Factor, node.inputs, (at_rank(shape, rank) for shape in shapes), inner_axes)
    # A vector goes on the left, as one row, so that the result's lines run along the matrix.
    return (b, a) if is_vector else (a, b)


def _without_rows(value: Sharded) -> Sharded:
    """Drop the axis that stood for a vector's one row."""
    layout = value.layout
    shape, cuts = (each[:-2] + each[-1:] for each in (layout.shape, layout.cuts))
    return replace(value, layout=Layout(shape, -1, cuts, layout.tiles[..., 0, :, :]))  # type: ignore[arg-type]


def _multiply(values: Values, product: Product, grid: Grid, a: _Factor, b: _Factor) -> Sharded:
    builder, rank = values.builder, len(a.shape)
    # Tiles by batch axes, rows, columns and inner part.
    tiles = np.arange(math.prod(grid.rows) * grid.columns * grid.inner).reshape(*grid.rows, grid.inner, grid.columns)
    tiles = tiles.swapaxes(-1, -2)
    cuts = list(map(Cuts.split, map(Cuts.whole, (*product.rows, product.column_strips)), (*grid.rows, grid.columns)))
    inner = Cuts.whole(product.inner_strips).split(grid.inner)

    def layout_of(factor: _Factor, part: Cuts) -> Layout:
        batch = [(axis, cuts[axis]) if factor.shape[axis] > 1 else None for axis in range(rank - 2)]
        outer = (rank - 2, cuts[-2]) if factor is a else (rank - 1, cuts[-1].in_elements(factor.outer))
        last = [outer, (rank, part)] if factor.inner_axis == -1 else [(rank, part), outer]
        return Layout.over(tiles, factor.shape, factor.inner_axis, batch + last)

    homes = [values.near(each.index, layout_of(each, inner), single_copy=grid.stages > 1) for each in (a, b)]
    layout = Layout((*product.rows, b.outer), -1, tuple(cuts), tiles)  # each "copy" is one part of the sum
    partials = builder.allocate("partial sums", layout, product.partials)
    builder.constrain(partials, LINES_READ_PAST, must_interleave=True)
    for stage in range(grid.stages):
        part = inner.split(grid.stages).every(grid.stages, stage)
        left, right = redistribute(builder, [(homes[0], layout_of(a, part)), (homes[1], layout_of(b, part))])
        builder.constrain(left, LINES_READ_PAST)
        builder.constrain(right, is_weights=True)
        builder.apart.append((left.buffer, partials.buffer))
        for operand in (left, right):
            _clear_padding(builder, operand)
        _call_kernel(builder, product, partials, left, right, part, adding=stage > 0)
    return _sum_parts(builder, partials, product.dtype)


def _clear_padding(builder: Builder, operand: Sharded) -> None:
    """The kernel multiplies whole lines, and even zero times a stale NaN is NaN."""
    layout = operand.layout
    size, cuts = layout.shape[layout.minor], layout.cuts[layout.minor]
    if size % LINE and not operand.zero_padded:
        cells, tiles = layout.holders
        last = cuts.stops[cells[layout.minor]] * LINE > size
        pitch = layout.strides[layout.minor]
        offset = (cuts.sizes[-1] - 1) * pitch * operand.line_bytes
        kept = size % LINE * operand.line_bytes // LINE
        builder.call("clear_tails", tiles[last].ravel(), [(operand, offset)], pitch, operand.line_bytes, kept)


def _call_kernel(
    builder: Builder, product: Product, c: Sharded, a: Sharded, b: Sharded, inner: Cuts, adding: bool
) -> None:
    layout, looped = c.layout, product.looped_axes
    *cells, part = np.indices(layout.tiles.shape).reshape(layout.tiles.ndim, -1)
    extents = np.stack([cuts.sizes[cell] for cuts, cell in zip(layout.cuts, cells, strict=True)])
    rows = 1 + layout.strides[looped:-1] @ (extents[looped:-1] - 1)

    call: Ints = np.arange(len(part))
    offsets = np.zeros((3, len(call)), dtype=np.int64)
    for axis in range(looped):
        parent, index = expand(extents[axis, call])
        steps = [each.line_bytes * each.layout.strides[axis] * (each.layout.shape[axis] > 1) for each in (c, a, b)]
        call, offsets = call[parent], offsets[:, parent] + np.outer(steps, index)

    pitches = [each.layout.strides[each.layout.minor] for each in (c, a, b)]
    cycles = math.prod(layout.block[:looped]) * product.kernel.cycles(int(rows.max()), inner.block * layout.block[-1])
    builder.call(
        product.kernel.symbol + "_add" * adding,
        layout.tiles.ravel()[call],
        list(zip((c, a, b), offsets, strict=True)),
        *(column[call] for column in (rows, inner.sizes[part], extents[-1])),
        pitches[0] | pitches[1] << 16,
        pitches[2],
        cycles=cycles,
    )


def _sum_parts(builder: Builder, partials: Sharded, dtype: str) -> Sharded:
    """Each tile that holds one part of a box's sum adds up all the parts of a slice of that box."""
    layout, parts = partials.layout, partials.layout.copies
    if parts == 1 and partials.dtype == dtype:
        return partials
    if parts > 1:
        whole, shape = Cuts.whole(parts), (parts, *layout.shape)
        stacked = Layout(shape, -1, (whole.split(parts), *layout.cuts), np.moveaxis(layout.tiles, -1, 0)[..., None])
        layout = subdivide(layout)
        gathered = Layout(shape, -1, (whole, *layout.cuts), layout.tiles[None])
        (partials,) = redistribute(builder, [(replace(partials, layout=stacked), gathered)])
    result = builder.allocate("result", layout, dtype)
    add_up(builder, result, partials, parts)
    return result
