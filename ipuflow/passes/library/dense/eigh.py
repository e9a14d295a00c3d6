"""The symmetric eigenproblem, by Jacobi's method in blocks.

In each step, tiles find rotations that make the 16 x 16 blocks on the diagonal more nearly diagonal, and products apply
those to the whole matrix. The halves of the blocks then change partners, as in a round-robin tournament. A *sweep* lets
every half meet every other, and leaves them where they began. Sweeps go on until nothing is left off the diagonal.
"""

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import Ints, ints, round_up
from ipuflow.formats.error_codes import ErrorCode
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.loops import conditional_loop, counted_loop
from ipuflow.ir.noise import unit_roundoff
from ipuflow.ir.primitives.library import SIGN_OFFSET
from ipuflow.ir.primitives.sorting import Sort
from ipuflow.ops.movement import select
from ipuflow.ops.operands import constant
from ipuflow.passes.library.calls import kernel, padded
from ipuflow.passes.library.dense.triangular import (
    BLOCK,
    column_numbers,
    identity_like,
    largest_magnitudes,
    row_numbers,
)
from ipuflow.passes.library.sorting import sort

_ROUNDING = unit_roundoff("float32")
_CONVERGED = 16 * _ROUNDING  # the largest element off the diagonal, over the largest of all
_MOST_SWEEPS = 60  # ten are usual
_REFINEMENTS = 3
_LARGEST_TURN = 0.01  # in radians, in the first of them
_SIGNIFICANT_BITS = 24
_ROTATION_CYCLES = 100_000

# One sweep over the pairs of the first SIZE rows of a block. Row i of `vectors` becomes the block's new row i.
# Rows in the same half need to meet only once in a sweep of the matrix, so they do in its first step.
_ROTATE = kernel(
    "jacobi_rotations",
    f"""
    def pair_of(turn, table, is_first_step):
        if not is_first_step:
            return table, 8 + ((table + turn) & 7)
        # Row SIZE - 1 stays at table 0, and the others move round it.
        p = turn + table
        q = turn - table
        return (SIZE - 1 if table == 0 else p - (SIZE - 1) if p >= SIZE - 1 else p), (q + (SIZE - 1) if q < 0 else q)

    def rotate(x, y, stride, count, cosine, sine):
        for i in range(count):
            old_x = x[i * stride]
            old_y = y[i * stride]
            x[i * stride] = cosine * old_x - sine * old_y
            y[i * stride] = sine * old_x + cosine * old_y

    def kernel(vectors: Out[float32], a: InOut[float32], angles: Out[float32], step: In[int32]):
        is_first_step = step[0] == 0
        for i in range(worker(), 16 * 16, WORKERS):
            vectors[i] = 1.0 if i >> 4 == i & 15 else 0.0
        for turn in range(SIZE - 1 if is_first_step else 8):
            barrier()
            for table in range(worker(), SIZE // 2, WORKERS):
                p, q = pair_of(turn, table, is_first_step)
                coupling = a[16 * p + q]
                cosine = 1.0
                sine = 0.0
                if abs(coupling) > {2 * _ROUNDING} * max(sqrt(abs(a[17 * p] * a[17 * q])), {_ROUNDING}):
                    ratio = (a[17 * q] - a[17 * p]) / (2 * coupling)
                    tangent = copysign(1 / (abs(ratio) + sqrt(1 + ratio * ratio)), ratio)
                    cosine = 1 / sqrt(1 + tangent * tangent)
                    sine = tangent * cosine
                    for rows in (a.view(f32v2), vectors.view(f32v2)):
                        rotate(rows + 8 * p, rows + 8 * q, 1, SIZE // 2, cosine, sine)
                angles[2 * table] = cosine
                angles[2 * table + 1] = sine
            barrier()
            for table in range(worker(), SIZE // 2, WORKERS):
                p, q = pair_of(turn, table, is_first_step)
                if angles[2 * table + 1] != 0:
                    rotate(a + p, a + q, 16, SIZE, angles[2 * table], angles[2 * table + 1])
    """,
)

# It passes on its first operand, so that it is not dropped as unneeded.
_REQUIRE_CONVERGED = kernel(
    "require_converged",
    f"""
    def kernel(out: Out[float32], remainder: In[float32]):
        if not remainder[0] <= {_CONVERGED}:
            _raise_error({ErrorCode.NOT_CONVERGED:d})
        out[0] = 1.0
    """,
)


def eigh(a: Tensor, tiles: int) -> list[Tensor]:
    """The eigenvalues in ascending order, and the eigenvectors as columns. It reads only the lower triangle."""
    count, size, _ = a.shape
    a = ops.where(row_numbers(a) >= column_numbers(a), a, a.mT)
    scales = largest_magnitudes(a, (-2, -1))
    a = a / scales
    values, vectors = _refined(a, _rough_eigenvectors(a, tiles))
    values, order = sort(Sort(), values, tiles, with_positions=True)
    vectors = (order.reshape(count, size, 1) == column_numbers(a)).astype("float32") @ vectors
    weights = ops.rsqrt(column_numbers(a).astype("float32") + SIGN_OFFSET)
    is_reversed = ops.sum(vectors * weights, -1, keepdims=True) < 0
    return [values * scales.reshape(count, 1), ops.where(is_reversed, -vectors, vectors).mT]


