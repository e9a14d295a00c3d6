"""Filling what a box of images holds besides pixels: the padding round an image, and the room that it does not use."""

import numpy as np

from ipuflow.compiler.emit.builder import Builder
from ipuflow.compiler.kernelgen.kernel_writer import WORDS, WORDS_BYTES, KernelWriter
from ipuflow.compiler.move.runs import table_rows
from ipuflow.compiler.plan.buffers import Sharded

_LINE_CYCLES = 8


def fill_margins(builder: Builder, images: Sharded, word: int) -> None:
    """Store `word` wherever a shard has no pixel. The last two axes of rows are the height and the width.

    A table lists those places for one image and strip, and they are the same in all the others.
    """
    layout = images.layout
    cells, tiles = layout.holders
    has_pixels = []  # for each of the two axes, by box and position
    for axis in layout.order[-2:]:
        cuts = layout.cuts[axis]
        positions = cuts.starts[:, None] + np.arange(cuts.block)
        is_inside = (positions >= 0) & (positions < np.minimum(cuts.stops, layout.shape[axis])[:, None])
        has_pixels.append(np.repeat(is_inside[cells[axis]], layout.copies, axis=0))
    rows, columns = has_pixels
    is_margin = ~(rows[:, :, None] & columns[:, None]).reshape(tiles.size, -1)
    takes_part = is_margin.any(axis=1)
    if not takes_part.any():
        return

    fillers = tiles.ravel()[takes_part]
    owner, line = np.nonzero(is_margin[takes_part])
    counts = np.bincount(owner)
    plane_lines = is_margin.shape[1]
    planes = layout.lines // plane_lines
    words = images.line_bytes // WORDS_BYTES

    kernel = KernelWriter(builder, fillers)
    kernel.array("out", images, WORDS, "Out")
    kernel.array("table", builder.table(fillers, table_rows(owner, words * line[:, None], len(fillers))), "int32")
    with kernel.suite(f"for entry in parallel({kernel.scalar(counts)})"):
        kernel.write("line = out + table[entry]")
        with kernel.suite(f"for plane in range({planes})"), kernel.suite(f"for word in unrolled({words})"):
            kernel.write(f"line[plane * {plane_lines * words} + word] = {WORDS}(bitcast(uint32({word}), float32))")
    with builder.because("fill the padding round the images"):
        kernel.call("fill_margins", _LINE_CYCLES * planes * int(counts.max()))
