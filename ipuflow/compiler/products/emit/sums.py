"""Adding up the parts of a product's sums."""

from dataclasses import replace

import numpy as np

from ipuflow.base.arrays import Ints
from ipuflow.compiler.emit.builder import Builder
from ipuflow.compiler.kernelgen.padding import last_places
from ipuflow.compiler.kernelgen.sums import finishing_source
from ipuflow.compiler.move.redistribute import redistribute
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.compiler.products.planner import costs
from ipuflow.target.dtypes import SHORT_NAMES
from ipuflow.target.layout import LINE, Cuts, Layout


def gather_parts(builder: Builder, sums: Sharded, slices: Layout) -> Sharded:
    """Each copy in the layout of `sums` is a part. Each tile of `slices` gets its slice of one after another."""
    parts = Cuts.whole(sums.layout.copies)
    source = _by_part(sums.layout, parts.split(parts.block), np.moveaxis(sums.layout.tiles, -1, 0))
    target = _by_part(slices, parts, slices.tiles[None, ..., 0])
    with builder.because("bring the parts of each sum together"):
        return redistribute(builder, [(replace(sums, layout=source), target)])[0]


def _by_part(layout: Layout, parts: Cuts, tiles: Ints) -> Layout:
    """The same bytes with the strips as an ordinary axis, so that an axis of parts can be outside it."""
    *rows, strips = layout.cuts
    shape = (int(parts.stops[-1]), int(strips.stops[-1]), *layout.shape[:-1], LINE)
    return Layout(shape, -1, (parts, strips, *rows, Cuts.whole(1)), np.moveaxis(tiles, -1, 1)[..., None, None])


def add_parts(builder: Builder, result: Sharded, gathered: Sharded, parts: int) -> None:
    builder.constrain(gathered, is_weights=True)
    layout = result.layout
    routine = f"sum_{SHORT_NAMES[gathered.dtype]}_to_{SHORT_NAMES[result.dtype]}"
    cycles = costs.sum_cycles(layout.lines, parts, gathered.dtype)
    _call(builder, routine, layout, [result, gathered], parts, cycles)


def round_sums(builder: Builder, result: Sharded, sums: Sharded) -> None:
    """From FP32 to FP16. The sums may be only some of the strips of each of the result's shards."""
    layout = sums.layout
    _call(builder, "round_sums", layout, [result, sums], 1, costs.rounding_cycles(layout.lines))


def check_sums(builder: Builder, sums: Sharded) -> None:
    """For sums that are a product's result as they stand. In FP16, an overflow has left a NaN among them."""
    layout = sums.layout
    if builder.checks_overflow and sums.dtype == "float16":
        _call(builder, "scan_sums", layout, [sums, sums], 1, costs.scanning_cycles(layout.lines))


def _call(builder: Builder, routine: str, layout: Layout, arrays: list[Sharded], count: int, cycles: float) -> None:
    """A routine of device/sum.S, on the shards of `layout`. The arrays are its result and the parts."""
    result, parts = arrays
    last = last_places(layout)
    scalars: list[Ints | int]
    scalars = [last // LINE + 1, count, layout.lines]  # lines after the last element would only raise flags
    if builder.checks_overflow and result.dtype == "float16":
        routine = builder.generated(routine, finishing_source(routine, layout, parts.dtype))
        scalars.append(last)
    builder.call(routine, layout.holders.tiles.ravel(), [(result, 0), (parts, 0)], *scalars, cycles=int(cycles))
