"""Reductions and running totals that are made of sums, maxima and products of pairs."""

import math

import numpy as np

from ipuflow.ir.builder import V
from ipuflow.ir.types import resized
from ipuflow.ops import reductions
from ipuflow.ops.arguments import axes_of, axis_of
from ipuflow.ops.arithmetic import isinf, isnan, trunc_divide
from ipuflow.ops.elementwise import where
from ipuflow.ops.movement import concatenate, reshape, sliced
from ipuflow.ops.operands import checked_tensor, constant, converted, exact_integers, operands, widened
from ipuflow.ops.operator import operator
from ipuflow.ops.reductions import Axes, accumulator, finished
from ipuflow.ops.ufuncs import (
    add,
    bitwise_and,
    exp,
    floor_divide,
    invert,
    less,
    log,
    multiply,
    negative,
    not_equal,
    remainder,
    subtract,
)
from ipuflow.target.dtypes import DTYPES, FLOATS, WIDE_NUMBERS


@operator(DTYPES)
def any(x: V, axis: Axes = None, keepdims: bool = False) -> V:
    """Whether some element is other than 0, over some axes, or all."""
    axes = axes_of("any", checked_tensor("any", x).shape, axis)
    return reductions.max(converted(x, "bool"), axes, keepdims)


@operator(DTYPES)
def all(x: V, axis: Axes = None, keepdims: bool = False) -> V:
    """Whether no element is 0, over some axes, or all."""
    axes = axes_of("all", checked_tensor("all", x).shape, axis)
    return reductions.min(converted(x, "bool"), axes, keepdims)


@operator(DTYPES)
def argmin(x: V, axis: int | None = None, keepdims: bool = False) -> V:
    """The position of the first least element along an axis, or in the flattened tensor."""
    x = accumulator(checked_tensor("argmin", x))
    if axis is not None:
        axis = axis_of("argmin", x.shape, axis)
    return reductions.argmax(invert(x) if x.dtype == np.int32 else negative(x), axis, keepdims)


@operator()
def logsumexp(x: V, axis: Axes = None, keepdims: bool = False) -> V:
    """log(sum(exp(x))) over some axes, or all, with no overflow on the way."""
    (x,) = operands("logsumexp", x)
    axes = axes_of("logsumexp", x.shape, axis)
    wide = widened("logsumexp", x)
    greatest = reductions.max(wide, axes, keepdims=True)
    shift = where(isinf(greatest), 0, greatest)
    total = reductions.sum(exp(subtract(wide, shift)), axes, keepdims=True)
    return finished(add(log(total), shift), x.dtype.name, axes, keepdims)


def _ones(like: V, axis: int, count: int) -> V:
    return constant(like.builder, 1, like.dtype.name, resized(like.shape, axis, count))


@operator(DTYPES)
def prod(x: V, axis: Axes = None, keepdims: bool = False) -> V:
    """The product over some axes, or all. An int32 product that does not fit is an error."""
    (x,) = operands("prod", x, dtypes=WIDE_NUMBERS)
    axes = axes_of("prod", x.shape, axis)
    product = accumulator(x)
    if x.dtype == np.int32:  # with a zero among them, the product of the other factors need not fit
        product = where(all(x, axes, keepdims=True), x, 0)
    with exact_integers():
        for halved in axes:
            while (size := product.shape[halved]) > 1:
                if size % 2:
                    product = concatenate([product, _ones(product, halved, 1)], halved)
                half = product.shape[halved] // 2
                product = multiply(sliced(product, halved, range(half)), sliced(product, halved, range(half, 2 * half)))
    return finished(product, x.dtype.name, axes, keepdims)


@operator(DTYPES)
def cumprod(x: V, axis: int | None = None) -> V:
    """Running products along an axis, or through the flattened tensor. An int32 one that does not fit is an error."""
    (x,) = operands("cumprod", x, dtypes=WIDE_NUMBERS)
    if axis is None:
        x = reshape(x, -1)
    axis = axis_of("cumprod", x.shape, axis or 0)
    size = x.shape[axis]

    def delayed(values: V, steps: int) -> V:
        return concatenate([_ones(values, axis, steps), sliced(values, axis, range(size - steps))], axis)

    # After a zero the products are 0, and those of the later factors alone need not fit.
    follows_zero = not_equal(reductions.cumsum(invert(converted(x, "bool")), axis), 0)
    is_integer = x.dtype.name not in FLOATS
    products = accumulator(where(follows_zero, 0, x) if is_integer else x)
    with exact_integers():
        for bit in range((size - 1).bit_length()):  # each element is then the product of twice as many factors
            products = multiply(products, delayed(products, 2**bit))
    if not is_integer:  # its factors were kept, since the gradient at a zero is the product of the others
        zero_or_nan = reductions.cumsum(multiply(accumulator(x), 0), axis)
        products = where(bitwise_and(follows_zero, isnan(products)), zero_or_nan, products)
    return converted(products, x.dtype.name)


def integer_mean(x: V, axes: tuple[int, ...]) -> V:
    """Rounded towards 0. Quotients and remainders are summed apart, since the sum may not fit where the mean does."""
    count = math.prod(x.shape[axis] for axis in axes)
    quotients = trunc_divide(x, count)
    rest = reductions.sum(subtract(x, multiply(quotients, count)), axes)
    rounded_down = add(reductions.sum(quotients, axes), floor_divide(rest, count))
    return add(rounded_down, bitwise_and(less(rounded_down, 0), not_equal(remainder(rest, count), 0)))
