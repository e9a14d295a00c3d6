"""Einsum, as sums, transposes and matrix products."""

import math
import re
import string
from collections.abc import Sequence

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.onnx.rules.definition import Rules, Site
from ipuflow.importers.onnx.rules.products import require_floats

RULES = Rules()


def einsum_shape(equation: str, shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """The shape of the result. A label of size 1 in one operand is broadcast to its size in the others."""
    terms, result = _labels(equation, [len(shape) for shape in shapes])
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, size in zip(term, shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            require(size in (1, sizes[label]), f"its operands give one label the sizes {sizes[label]} and {size}")
    require(set(result) <= set(sizes) and len(set(result)) == len(result), "its equation is malformed")
    return tuple(sizes[label] for label in result)


@RULES.define("Einsum", overflows=True)
def _einsum(site: Site, *operands: Tensor, equation: str) -> Tensor:
    terms, result = _labels(equation, [operand.ndim for operand in operands])
    require(all(len(set(term)) == len(term) for term in terms), "a diagonal is not supported")
    # An operand does not vary along an axis of size 1, just as if it had no such label.
    terms = [
        "".join(label for label, size in zip(term, operand.shape, strict=True) if size > 1)
        for term, operand in zip(terms, operands, strict=True)
    ]
    x, *others = (operand.reshape([size for size in operand.shape if size > 1]) for operand in operands)
    labels = terms[0]
    for number, other in enumerate(others, 1):
        require_floats(other)
        x, labels = _contracted(x, labels, other, terms[number], needed="".join(terms[number + 1 :]) + result)
    return _arranged(x, labels, [label for label in result if label in labels])


def _labels(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """Those of each operand and of the result, with a digit for each axis that "..." stands for."""
    equation = equation.replace(" ", "")
    require(re.fullmatch(r"([a-zA-Z,]|\.\.\.)*(->([a-zA-Z]|\.\.\.)*)?", equation), "its equation is malformed")
    left, arrow, result = equation.partition("->")
    written = left.split(",")
    require(len(written) == len(ranks), "its equation does not fit its operands")
    spans = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(written, ranks, strict=True)]
    dots = string.digits[: max(spans)]
    if not arrow:
        result = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    terms = [term.replace("...", dots[len(dots) - span :]) for term, span in zip(written, spans, strict=True)]
    require([len(term) for term in terms] == ranks, "its equation does not fit its operands")
    return terms, result.replace("...", dots)


def _arranged(x: Tensor, labels: str, groups: list[str]) -> Tensor:
    """With an axis for each group of labels, and summed over the labels that are in none."""
    sizes = dict(zip(labels, x.shape, strict=True))
    order = "".join(groups)
    if summed := [axis for axis, label in enumerate(labels) if label not in order]:
        x = ops.sum(x, summed)
        labels = "".join(label for label in labels if label in order)
    x = ops.transpose(x, [labels.index(label) for label in order])
    return x.reshape([math.prod(sizes[label] for label in group) for group in groups])


def _contracted(a: Tensor, left: str, b: Tensor, right: str, needed: str) -> tuple[Tensor, str]:
    """The product of two operands and its labels, summed over those that are not `needed` later."""
    batch = [label for label in left if label in right and label in needed]
    inner = "".join(label for label in left if label in right and label not in needed)
    rows = "".join(label for label in left if label not in right and label in needed)
    columns = "".join(label for label in right if label not in left and label in needed)
    product = _arranged(a, left, [*batch, rows, inner]) @ _arranged(b, right, [*batch, inner, columns])
    sizes = [a.shape[left.index(label)] for label in rows] + [b.shape[right.index(label)] for label in columns]
    return product.reshape([*product.shape[:-2], *sizes]), "".join(batch) + rows + columns
