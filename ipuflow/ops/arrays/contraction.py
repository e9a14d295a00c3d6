"""Einstein's notation, as sums, transposes and matrix products."""

import math
import re
import string
from collections.abc import Sequence

from ipuflow.ir.builder import V
from ipuflow.ir.errors import graph_error
from ipuflow.ir.types import Shape
from ipuflow.ops import reductions
from ipuflow.ops.arguments import checked_shape
from ipuflow.ops.arrays.arranging import diagonal
from ipuflow.ops.movement import reshaped, transpose
from ipuflow.ops.operands import converted, operands
from ipuflow.ops.operator import operator
from ipuflow.ops.products import matmul
from ipuflow.ops.ufuncs import multiply
from ipuflow.target.dtypes import INTEGERS, NUMBERS


@operator(NUMBERS)
def einsum(equation: str, *tensors: V) -> V:
    """Products of the tensors, summed over the labels that the result lacks, as in "bij,bjk->bik". They are
    multiplied from left to right."""
    if not tensors:
        raise graph_error('einsum needs an equation and then tensors, as in einsum("ij,jk->ik", a, b)')
    given = operands("einsum", *tensors, dtypes=NUMBERS)
    shape = checked_shape("the result of einsum", einsum_shape(equation, [x.shape for x in given]))
    written, result = _labels(equation, [x.ndim for x in given])
    factors, terms = zip(*map(_simplified, given, written), strict=True)
    x: V = factors[0]
    labels = terms[0]
    for number in range(1, len(factors)):
        needed = "".join(terms[number + 1 :]) + result
        x, labels = _contracted(x, labels, factors[number], terms[number], needed)
    summed = _arranged(x, labels, [label for label in result if label in labels])
    return reshaped(converted(summed, given[0].dtype.name), shape)  # narrow integers wrap, as in NumPy


def einsum_shape(equation: str, shapes: Sequence[Sequence[int]]) -> Shape:
    """The shape of the result. A label of size 1 in one operand is broadcast to its size in the others."""
    terms, result = _labels(equation, [len(shape) for shape in shapes])
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, size in zip(term, shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            if size not in (1, sizes[label]) or size != shape[term.index(label)]:
                raise graph_error(f'einsum: "{equation}" gives one label different sizes in shapes {list(shapes)}')
    if not set(result) <= set(sizes) or len(set(result)) < len(result):
        raise graph_error(f'einsum: the result in "{equation}" must have labels of the operands, and each only once')
    return tuple(sizes[label] for label in result)


def _labels(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """Those of each operand and of the result, with a digit for each axis that "..." stands for."""
    form = r"([a-zA-Z,]|\.\.\.)*(->([a-zA-Z]|\.\.\.)*)?"
    if not isinstance(equation, str) or not re.fullmatch(form, equation.replace(" ", "")):
        raise graph_error(f'einsum needs an equation such as "ij,jk->ik", not {equation!r:.40}')
    misfit = f'einsum: "{equation}" must have a label for each axis of each operand, and those have {ranks} axes'
    left, arrow, result = equation.replace(" ", "").partition("->")
    written = left.split(",")
    if len(written) != len(ranks):
        raise graph_error(misfit)
    spans = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(written, ranks, strict=True)]
    dots = string.digits[: max(spans)]
    if not arrow:
        result = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    terms = [term.replace("...", dots[len(dots) - span :]) for term, span in zip(written, spans, strict=True)]
    if [len(term) for term in terms] != ranks:
        raise graph_error(misfit)
    return terms, result.replace("...", dots)


def _simplified(x: V, labels: str) -> tuple[V, str]:
    """With each label once, and without the axes of size 1, along which an operand does not vary."""
    labels = "".join(label for label, size in zip(labels, x.shape, strict=True) if size > 1)
    x = reshaped(x, tuple(size for size in x.shape if size > 1))
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        first = labels.index(repeated)
        x = diagonal(x, 0, first, labels.index(repeated, first + 1))
        labels = labels.replace(repeated, "", 2) + repeated
    return x, labels


def _arranged(x: V, labels: str, groups: list[str]) -> V:
    """With an axis for each group of labels, and summed over the labels that are in none."""
    sizes = dict(zip(labels, x.shape, strict=True))
    order = "".join(groups)
    if summed := [axis for axis, label in enumerate(labels) if label not in order]:
        x = reductions.sum(x, summed)
        labels = "".join(label for label in labels if label in order)
    x = transpose(x, [labels.index(label) for label in order])
    return reshaped(x, tuple(math.prod(sizes[label] for label in group) for group in groups))


def _contracted(a: V, left: str, b: V, right: str, needed: str) -> tuple[V, str]:
    """The product of two operands and its labels, summed over those that are not `needed` later."""
    batch = [label for label in left if label in right and label in needed]
    inner = "".join(label for label in left if label in right and label not in needed)
    rows = "".join(label for label in left if label not in right and label in needed)
    columns = "".join(label for label in right if label not in left and label in needed)
    first = _arranged(a, left, [*batch, rows, inner])
    second = _arranged(b, right, [*batch, inner, columns])
    product = _integer_product(first, second) if a.dtype.name in INTEGERS else matmul(first, second)
    sizes = [a.shape[left.index(label)] for label in rows] + [b.shape[right.index(label)] for label in columns]
    return reshaped(product, (*product.shape[:-2], *sizes)), "".join(batch) + rows + columns


def _integer_product(a: V, b: V) -> V:
    """The matrix unit takes only floats."""
    terms = multiply(reshaped(a, (*a.shape, 1)), reshaped(b, (*b.shape[:-2], 1, *b.shape[-2:])))
    return reductions.sum(terms, -2)
