"""Arithmetic and logic, element by element, with NumPy's broadcasting."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ipuflow.base.arrays import AnyArray
from ipuflow.graph.graph import checked_dtype, checked_tensor
from ipuflow.graph.mistakes import mistake
from ipuflow.graph.tensor import Operand, Tensor
from ipuflow.ops.definition import common_dtype, constant, converted, operands, operator, shuffled
from ipuflow.ops.formulas import apply, binary, formula, unary
from ipuflow.target.dtypes import DTYPES, NUMBERS

_BITS = ("int32", "bool")
_LARGEST_UNROLLED_POWER = 16


def special(name: str) -> Callable[[AnyArray], Any]:
    """SciPy is slow to import, and only the check needs it."""

    def call(x: AnyArray) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return call


def _positive(x: AnyArray) -> tuple[AnyArray]:
    return (np.abs(x) + x.dtype.type(0.01),)


negative = unary("negative", np.negative, "-a", "-x.", dtypes=NUMBERS)
abs = unary("abs", np.abs, "abs(a)", "The magnitude.", dtypes=NUMBERS)
square = unary("square", np.square, "a * a", "x times x.", dtypes=NUMBERS)
reciprocal = unary("reciprocal", np.reciprocal, "1 / a", "1 / x.", 8, trial=_positive)
sqrt = unary("sqrt", np.sqrt, "sqrt(a)", "The square root.", 12, trial=_positive)
rsqrt = unary("rsqrt", lambda x: 1 / np.sqrt(x), "rsqrt(a)", "1 / sqrt(x).", 10, trial=_positive)
exp = unary("exp", np.exp, "exp(a)", "e to the power x.", 6)
log = unary("log", np.log, "log(a)", "The natural logarithm.", 12, trial=_positive)
tanh = unary("tanh", np.tanh, "tanh(a)", "The hyperbolic tangent.", 10)
erf = unary("erf", special("erf"), "erf(a)", "The error function.", 30)
sin = unary("sin", np.sin, "sin(a)", "The sine, of radians.", 40)
cos = unary("cos", np.cos, "cos(a)", "The cosine, of radians.", 40)
floor = unary("floor", np.floor, "floor(a)", "The nearest whole number at or below x.", 4)
invert = unary("invert", np.invert, "~a", "~x: each bit flipped, or a bool negated.", dtypes=_BITS)

add = binary("add", np.add, "a + b", "a + b.")
subtract = binary("subtract", np.subtract, "a - b", "a - b.", dtypes=NUMBERS)
multiply = binary("multiply", np.multiply, "a * b", "a * b.")
divide = binary("divide", np.divide, "a / b", "a / b. Integers give float32.", 8, ("float16", "float32"))
floor_divide = binary("floor_divide", np.floor_divide, "a // b", "a // b. An integer over 0 gives 0.", 60, NUMBERS)
remainder = binary("remainder", np.remainder, "a % b", "a % b, with the sign of b.", 60, NUMBERS)
maximum = binary("maximum", np.maximum, "maximum(a, b)", "The greater, or NaN if either is.")
minimum = binary("minimum", np.minimum, "minimum(a, b)", "The lesser, or NaN if either is.")

equal = binary("equal", np.equal, "a == b", "a == b.", gives="bool")
not_equal = binary("not_equal", np.not_equal, "a != b", "a != b.", gives="bool")
less = binary("less", np.less, "a < b", "a < b.", gives="bool")
less_equal = binary("less_equal", np.less_equal, "a <= b", "a <= b.", gives="bool")
greater = binary("greater", np.greater, "a > b", "a > b.", gives="bool")
greater_equal = binary("greater_equal", np.greater_equal, "a >= b", "a >= b.", gives="bool")

bitwise_and = binary("bitwise_and", np.bitwise_and, "a & b", "a & b.", dtypes=_BITS)
bitwise_or = binary("bitwise_or", np.bitwise_or, "a | b", "a | b.", dtypes=_BITS)
bitwise_xor = binary("bitwise_xor", np.bitwise_xor, "a ^ b", "a ^ b.", dtypes=_BITS)

formula("cast", lambda x: x, "a")  # every formula's result is converted to its node's dtype
formula("where", np.where, "where(a, b, c)")
formula("power", np.power, "pow(a, b)", 60)
formula(
    "integer_power",
    lambda a, b: np.where((b < 0) & (np.abs(a) != 1), 0, a ** np.abs(b)),
    """
    a, b, result = i32v2(a), i32v2(b), i32v2(where((b < 0) & (abs(a) != 1), 0, 1))
    for bit in range(31):
        result, a, b = where((b & 1) != 0, result * a, result), a * a, b >> 1
    result
    """,
    400,
)


@operator(lambda x, dtype: x.astype(dtype), DTYPES, lambda x: (x, "int32" if x.dtype == "f2" else "float16"))
def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """x.astype(dtype). Floats become integers by truncation, and saturate."""
    return converted(checked_tensor("cast", x), checked_dtype("the dtype of cast", dtype))


def _truth(value: Operand) -> Operand:
    return converted(value, "bool") if isinstance(value, Tensor) else bool(value) if np.isscalar(value) else value


def _sparse(x: AnyArray) -> tuple[AnyArray, AnyArray]:
    return x * (x > 0), shuffled(x * (x > 0))


@operator(np.logical_not, DTYPES, lambda x: _sparse(x)[:1])
def logical_not(x: Tensor) -> Tensor:
    """Whether x is 0."""
    return invert(converted(checked_tensor("logical_not", x), "bool"))


@operator(np.logical_and, DTYPES, _sparse)
def logical_and(a: Operand, b: Operand) -> Tensor:
    """Whether neither is 0."""
    return bitwise_and(_truth(a), _truth(b))


@operator(np.logical_or, DTYPES, _sparse)
def logical_or(a: Operand, b: Operand) -> Tensor:
    """Whether either is other than 0."""
    return bitwise_or(_truth(a), _truth(b))


@operator(np.logical_xor, DTYPES, _sparse)
def logical_xor(a: Operand, b: Operand) -> Tensor:
    """Whether just one is other than 0."""
    return bitwise_xor(_truth(a), _truth(b))


@operator(np.where, DTYPES, lambda x: (shuffled(x) > 0, x, shuffled(x)))
def where(condition: Tensor, x: Operand, y: Operand) -> Tensor:
    """x where the condition holds, and y elsewhere."""
    condition = converted(checked_tensor("where", condition), "bool")
    if not isinstance(x, Tensor) and not isinstance(y, Tensor):
        x = constant(condition._graph, x, common_dtype(x, y))
    x, y = operands("where", x, y, scalars=True, dtypes=DTYPES)
    return apply("where", [condition, x, y], x.dtype.name)


@operator(np.clip, NUMBERS, lambda x: (x, -1, 1))
def clip(x: Tensor, a_min: "Operand | None" = None, a_max: "Operand | None" = None) -> Tensor:
    """x, held between the limits. Either may be None."""
    x = checked_tensor("clip", x) if a_min is None else maximum(x, a_min)
    return x if a_max is None else minimum(x, a_max)


@operator(np.power, NUMBERS, lambda x: (_positive(x)[0], np.abs(shuffled(x)) % 3))
def power(a: Operand, b: Operand) -> Tensor:
    """a ** b. An integer to a negative power gives 0, unless it is 1 or -1."""
    base, exponent = operands("power", a, b, scalars=True, dtypes=NUMBERS)
    if base.dtype == np.int32:
        if isinstance(b, numbers.Real) and b < 0:
            raise mistake("power cannot raise integers to a negative power; convert them with .astype(np.float32)")
        return (
            _whole_power(base, int(b)) if isinstance(b, numbers.Integral) else apply("integer_power", [base, exponent])
        )
    if isinstance(b, numbers.Real) and float(b).is_integer() and 0 <= b <= _LARGEST_UNROLLED_POWER:
        return converted(_whole_power(base if b == 2 else converted(base, "float32"), int(float(b))), base.dtype.name)
    return apply("power", [base, exponent])


def _whole_power(base: Tensor, exponent: int) -> Tensor:
    if exponent < 2:
        return base if exponent else constant(base._graph, 1, base.dtype.name, base.shape)
    even = square(_whole_power(base, exponent // 2))
    return even * base if exponent % 2 else even
