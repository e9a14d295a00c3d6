"""The elementwise operators that are more than one primitive, or that take other arguments than operands."""

import numbers
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from ipuflow.ir.builder import V, Value
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitive import Primitive
from ipuflow.ir.primitives.elementwise import INTEGER_POWER, MAXIMUM, MINIMUM, POWER, WHERE, Ties
from ipuflow.ops.arguments import checked_dtype
from ipuflow.ops.operands import checked_tensor, common_dtype, constant, converted, emit, operands, widening_for_numbers
from ipuflow.ops.operator import operator
from ipuflow.ops.ufuncs import bitwise_and, bitwise_or, bitwise_xor, invert, multiply, square
from ipuflow.target.dtypes import DTYPES, INTEGERS, NARROW_INTEGERS, NUMBERS

_LARGEST_UNROLLED_POWER = 16


@operator(DTYPES)
def cast(x: V, dtype: DTypeLike) -> V:
    """x.astype(dtype). Floats become integers by truncation, and saturate. So does anything that becomes FP8."""
    return converted(checked_tensor("cast", x), checked_dtype("the dtype of cast", dtype))


def _truth(value: V | float) -> V | float:
    if isinstance(value, Value):
        return converted(value, "bool")
    return bool(value) if np.isscalar(value) else value


@operator(DTYPES)
def logical_not(x: V) -> V:
    """Whether x is 0."""
    return invert(converted(checked_tensor("logical_not", x), "bool"))


@operator(DTYPES)
def logical_and(a: V | float, b: V | float) -> V:
    """Whether neither is 0."""
    return bitwise_and(_truth(a), _truth(b))


@operator(DTYPES)
def logical_or(a: V | float, b: V | float) -> V:
    """Whether either is other than 0."""
    return bitwise_or(_truth(a), _truth(b))


@operator(DTYPES)
def logical_xor(a: V | float, b: V | float) -> V:
    """Whether just one is other than 0."""
    return bitwise_xor(_truth(a), _truth(b))


@operator(DTYPES)
def where(condition: V, x: V | float, y: V | float) -> V:
    """x where the condition holds, and y elsewhere."""
    condition = converted(checked_tensor("where", condition), "bool")
    if not isinstance(x, Value) and not isinstance(y, Value):
        x = constant(condition.builder, x, common_dtype(x, y))
    return emit(WHERE, [condition, *operands("where", x, y, scalars=True, dtypes=DTYPES)])


@operator(NUMBERS)
def clip(x: V, a_min: V | float | None = None, a_max: V | float | None = None) -> V:
    """x, held between the limits. Either may be None."""
    return limited(checked_tensor("clip", x), a_min, a_max, slope_at_limits=1.0)


def limited(x: V, least: V | float | None, most: V | float | None, slope_at_limits: float) -> V:
    """x, held between the limits. In PyTorch the slope at a limit is 1 for `clamp`, and 0 for the activations."""

    def bounded(primitive: Primitive, a: V, b: V | float) -> V:
        result = emit(primitive, operands(primitive.name, a, b, scalars=True, dtypes=NUMBERS), Ties(slope_at_limits))
        return converted(result, common_dtype(a, b))

    if x.dtype.name in NARROW_INTEGERS:  # a limit beyond its range limits nothing
        limits = np.iinfo(x.dtype)
        least = max(least, limits.min) if isinstance(least, int) else least
        most = min(most, limits.max) if isinstance(most, int) else most
    for primitive, limit in ((MAXIMUM, least), (MINIMUM, most)):
        if limit is not None:
            x = widening_for_numbers(partial(bounded, primitive), x, limit)
    return x


@operator(NUMBERS)
def power(a: V | float, b: V | float) -> V:
    """a ** b. An integer to a negative power gives 0, unless it is 1 or -1."""
    return widening_for_numbers(_power, a, b)


def _power(a: V | float, b: V | float) -> V:
    base, exponent = operands("power", a, b, scalars=True, dtypes=NUMBERS)
    if base.dtype.name in INTEGERS:
        if isinstance(b, numbers.Real) and b < 0:
            raise graph_error("power cannot raise integers to a negative power; convert them with .astype(np.float32)")
        return _by_squaring(base, int(b)) if isinstance(b, numbers.Integral) else emit(INTEGER_POWER, [base, exponent])
    if isinstance(b, numbers.Real) and b in range(_LARGEST_UNROLLED_POWER + 1):
        # A square rounds only once anyway.
        wide = base if b == 2 else converted(base, "float32")
        return converted(_by_squaring(wide, int(float(b))), base.dtype.name)
    return emit(POWER, [base, exponent])


def _by_squaring(base: V, exponent: int) -> V:
    if exponent == 0:
        return constant(base.builder, 1, base.dtype.name, base.shape)
    if exponent == 1:
        return base
    even = square(_by_squaring(base, exponent // 2))
    return multiply(even, base) if exponent % 2 else even
