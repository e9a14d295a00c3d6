"""Matrix products."""

import numpy as np

from ipuflow.arrays import AnyArray
from ipuflow.graph.mistakes import mistake
from ipuflow.graph.nodes import Shape
from ipuflow.graph.tensor import Tensor
from ipuflow.ops.definition import broadcast, check_choice, node, operands, operator


def _matmul(a: AnyArray, b: AnyArray, transpose_a: bool, transpose_b: bool, partials: str) -> AnyArray:
    return np.asarray((a.mT if transpose_a else a) @ (b.mT if transpose_b else b))


def _transposed(shape: Shape, transpose: bool) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2]) if transpose else shape


@operator(reference=_matmul, trial=lambda x: (np.atleast_1d(x), np.atleast_2d(x).mT, False, False, "float32"))
def matmul(
    a: Tensor, b: Tensor, transpose_a: bool = False, transpose_b: bool = False, partials: str = "float32"
) -> Tensor:
    """a @ b, as in NumPy, after swapping the last two axes of either.

    Sums are kept in `partials`. "float16" is twice as fast and less exact, and needs float16 operands.
    """
    check_choice("matmul", "partials", partials, "float32", "float16")
    a, b = operands("matmul", a, b)
    if partials == "float16" and a.dtype != np.float16:
        raise mistake('matmul has partials="float16" only for float16 operands; leave partials out')
    if not a.shape or not b.shape:
        raise mistake(f"matmul cannot multiply shapes {a.shape} and {b.shape}; each needs at least one axis")
    transpose_a, transpose_b = bool(transpose_a) and len(a.shape) > 1, bool(transpose_b) and len(b.shape) > 1
    left, right = _transposed(a.shape, transpose_a), _transposed(b.shape, transpose_b)

    problem = f"matmul cannot multiply shapes {a.shape}{'.T' * transpose_a} and {b.shape}{'.T' * transpose_b}"
    if left[-1] != right[-2:][0]:
        raise mistake(
            f"{problem}: the first has {left[-1]} columns and the second has {right[-2:][0]} rows; "
            "make them equal, or pass transpose_a or transpose_b"
        )
    batch = broadcast(left[:-2], right[:-2])
    if batch is None:
        raise mistake(f"{problem}: their leading axes do not broadcast; each pair must be equal or include a 1")
    shape = (*batch, *left[-2:-1], *right[1:][-1:])
    return node("matmul", [a, b], shape, transpose_a=transpose_a, transpose_b=transpose_b, partials=partials)
