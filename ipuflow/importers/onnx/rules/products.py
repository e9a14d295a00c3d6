"""Matrix products."""

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.onnx.rules.definition import Rules, Site

RULES = Rules()


@RULES.define("MatMul", overflows=True)
def _matmul(site: Site, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind == "f":
        return a @ b
    return ops.einsum("...ij,...jk", a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None])


@RULES.define("Einsum", overflows=True)
def _einsum(site: Site, first: Tensor, *others: Tensor, equation: str) -> Tensor:
    return ops.einsum(equation, first, *others)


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
    require(a.dtype.kind == "f", "scaled products of integers are not supported")
    product = ops.matmul(a, b, bool(transA), bool(transB))
    product = product if alpha == 1 else product * alpha
    if c is None or beta == 0:
        return product
    return product + (c if beta == 1 else c * beta)
