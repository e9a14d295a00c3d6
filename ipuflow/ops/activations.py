"""Activation functions. Those that take several steps are computed in FP32, and rounded once."""

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.graph.tensor import Tensor
from ipuflow.ops.definition import check_choice, operands, operator
from ipuflow.ops.elementwise import maximum, special, where
from ipuflow.ops.formulas import apply, formula, unary
from ipuflow.target.dtypes import NUMBERS

_expit = special("expit")


def _gated(gate: str) -> dict[str, str]:
    """x * sigmoid(gate). The chip's own sigmoid is quicker, and is exact enough for halves."""
    lanes = ", ".join(f'asm("f32sigm {{0}}, {{1}}", gate[{lane}], returns=float32)' for lane in range(2))
    start = f"x = f32v2(a)\ngate = {gate}\n"
    return {"float16": f"{start}x * f32v2({lanes})", "float32": f"{start}x * sigmoid(gate)"}


sigmoid = unary("sigmoid", _expit, "sigmoid(a)", "1 / (1 + exp(-x)).", 10)
silu = unary("silu", lambda x: x * _expit(x), _gated("x"), "x * sigmoid(x).", 12)


@operator(lambda x: np.maximum(x, 0), NUMBERS)
def relu(x: Tensor) -> Tensor:
    """max(x, 0)."""
    return maximum(x, 0)


@operator(lambda x, negative_slope=0.01: np.where(x < 0, negative_slope * x, x))
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    """x, times the slope where it is negative."""
    (x,) = operands("leaky_relu", x)
    return where(x < 0, x * negative_slope, x)


# max(x, 0) - |x| P(N(0, 1) > |x|), which keeps small negative results accurate where 1 + erf would cancel.
# x/2 + |x/2| is max(x, 0), and passes a NaN on. Each limit is where the probability has underflowed.
_SINGLE_GELU = """
    half, size = a * 0.5, min(abs(a), 14.0)
    half + abs(half) - size * 0.5 * erfc(size * 0.70710678119)
"""
# The polynomial is a minimax fit of the probability's log2, to a sixth of a unit in the result's last place.
_HALF_GELU = """
    half, size = float32(a) * 0.5, min(abs(float32(a)), 6.0)
    power = size * -0.00033330708 + 0.0059514614
    for coefficient in (-0.048653513, -0.46356043, -1.1494349, -1.0001018):
        power = power * size + coefficient
    half + abs(half) - size * exp2(power)
"""


def _gelu(x: AnyArray, approximate: str = "none") -> AnyArray:
    share = special("ndtr")(x) if approximate == "none" else _expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x * x * x))
    return np.asarray(x * share)


formula("gelu", _gelu, {"float16": _HALF_GELU, "float32": _SINGLE_GELU}, 24)
formula("gelu_tanh", lambda x: _gelu(x, "tanh"), _gated("x * (x * x * 0.07135481627 + 1.5957691216)"), 16)


@operator(_gelu)
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """x times the normal distribution's CDF at x, or with "tanh" the usual approximation of that."""
    check_choice("gelu", "approximate", approximate, "none", "tanh")
    return apply("gelu" if approximate == "none" else "gelu_tanh", operands("gelu", x))
