"""Which code computes each of the library's primitives."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from ipuflow.base.arrays import ceil_div
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.loops import counted_loop
from ipuflow.ir.primitive import Primitive
from ipuflow.ir.primitives import library, sorting
from ipuflow.ops.movement import select
from ipuflow.passes.library.dense.blocks import BLOCK
from ipuflow.passes.library.dense.cholesky import cholesky
from ipuflow.passes.library.dense.eigh import eigh
from ipuflow.passes.library.dense.lu import solve
from ipuflow.passes.library.dense.qr import qr
from ipuflow.passes.library.dense.triangular import solve_triangular
from ipuflow.passes.library.fourier import fft
from ipuflow.passes.library.layouts import in_boxes, with_lines_along
from ipuflow.passes.library.sorting import sort

_SHARED_ORDER = 64  # `eigh` gives a tile as many small matrices at once as would fill one of this order


class RoutineCall(NamedTuple):
    primitive: Primitive
    options: Any
    wanted: Collection[Primitive]  # those of the routine's primitives that the graph has for these operands
    is_from_host: bool  # whether the host sends the first operand for this call alone, and so can put it anywhere
    is_for_host: bool  # whether nothing on the chip reads the result


def computed(call: RoutineCall, operands: list[Tensor], tiles: int) -> list[Tensor]:
    """The results of a routine, in the order of `ROUTINES`. One that is not wanted may be left out."""

    def by_rows(x: Tensor) -> Tensor:
        return x if call.is_from_host else with_lines_along(x, -1)

    match call.primitive:
        case sorting.SORT | sorting.ARGSORT:
            return sort(call.options, by_rows(*operands), tiles, with_positions=sorting.ARGSORT in call.wanted)
        case library.FFT:
            return [fft(call.options, operands[0], tiles, call.is_from_host, call.is_for_host)]
        case library.SPARSE_MATMUL:
            from ipuflow.passes.library.sparse import sparse_matmul  # SciPy is slow to import

            return [sparse_matmul(call.options, by_rows(*operands), tiles)]

    batches = [matrices.reshape(-1, *matrices.shape[-2:]) for matrices in operands]
    is_on_grids = call.primitive not in (library.EIGENVALUES, library.EIGENVECTORS)
    per_tile = 1 if is_on_grids else max(1, _SHARED_ORDER // max(batches[0].shape[-1], BLOCK)) ** 2
    return _in_rounds(lambda *matrices: _dense(call, tiles, *matrices), batches, tiles, per_tile)


def _dense(call: RoutineCall, tiles: int, a: Tensor, *others: Tensor) -> list[Tensor]:
    match call.primitive:
        case library.CHOLESKY:
            return [cholesky(a, tiles)]
        case library.SOLVE_TRIANGULAR:
            return [solve_triangular(call.options, a, others[0], tiles)]
        case library.SOLVE:
            return [solve(a, others[0], tiles)]
        case library.QR_R | library.QR_Q:
            return qr(a, tiles, with_q=library.QR_Q in call.wanted)
        case _:
            return eigh(a, tiles)


def _in_rounds(routine: Callable[..., list[Tensor]], batches: list[Tensor], tiles: int, per_tile: int) -> list[Tensor]:
    """A large batch goes through a loop, in which each tile takes `per_tile` of its own matrices at a time."""
    count = len(batches[0])
    if count <= tiles * per_tile:
        return routine(*batches)
    rounds = ceil_div(count, tiles * per_tile)
    share = rounds * per_tile
    used = ceil_div(count, share)

    def shared_out(x: Tensor, matrices: int) -> Tensor:
        return in_boxes(x, (matrices, *x.shape[1:]))

    def one_round(*operands: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        results = routine(*(shared_out(operand, per_tile) for operand in operands))
        return [], [shared_out(result, per_tile) for result in results]

    def in_order(stack: Tensor) -> Tensor:
        by_tile = stack.reshape(rounds, used, per_tile, *stack.shape[2:]).swapaxes(0, 1)
        return shared_out(by_tile.reshape(-1, *stack.shape[2:])[:count], share)

    # The last tile fills its rounds with copies, since any other matrix might raise an error.
    numbers = np.arange(used * share).reshape(used, rounds, per_tile).swapaxes(0, 1).reshape(rounds, -1) % count
    stacks = [select(shared_out(batch, share), 0, numbers) for batch in batches]
    _, results = counted_loop(batches[0].builder, rounds, one_round, [], stacks)
    return [in_order(stack) for stack in results]
