"""Operators that work element by element."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import AnyArray
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.dtypes import nan_beyond, nonzero_divisor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.onnx.rules.definition import EVERY_INPUT, Either, Rules, Site
from ipuflow.ops.arithmetic import integer_root
from ipuflow.target.dtypes import FLOAT8S

RULES = Rules()
_LARGEST_EXACT_FLOAT = 2**24


def _direct(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The rule that calls a function of a node's inputs and attributes."""

    def apply(site: Site, a: Tensor, *others: Tensor | None, **attributes: float) -> Tensor:
        return function(a, *others, **attributes)

    return apply


def _chained(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return _direct(lambda *inputs: functools.reduce(function, inputs))


def _sum(*inputs: Tensor) -> Tensor:
    return functools.reduce(ops.add, inputs)


def _swish(x: Tensor, alpha: float = 1.0) -> Tensor:
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(x * alpha)


_OVERFLOWING: dict[str, Callable[..., Tensor]] = {
    "Abs": ops.abs,
    "Add": ops.add,
    "BitwiseNot": ops.invert,
    "Mul": lambda a, b: ops.square(a) if a is b else a * b,
    "Neg": ops.negative,
    "PRelu": ops.prelu,
    "Sub": ops.subtract,
}
_DIRECT: dict[str, Callable[..., Tensor]] = {
    "Acos": ops.acos,
    "Acosh": ops.acosh,
    "And": ops.logical_and,
    "Asin": ops.asin,
    "Asinh": ops.asinh,
    "Atan": ops.atan,
    "Atanh": ops.atanh,
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
    "Ceil": ops.ceil,
    "Celu": ops.celu,
    "Cos": ops.cos,
    "Cosh": ops.cosh,
    "Elu": ops.elu,
    "Equal": ops.equal,
    "Erf": ops.erf,
    "Erfc": ops.erfc,
    "Exp": ops.exp,
    "Expm1": ops.expm1,
    "Floor": ops.floor,
    "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: ops.hardsigmoid(x, alpha, beta),
    "HardSwish": ops.hardswish,
    "IsNaN": ops.isnan,
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
    "Log": ops.log,
    "Log1p": ops.log1p,
    "Mish": ops.mish,
    "Not": ops.logical_not,
    "Or": ops.logical_or,
    "Reciprocal": ops.reciprocal,
    "Relu": ops.relu,
    "Round": ops.round,
    "Selu": lambda x, alpha=1.6732631921768188, gamma=1.0507010221481323: ops.selu(x, alpha, gamma),
    "Sigmoid": ops.sigmoid,
    "Sign": ops.sign,
    "Sin": ops.sin,
    "Sinh": ops.sinh,
    "Softplus": ops.softplus,
    "Softsign": ops.softsign,
    "Sqrt": ops.sqrt,
    "Tan": ops.tan,
    "Tanh": ops.tanh,
    "Where": ops.where,
    "Xor": ops.logical_xor,
}
_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "Mean": lambda *inputs: _sum(*inputs) / len(inputs),
    "Sum": _sum,
    "Swish": _swish,
}

for _operator, _function in _DIRECT.items():
    RULES.define(_operator)(_direct(_function))
for _operator, _function in _OVERFLOWING.items():
    RULES.define(_operator, overflows=True)(_direct(_function))
for _operator, _function in _FORMULAS.items():
    RULES.define(_operator, in_float32=True)(_direct(_function))
RULES.define("Identity", only_moves=True)(_direct(lambda x: x))
RULES.define("Max", lower_limits=EVERY_INPUT)(_chained(ops.maximum))
RULES.define("Min", upper_limits=EVERY_INPUT)(_chained(ops.minimum))


def _divisor(site: Site, b: Tensor) -> Tensor:
    """An integer may not be divided by 0, which runtimes refuse to do."""
    if b.dtype != np.int32:
        return b
    if (known := site.constants[1]) is None:
        return nonzero_divisor(site.graph, b)
    require(known.all(), "it divides an integer by zero")
    return b


