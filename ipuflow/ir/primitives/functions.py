"""The elementwise functions that the chip has no instruction for: trigonometric, hyperbolic and logarithmic ones.

Each works in FP32, and rounds once.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ipuflow.ir.accuracy import Application, approximation
from ipuflow.ir.noise import Noise, unit_roundoff
from ipuflow.ir.primitive import Primitive, Trait
from ipuflow.ir.primitives.elementwise import elementwise_primitive, special_function


def _function(
    name: str, reference: Callable[..., Any], *pieces: str, summary: str, cycles: int, traits: Trait, arity: int = 1
) -> Primitive:
    """Its code is the pieces, one after another. They find the operands as float32, in x and y."""
    widening = ["x = float32(a)", "y = float32(b)"][:arity]
    code = "\n".join([*widening, *map(inspect.cleandoc, pieces)])
    return elementwise_primitive(
        name, arity, reference, code, summary, cycles=cycles, traits=traits, accuracy=approximation
    )


# From `small`, which is from 0 to 1, to `angle`, its arctangent. It is a minimax fit with a relative error of 2e-8.
_SMALL_ANGLE = """
    square = small * small
    series = square * 0.00292068453 - 0.0163678984
    for coefficient in (0.0432118147, -0.0755221055, 0.10666003, -0.142110549, 0.199937728, -0.333331527):
        series = series * square + coefficient
    angle = small + small * (square * series)
"""
# From `rise` and `run` to the angle of that slope. Two zeros count as level, and two infinities as a diagonal.
_ANGLE_OF_SLOPE = (
    """
    least, most = minimum(abs(rise), abs(run)), maximum(abs(rise), abs(run))
    small = where(least == most, where(most == 0, 0.0, 1.0), least / most)
    """,
    _SMALL_ANGLE,
    """
    angle = where(abs(rise) > abs(run), 1.57079632679 - angle, angle)
    copysign(where(bitcast(run, int32) < 0, 3.14159265359 - angle, angle), rise)
    """,
)
# From `excess` to `logarithm`, which is log(1 + excess). The quotient makes up for the rounding of the sum.
_LOG1P = """
    total = 1 + excess
    logarithm = where((total == 1) | (total == inf), excess, log(total) * (excess / (total - 1)))
"""
# exp(|x|) / 2, in two steps so that it overflows no sooner than it must.
_HALF_EXP = """
    root = exp(abs(x) * 0.5)
    half = (root * 0.5) * root
