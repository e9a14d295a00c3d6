"""Sorting, as Batcher's bitonic network in Stone's form, in which every step moves its elements in the same way.

So the network is one loop with one exchange, whatever its size. For 2**m elements it makes m * m passes. Each compares
the two halves of the axis, and then interleaves them, which rotates the bits of every element's position by one. So a
round of m passes compares elements whose positions differ in bit m - 1, then in bit m - 2, and so on, and leaves them
where they began. Round r merges runs into runs of 2**r, so it exchanges elements only in its last r passes.
"""

import math

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.loops import counted_loop
from ipuflow.ir.primitives.sorting import Sort
from ipuflow.ops.creation import iota
from ipuflow.ops.operands import constant


def decompose_sort(options: Sort, x: Tensor) -> Tensor:
    values, _ = _sorted_with_positions(x, options.descending)
    return values


def decompose_argsort(options: Sort, x: Tensor) -> Tensor:
    _, positions = _sorted_with_positions(x, options.descending)
    return positions


def _sorted_with_positions(x: Tensor, descending: bool) -> tuple[Tensor, Tensor]:
    size = x.shape[-1]
    bits = max(1, (size - 1).bit_length())
    half = 2 ** (bits - 1)
    rows = ops.pad(x.reshape(-1, size), [(0, 0), (0, 2 * half - size)], constant_values=_last_value(x, descending))
    first_positions = ops.broadcast_to(iota(x.builder, 2 * half), rows.shape)

    def one_pass(values: Tensor, positions: Tensor, number: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        run_bit = number // bits + 1  # the bit of a position that says whether its run is to be in reverse order
        compared_bit = bits - 1 - number % bits
        # After the rotations, the bits above the compared one are the lowest of a pair's number.
        direction_mask = ops.where(run_bit < bits, ops.left_shift(1, run_bit - compared_bit - 1), 0)
        is_reversed = (iota(x.builder, half) & direction_mask) != 0

        first, second = values[:, :half], values[:, half:]
        first_position, second_position = positions[:, :half], positions[:, half:]
        is_misplaced = _comes_later(first, second, descending, on_ties=first_position > second_position)
        swaps = (compared_bit < run_bit) & (is_misplaced ^ is_reversed)
        return [
            _interleaved(first, second, swaps),
            _interleaved(first_position, second_position, swaps),
            number + 1,
        ], []

    start = [rows, first_positions, constant(x.builder, 0, "int32")]
    (values, positions, _), _ = counted_loop(x.builder, bits * bits, one_pass, start)
    return values[:, :size].reshape(x.shape), positions[:, :size].reshape(x.shape)


def _last_value(x: Tensor, descending: bool) -> float:
    """One that no element comes after. As padding it has the highest positions, so it also loses every tie."""
    if x.dtype == "int32":
        return -(2**31) if descending else 2**31 - 1
    return -math.inf if descending else math.nan


def _comes_later(a: Tensor, b: Tensor, descending: bool, on_ties: Tensor) -> Tensor:
    if descending:
        a, b = b, a
    return _is_greater(a, b) | (on_ties & ~_is_greater(b, a))


def _is_greater(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == "int32":
        return a > b
    return ~(a <= b) & (b == b)  # a NaN is greater than any number


def _interleaved(first: Tensor, second: Tensor, swaps: Tensor) -> Tensor:
    pairs = ops.stack([ops.where(swaps, second, first), ops.where(swaps, first, second)], axis=-1)
    return pairs.reshape(len(first), -1)