@RULES.define("Div", overflows=True)
def _divide(site: Site, a: Tensor, b: Tensor) -> Tensor:
    return ops.trunc_divide(a, _divisor(site, b)) if a.dtype == np.int32 else a / b


@RULES.define("Mod")
def _modulo(site: Site, a: Tensor, b: Tensor, fmod: int = 0) -> Tensor:
    return ops.fmod(a, _divisor(site, b)) if fmod else a % _divisor(site, b)


@RULES.define("BitShift", overflows=True)
def _shift(site: Site, x: Tensor, count: Tensor, direction: str) -> Tensor:
    return ops.left_shift(x, count) if direction == "LEFT" else ops.right_shift(x, count)


@RULES.define("Pow", either=[1], overflows=True, in_float32=True)
def _power(site: Site, base: Tensor, exponent: Either) -> Tensor:
    if base.dtype == np.int32:
        return _integer_power(site, base, exponent)
    if not isinstance(exponent, Tensor) and exponent.size == 1:
        number = exponent.item()
        if number == 0.5:
            return ops.sqrt(base)
        if exponent.dtype.kind not in "iu" or abs(number) <= _LARGEST_EXACT_FLOAT:
            return base ** float(number)
    if exponent.dtype.kind not in "iu":
        return base ** site.tensor("exponent", exponent)
    # As a float32, a large exponent would lose its last bit, on which the sign depends.
    whole = site.tensor("exponent", exponent, "int32")
    size = abs(base) ** whole.astype("float32")
    return ops.where((base < 0) & ((whole & 1) == 1), -size, size)


def _integer_power(site: Site, base: Tensor, exponent: Either) -> Tensor:
    """A float32 holds too few bits for an integer, so the exponent is made an integer instead."""
    fractions = "an integer can be raised only to a whole power, or to a constant 0.5"
    if isinstance(exponent, Tensor):
        if exponent.dtype != np.int32:
            site.graph.assert_true(ops.floor(exponent) == exponent, fractions)
        return base ** exponent.astype("int32")
    if exponent.size == 1 and exponent.item() == 0.5:
        return integer_root(base)
    if exponent.dtype.kind not in "iu":
        require((exponent % 1 == 0).all() and float(abs(exponent).max()) < 2**31, fractions)
        exponent = exponent.astype(np.int64)
    if exponent.size == 1 and 0 <= exponent.item() < 64:
        return base ** int(exponent.item())
    return base ** site.tensor("exponent", exponent)


@RULES.define("Clip", lower_limits=[1], upper_limits=[2])
def _clip(site: Site, x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    return ops.clip(x, min, max)


@RULES.define("LeakyRelu")
def _leaky_relu(site: Site, x: Tensor, alpha: float = 0.01) -> Tensor:
    return ops.leaky_relu(x, alpha)


@RULES.define("Gelu")
def _gelu(site: Site, x: Tensor, approximate: str = "none") -> Tensor:
    return ops.gelu(x, approximate)


@RULES.define("IsInf", in_float32=True)
def _is_infinite(site: Site, x: Tensor, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return ((x == math.inf) & bool(detect_positive)) | ((x == -math.inf) & bool(detect_negative))


@RULES.define("Cast", "CastLike", either=[1], overflows=True)
def _cast(site: Site, x: Tensor, like: Either | None = None, saturate: int = 1, **attributes: object) -> Tensor:
    if site.own_dtype.name in FLOAT8S and not saturate:
        return nan_beyond(x.astype(site.dtype), site.own_dtype.name)
    return ops.round_to_bfloat16(x) if site.own_dtype.name == "bfloat16" else x.astype(site.dtype)


@RULES.define("Dropout", known=[2], either=[1])
def _dropout(
    site: Site, x: Tensor, ratio: Either | float | None = None, training: AnyArray | None = None, seed: int = 0
) -> list[Tensor]:
    require(training is None or not training.any(), "training is not supported")
    return [x, ops.full(site.graph, x.shape, True)]
