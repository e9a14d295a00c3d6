"""Activation functions that take options, or that are made of other operators."""

from ipuflow.ir.builder import V
from ipuflow.ir.primitives.elementwise import GELU, GELU_TANH
from ipuflow.ops.arguments import check_choice
from ipuflow.ops.elementwise import where
from ipuflow.ops.operands import emit, operands
from ipuflow.ops.operator import operator
from ipuflow.ops.ufuncs import less, maximum, multiply
from ipuflow.target.dtypes import NUMBERS


@operator(NUMBERS)
def relu(x: V) -> V:
    """max(x, 0)."""
    return maximum(x, 0)


@operator()
def leaky_relu(x: V, negative_slope: float = 0.01) -> V:
    """x, times the slope where it is negative."""
    (x,) = operands("leaky_relu", x)
    return where(less(x, 0), multiply(x, negative_slope), x)


@operator()
def gelu(x: V, approximate: str = "none") -> V:
    """x times the normal distribution's CDF at x, or with "tanh" the usual approximation of that."""
    check_choice("gelu", "approximate", approximate, "none", "tanh")
    return emit(GELU if approximate == "none" else GELU_TANH, operands("gelu", x))
