"""The gradients of elementwise primitives. At ties and kinks they are PyTorch's."""

import math
from collections.abc import Callable
from typing import Any

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.primitives.elementwise import Ties
from ipuflow.ir.primitives.functions import HALF_GELU_SLOPE
from ipuflow.ops.operands import emit

_Rule = Callable[..., Any]


def _in_own_dtype(gradients: Callable[..., Any]) -> _Rule:
    """The rule for `gradients(dy, *inputs)`, which rounds at most once and so needs no wider dtype."""
    return lambda options, dy, y, *inputs: gradients(dy, *inputs)


def _in_float32(gradients: Callable[..., Any]) -> _Rule:
    """The rule for `gradients(dy, y, *inputs)`, which takes several steps."""
    return lambda options, *tensors: gradients(*(tensor.astype("float32") for tensor in tensors))


def zero_gradient(options: object, dy: Tensor, y: Tensor, *inputs: Tensor) -> None:
    """Of a function that is flat wherever it has a slope."""


identity_gradient = _in_own_dtype(lambda dy, x: dy)
negative_gradient = _in_own_dtype(lambda dy, x: -dy)
abs_gradient = _in_own_dtype(lambda dy, x: dy * ops.sign(x))
add_gradient = _in_own_dtype(lambda dy, a, b: [dy, dy])
subtract_gradient = _in_own_dtype(lambda dy, a, b: [dy, -dy])
where_gradient = _in_own_dtype(
    lambda dy, condition, a, b: [None, ops.where(condition, dy, 0), ops.where(condition, 0, dy)]
)


def multiply_gradient(options: object, dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
    """Terms that are to be summed, because their operand was broadcast, are not rounded first."""
    return [dy * other if own.size == dy.size else dy.astype("float32") * other for own, other in ((a, b), (b, a))]


def _of_chosen(options: Ties, dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
    """The operand that was chosen gets the gradient. At a tie the first gets `options.share` of it."""
    if options.share == 0:  # as for relu, whose input then need not be kept
        return [ops.where(y == b, 0, dy), ops.where(y == b, dy, 0)]
    first = ops.where(a == b, options.share, ops.where(y == b, 0.0, 1.0)).astype(dy.dtype)
    return [ops.where(first == 0, 0, dy * first), ops.where(first == 1, 0, dy * (1 - first))]


maximum_gradient = minimum_gradient = _of_chosen

square_gradient = _in_float32(lambda dy, y, x: dy * (2 * x))
reciprocal_gradient = _in_float32(lambda dy, y, x: -dy * y * y)
divide_gradient = _in_float32(lambda dy, y, a, b: [dy / b, -dy * (a / b / b)])
remainder_gradient = _in_float32(lambda dy, y, a, b: [dy, -dy * (a // b)])
copysign_gradient = _in_float32(lambda dy, y, a, b: [dy * ops.sign(a) * ops.sign(y)])
sqrt_gradient = _in_float32(lambda dy, y, x: dy / (2 * y))
rsqrt_gradient = _in_float32(lambda dy, y, x: -0.5 * dy * y * y * y)
hypot_gradient = _in_float32(lambda dy, y, a, b: [dy * (a / y), dy * (b / y)])


@_in_float32
def power_gradient(dy: Tensor, y: Tensor, base: Tensor, exponent: Tensor) -> list[Tensor]:
    by_base = ops.where(exponent == 0, 0, exponent * base ** (exponent - 1))
    by_exponent = ops.where((base == 0) & (exponent >= 0), 0, y * ops.log(base))
    return [dy * by_base, dy * by_exponent]


exp_gradient = _in_float32(lambda dy, y, x: dy * y)
exp2_gradient = _in_float32(lambda dy, y, x: dy * y * math.log(2))
expm1_gradient = _in_float32(lambda dy, y, x: dy * ops.exp(x))
log_gradient = _in_float32(lambda dy, y, x: dy / x)
log2_gradient = _in_float32(lambda dy, y, x: dy / (x * math.log(2)))
log10_gradient = _in_float32(lambda dy, y, x: dy / (x * math.log(10)))
log1p_gradient = _in_float32(lambda dy, y, x: dy / (1 + x))

sin_gradient = _in_float32(lambda dy, y, x: dy * ops.cos(x))
cos_gradient = _in_float32(lambda dy, y, x: -dy * ops.sin(x))
tan_gradient = _in_float32(lambda dy, y, x: dy * (1 + y * y))
asin_gradient = _in_float32(lambda dy, y, x: dy * ops.rsqrt((1 - x) * (1 + x)))
acos_gradient = _in_float32(lambda dy, y, x: -dy * ops.rsqrt((1 - x) * (1 + x)))
atan_gradient = _in_float32(lambda dy, y, x: dy / (1 + x * x))


@_in_float32
def atan2_gradient(dy: Tensor, y: Tensor, rise: Tensor, run: Tensor) -> list[Tensor]:
    squares = rise * rise + run * run
    scaled = dy / ops.where(squares == 0, 1, squares)
    return [scaled * run, -scaled * rise]


sinh_gradient = _in_float32(lambda dy, y, x: dy * ops.cosh(x))
cosh_gradient = _in_float32(lambda dy, y, x: dy * ops.sinh(x))
tanh_gradient = _in_float32(lambda dy, y, x: dy * (1 - y * y))
asinh_gradient = _in_float32(lambda dy, y, x: dy * ops.rsqrt(x * x + 1))
acosh_gradient = _in_float32(lambda dy, y, x: dy * ops.rsqrt((x - 1) * (x + 1)))
atanh_gradient = _in_float32(lambda dy, y, x: dy / ((1 - x) * (1 + x)))

sigmoid_gradient = _in_float32(lambda dy, y, x: dy * y * (1 - y))
erf_gradient = _in_float32(lambda dy, y, x: dy * ops.exp(-x * x) * (2 / math.sqrt(math.pi)))
erfc_gradient = _in_float32(lambda dy, y, x: dy * ops.exp(-x * x) * (-2 / math.sqrt(math.pi)))


def _slope_of_gated(x: Tensor, gate: Tensor, slope_of_gate: Tensor | float) -> Tensor:
    """That of x * sigmoid(gate)."""
    opening = ops.sigmoid(gate)
    return opening * (1 + x * (1 - opening) * slope_of_gate)


silu_gradient = _in_float32(lambda dy, y, x: dy * _slope_of_gated(x, x, 1))


def _normal_density(x: Tensor) -> Tensor:
    return ops.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))


@_in_own_dtype
def gelu_gradient(dy: Tensor, x: Tensor) -> Tensor:
    if x.dtype == "float16":  # to 1e-3, which is about how the result is rounded, and several times as quick
        return dy * emit(HALF_GELU_SLOPE, [x])
    return dy * (0.5 + 0.5 * ops.erf(x * math.sqrt(0.5)) + x * _normal_density(x))


half_gelu_slope_gradient = _in_float32(lambda dy, y, x: dy * _normal_density(x) * (2 - x * x))


@_in_float32
def gelu_tanh_gradient(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    linear = math.sqrt(8 / math.pi)
    cubic = 0.044715 * linear
    square = x * x
    return dy * _slope_of_gated(x, x * (square * cubic + linear), square * (3 * cubic) + linear)