def _rough_eigenvectors(a: Tensor, tiles: int) -> Tensor:
    """As rows, in no order. The padding is coupled to nothing, so it is never rotated."""
    count, size, _ = a.shape
    whole = round_up(size, BLOCK)
    blocks = whole // BLOCK
    rotate = _ROTATE.given(SIZE=min(BLOCK, round_up(size, 2)))

    def rotated(rotations: Tensor, x: Tensor) -> Tensor:
        halves = (rotations @ x.reshape(-1, BLOCK, whole)).reshape(count, 2 * blocks, -1, whole)
        return select(halves, 1, _next_places(blocks)).reshape(x.shape)

    def step(a: Tensor, vectors: Tensor, number: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        by_block = a.reshape(count, blocks, BLOCK, blocks, BLOCK).transpose(0, 1, 3, 2, 4)
        diagonal = select(by_block.reshape(count, -1, BLOCK, BLOCK), 1, ints(np.arange(blocks) * (blocks + 1)))
        diagonal = diagonal.reshape(-1, BLOCK, BLOCK)
        rotations, _, _ = rotate(
            tiles, diagonal.shape, diagonal, (len(diagonal), BLOCK), number.reshape(1, 1), cycles=_ROTATION_CYCLES
        )
        return [rotated(rotations, rotated(rotations, a).mT), rotated(rotations, vectors), number + 1], []

    def sweep(a: Tensor, vectors: Tensor, remainder: Tensor, sweeps: Tensor) -> list[Tensor]:
        (a, vectors, _), _ = counted_loop(
            a.builder, 2 * blocks - 1, step, [a, vectors, constant(a.builder, 0, "int32")]
        )
        return [a, vectors, _off_diagonal(a), sweeps + 1]

    def goes_on(a: Tensor, vectors: Tensor, remainder: Tensor, sweeps: Tensor) -> Tensor:
        return (remainder > _CONVERGED) & (sweeps < _MOST_SWEEPS)

    a = padded(padded(a, 1, whole), 2, whole)
    start = [a, identity_like(a), constant(a.builder, 1, "float32"), constant(a.builder, 0, "int32")]
    _, vectors, remainder, _ = conditional_loop(a.builder, goes_on, sweep, start)
    (one,) = _REQUIRE_CONVERGED(1, (1, 1), remainder.reshape(1, 1), cycles=100)
    return vectors[:, :size, :size] * one


def _next_places(blocks: int) -> Ints:
    """Where each half of a block comes from. The first stays, and the rest move along the tops and back below."""
    tops, bottoms = np.arange(2 * blocks).reshape(-1, 2).T
    ring = np.concatenate([tops[1:], bottoms[::-1]])
    places = np.zeros(2 * blocks, np.int64)
    places[ring] = np.roll(ring, 1)
    return places


def _off_diagonal(a: Tensor) -> Tensor:
    """The largest element that is left there in any matrix, over the largest of that matrix."""
    remainder = ops.where(row_numbers(a) == column_numbers(a), 0.0, ops.abs(a))
    return ops.max(remainder / largest_magnitudes(a, (-2, -1)))


def _refined(a: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Ogita and Aishima's refinement, which takes out the rounding errors of all the sweeps.

    Each step makes the rows orthonormal, and turns each pair by the small angle that uncouples them. Pairs whose
    eigenvalues are too close for that are left. A turn spoils orthogonality by its square, so the limit falls.
    """

    def step(values: Tensor, vectors: Tensor, limit: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        residuals = _residuals(a, values, vectors)
        couplings = residuals @ vectors.mT
        couplings = (couplings + couplings.mT) / 2
        values = values + ops.sum(residuals * vectors, -1, keepdims=True)
        gaps = values - values.mT
        angles = ops.where(ops.abs(couplings) < limit * ops.abs(gaps), couplings / gaps, 0.0)
        defects = identity_like(a) - vectors @ vectors.mT
        return [values, vectors + (defects / 2 + angles) @ vectors, limit / 10], []

    values = ops.sum(vectors @ a * vectors, -1, keepdims=True)
    start = [values, vectors, constant(a.builder, _LARGEST_TURN, "float32")]
    (values, vectors, _), _ = counted_loop(a.builder, _REFINEMENTS, step, start)
    return values.reshape(a.shape[:2]), vectors


def _residuals(a: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
    """`vectors @ a - values * vectors`, with far less error than float32 has, since gaps will divide it.

    Each factor is split into its leading bits and the rest. No element of `a` is above 1, so no sum is above the root
    of the size, and the leading bits are few enough that their products add up exactly.
    """
    bits = (_SIGNIFICANT_BITS - a.shape[-1].bit_length() // 2 - 1) // 2
    a_high, values_high, vectors_high = (ops.rint(x * 2.0**bits) * 2.0**-bits for x in (a, values, vectors))
    vectors_low = vectors - vectors_high
    exact = vectors_high @ a_high - values_high * vectors_high
    small = vectors_high @ (a - a_high) + vectors_low @ a - (values - values_high) * vectors_high - values * vectors_low
    return exact + small
