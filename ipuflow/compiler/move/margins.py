"""Filling the lines of a shard that are no rows of its tensor: the padding round an image, and unused room."""

import numpy as np

from ipuflow.compiler.emit.builder import CALL_CYCLES, PlanBuilder
from ipuflow.compiler.move.runs import table_rows
from ipuflow.compiler.plan.buffers import UNIT, Sharded, unit_bytes

_UNIT_CYCLES = 8


def fill_margins(builder: PlanBuilder, images: Sharded, word: int, axes: int = 2) -> None:
    """Store `word` wherever a shard has no row, along its innermost `axes`. By default they are a height and a width.

    A table lists those places for one image and strip, and they are the same in all the others.
    """
    layout = images.layout
    cells, tiles = layout.holders
    is_row = np.ones((tiles.size, 1), bool)  # by tile and position
    for axis in layout.order[-axes:]:
        cuts = layout.cuts[axis]
        positions = cuts.starts[:, None] + np.arange(cuts.block)
        is_inside = (positions >= 0) & (positions < np.minimum(cuts.stops, layout.shape[axis])[:, None])
        along = np.repeat(is_inside[cells[axis]], layout.copies, axis=0)
        is_row = (is_row[:, :, None] & along[:, None]).reshape(tiles.size, -1)
    is_margin = ~is_row
    takes_part = is_margin.any(axis=1)
    if not takes_part.any():
        return

    size = unit_bytes(images.dtype)
    kernel = "fill_places" if size == UNIT else "fill_half_places"
    fillers = tiles.ravel()[takes_part]
    is_margin = np.repeat(is_margin[takes_part], images.line_bytes // size, axis=1)  # now by unit
    owner, unit = np.nonzero(is_margin)
    counts = np.bincount(owner)
    plane_units = is_margin.shape[1]
    planes = images.shard_bytes // size // plane_units
    table = builder.table(fillers, table_rows(owner, size * unit[:, None], len(fillers)))
    builder.writes[kernel] = (True, False)
    with builder.because("fill the padding round the images"):
        cycles = CALL_CYCLES + _UNIT_CYCLES * planes * int(counts.max())
        builder.call(kernel, fillers, [(images, 0), (table, 0)], counts, planes, plane_units, word, cycles=cycles)
