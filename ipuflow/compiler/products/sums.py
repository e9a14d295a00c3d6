"""Adding up the parts of a product's sums."""

from dataclasses import replace

import numpy as np

from ipuflow.base.arrays import Ints
from ipuflow.compiler.builder import Builder
from ipuflow.compiler.move.redistribute import redistribute
from ipuflow.compiler.plan.plan import Sharded
from ipuflow.compiler.products import costs
from ipuflow.target.dtypes import SHORT_NAMES
from ipuflow.target.layout import LINE, Cuts, Layout


def gather_parts(builder: Builder, partials: Sharded, slices: Layout) -> Sharded:
    """Each copy in the layout of `partials` is a part. Each tile of `slices` gets its slice of one after another."""
    parts = Cuts.whole(partials.layout.copies)
    source = _by_part(partials.layout, parts.split(parts.block), np.moveaxis(partials.layout.tiles, -1, 0))
    target = _by_part(slices, parts, slices.tiles[None, ..., 0])
    with builder.because("bring the parts of each sum together"):
        return redistribute(builder, [(replace(partials, layout=source), target)])[0]


def _by_part(layout: Layout, parts: Cuts, tiles: Ints) -> Layout:
    """The same bytes with the strips as an ordinary axis, so that an axis of parts can be outside it."""
    *rows, strips = layout.cuts
    shape = (int(parts.stops[-1]), int(strips.stops[-1]), *layout.shape[:-1], LINE)
    return Layout(shape, -1, (parts, strips, *rows, Cuts.whole(1)), np.moveaxis(tiles, -1, 1)[..., None, None])


def add_parts(builder: Builder, partials: Sharded, slices: Layout, dtype: str) -> Sharded:
    gathered, parts = gather_parts(builder, partials, slices), partials.layout.copies
    builder.constrain(gathered, is_weights=True)
    result = builder.allocate("result", slices, dtype)
    builder.call(
        f"sum_{SHORT_NAMES[partials.dtype]}_to_{SHORT_NAMES[dtype]}",
        slices.holders.tiles.ravel(),
        [(result, 0), (gathered, 0)],
        slices.lines,
        parts,
        cycles=int(costs.sum_cycles(slices.lines, parts, partials.dtype)),
    )
    return result


def round_sums(builder: Builder, result: Sharded, sums: Sharded) -> None:
    """From FP32 to FP16. The sums may be only some of the strips of each of the result's shards."""
    (*_, column), tiles = sums.layout.holders
    ours, theirs, pitch = sums.layout.cuts[-1], result.layout.cuts[-1], int(sums.layout.strides[-1])
    builder.call(
        "round_sums",
        tiles.ravel(),
        [(result, (ours.starts - theirs.starts)[column] * pitch * result.line_bytes), (sums, 0)],
        ours.sizes[column] * pitch,
        cycles=costs.rounding_cycles(sums.layout.lines),
    )
