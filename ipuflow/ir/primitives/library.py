"""The routines of the numerical library. They stay whole until the pass `expand_routines`, and work in float32.

The matrices are the last two axes, and any others are a batch. A routine with two results is two primitives, which
share their work if they have the same operand.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.accuracy import Accuracy, Application
from ipuflow.ir.noise import Noise, unit_roundoff
from ipuflow.ir.primitive import NoOptions, Primitive, Trait, require
from ipuflow.ir.primitives.tiles import MAP, Map
from ipuflow.ir.types import TensorType, resized

TABLE = "Table"  # the access of an argument that is constant, and has its words in `values`, a row for each call
_SINGLE = ("float32",)
_ROUNDING = unit_roundoff("float32")


@dataclass(frozen=True)
class LibraryMap(Map):
    """A call of one of the library's own kernels, which is what routines are expanded into."""

    text: str = ""  # in the kernel language, where it is called `kernel`. With none, it is a routine of device/
    multiplies: bool = False  # whether its first arrays are C, A and B of products on the matrix unit


LIBRARY_MAP = Primitive("library_map", MAP.infer, LibraryMap)


@dataclass(frozen=True)
class LinesAlong:
    minor: int


# Its operand, with its lines along an axis. A gather that had to turn them would read each line up to 16 times.
LINES_ALONG = Primitive("lines_along", lambda options, x: x, LinesAlong, Trait.COPIES, lambda options, x: x)


@dataclass(frozen=True)
class Extend:
    axis: int
    size: int


def _extend(options: Extend, x: AnyArray) -> AnyArray:
    widths = [(0, 0)] * x.ndim
    widths[options.axis] = (0, options.size - x.shape[options.axis])
    return np.pad(x, widths)


# Its operand, and then junk: to a gather, an address of 0 means that any value will do. So whole lines move, where
# padding the last line of every row with zeros would take a table or a message for each.
EXTEND = Primitive(
    "extend",
    lambda options, x: replace(x, shape=resized(x.shape, options.axis, options.size)),
    Extend,
    Trait.VIEW | Trait.COPIES,
    _extend,
)


def _routine(
    name: str, infer: Callable[..., TensorType], reference: Callable[..., Any], accuracy: Accuracy, options: type[Any]
) -> Primitive:
    return Primitive(
        name, infer, options, reference=reference, accuracy=accuracy, dtypes=_SINGLE, gradient=f"{name}_gradient"
    )


def _or_nan(function: Callable[..., Any], *matrices: AnyArray, like: AnyArray) -> AnyArray:
    """Where LAPACK fails, the chip raises an error of its own, or else a trial has made the matrix singular."""
    try:
        return np.asarray(function(*matrices))
    except np.linalg.LinAlgError:
        return np.full_like(like, np.nan)


def _moved(x: AnyArray, noise: Noise, sizes: AnyArray, roundings: float | AnyArray) -> AnyArray:
    """Each element, even a zero, is off by so many roundings of its entry in `sizes`."""
    shifted = np.abs(x) + sizes  # which differs between elements, so that some trials tie their signs to their values
    return np.asarray(x + (noise(shifted, roundings * _ROUNDING) - shifted))


def _stable(sizes: Callable[[AnyArray], AnyArray]) -> Accuracy:
    """Backward stability: the result is that of a matrix whose elements are off in proportion to `sizes(matrix)`."""

    def rule(call: Application, noise: Noise) -> AnyArray:
        matrix, *others = call.operands
        roundings = 2 + math.sqrt(max(matrix.shape[-2:]))
        others = [noise(other, roundings * _ROUNDING) for other in others]
        result = call.exact(_moved(matrix, noise, sizes(matrix), roundings), *others)
        return noise(result, roundings * _ROUNDING)

    return rule


def _perhaps_not_unique(rule: Accuracy) -> Accuracy:
    """For a basis, which repeated eigenvalues or dependent columns leave open. A trial would only find a usual one.

    So where the errors move a matrix far, about half the trials give NaNs, which mean that it cannot be checked.
    """

    def with_gaps(call: Application, noise: Noise) -> AnyArray:
        result = np.asarray(rule(call, noise))
        if noise(np.ones(1), 0.5).item() > 1:
            return result
        exact = call.exact(*call.operands)
        is_open = _largest(result - exact) > _largest(exact) / 100
        return np.where(is_open, np.nan, result)

    return with_gaps


def _largest(x: AnyArray) -> AnyArray:
    return np.asarray(np.abs(x).max(axis=(-2, -1), keepdims=True))


def _lengths(x: AnyArray, axis: int) -> AnyArray:
    return np.asarray(np.linalg.norm(x, axis=axis, keepdims=True))


def _require_square(name: str, a: TensorType) -> None:
    is_square = len(a.shape) >= 2 and a.shape[-1] == a.shape[-2]
    require(is_square, f"{name} needs a square matrix, or a batch of them, not shape {a.shape}")


# Cholesky.


def _infer_cholesky(options: NoOptions, a: TensorType) -> TensorType:
    _require_square("cholesky", a)
    return a


def _diagonal_means(a: AnyArray) -> AnyArray:
    roots = np.sqrt(np.abs(np.diagonal(a, axis1=-2, axis2=-1)))
    return np.asarray(roots[..., None] * roots[..., None, :])


CHOLESKY = _routine(
    "cholesky",
    _infer_cholesky,
    lambda options, a: _or_nan(np.linalg.cholesky, a, like=a),
    _stable(_diagonal_means),
    NoOptions,
)

# Linear systems.


@dataclass(frozen=True)
class Triangle:
    lower: bool = False
    unit_diagonal: bool = False


