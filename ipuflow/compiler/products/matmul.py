"""Lowering of matrix products. There is one recipe: gather, multiply in one or more turns, and sum."""

from dataclasses import replace

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div
from ipuflow.compiler.plan.plan import Sharded
from ipuflow.compiler.products.factors import Factor, Feed, Order, turns_of
from ipuflow.compiler.products.multiply import multiply
from ipuflow.compiler.products.notes import explain_product
from ipuflow.compiler.products.readers import wanted_axis
from ipuflow.compiler.products.room import Room
from ipuflow.compiler.products.search import Grid, Pins, Product, rank_grids
from ipuflow.compiler.products.slices import sliced
from ipuflow.compiler.products.sums import add_parts, round_sums
from ipuflow.compiler.products.supply import Free, Lying
from ipuflow.compiler.values import Values
from ipuflow.ir.nodes import Node
from ipuflow.target.layout import LINE, Cuts, Layout, at_rank


def lower_matmul(values: Values, node: Node) -> Sharded:
    room = Room(values, node.options.tiles)
    factors, plan = _factors(values, node), dict(node.options.plan)
    is_vector = [len(values.nodes[index].shape) == 1 for index in node.inputs]
    # A vector streams, as one row, so that the result's lines run along the matrix.
    fixed = is_vector[1] if any(is_vector) else plan.get("swapped")
    plan.pop("swapped", None)
    wanted = None if any(is_vector) else wanted_axis(values.computation, values.builder.node)

    def lent(factor: Factor, gives_columns: bool) -> Lying | None:
        layout = _adoptable(room, factor, gives_columns)
        return factor.lying_in(layout) if layout else None

    operands = [each.describe(room) for each in factors]
    products = tuple(
        Product(
            operands[swapped],
            operands[not swapped],
            dtype=values.nodes[node.inputs[0]].dtype,
            partials=node.options.partials,
            result=node.dtype,
            swapped=swapped,
            adoptable=(lent(factors[swapped], gives_columns=False), lent(factors[not swapped], gives_columns=True)),
            suits_reader=wanted in (None, -1 - swapped),
        )
        for swapped in (False, True)
        if fixed in (None, swapped)
    )
    budget = room.budget(node.inputs)
    grids = rank_grids(products, len(room.pool), budget, Pins(**plan))
    values.builder.note(explain_product(grids, budget))

    swapped = grids[0].product.swapped
    result = _emit(room, grids[0], factors[swapped], factors[not swapped])
    if any(is_vector):
        return result if result.layout.shape == at_rank(node.shape) else _without_rows(result)
    return _transposed(result) if swapped else result


def _factors(values: Values, node: Node) -> list[Factor]:
    shapes = [values.nodes[index].shape for index in node.inputs]
    rank = max(2, *map(len, shapes))
    is_vector = len(shapes[1]) == 1
    inner_axes = (-2 if node.options.transpose_a else -1, -1 if node.options.transpose_b or is_vector else -2)
    return list(map(Factor, node.inputs, (at_rank(shape, rank) for shape in shapes), inner_axes))


def _adoptable(room: Room, factor: Factor, gives_columns: bool) -> Layout | None:
    """The latest layout that the operand has been given, of those of which a grid can be made."""
    for version in reversed(room.values.versions(factor.index) if room.values.found(factor.index) else []):
        if version.layout.minor == factor.inner_axis:
            layout = version.layout.with_rank(len(factor.shape))
            *_, outer, inner = factor.inner_last(layout.cuts)
            starts_lines = ((outer.starts % LINE == 0) | (outer.sizes == 0)).all()
            is_within = room.pool.start <= layout.tiles.min() and layout.tiles.max() < room.pool.stop
            if is_within and inner.sizes.all() and (starts_lines or not gives_columns):
                return layout
    return None


def _without_rows(value: Sharded) -> Sharded:
    """Drop the axis that stood for a vector's one row."""
    layout = value.layout
    shape, cuts = (each[:-2] + each[-1:] for each in (layout.shape, layout.cuts))
    return replace(value, layout=Layout(shape, -1, cuts, layout.tiles[..., 0, :, :]))  # type: ignore[arg-type]


def _transposed(value: Sharded) -> Sharded:
    layout = value.layout
    shape, cuts = ((*each[:-2], each[-1], each[-2]) for each in (layout.shape, layout.cuts))
    return replace(value, layout=Layout(shape, -2, cuts, layout.tiles.swapaxes(-2, -3)))  # type: ignore[arg-type]


