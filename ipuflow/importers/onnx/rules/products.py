"""Matrix products and attention. Their operands are rounded to the model's dtype."""

import math
import re
import string

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.onnx.rules.definition import Site, require, rule, wide
from ipuflow.target.dtypes import FLOATS

ATTENTION = "attention"  # no operator of ONNX's: `recognition` makes it


def _rounded(site: Site, *operands: Tensor) -> list[Tensor]:
    require(site.dtype in FLOATS, "products of integers are not supported")
    return [each.astype(site.dtype) for each in operands]


@rule("MatMul")
def _matmul(site: Site, a: Tensor, b: Tensor) -> Tensor:
    a, b = _rounded(site, a, b)
    return a @ b


@rule("Gemm")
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
    a, b = _rounded(site, a, b)
    product = ops.matmul(a, b, bool(transA), bool(transB))
    product = product if alpha == 1 else product * alpha
    return product if c is None else product + (c if beta == 1 else c * beta)


@rule(ATTENTION)
def _attention(
    site: Site,
    q: Tensor,
    transposed_k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    more_bias: Tensor | None = None,
    keep: Tensor | None = None,
    drop: Tensor | None = None,
    fill: Tensor | None = None,
    *,
    scale: float,
) -> Tensor:
    q, k, v = _rounded(site, q, ops.transpose(transposed_k, [*range(q.ndim - 2), -1, -2]), v)
    if bias is not None and more_bias is not None:
        bias = bias + more_bias
    if fill is not None and (keep is not None or drop is not None):
        kept = 0.0 if bias is None else bias
        bias = ops.where(keep, kept, fill) if keep is not None else ops.where(drop, fill, kept)  # type: ignore[type-var]
    return ops.attention(q, k, v, scale=scale, mask=bias)


@rule("Einsum")
def _einsum(site: Site, *operands: Tensor, equation: str) -> Tensor:
    terms, result = _labels(equation.replace(" ", ""), [each.ndim for each in operands])
    require(all(len(set(term)) == len(term) for term in terms), "a diagonal is not supported")
    x, labels = operands[0], terms[0]
    for number in range(1, len(operands)):
        a, b = _rounded(site, x, operands[number])
        x, labels = _contracted(a, labels, b, terms[number], "".join(terms[number + 1 :]) + result)
    return _arranged(x, labels, list(result))


def _labels(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """With a digit for each axis that "..." stands for."""
    require(re.fullmatch(r"([a-zA-Z,]|\.\.\.)*(->([a-zA-Z]|\.\.\.)*)?", equation), "its equation is malformed")
    left, arrow, result = equation.partition("->")
    written = left.split(",")
    spans = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(written, ranks, strict=True)]
    dots = string.digits[: max(spans)]
    if not arrow:
        result = "..." + "".join(sorted(each for each in left if each.isalpha() and left.count(each) == 1))
    terms = [term.replace("...", dots[len(dots) - span :]) for term, span in zip(written, spans, strict=True)]
    return terms, result.replace("...", dots)


def _arranged(x: Tensor, labels: str, groups: list[str]) -> Tensor:
    """With an axis for each group of labels, and summed over the labels that are in none."""
    sizes, order = dict(zip(labels, x.shape, strict=True)), "".join(groups)
    if unused := [axis for axis, label in enumerate(labels) if label not in order]:
        x, labels = ops.sum(wide(x), unused).astype(x.dtype), "".join(each for each in labels if each in order)
    x = ops.transpose(x, [labels.index(label) for label in order])
    return x.reshape([math.prod(sizes[label] for label in group) for group in groups])


def _contracted(a: Tensor, left: str, b: Tensor, right: str, needed: str) -> tuple[Tensor, str]:
    batch = [label for label in left if label in right and label in needed]
    inner = "".join(label for label in left if label in right and label not in needed)
    rows = "".join(label for label in left if label not in right and label in needed)
    columns = "".join(label for label in right if label not in left and label in needed)
    product = _arranged(a, left, [*batch, rows, inner]) @ _arranged(b, right, [*batch, inner, columns])
    sizes = [a.shape[left.index(label)] for label in rows] + [b.shape[right.index(label)] for label in columns]
    return product.reshape([*product.shape[:-2], *sizes]), "".join(batch) + rows + columns
