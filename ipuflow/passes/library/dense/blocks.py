"""Padding, numbering and scaling the matrices of a batch."""

from ipuflow import ops
from ipuflow.base.arrays import round_up
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.builder import Builder
from ipuflow.ops.creation import iota
from ipuflow.passes.library.layouts import extended
from ipuflow.target.layout import LINE

BLOCK = LINE  # so that a block's rows are lines, which move quickly and suit the matrix unit
ROWS = -2
COLUMNS = -1


def row_numbers(a: Tensor) -> Tensor:
    return iota(a.builder, a.shape[ROWS], ROWS)


def column_numbers(a: Tensor) -> Tensor:
    return iota(a.builder, a.shape[COLUMNS])


def identities(builder: Builder[Tensor], shape: tuple[int, ...]) -> Tensor:
    *_, rows, columns = shape
    is_diagonal = iota(builder, rows, ROWS) == iota(builder, columns)
    return ops.broadcast_to(is_diagonal.astype("float32"), shape)


def in_whole_blocks(a: Tensor, axes: tuple[int, ...] = (ROWS, COLUMNS), diagonal: float = 0.0) -> Tensor:
    """Padded to multiples of 16 along some axes, with `diagonal` on the rest of the diagonal and zeros elsewhere."""
    _, rows, columns = shape = a.shape
    for axis in axes:
        a = extended(a, axis, round_up(shape[axis], BLOCK))
    if a.shape == shape:
        return a
    is_inside = (row_numbers(a) < rows) & (column_numbers(a) < columns)
    return ops.where(is_inside, a, ops.where(row_numbers(a) == column_numbers(a), diagonal, 0.0))


def largest_magnitudes(a: Tensor, axes: int | tuple[int, ...]) -> Tensor:
    """Scales to divide by, so they are 1 where they would be 0."""
    largest = ops.max(ops.abs(a), axes, keepdims=True)
    return ops.where(largest == 0, 1.0, largest)
