"""Activation functions that take options, or that are made of other operators, which then work in FP32."""

from collections.abc import Callable

from ipuflow.ir.builder import V
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitives.elementwise import GELU, GELU_TANH
from ipuflow.ops.arguments import axis_of, check_choice
from ipuflow.ops.arithmetic import logaddexp
from ipuflow.ops.elementwise import clip, limited, where
from ipuflow.ops.movement import sliced
from ipuflow.ops.operands import checked_tensor, converted, emit, operands
from ipuflow.ops.operator import operator
from ipuflow.ops.ufuncs import (
    abs,
    add,
    divide,
    expm1,
    greater,
    less_equal,
    multiply,
    negative,
    sigmoid,
    subtract,
    tanh,
)
from ipuflow.target.dtypes import NUMBERS


@operator(NUMBERS)
def relu(x: V) -> V:
    """max(x, 0)."""
    return limited(checked_tensor("relu", x), 0, None, slope_at_limits=0.0)


@operator()
def leaky_relu(x: V, negative_slope: float = 0.01) -> V:
    """x, times the slope where it is negative."""
    (x,) = operands("leaky_relu", x)
    return where(less_equal(x, 0), multiply(x, negative_slope), x)


@operator()
def gelu(x: V, approximate: str = "none") -> V:
    """x times the normal distribution's CDF at x, or with "tanh" the usual approximation of that."""
    check_choice("gelu", "approximate", approximate, "none", "tanh")
    return emit(GELU if approximate == "none" else GELU_TANH, operands("gelu", x))


def _in_float32(op: str, x: V, function: Callable[[V], V]) -> V:
    (x,) = operands(op, x)
    return converted(function(converted(x, "float32")), x.dtype.name)


@operator(NUMBERS)
def prelu(x: V, weight: V) -> V:
    """x, times the weight where it is negative. The two broadcast as in `multiply`."""
    x, weight = operands("prelu", x, weight, dtypes=NUMBERS)
    return multiply(x, where(less_equal(x, 0), weight, 1))


def _exponential_below_zero(x: V, alpha: float, width: float) -> V:
    """The exponential is not taken of what is positive, where an infinite slope would spoil the gradient."""
    below = clip(x, None, 0)
    exponent = below if width == 1 else divide(below, width)
    return where(less_equal(x, 0), multiply(expm1(exponent), alpha), x)


@operator()
def elu(x: V, alpha: float = 1.0) -> V:
    """x, or alpha * (exp(x) - 1) where it is negative."""
    return _in_float32("elu", x, lambda x: _exponential_below_zero(x, alpha, 1))


@operator()
def celu(x: V, alpha: float = 1.0) -> V:
    """alpha * elu(x / alpha)."""
    return _in_float32("celu", x, lambda x: _exponential_below_zero(x, alpha, alpha))


@operator()
def selu(x: V, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805) -> V:
    """scale * elu(x, alpha)."""
    return _in_float32("selu", x, lambda x: multiply(elu(x, alpha), scale))


@operator()
def softplus(x: V, beta: float = 1.0, threshold: float = 20.0) -> V:
    """log(1 + exp(beta * x)) / beta, or x where beta * x is above the threshold."""

    def function(x: V) -> V:
        if beta == 1:
            return where(greater(x, threshold), x, logaddexp(x, 0))
        scaled = multiply(x, beta)
        return where(greater(scaled, threshold), x, divide(logaddexp(scaled, 0), beta))

    return _in_float32("softplus", x, function)


@operator()
def logsigmoid(x: V) -> V:
    """log(sigmoid(x)), with no underflow on the way."""
    return _in_float32("logsigmoid", x, lambda x: negative(logaddexp(negative(x), 0)))


@operator()
def mish(x: V) -> V:
    """x * tanh(softplus(x))."""
    return _in_float32("mish", x, lambda x: multiply(x, tanh(softplus(x))))


@operator()
def softsign(x: V) -> V:
    """x / (1 + |x|)."""
    return _in_float32("softsign", x, lambda x: divide(x, add(abs(x), 1)))


@operator()
def hardsigmoid(x: V, slope: float = 1 / 6, offset: float = 0.5) -> V:
    """slope * x + offset, held between 0 and 1."""
    return _in_float32("hardsigmoid", x, lambda x: hardtanh(add(multiply(x, slope), offset), 0, 1))


@operator()
def hardswish(x: V) -> V:
    """x * hardsigmoid(x)."""
    return _in_float32("hardswish", x, lambda x: multiply(x, hardsigmoid(x)))


@operator(NUMBERS)
def hardtanh(x: V, min_val: float = -1, max_val: float = 1) -> V:
    """x, held between the limits."""
    return limited(checked_tensor("hardtanh", x), min_val, max_val, slope_at_limits=0.0)


@operator()
def hardshrink(x: V, lambd: float = 0.5) -> V:
    """x, or 0 where it is within `lambd` of 0."""
    return _in_float32("hardshrink", x, lambda x: where(less_equal(abs(x), lambd), 0, x))


@operator()
def softshrink(x: V, lambd: float = 0.5) -> V:
    """x, moved towards 0 by up to `lambd`."""
    return _in_float32("softshrink", x, lambda x: subtract(x, clip(x, -lambd, lambd)))


@operator()
def glu(x: V, axis: int = -1) -> V:
    """The first half along an axis, times the sigmoid of the second."""
    (x,) = operands("glu", x)
    axis = axis_of("glu", x.shape, axis)
    half, odd = divmod(x.shape[axis], 2)
    if odd:
        raise graph_error(f"glu needs an axis of even size, and axis {axis} of shape {x.shape} is odd")
    values = sliced(x, axis, range(half))
    return _in_float32("glu", sliced(x, axis, range(half, 2 * half)), lambda gates: multiply(values, sigmoid(gates)))
