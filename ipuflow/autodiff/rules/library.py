"""The gradients of the numerical library. As in PyTorch, those of `cholesky` and `eigh` are symmetric."""

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.primitive import NoOptions
from ipuflow.ir.primitives.library import Fourier, SparseMatrix, Triangle
from ipuflow.ops import fft, linalg
from ipuflow.ops.creation import iota


def _on_diagonal(a: Tensor) -> Tensor:
    return iota(a.builder, a.shape[-2], -2) == iota(a.builder, a.shape[-1])


def _symmetric(a: Tensor) -> Tensor:
    return (a + a.mT) / 2


def _mirrored(a: Tensor) -> Tensor:
    """The lower triangle, on both sides."""
    return ops.tril(a) + ops.tril(a, -1).mT


def cholesky_gradient(options: NoOptions, dy: Tensor, factor: Tensor, a: Tensor) -> Tensor:
    middle = _mirrored(factor.mT @ ops.tril(dy)) / 2
    return _symmetric(linalg.solve_triangular(factor.mT, linalg.solve_triangular(factor.mT, middle).mT))


def solve_triangular_gradient(options: Triangle, dy: Tensor, x: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
    db = linalg.solve_triangular(a.mT, dy, not options.lower, unit_diagonal=options.unit_diagonal)
    skipped = int(options.unit_diagonal)
    da = -(db @ x.mT)
    return [ops.tril(da, -skipped) if options.lower else ops.triu(da, skipped), db]


def solve_gradient(options: NoOptions, dy: Tensor, x: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
    db = linalg.solve(a.mT, dy)
    return [-(db @ x.mT), db]


def _of_qr(q: Tensor, r: Tensor, dq: Tensor, dr: Tensor | None, a: Tensor) -> Tensor:
    """The columns of a wide matrix that lie past the square only give columns of R, which are Q.T times them."""
    rank = q.shape[-1]
    square = r[..., :rank]
    rest = None
    if a.shape[-1] > rank:
        rest = 0 * a[..., rank:] if dr is None else q @ dr[..., rank:]
        dq = dq if dr is None else dq + a[..., rank:] @ dr[..., rank:].mT
    middle = -(dq.mT @ q)
    if dr is not None:
        middle = middle + square @ ops.triu(dr[..., :rank]).mT
    da = linalg.solve_triangular(square, (dq + q @ _mirrored(middle)).mT).mT
    return da if rest is None else ops.concatenate([da, rest], -1)


def qr_q_gradient(options: NoOptions, dq: Tensor, q: Tensor, a: Tensor) -> Tensor:
    _, r = linalg.qr(a)
    return _of_qr(q, r, dq, None, a)


def qr_r_gradient(options: NoOptions, dr: Tensor, r: Tensor, a: Tensor) -> Tensor:
    q, _ = linalg.qr(a)
    return _of_qr(q, r, 0 * q, dr, a)


def eigenvalues_gradient(options: NoOptions, dy: Tensor, values: Tensor, a: Tensor) -> Tensor:
    _, vectors = linalg.eigh(a)
    return vectors * dy[..., None, :] @ vectors.mT


def eigenvectors_gradient(options: NoOptions, dy: Tensor, vectors: Tensor, a: Tensor) -> Tensor:
    values, _ = linalg.eigh(a)
    couplings = vectors.mT @ dy
    gaps = ops.where(_on_diagonal(a), 1.0, values[..., None, :] - values[..., None])  # 0 is divided by those ones
    return vectors @ ((couplings - couplings.mT) / (2 * gaps)) @ vectors.mT


def fft_gradient(options: Fourier, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    length = x.shape[-2]
    return fft.fft(dy) / length if options.inverse else fft.ifft(dy) * length


def sparse_matmul_gradient(options: SparseMatrix, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return ops.sparse_matmul(options.for_scipy().T, dy)
