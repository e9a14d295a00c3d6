"""Arithmetic on each element that takes several primitives. What is done to integers is exact."""

import math

import numpy as np

from ipuflow.ir.builder import V
from ipuflow.ir.primitives.elementwise import MAXIMUM, MINIMUM, Ties
from ipuflow.ir.primitives.views import DETACH
from ipuflow.ops.elementwise import where
from ipuflow.ops.operands import checked_tensor, converted, emit, operands, widened
from ipuflow.ops.operator import operator
from ipuflow.ops.ufuncs import (
    abs,
    add,
    bitwise_and,
    copysign,
    divide,
    equal,
    exp,
    floor_divide,
    greater,
    less,
    log1p,
    maximum,
    not_equal,
    remainder,
    rint,
    sqrt,
    subtract,
    trunc,
)
from ipuflow.target.dtypes import DTYPES, FLOATS, INTEGERS, NUMBERS, widened_dtype


@operator(NUMBERS)
def sign(x: V) -> V:
    """-1, 0 or 1, or NaN for NaN."""
    (x,) = operands("sign", x, dtypes=NUMBERS)
    return where(greater(x, 0), 1, x if x.dtype.kind == "u" else where(less(x, 0), -1, emit(DETACH, [x])))


@operator(NUMBERS)
def round(x: V) -> V:
    """The nearest whole number, or the even one of two. Integers stay as they are."""
    return rint(x) if widened_dtype(checked_tensor("round", x).dtype.name) in FLOATS else x


@operator(DTYPES)
def isnan(x: V) -> V:
    """Whether x is NaN."""
    return not_equal(checked_tensor("isnan", x), x)


@operator(DTYPES)
def isinf(x: V) -> V:
    """Whether x is an infinity of either sign."""
    return equal(abs(widened("isinf", x)), math.inf)


@operator(DTYPES)
def isfinite(x: V) -> V:
    """Whether x is neither an infinity nor NaN."""
    return less(abs(widened("isfinite", x)), math.inf)


@operator(NUMBERS)
def signbit(x: V) -> V:
    """Whether x has a minus sign, as -0.0 does."""
    return less(copysign(1, widened("signbit", x)), 0)


@operator()
def nan_to_num(x: V, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> V:
    """x, with numbers in place of NaN and the infinities. For those, the default is the dtype's largest magnitude."""
    (x,) = operands("nan_to_num", x)
    largest = float(np.finfo(x.dtype).max)
    result = where(equal(x, math.inf), largest if posinf is None else posinf, x)
    result = where(equal(x, -math.inf), -largest if neginf is None else neginf, result)
    return where(isnan(x), nan, result)


@operator()
def logaddexp(a: V | float, b: V | float) -> V:
    """log(exp(a) + exp(b)), with no overflow on the way."""
    first, second = operands("logaddexp", a, b, scalars=True)
    x, y = converted(first, "float32"), converted(second, "float32")
    # At a tie x counts as the greater and y as the lesser, which keeps every derivative right there.
    greatest = emit(MAXIMUM, [x, y], Ties(1.0))
    least = emit(MINIMUM, [y, x], Ties(1.0))
    gap = where(equal(abs(least), math.inf), -math.inf, subtract(least, greatest))  # inf - inf would be NaN
    return converted(add(greatest, log1p(exp(gap))), first.dtype.name)


def _was_rounded_down(rest: V, a: V, b: V) -> V:
    """Whether the quotient of two integers is negative and not whole. `rest` is a % b."""
    return bitwise_and(not_equal(rest, 0), not_equal(less(a, 0), less(b, 0)))


@operator(NUMBERS)
def trunc_divide(a: V | float, b: V | float) -> V:
    """a / b, rounded towards 0 as in C. An integer over 0 gives 0."""
    x, y = operands("trunc_divide", a, b, scalars=True, dtypes=NUMBERS)
    if x.dtype.name in INTEGERS:
        return add(floor_divide(x, y), _was_rounded_down(remainder(x, y), x, y))
    return converted(trunc(divide(converted(x, "float32"), y)), x.dtype.name)


@operator(NUMBERS)
def fmod(a: V | float, b: V | float) -> V:
    """What `trunc_divide` leaves over, which has the sign of a."""
    x, y = operands("fmod", a, b, scalars=True, dtypes=NUMBERS)
    if x.dtype.name not in INTEGERS:
        return copysign(remainder(abs(x), abs(y)), x)
    rest = remainder(x, y)  # no magnitude is taken, since the least int32 has none
    return subtract(rest, where(_was_rounded_down(rest, x, y), y, 0))


def integer_root(x: V) -> V:
    """The square root of an int32, rounded down. That of the nearest float is at most 1 off, and is then corrected."""
    root = add(converted(sqrt(x), "int32"), 1)
    for _ in range(2):
        is_too_large = greater(root, floor_divide(x, maximum(root, 1)))  # root * root > x, without the overflow
        root = where(is_too_large, subtract(root, 1), root)
    return root