def _fresh_grid(room: Room, grid: Grid, operands: list[int]) -> tuple[Ints, list[Cuts]]:
    """Tiles by batch axes, rows, columns and inner part, and the cuts of each of those axes."""
    product, first = grid.product, room.clear_of(grid.tiles, operands)
    stored = zip((product.a.place, product.b.place), grid.sources, strict=True)
    if any(isinstance(place, Free) and place.headroom and source.in_place for place, source in stored):
        first = room.emptiest(grid.tiles)
    tiles = first + np.arange(grid.tiles)
    if grid.pairs_share_b:
        tiles = np.moveaxis(tiles.reshape(*grid.rows[:-1], grid.columns, grid.inner, grid.rows[-1]), -1, -3)
    else:
        tiles = tiles.reshape(*grid.rows, grid.inner, grid.columns).swapaxes(-1, -2)
    sizes = (*product.rows, product.column_strips, product.inner_strips)
    return tiles, list(map(Cuts.split, map(Cuts.whole, sizes), tiles.shape))


def _adopted_grid(grid: Grid, factor: Factor, layout: Layout) -> tuple[Ints, list[Cuts]]:
    *batch, outer, inner = factor.inner_last(layout.cuts)
    product, rank = grid.product, len(layout.shape)
    batch = [
        cuts if size > 1 else Cuts.whole(whole)
        for cuts, size, whole in zip(batch, layout.shape, product.rows, strict=False)
    ]
    *batch_axes, outer_axis, inner_axis = factor.inner_last(range(rank))
    if grid.adopted == 0:
        tiles = layout.tiles[..., : grid.columns].transpose(*batch_axes, outer_axis, rank, inner_axis)
        return tiles, [*batch, outer, Cuts.whole(product.column_strips).split(grid.columns), inner]
    tiles = layout.tiles[..., : grid.rows[-1]].transpose(*batch_axes, rank, outer_axis, inner_axis)
    columns = Cuts.of(ceil_div(outer.starts, LINE), ceil_div(outer.stops, LINE))
    return tiles, [*batch, Cuts.whole(product.rows[-1]).split(grid.rows[-1]), columns, inner]


def _emit(room: Room, grid: Grid, a: Factor, b: Factor) -> Sharded:
    builder, product, rank = room.values.builder, grid.product, len(a.shape)
    kept = None if grid.adopted is None else _adoptable(room, (a, b)[grid.adopted], grid.adopted == 1)
    tiles, cuts = (
        _adopted_grid(grid, b if grid.adopted else a, kept) if kept else _fresh_grid(room, grid, [a.index, b.index])
    )
    *batch, rows, columns, inner = cuts

    def operand_layouts(columns: Cuts, inner: Cuts) -> list[Layout]:
        return [
            a.on_grid(tiles, batch, (rank - 2, rows), (rank, inner)),
            b.on_grid(tiles, batch, (rank - 1, columns.in_elements(b.outer)), (rank, inner)),
        ]

    def sums_layout(columns: Cuts) -> Layout:
        """Each "copy" is one part of the sum."""
        return Layout((*product.rows, b.outer), -1, (*batch, rows, columns), tiles)

    wholes = operand_layouts(columns, inner)
    if kept:
        wholes[grid.adopted or 0] = kept
    at_once = (grid.stages == 1, grid.stages * grid.passes == 1)
    feed = Feed(room, list(map(Order, (a, b), wholes, grid.sources, at_once)))

    is_rounded = grid.inner == 1 and grid.kernel.sums != product.result
    rounded = builder.allocate("result", sums_layout(columns), product.result) if is_rounded else None
    for strips in turns_of(columns, grid.passes):
        sums = builder.allocate("partial sums", sums_layout(strips), grid.kernel.sums)
        for stage, part in enumerate(turns_of(inner, grid.stages)):
            left, right = feed.serve(operand_layouts(strips, part))
            multiply(builder, grid.kernel, sums, left, right, part.sizes, strips.sizes, adding=stage > 0)
        if rounded:
            round_sums(builder, rounded, sums)
    if grid.inner == 1:
        return rounded or sums
    return add_parts(builder, sums, sliced(sums.layout, *grid.sum_slices, room.pool), product.result)
