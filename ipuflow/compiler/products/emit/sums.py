"""Adding up the parts of a product's sums."""

from dataclasses import replace

import numpy as np

from ipuflow.base.arrays import Ints
from ipuflow.compiler.emit.builder import Builder
from ipuflow.compiler.move.redistribute import redistribute
from ipuflow.compiler.plan.plan import Sharded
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
    builder.call(
        f"sum_{SHORT_NAMES[gathered.dtype]}_to_{SHORT_NAMES[result.dtype]}",
        result.layout.holders.tiles.ravel(),
        [(result, 0), (gathered, 0)],
        result.layout.lines,
        parts,
        cycles=int(costs.sum_cycles(result.layout.lines, parts, gathered.dtype)),
    )


def round_sums(builder: Builder, result: Sharded, sums: Sharded) -> None:
    """From FP32 to FP16. The sums may be only some of the strips of each of the result's shards."""
    (*_, column), tiles = sums.layout.holders
    builder.call(
        "round_sums",
        tiles.ravel(),
        [(result, 0), (sums, 0)],
        sums.layout.cuts[-1].sizes[column] * sums.layout.strides[-1],
        cycles=costs.rounding_cycles(sums.layout.lines),
    )
