"""Calling a product's kernel on every tile of a grid."""

import math

import numpy as np

from ipuflow.base.arrays import expand, ints
from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.compiler.products.emit.turns import Turn
from ipuflow.compiler.products.planner.costs import MATRIX_KERNELS, ProductKernel
from ipuflow.compiler.products.planner.schedule import Multiply, looped_axes, minor_last
from ipuflow.target.dtypes import FLOAT8_FORMATS
from ipuflow.target.layout import LINE

GEMM_LINES_READ_PAST = 12  # the end of A and of C, by the kernels of device/gemm.S


def multiply(builder: PlanBuilder, step: Multiply, turn: Turn, c: Sharded, a: Sharded, b: Sharded) -> None:
    """Each copy in C's layout is a part of the sum, over one part of the inner axis."""
    kernel = step.kernel
    if kernel.is_vector and a.buffer == b.buffer:  # it loads from both at once
        kernel = MATRIX_KERNELS[a.dtype, kernel.sums]
    constrain_operands(builder, kernel, c, a, b)

    layout = c.layout
    # One call takes the rows of several axes only if they are spaced alike in A and C.
    unlike = (layout.strides != a.layout.strides) & (ints(layout.block) > 1)
    looped = int(max([looped_axes(step.b.batch), *(np.flatnonzero(unlike[:-2]) + 1)]))
    *cells, column, part = np.indices(layout.tiles.shape).reshape(layout.tiles.ndim, -1)
    extents = np.stack([cuts.sizes[cell] for cuts, cell in zip(layout.cuts, cells, strict=False)])
    rows = 1 + layout.strides[looped:-1] @ (extents[looped:] - 1)
    depths = turn.cuts[step.a.minor_axis].sizes[part] * step.a.strips_per_unit
    strips = turn.cuts[step.b.outer_axis].sizes[column]

    operands = c, a, b
    callers = np.flatnonzero(extents.all(axis=0) & (strips > 0) & (depths > 0))  # places in the grid, one for each call
    offsets = np.zeros((len(operands), len(callers)), np.int64)
    for axis in range(looped):
        parent, index = expand(extents[axis, callers])
        callers = callers[parent]
        offsets = offsets[:, parent] + np.outer([_batch_stride(value, axis) for value in operands], index)

    c_pitch, a_pitch, b_pitch = (value.layout.strides[value.layout.minor] for value in operands)
    sizes = rows[callers], depths[callers], strips[callers]
    if kernel.squares_at_once > 1:  # it reads a second strip of A even if there is none
        a_pitch = np.where(depths[callers] > 1, a_pitch, 0)
    builder.call(
        routine_for(builder, kernel, turn.is_first(step.a.minor_axis)),
        layout.tiles.ravel()[callers],
        list(zip(operands, offsets, strict=True)),
        *sizes,
        c_pitch | a_pitch << 16,
        b_pitch | float8_settings(step),
        cycles=math.prod(layout.block[:looped]) * int(kernel.cycles(*sizes).max()),
        flops=2 * LINE * LINE * int(np.prod(sizes, axis=0).sum()),
        peak=kernel.peak,
    )


def float8_settings(step: Multiply) -> int:
    """The bits that device/amp.inc describes, or 0 for other dtypes."""
    if step.a.dtype not in FLOAT8_FORMATS:
        return 0
    a_format, b_format = (FLOAT8_FORMATS[matrix.dtype].selector for matrix in (step.a, step.b))
    return step.exponent % 64 << 16 | b_format << 24 | a_format << 25


def routine_for(builder: PlanBuilder, kernel: ProductKernel, is_first_stage: bool) -> str:
    symbol = f"{kernel.symbol}_nan" if builder.checks_overflow and kernel.sums == "float16" else kernel.symbol
    return symbol if is_first_stage else f"{symbol}_add"


def _batch_stride(value: Sharded, axis: int) -> int:
    """In bytes. It is 0 along an axis in which the tensor is broadcast."""
    return value.line_bytes * int(value.layout.strides[axis]) if value.layout.shape[axis] > 1 else 0


def constrain_operands(builder: PlanBuilder, kernel: ProductKernel, c: Sharded, a: Sharded, b: Sharded) -> None:
    columns = minor_last(b.layout.block, b.layout.minor)[-2]
    builder.constrain(b, -columns % LINE)  # the kernels read whole squares
    if kernel.is_vector:
        builder.apart.append((a.buffer, b.buffer))
    else:
        builder.constrain(b, is_weights=True)
        builder.constrain(c, GEMM_LINES_READ_PAST, must_interleave=True)
        builder.constrain(a, GEMM_LINES_READ_PAST)
        builder.apart.append((a.buffer, c.buffer))
