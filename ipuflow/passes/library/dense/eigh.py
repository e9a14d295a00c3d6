"""The symmetric eigenproblem, by Jacobi's method in blocks.

In each step, tiles find rotations that make the 16 x 16 blocks on the diagonal more nearly diagonal, and products apply
those to the whole matrix. The halves of the blocks then change partners, as in a round-robin tournament. A *sweep* lets
every half meet every other, and leaves them where they began. Sweeps go on until nothing is left off the diagonal.
"""

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import Ints, ceil_div, ints
from ipuflow.formats.error_codes import ErrorCode
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.loops import conditional_loop, counted_loop
from ipuflow.ir.noise import unit_roundoff
from ipuflow.ir.primitives.library import SIGN_OFFSET
from ipuflow.ir.primitives.sorting import Sort
from ipuflow.ops.movement import select
from ipuflow.ops.operands import constant
from ipuflow.passes.library.calls import counter, kernel
from ipuflow.passes.library.dense.blocks import (
    BLOCK,
    column_numbers,
    identities,
    in_whole_blocks,
    largest_magnitudes,
    row_numbers,
)
from ipuflow.passes.library.layouts import with_lines_along
from ipuflow.passes.library.sorting import sort
from ipuflow.target.chip import WORKERS

_ROUNDING = unit_roundoff("float32")
_CONVERGED = 16 * _ROUNDING  # the largest element off the diagonal, over the largest of all
_MOST_SWEEPS = 60  # ten are usual
_REFINEMENTS = 3
_LARGEST_TURN = 0.01  # in radians, in the first of them
_SIGNIFICANT_BITS = 24
_TURN_CYCLES = 2000

