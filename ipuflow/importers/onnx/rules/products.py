"""Matrix products and attention."""

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.onnx.rules.definition import Rules, Site

RULES = Rules()
ATTENTION = "ipuflow.attention"  # no operator of ONNX's: `recognition` makes it


def require_floats(operand: Tensor) -> None:
    require(operand.dtype.kind == "f", "products of integers are not supported")


@RULES.define("MatMul")
def _matmul(site: Site, a: Tensor, b: Tensor) -> Tensor:
    require_floats(a)
    return a @ b


@RULES.define("Gemm")
def _gemm(
    site: Site,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Tensor:
    require_floats(a)
    product = ops.matmul(a, b, bool(transA), bool(transB))
    product = product if alpha == 1 else product * alpha
    if c is None or beta == 0:
        return product
    return product + (c if beta == 1 else c * beta)


@RULES.define(ATTENTION)
def _attention(
    site: Site,
    q: Tensor,
    transposed_k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    keep: Tensor | None = None,
    drop: Tensor | None = None,
    *,
    scale: float,
    fill: float,
    guarded: int,
) -> Tensor:
    """At most one mask is given. `bias` is added to the scores, and the others choose between them and `fill`."""
    k = ops.transpose(transposed_k, [*range(q.ndim - 2), -1, -2])
    if drop is not None:
        keep = ops.logical_not(drop)
    result = ops.attention(q, k, v, scale=scale, mask=keep if bias is None else bias, fill=fill, safe_softmax=False)
    if not guarded:
        return result
    # Where a query's weights were NaN, the guard makes its result 0 @ v. That is 0, or NaN in a column of v that is not
    # finite. Only in such a column can any other query's result be NaN.
    return ops.where(result != result, ops.sum(v * 0, -2, keepdims=True), result)