"""
_LOGARITHMIC = Trait.WIDE_RANGE | Trait.NEVER_OVERFLOWS

TAN = _function(
    "tan",
    np.tan,
    "sin(x) / cos(x)",
    summary="The tangent, of radians.",
    cycles=90,
    traits=Trait.WIDE_RANGE | Trait.PERIODIC,
)
ATAN = _function(
    "atan",
    np.arctan,
    "small = min(abs(x), 1 / abs(x))",  # since atan(x) is pi / 2 - atan(1 / x)
    _SMALL_ANGLE,
    "copysign(where(abs(x) > 1, 1.57079632679 - angle, angle), x)",
    summary="The angle whose tangent is x, from -pi / 2 to pi / 2.",
    cycles=36,
    traits=Trait.BOUNDED,
)
ATAN2 = _function(
    "atan2",
    np.arctan2,
    "rise, run = x, y",
    *_ANGLE_OF_SLOPE,
    summary="The angle of the point (b, a), from -pi to pi.",
    cycles=60,
    traits=Trait.WIDE_RANGE,
    arity=2,
)
ASIN = _function(
    "asin",
    np.arcsin,
    "rise, run = x, sqrt((1 - x) * (1 + x))",
    *_ANGLE_OF_SLOPE,
    summary="The angle whose sine is x, from -pi / 2 to pi / 2.",
    cycles=72,
    traits=Trait.BOUNDED,
)
ACOS = _function(
    "acos",
    np.arccos,
    "rise, run = sqrt((1 - x) * (1 + x)), x",
    *_ANGLE_OF_SLOPE,
    summary="The angle whose cosine is x, from 0 to pi.",
    cycles=72,
    traits=Trait.WIDE_RANGE,
)
SINH = _function(
    "sinh",
    np.sinh,
    _HALF_EXP,
    "slope = tanh(x * 0.5)",  # near 0, the two exponentials would cancel
    "where(abs(x) < 1, 2 * slope / (1 - slope * slope), copysign(half - 0.25 / half, x))",
    summary="The hyperbolic sine.",
    cycles=48,
    traits=Trait.WIDE_RANGE,
)
COSH = _function(
    "cosh",
    np.cosh,
    _HALF_EXP,
    "half + 0.25 / half",
    summary="The hyperbolic cosine.",
    cycles=20,
    traits=Trait.WIDE_RANGE,
)
# Above 1e9, asinh(x) and acosh(x) are log(2 x), and the square of x may overflow.
ASINH = _function(
    "asinh",
    np.arcsinh,
    "excess = abs(x) + x * x / (1 + sqrt(1 + x * x))",
    _LOG1P,
    "copysign(where(abs(x) > 1e9, log(abs(x)) + 0.69314718056, logarithm), x)",
    summary="The inverse of sinh.",
    cycles=64,
    traits=_LOGARITHMIC,
)
ACOSH = _function(
    "acosh",
    np.arccosh,
    "excess = (x - 1) + sqrt(x - 1) * sqrt(x + 1)",
    _LOG1P,
    "where(x > 1e9, log(x) + 0.69314718056, logarithm)",
    summary="The inverse of cosh.",
    cycles=64,
    traits=_LOGARITHMIC,
)
ATANH = _function(
    "atanh",
    np.arctanh,
    "excess = 2 * abs(x) / (1 - abs(x))",
    _LOG1P,
    "copysign(0.5 * logarithm, x)",
    summary="The inverse of tanh.",
    cycles=40,
    traits=_LOGARITHMIC,
)
LOG1P = _function(
    "log1p",
    np.log1p,
    "excess = x",
    _LOG1P,
    "logarithm",
    summary="log(1 + x), which is accurate near 0 too.",
    cycles=28,
    traits=_LOGARITHMIC,
)
LOG2 = _function("log2", np.log2, "log2(x)", summary="The logarithm to base 2.", cycles=12, traits=_LOGARITHMIC)
LOG10 = _function(
    "log10", np.log10, "log(x) / 2.30258509299", summary="The logarithm to base 10.", cycles=20, traits=_LOGARITHMIC
)
EXP2 = _function("exp2", np.exp2, "exp2(x)", summary="2 to the power x.", cycles=8, traits=Trait.WIDE_RANGE)
EXPM1 = _function(
    "expm1",
    np.expm1,
    "slope = tanh(x * 0.5)",
    "where(abs(x) < 1, 2 * slope / (1 - slope), exp(x) - 1)",
    summary="exp(x) - 1, which is accurate near 0 too.",
    cycles=30,
    traits=Trait.WIDE_RANGE,
)
ERFC = _function(
    "erfc",
    special_function("erfc"),
    "erfc(x)",
    summary="1 - erf(x), which is accurate for large x too.",
    cycles=50,
    traits=Trait.WIDE_RANGE,
)
HYPOT = _function(
    "hypot",
    np.hypot,
    """
    least, most = minimum(abs(x), abs(y)), maximum(abs(x), abs(y))
    ratio = where(most == 0, 0.0, least / most)
    where((abs(x) == inf) | (abs(y) == inf), inf, most * sqrt(1 + ratio * ratio))
    """,
    summary="sqrt(a * a + b * b), with no overflow on the way.",
    cycles=36,
    traits=Trait.WIDE_RANGE,
    arity=2,
)


def _gelu_slope(x: Any) -> Any:
    return special_function("ndtr")(x) + np.nan_to_num(x) * np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


def _near_one(call: Application, noise: Noise) -> Any:
    """The error is that of a few roundings of 1, however small the result is."""
    result = np.asarray(call.exact(*call.operands))
    return result + noise(np.ones_like(result), 4 * unit_roundoff("float16")) - 1


# For GELU's gradient, in FP16 throughout. The first term is the fit that `COARSE_GELU` has. Beyond 4.9 it is 0 or 1.
HALF_GELU_SLOPE = elementwise_primitive(
    "half_gelu_slope",
    1,
    _gelu_slope,
    """
    half = max(min(a * 0.5, 2.45), -2.45)
    square = half * half
    gate = half * ((square * -0.01012420654296875 + 0.2939453125) * square + 1.595703125)
    0.5 + (tanh(gate) * 0.5 + half * 0.7978515625 * exp(square * -2.0))
    """,
    cycles=10,
    dtypes=("float16",),
    traits=Trait.NARROW | Trait.BOUNDED,
    accuracy=_near_one,
)


def _nearest_bfloat16(x: Any) -> Any:
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.rint(fraction * 256), exponent - 8)


# A bfloat16 is the high half of a float32. The carry from the low half rounds it, with ties going to the even one.
ROUND_TO_BFLOAT16 = elementwise_primitive(
    "round_to_bfloat16",
    1,
    _nearest_bfloat16,
    """
    bits = bitcast(a, int32)
    where(a != a, a, bitcast((bits + 0x7FFF + ((bits >> 16) & 1)) & -0x10000, float32))
    """,
    "The nearest number that a bfloat16 holds, as a float32.",
    cycles=16,
    dtypes=("float32",),
    traits=Trait.WIDE_RANGE,
    gradient="identity_gradient",
)