# One sweep over the pairs of a block's rows. In each turn, every worker takes a pair from `schedule`, and rotates those
# rows of `vectors` and of `images`, which is `vectors @ block`. So the rotated block, `images @ vectors.T`, is never
# made whole, and its columns need no rotating. The rows in one half need to meet only once in a sweep of the matrix,
# so only its first step takes the turns before FIRST_CROSSING.
_ROTATE = kernel(
    "jacobi_rotations",
    f"""
    def rotate(x, y, cosine, sine):
        for pair in unrolled(PAIRS):
            old_x = x[pair]
            old_y = y[pair]
            x[pair] = cosine * old_x - sine * old_y
            y[pair] = sine * old_x + cosine * old_y

    def uncouple(vectors, images, diagonal, p, q):
        products = images[8 * p] * vectors[8 * q]
        for pair in unrolled(1, PAIRS):
            products += images[8 * p + pair] * vectors[8 * q + pair]
        coupling = sum(products)
        if abs(coupling) > {_ROUNDING} * (1 + abs(diagonal[p]) + abs(diagonal[q])):
            half_gap = 0.5 * (diagonal[q] - diagonal[p])
            tangent = coupling / (half_gap + copysign(sqrt(half_gap * half_gap + coupling * coupling), half_gap))
            diagonal[p] -= tangent * coupling
            diagonal[q] += tangent * coupling
            cosine = rsqrt(1 + tangent * tangent)
            sine = tangent * cosine
            rotate(vectors + 8 * p, vectors + 8 * q, cosine, sine)
            rotate(images + 8 * p, images + 8 * q, cosine, sine)

    def kernel(vectors: Out[f32v2], images: InOut[f32v2], diagonal: Out[float32], schedule: In[int32], step: In[int32]):
        for row in range(worker(), 16, WORKERS):
            for pair in unrolled(8):
                vectors[8 * row + pair] = f32v2(0.0)
            vectors.view(float32)[17 * row] = 1.0
            diagonal[row] = images.view(float32)[17 * row]
        for turn in range(0 if step[0] == 0 else FIRST_CROSSING, TURNS):
            barrier()
            rows = schedule[WORKERS * turn + worker()]
            if rows:
                uncouple(vectors, images, diagonal, rows >> 4, rows & 15)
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
    values, order = sort(Sort(), with_lines_along(values, -1), tiles, with_positions=True)
    vectors = (order.reshape(count, size, 1) == column_numbers(a)).astype("float32") @ vectors
    weights = ops.rsqrt(column_numbers(a).astype("float32") + SIGN_OFFSET)
    is_reversed = ops.sum(vectors * weights, -1, keepdims=True) < 0
    return [values * scales.reshape(count, 1), ops.where(is_reversed, -vectors, vectors).mT]


def _rough_eigenvectors(a: Tensor, tiles: int) -> Tensor:
    """As rows, in no order. The padding is coupled to nothing, so it is never rotated."""
    count, size, _ = a.shape
    a = in_whole_blocks(a)
    whole = a.shape[-1]
    blocks = whole // BLOCK
    inside, crossing = _schedule(min(size, BLOCK))
    schedule = np.tile(np.concatenate([inside, crossing]).ravel(), (min(count * blocks, tiles), 1))
    turns = len(inside) + len(crossing)
    rotate = _ROTATE.given(PAIRS=ceil_div(min(size, BLOCK), 2), FIRST_CROSSING=len(inside), TURNS=turns)

    def rotated(rotations: Tensor, x: Tensor) -> Tensor:
        halves = (rotations @ x.reshape(-1, BLOCK, whole)).reshape(count, 2 * blocks, -1, whole)
        return select(halves, 1, _next_places(blocks)).reshape(x.shape)

    def step(a: Tensor, vectors: Tensor, number: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        by_block = a.reshape(count, blocks, BLOCK, blocks, BLOCK).transpose(0, 1, 3, 2, 4)
        diagonal = select(by_block.reshape(count, -1, BLOCK, BLOCK), 1, ints(np.arange(blocks) * (blocks + 1)))
        diagonal = diagonal.reshape(-1, BLOCK, BLOCK)
        rotations, _, _ = rotate(
            tiles, diagonal.shape, diagonal, (len(diagonal), BLOCK), schedule, number, cycles=_TURN_CYCLES * turns
        )
        return [rotated(rotations, rotated(rotations, a).mT), rotated(rotations, vectors), number + 1], []

    def sweep(a: Tensor, vectors: Tensor, remainder: Tensor, sweeps: Tensor) -> list[Tensor]:
        (a, vectors, _), _ = counted_loop(a.builder, 2 * blocks - 1, step, [a, vectors, counter(a.builder)])
        return [a, vectors, _off_diagonal(a), sweeps + 1]

    def goes_on(a: Tensor, vectors: Tensor, remainder: Tensor, sweeps: Tensor) -> Tensor:
        return (remainder > _CONVERGED) & (sweeps < _MOST_SWEEPS)

    start = [a, identities(a.builder, a.shape), constant(a.builder, 1, "float32"), constant(a.builder, 0, "int32")]
    _, vectors, remainder, _ = conditional_loop(a.builder, goes_on, sweep, start)
    (one,) = _REQUIRE_CONVERGED(1, (1, 1), remainder.reshape(1, 1), cycles=100)
    return vectors[:, :size, :size] * one


def _schedule(size: int) -> tuple[Ints, Ints]:
    """The turns for the pairs within each half of a block of so many rows, and for those that cross between them."""
    half = BLOCK // 2
    inside = [(p, p ^ bits) for bits in range(1, half) for p in range(BLOCK) if p < p ^ bits]
    crossing = [(p, half + (p + shift) % half) for shift in range(half) for p in range(half)]
    return _in_turns([(p, q) for p, q in inside if q < size]), _in_turns([(p, q) for p, q in crossing if q < size])


def _in_turns(pairs: list[tuple[int, int]]) -> Ints:
    """A row for each turn, with pairs that share no row of the block. Each is 16 p + q, or 0 for an idle worker."""
    turns: list[list[tuple[int, int]]] = [[]]
    for pair in pairs:
        free = (turn for turn in turns if len(turn) < WORKERS and all({*pair}.isdisjoint(other) for other in turn))
        if (turn := next(free, None)) is None:
            turns.append([pair])
        else:
            turn.append(pair)
    return ints([[BLOCK * p + q for p, q in turn] + [0] * (WORKERS - len(turn)) for turn in turns])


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
        defects = identities(a.builder, a.shape) - vectors @ vectors.mT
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
