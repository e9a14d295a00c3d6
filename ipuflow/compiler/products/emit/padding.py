"""Zeroing the padding of what is to be multiplied. The kernels take whole lines, and zero times a stale NaN is NaN."""

import numpy as np

from ipuflow.compiler.emit.builder import Builder
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.compiler.products.planner import costs
from ipuflow.target.layout import LINE


def clear_padding(builder: Builder, value: Sharded) -> None:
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
