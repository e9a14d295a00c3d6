"""Which code computes each of the library's primitives."""

from collections.abc import Collection

from ipuflow.graph.tensor import Tensor
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Primitive
from ipuflow.ir.primitives import library, sorting
from ipuflow.passes.library.dense.cholesky import cholesky
from ipuflow.passes.library.dense.eigh import eigh
from ipuflow.passes.library.dense.lu import solve
from ipuflow.passes.library.dense.qr import qr
from ipuflow.passes.library.dense.triangular import solve_triangular
from ipuflow.passes.library.fourier import fft
from ipuflow.passes.library.sorting import sort


def computed(node: Node, operands: list[Tensor], wanted: Collection[Primitive], tiles: int) -> list[Tensor]:
    """The results of a node's routine, in the order of `ROUTINES`. One that is not wanted may be left out."""
    x = operands[0]
    match node.primitive:
        case sorting.SORT | sorting.ARGSORT:
            return sort(node.options, x, tiles, with_positions=sorting.ARGSORT in wanted)
        case library.FFT:
            return [fft(node.options, x, tiles)]
        case library.SPARSE_MATMUL:
            from ipuflow.passes.library.sparse import sparse_matmul  # SciPy is slow to import

            return [sparse_matmul(node.options, x, tiles)]

    a, *others = (matrices.reshape(-1, *matrices.shape[-2:]) for matrices in operands)
    match node.primitive:
        case library.CHOLESKY:
            return [cholesky(a, tiles)]
        case library.SOLVE_TRIANGULAR:
            return [solve_triangular(node.options, a, others[0], tiles)]
        case library.SOLVE:
            return [solve(a, others[0], tiles)]
        case library.QR_R | library.QR_Q:
            return qr(a, tiles, with_q=library.QR_Q in wanted)
        case _:
            return eigh(a, tiles)
