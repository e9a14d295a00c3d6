"""Dense linear algebra, with the names and conventions of `numpy.linalg`.

The matrices are the last two axes, and any axes before them are a batch. All the work is in float32, to which other
dtypes are converted.
"""

from typing import Generic, NamedTuple

import numpy as np

from ipuflow.ir.builder import V
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitive import NoOptions, Primitive
from ipuflow.ir.primitives import library
from ipuflow.ops.arguments import flag
from ipuflow.ops.arrays.arranging import moveaxis
from ipuflow.ops.movement import broadcast_to, reshaped
from ipuflow.ops.operands import emit, widened
from ipuflow.ops.operator import operator

__all__ = ["cholesky", "eigh", "qr", "solve", "solve_triangular"]

_SINGLE = ("float32",)


class QRResult(NamedTuple, Generic[V]):
    Q: V
    R: V


class EighResult(NamedTuple, Generic[V]):
    eigenvalues: V
    eigenvectors: V


@operator(_SINGLE)
def cholesky(a: V) -> V:
    """The lower triangular matrix L for which `L @ L.mT` is `a`.

    Only the lower triangle of `a` is read. If it is not positive definite, the call ends with an error.
    """
    return emit(library.CHOLESKY, [widened("cholesky", a)])


@operator(_SINGLE)
def solve_triangular(a: V, b: V, lower: bool = False, *, unit_diagonal: bool = False) -> V:
    """The x for which `a @ x` is `b`, where `a` is upper triangular, or with `lower` is lower triangular.

    The other triangle is not read, and with `unit_diagonal` the diagonal is taken to be ones. `b` is as for `solve`.
    A zero on the diagonal ends the call with an error.
    """
    options = library.Triangle(flag("lower", lower), flag("unit_diagonal", unit_diagonal))
    return _solution(library.SOLVE_TRIANGULAR, options, a, b)


@operator(_SINGLE)
def solve(a: V, b: V) -> V:
    """The x for which `a @ x` is `b`, by Gaussian elimination with partial pivoting.

    `b` is a vector, or has a right-hand side in each column. The batches of `a` and `b` are broadcast. If `a` is
    singular, or so nearly that a pivot is only rounding error, the call ends with an error.
    """
    return _solution(library.SOLVE, NoOptions(), a, b)


def _solution(primitive: Primitive, options: object, a: V, b: V) -> V:
    name = primitive.name
    a, b = widened(name, a), widened(name, b)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise graph_error(f"{name} needs a square matrix, or a batch of them, not shape {a.shape}")
    size = a.shape[-1]
    if b.shape == (size,):
        return reshaped(_solution(primitive, options, a, reshaped(b, (size, 1))), a.shape[:-1])
    if b.shape[-2:-1] != (size,):
        raise graph_error(
            f"{name} of shape {a.shape} needs b of shape ({size},) or (..., {size}, columns), not {b.shape}; "
            "for a batch of vectors, use b[..., None]"
        )
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise graph_error(f"{name} cannot broadcast the batches of shapes {a.shape} and {b.shape}") from None
    if a.size == size**2 and b.ndim > 2:  # one matrix serves them all, as further columns
        columns = moveaxis(reshaped(b, (*batch, *b.shape[-2:])), -2, 0)
        x = emit(primitive, [reshaped(a, (size, size)), reshaped(columns, (size, b.size // size))], options)
        return moveaxis(reshaped(x, columns.shape), 0, -2)
    return emit(primitive, [broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b)], options)


@operator(_SINGLE)
def qr(a: V) -> QRResult[V]:
    """`Q` and `R`, for which `Q @ R` is `a`. Q has orthonormal columns, and R is upper triangular.

    For a matrix of shape (m, n) they have shapes (m, k) and (k, n), where k is the lesser of m and n. Their signs are
    those that NumPy gives. Q costs nothing unless it is used.
    """
    a = widened("qr", a)
    return QRResult(emit(library.QR_Q, [a]), emit(library.QR_R, [a]))


@operator(_SINGLE)
def eigh(a: V) -> EighResult[V]:
    """The `eigenvalues` of a symmetric matrix in ascending order, and its unit `eigenvectors`, as columns.

    Only the lower triangle of `a` is read. An eigenvector may have the opposite sign to NumPy's. A NaN or an infinity
    in `a` ends the call with an error.
    """
    a = widened("eigh", a)
    return EighResult(emit(library.EIGENVALUES, [a]), emit(library.EIGENVECTORS, [a]))
