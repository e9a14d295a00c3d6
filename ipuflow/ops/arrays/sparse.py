"""Products with sparse matrices."""

from typing import Any

import numpy as np

from ipuflow.base.arrays import ints
from ipuflow.ir.builder import V
from ipuflow.ir.errors import described, graph_error
from ipuflow.ir.primitives.library import SPARSE_MATMUL, SparseMatrix
from ipuflow.ops.arguments import checked_shape
from ipuflow.ops.arrays.arranging import moveaxis
from ipuflow.ops.movement import reshaped
from ipuflow.ops.operands import emit, widened
from ipuflow.ops.operator import operator
from ipuflow.target import chip, memory

_MOST_ENTRIES = chip.TILES * memory.SIZE // 8  # each takes a word for its column and one for its value


@operator(("float32",))
def sparse_matmul(a: Any, x: V) -> V:
    """`a @ x`, for a SciPy sparse matrix, which becomes part of the program. x is a vector, a matrix or a batch of
    matrices.

    `a` may have any of SciPy's formats. Duplicate entries are added up, and a row with no entries gives zeros. The work
    is in float32, to which other dtypes are converted.
    """
    from scipy import sparse  # which is slow to import

    if not sparse.issparse(a):
        raise graph_error(
            f"sparse_matmul needs a SciPy sparse matrix first, not {described(a)}; use scipy.sparse.csr_array, "
            "or ipu.ops.matmul if it is dense"
        )
    x = widened("sparse_matmul", x)
    if a.ndim != 2 or x.ndim == 0 or x.shape[-2:][0] != a.shape[1]:
        raise graph_error(f"sparse_matmul cannot multiply shapes {a.shape} and {x.shape}; make the inner sizes agree")
    checked_shape("the sparse matrix's rows", a.shape[:1])
    if a.dtype.kind not in "biuf":
        raise graph_error(f"sparse_matmul needs a real matrix, not {a.dtype}; multiply by a.real and a.imag in turn")
    if max(a.nnz, a.shape[0]) > _MOST_ENTRIES:
        raise graph_error(
            f"a sparse matrix has at most {_MOST_ENTRIES:,} rows or entries, which fill the chip; split it"
        )
    if hasattr(a, "check_format"):  # SciPy does not test the indices of a compressed matrix unless it is asked to
        try:
            a.copy().check_format()
        except ValueError as error:
            raise graph_error(f"sparse_matmul is given a malformed matrix: {error}; mend its indices") from None
    rows = sparse.csr_array(a.astype(np.float64), copy=True)
    rows.sum_duplicates()
    with np.errstate(over="ignore"):
        values = rows.data.astype(np.float32)
    if (np.isinf(values) != np.isinf(rows.data)).any():
        raise graph_error("sparse_matmul: an entry of the matrix is beyond float32; scale the matrix down")
    matrix = SparseMatrix(int(a.shape[1]), ints(rows.indptr), rows.indices.astype(np.int32), values)
    if x.ndim <= 2:
        return emit(SPARSE_MATMUL, [x], matrix)
    columns = moveaxis(x, -2, 0)
    product = emit(SPARSE_MATMUL, [reshaped(columns, (matrix.width, x.size // matrix.width))], matrix)
    return moveaxis(reshaped(product, (product.shape[0], *columns.shape[1:])), 0, -2)
