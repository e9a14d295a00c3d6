"""Adding up the parts of a product's sums."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ipuflow.base.arrays import Ints, expand, ints
from ipuflow.compiler.emit.builder import Operand, PlanBuilder
from ipuflow.compiler.kernelgen.padding import last_places
from ipuflow.compiler.kernelgen.sums import finishing_source
from ipuflow.compiler.move.redistribute import collect_others, redistribute
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.compiler.products.planner import costs
from ipuflow.target.dtypes import SHORT_NAMES
from ipuflow.target.layout import LINE, Cuts, Layout

_LINES_READ_PAST = 3  # the end of the first part, by the routines that add parts
_BRINGING = "bring the parts of each sum together"


def gather_parts(builder: PlanBuilder, sums: Sharded, slices: Layout) -> Sharded:
    """Each copy in the layout of `sums` is a part. Each tile of `slices` gets its slice of one after another."""
    with builder.because(_BRINGING):
        return redistribute(builder, [_parts_and_slices(sums, slices)])[0]


def _parts_and_slices(sums: Sharded, slices: Layout) -> tuple[Sharded, Layout]:
    parts = Cuts.whole(sums.layout.copies)
    source = _by_part(sums.layout, parts.split(parts.block), np.moveaxis(sums.layout.tiles, -1, 0))
    return replace(sums, layout=source), _by_part(slices, parts, slices.tiles[None, ..., 0])


def _by_part(layout: Layout, parts: Cuts, tiles: Ints) -> Layout:
    """The same bytes with the strips as an ordinary axis, so that an axis of parts can be outside it."""
    *rows, strips = layout.cuts
    shape = (int(parts.stops[-1]), int(strips.stops[-1]), *layout.shape[:-1], LINE)
    return Layout(shape, -1, (parts, strips, *rows, Cuts.whole(1)), np.moveaxis(tiles, -1, 1)[..., None, None])


def add_parts(builder: PlanBuilder, result: Sharded, sums: Sharded) -> None:
    """Each copy in the layout of `sums` is a part. A tile that has one of its own reads that where it lies."""
    layout = result.layout
    parts = sums.layout.copies
    keeps_own_part = _lie_in_their_boxes(layout, sums.layout)
    if keeps_own_part:
        with builder.because(_BRINGING):
            others = collect_others(builder, *_parts_and_slices(sums, layout))
        first = sums
        starts = _starts_in_boxes(layout, sums.layout)
    else:
        first = gather_parts(builder, sums, layout)
        others = replace(first, offset=layout.lines * first.line_bytes)
        starts = np.zeros(len(layout.holders.tiles), np.int64)
    builder.constrain(others, is_weights=True)
    builder.constrain(first, _LINES_READ_PAST)

    # If the strips of a slice are apart in the first part, each takes a call.
    last = last_places(layout)
    pitch = layout.strides[-1]
    first_pitch = sums.layout.strides[-1] if keeps_own_part else pitch
    run = layout.lines if first_pitch == pitch else pitch
    holder, number = expand(last // LINE // run + 1)
    lines = last[holder] // LINE % run + 1  # those after the last element would only raise flags
    operands = [
        (result, number * run * result.line_bytes),
        (first, (starts[holder] + number * first_pitch) * first.line_bytes),
        (others, number * run * first.line_bytes),
    ]
    routine = f"sum_{SHORT_NAMES[sums.dtype]}_to_{SHORT_NAMES[result.dtype]}"
    cycles = costs.sum_cycles(layout.lines, parts, sums.dtype, layout.lines // run)
    scalars: list[ArrayLike] = [lines, parts - 1, layout.lines]
    _call(builder, routine, layout, holder, operands, scalars, last[holder] - LINE * number * run, cycles)


def _boxes_of(slices: Layout, boxes: Layout) -> tuple[Ints, ...]:
    """For each holder of a slice, the place in the grid of the box that it was cut from."""
    axes = zip(slices.holders.cells, slices.cuts, boxes.cuts, strict=True)
    return tuple(np.searchsorted(whole.stops, cuts.starts[cells], "right") for cells, cuts, whole in axes)


def _lie_in_their_boxes(slices: Layout, boxes: Layout) -> bool:
    """Whether the tile of each slice has a copy of its box, in which each strip of the slice is one run of lines."""
    has_box = (boxes.tiles[_boxes_of(slices, boxes)] == slices.holders.tiles).any(axis=1).all()
    is_spaced_alike = (slices.strides == boxes.strides) | (ints(slices.block) == 1)
    return bool(has_box and is_spaced_alike[:-1].all())


def _starts_in_boxes(slices: Layout, boxes: Layout) -> Ints:
    """For each holder of a slice, the line at which that starts in the box that it was cut from."""
    axes = zip(slices.cuts, slices.holders.cells, boxes.cuts, _boxes_of(slices, boxes), strict=True)
    return boxes.strides @ ints([cuts.starts[cells] - whole.starts[box] for cuts, cells, whole, box in axes])


def round_sums(builder: PlanBuilder, result: Sharded, sums: Sharded) -> None:
    """From FP32 to FP16. The sums may be only some of the strips of each of the result's shards."""
    layout = sums.layout
    _call_on_shards(builder, "round_sums", result, sums, costs.rounding_cycles(layout.lines))


def check_sums(builder: PlanBuilder, sums: Sharded) -> None:
    """For sums that are a product's result as they stand. In FP16, an overflow has left a NaN among them."""
    layout = sums.layout
    if builder.checks_overflow and builder.overflow_is_error and sums.dtype == "float16":
        _call_on_shards(builder, "scan_sums", sums, sums, costs.scanning_cycles(layout.lines))


def _call_on_shards(builder: PlanBuilder, routine: str, result: Sharded, sums: Sharded, cycles: float) -> None:
    layout = sums.layout
    last = last_places(layout)
    scalars: list[ArrayLike] = [last // LINE + 1, 1, layout.lines]
    _call(builder, routine, layout, np.arange(len(last)), [(result, 0), (sums, 0)], scalars, last, cycles)


def _call(
    builder: PlanBuilder,
    routine: str,
    layout: Layout,
    holders: Ints,
    operands: Sequence[Operand],
    scalars: Sequence[ArrayLike],
    last: Ints,
    cycles: float,
) -> None:
    """A routine of device/sum.S, once for each entry of `holders`. The operands are its result and the parts."""
    (result, _), (parts, _), *others = operands
    if builder.checks_overflow and result.dtype == "float16":
        source = finishing_source(routine, layout, parts.dtype, builder.overflow_is_error, has_first=bool(others))
        routine = builder.generated(routine, source)
        scalars = [*scalars, last]
    builder.call(routine, layout.holders.tiles.ravel()[holders], operands, *scalars, cycles=int(cycles))