def _infer_solution(options: object, a: TensorType, b: TensorType) -> TensorType:
    _require_square("a linear system", a)
    require(a.shape[:-1] == b.shape[:-1], "the right-hand sides do not match the matrix")
    return b


def _solve_triangular(options: Triangle, a: AnyArray, b: AnyArray) -> AnyArray:
    from scipy.linalg import solve_triangular

    def solve_each(a: AnyArray, b: AnyArray) -> AnyArray:
        keywords = {"lower": options.lower, "unit_diagonal": options.unit_diagonal, "check_finite": False}
        solutions = [solve_triangular(a[item], b[item], **keywords) for item in np.ndindex(a.shape[:-2])]
        return np.reshape(solutions, b.shape)

    return _or_nan(solve_each, a, b, like=b)


SOLVE_TRIANGULAR = _routine("solve_triangular", _infer_solution, _solve_triangular, _stable(np.abs), Triangle)
SOLVE = _routine(
    "solve",
    _infer_solution,
    lambda options, a, b: _or_nan(np.linalg.solve, a, b, like=b),
    _stable(lambda a: _lengths(a, -1)),
    NoOptions,
)

# QR, in its reduced form.


def _infer_q(options: NoOptions, a: TensorType) -> TensorType:
    require(len(a.shape) >= 2, f"qr needs a matrix, or a batch of them, not shape {a.shape}")
    return replace(a, shape=(*a.shape[:-1], min(a.shape[-2:])))


def _infer_r(options: NoOptions, a: TensorType) -> TensorType:
    return replace(a, shape=(*a.shape[:-2], _infer_q(options, a).shape[-1], a.shape[-1]))


_BY_COLUMN = _perhaps_not_unique(_stable(lambda a: _lengths(a, -2)))
QR_Q = _routine("qr_q", _infer_q, lambda options, a: np.linalg.qr(a).Q, _BY_COLUMN, NoOptions)
QR_R = _routine("qr_r", _infer_r, lambda options, a: np.linalg.qr(a, "r"), _BY_COLUMN, NoOptions)

# The symmetric eigenproblem.

SIGN_OFFSET = 1.5  # an eigenvector's sum, with element i divided by sqrt(i + SIGN_OFFSET), is not negative


def _infer_eigenvectors(options: NoOptions, a: TensorType) -> TensorType:
    _require_square("eigh", a)
    return a


def _eigenvectors(options: NoOptions, a: AnyArray) -> AnyArray:
    vectors = _or_nan(lambda a: np.linalg.eigh(a).eigenvectors, a, like=a)
    sums = 1 / np.sqrt(np.arange(a.shape[-1]) + SIGN_OFFSET) @ vectors
    return np.where(sums[..., None, :] < 0, -vectors, vectors)


_BY_MATRIX = _stable(lambda a: _largest(np.tril(a)))
EIGENVECTORS = _routine("eigenvectors", _infer_eigenvectors, _eigenvectors, _perhaps_not_unique(_BY_MATRIX), NoOptions)
EIGENVALUES = _routine(
    "eigenvalues",
    lambda options, a: replace(a, shape=_infer_eigenvectors(options, a).shape[:-1]),
    lambda options, a: _or_nan(np.linalg.eigvalsh, a, like=a[..., 0]),
    _BY_MATRIX,
    NoOptions,
)

# The Fourier transform.

RADICES = (2, 3, 5)


@dataclass(frozen=True)
class Fourier:
    inverse: bool = False


def is_fft_length(length: int) -> bool:
    """Whether it is made of the radices alone, and so divides a high power of their product."""
    return pow(math.prod(RADICES), length.bit_length(), length) == 0


def _infer_fft(options: Fourier, x: TensorType) -> TensorType:
    require(len(x.shape) >= 2 and x.shape[-1] == 2 and is_fft_length(x.shape[-2]), "it cannot transform that shape")
    return x


def _fft(options: Fourier, x: AnyArray) -> AnyArray:
    transform = np.fft.ifft if options.inverse else np.fft.fft
    spectrum = transform(x[..., 0] + 1j * x[..., 1])
    return np.stack([spectrum.real, spectrum.imag], -1)


def _fft_accuracy(call: Application, noise: Noise) -> AnyArray:
    """Each pass rounds its values, which spreads errors over the whole spectrum, and most over that of a pure tone."""
    result = call.exact(*call.operands)
    return _moved(result, noise, _largest(result), 2 + math.log2(result.shape[-2]) / 2)


FFT = _routine("fft", _infer_fft, _fft, _fft_accuracy, Fourier)

# Sparse products.


@dataclass(frozen=True)
class SparseMatrix:
    """In compressed rows: row i has `values[starts[i] : starts[i + 1]]`, in those `columns`."""

    width: int
    starts: AnyArray
    columns: AnyArray
    values: AnyArray

    def for_scipy(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array((self.values, self.columns, self.starts), (len(self.starts) - 1, self.width))


def _infer_sparse_matmul(options: SparseMatrix, x: TensorType) -> TensorType:
    require(len(x.shape) <= 2 and x.shape[:1] == (options.width,), "the operand does not match the sparse matrix")
    return replace(x, shape=(len(options.starts) - 1, *x.shape[1:]))


def _sparse_accuracy(call: Application, noise: Noise) -> AnyArray:
    (x,) = call.operands
    matrix = call.options.for_scipy()
    roundings = 1 + np.diff(call.options.starts).reshape(-1, *[1] * (x.ndim - 1)) / 4
    return _moved(matrix @ x, noise, abs(matrix) @ np.abs(x), roundings)


SPARSE_MATMUL = _routine(
    "sparse_matmul", _infer_sparse_matmul, lambda options, x: options.for_scipy() @ x, _sparse_accuracy, SparseMatrix
)
