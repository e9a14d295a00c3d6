"""Calling a product's kernel on every tile of a grid."""

import math

import numpy as np

from ipuflow.base.arrays import Ints, expand, ints
from ipuflow.compiler.builder import Builder
from ipuflow.compiler.plan.plan import Sharded
from ipuflow.compiler.products.costs import MATRIX_KERNELS, Kernel
from ipuflow.compiler.products.factors import Served
from ipuflow.compiler.products.search import looped_axes
from ipuflow.target.layout import LINE

LINES_READ_PAST = 12


def multiply(
    builder: Builder, kernel: Kernel, c: Sharded, a: Served, b: Served, depths: Ints, strips: Ints, adding: bool
) -> None:
    """C = A B, or with `adding` C + A B.

    Each copy in C's layout is a part of the sum, over `depths` strips of the inner axis. `strips` is the number of
    column strips in each of the layout's intervals.
    """
    if kernel.is_vector and a.value.buffer == b.value.buffer:  # it loads from both at once
        kernel = MATRIX_KERNELS[a.value.dtype, kernel.sums]
    _constrain(builder, kernel, c, a.value, b.value)

    layout, looped = c.layout, looped_axes(b.value.layout.shape[:-2])
    # One call takes the rows of several axes only if they are spaced alike in A and C.
    unlike = (layout.strides != a.value.layout.strides) & (ints(layout.block) > 1)
    looped = int(max([looped, *(np.flatnonzero(unlike[:-2]) + 1)]))
    *cells, column, part = np.indices(layout.tiles.shape).reshape(layout.tiles.ndim, -1)
    extents = np.stack([cuts.sizes[cell] for cuts, cell in zip(layout.cuts, cells, strict=False)])
    rows = 1 + layout.strides[looped:-1] @ (extents[looped:] - 1)

    call = np.flatnonzero(extents.all(axis=0) & (strips[column] > 0) & (depths[part] > 0))
    tiles = layout.tiles.ravel()
    offsets = np.stack([np.zeros_like(call), a.offsets[tiles[call]], b.offsets[tiles[call]]])
    operands = (c, a.value, b.value)
    for axis in range(looped):
        parent, index = expand(extents[axis, call])
        steps = [each.line_bytes * each.layout.strides[axis] * (each.layout.shape[axis] > 1) for each in operands]
        call, offsets = call[parent], offsets[:, parent] + np.outer(steps, index)

    pitches = [each.layout.strides[each.layout.minor] for each in operands]
    sizes = rows[call], depths[part[call]], strips[column[call]]
    builder.call(
        kernel.symbol + "_add" * adding,
        tiles[call],
        list(zip(operands, offsets, strict=True)),
        *sizes,
        pitches[0] | pitches[1] << 16,
        pitches[2],
        cycles=math.prod(layout.block[:looped]) * int(kernel.cycles(*sizes).max()),
        flops=2 * LINE * LINE * int(np.prod(sizes, axis=0).sum()),
        peak=kernel.peak,
    )


def _constrain(builder: Builder, kernel: Kernel, c: Sharded, a: Sharded, b: Sharded) -> None:
    columns = b.layout.block[-3 - b.layout.minor]
    builder.constrain(b, -columns % LINE, **{} if kernel.is_vector else {"is_weights": True})
    if kernel.is_vector:
        builder.apart.append((a.buffer, b.buffer))
    else:
        builder.constrain(c, LINES_READ_PAST, must_interleave=True)
        builder.constrain(a, LINES_READ_PAST)
        builder.apart.append((a.buffer, c.buffer))
