"""Zeroing the padding of what is to be multiplied. The kernels take whole lines, and zero times a stale NaN is NaN.

Padding that only reaches the padding of the result does no harm, but a NaN there makes the check for overflow take its
slow second look. Stale memory nearly always has a byte that is FP8's NaN, so FP8 products zero that padding too.
"""

import numpy as np

from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.move.margins import fill_margins
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.compiler.products.planner import costs
from ipuflow.compiler.products.planner.schedule import Matrix, Schedule, minor_last
from ipuflow.target.dtypes import FLOAT8S
from ipuflow.target.layout import LINE


def clear_padding(builder: PlanBuilder, value: Sharded) -> None:
    layout = value.layout
    size = layout.shape[layout.minor]
    cuts = layout.cuts[layout.minor]
    if value.zero_padded or not size % LINE:
        return
    cells, tiles = layout.holders
    along = cells[layout.minor]
    has_last_strip = cuts.stops[along] * LINE > size
    pitch = layout.strides[layout.minor]
    offsets = np.repeat((cuts.sizes[along[has_last_strip]] - 1) * pitch * value.line_bytes, layout.copies)
    kept_bytes = size % LINE * value.line_bytes // LINE
    with builder.because("zero the padding that will be multiplied"):
        builder.call(
            "clear_byte_tails" if value.line_bytes == LINE else "clear_tails",
            tiles[has_last_strip].ravel(),
            [(value, offsets)],
            pitch,
            value.line_bytes,
            kept_bytes,
            cycles=costs.clearing_cycles(int(pitch)),
        )


def clear_spare_columns(builder: PlanBuilder, schedule: Schedule, matrix: Matrix, value: Sharded) -> None:
    """If a matrix is the FP8 B of the sums, zero the columns that fill up its last square."""
    layout = value.layout
    last = schedule.multiplies[-1]
    has_spare_columns = minor_last(layout.shape, layout.minor)[-2] % LINE
    if builder.checks_overflow and matrix == last.b and matrix.dtype in FLOAT8S and has_spare_columns:
        with builder.because("zero the padding that will be multiplied"):
            fill_margins(builder, value, 0, axes=1)


def clear_spare_sums(builder: PlanBuilder, schedule: Schedule, sums: Sharded) -> None:
    """Zero the rows that an FP8 product's shorter shards do not use. Spare pixels were made of zeros already."""
    layout = sums.layout
    a = schedule.multiplies[-1].a
    rows = zip(layout.cuts, a.row_windows, strict=False)
    is_uneven = any(window is None and (cuts.sizes % cuts.block).any() for cuts, window in rows)
    if builder.checks_overflow and a.dtype in FLOAT8S and is_uneven:
        with builder.because("zero the padding that will be checked for overflow"):
            fill_margins(builder, sums, 0, axes=len(layout.shape) - 1)
