"""Filling what a box of images holds besides pixels: the padding round an image, and the room that it does not use."""

import numpy as np

from ipuflow.compiler.emit.builder import Builder
from ipuflow.compiler.kernelgen.kernel_writer import WORDS, WORDS_BYTES, KernelWriter
from ipuflow.compiler.plan.buffers import Sharded

_PLANE_CYCLES = 100  # to start on the rows above and below each image


def fill_margins(builder: Builder, images: Sharded, word: int) -> None:
    """Store `word` wherever a shard has no pixel. The last two axes of rows are the height and the width."""
    layout = images.layout
    cells, tiles = layout.holders
    *_, down, across = layout.order
    height, width = layout.block[down], layout.block[across]
    planes = layout.lines // (height * width)

    bounds = []  # of the pixels in each box: top, bottom, left and right
    for axis in down, across:
        starts, stops = layout.cuts[axis].starts[cells[axis]], layout.cuts[axis].stops[cells[axis]]
        bounds += [np.clip(edge, starts, stops) - starts for edge in (0, layout.shape[axis])]
    margin = planes * (height * width - (bounds[1] - bounds[0]) * (bounds[3] - bounds[2]))
    if not margin.any():
        return

    kernel = KernelWriter(builder, tiles[margin > 0].ravel())
    kernel.array("out", images, WORDS, "Out")
    top, bottom, left, right = (kernel.scalar(np.repeat(edge[margin > 0], layout.copies)) for edge in bounds)
    words = images.line_bytes // WORDS_BYTES
    kernel.write(f"fill = {WORDS}(bitcast(uint32({word}), float32))")
    for first, stop in ("0", left), (right, str(width)):
        if first != stop:
            with (
                kernel.suite(f"for column in range({first}, {stop})"),
                kernel.suite(f"for row in parallel({planes * height})"),
                kernel.suite(f"for word in unrolled({words})"),
            ):
                kernel.write(f"out[(row * {width} + column) * {words} + word] = fill")
    for first, stop in ("0", top), (bottom, str(height)):
        if first != stop:
            with (
                kernel.suite(f"for plane in range({planes})"),
                kernel.suite(f"for word in parallel({first} * {width * words}, {stop} * {width * words})"),
            ):
                kernel.write(f"out[plane * {height * width * words} + word] = fill")
    with builder.because("fill the padding round the images"):
        kernel.call("fill_margins", words * int(margin.max()) + _PLANE_CYCLES * planes)
