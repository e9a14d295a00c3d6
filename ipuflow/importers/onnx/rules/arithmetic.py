"""Operators that work element by element."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import AnyArray
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.onnx.rules.definition import Either, Site, require, rule, wide


def _direct(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(site: Site, a: Tensor, *others: Tensor) -> Tensor:
        return function(a, *others)

    return apply


def _chained(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return _direct(lambda *inputs: functools.reduce(function, inputs))


def _in_float32(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a formula of several steps, which is then rounded once."""

    def apply(site: Site, x: Tensor, **attributes: float) -> Tensor:
        return function(wide(x), **attributes).astype(x.dtype)

    return apply


def _sign(x: Tensor) -> Tensor:
    return ops.where(x > 0, 1, ops.where(x < 0, -1, x))


def _round(x: Tensor) -> Tensor:
    below = ops.floor(x)
    is_odd = ops.floor(below * 0.5) * 2 != below
    return ops.where((x - below > 0.5) | ((x - below == 0.5) & is_odd), below + 1, below)


def _softplus(x: Tensor) -> Tensor:
    return ops.relu(x) + ops.log(1 + ops.exp(-abs(x)))


def _hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return ops.clip(x * alpha + beta, 0, 1)


def _elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return ops.where(x < 0, alpha * (ops.exp(x) - 1), x)


def _selu(x: Tensor, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return gamma * _elu(x, alpha)


def _swish(x: Tensor, alpha: float = 1.0) -> Tensor:
    return x * ops.sigmoid(x * alpha)


_OVERFLOWING: dict[str, Callable[..., Tensor]] = {
    "Abs": ops.abs,
    "Add": ops.add,
    "BitwiseNot": ops.invert,
    "Neg": ops.negative,
    "Sub": ops.subtract,
}
_DIRECT: dict[str, Callable[..., Tensor]] = {
    "And": ops.logical_and,
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
    "Ceil": lambda x: -ops.floor(-x),
    "Cos": ops.cos,
    "Equal": ops.equal,
    "Erf": ops.erf,
    "Exp": lambda x: ops.exp(wide(x)),
    "Floor": ops.floor,
    "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal,
    "Identity": lambda x: x,
    "IsNaN": lambda x: x != x,
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
    "Log": ops.log,
    "Not": ops.logical_not,
    "Or": ops.logical_or,
    "PRelu": lambda x, slope: ops.where(x < 0, x * slope, x),
    "Reciprocal": ops.reciprocal,
    "Relu": ops.relu,
    "Sigmoid": ops.sigmoid,
    "Sign": _sign,
    "Sin": ops.sin,
    "Sqrt": ops.sqrt,
    "Tanh": ops.tanh,
    "Where": ops.where,
    "Xor": ops.logical_xor,
}
_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "Elu": _elu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6),
    "Mish": lambda x: x * ops.tanh(_softplus(x)),
    "Round": _round,
    "Selu": _selu,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Swish": _swish,
}

for _kind, _function in (_DIRECT | _OVERFLOWING).items():
    rule(_kind, overflows=_kind in _OVERFLOWING)(_direct(_function))
for _kind, _function in _FORMULAS.items():
    rule(_kind)(_in_float32(_function))
rule("Max", clamps=True)(_chained(ops.maximum))
rule("Min", clamps=True)(_chained(ops.minimum))
rule("Sum")(_chained(ops.add))


@rule("Mean")
def _mean(site: Site, *inputs: Tensor) -> Tensor:
    return (functools.reduce(ops.add, map(wide, inputs)) / len(inputs)).astype(site.dtype)


@rule("Mul", overflows=True)
def _multiply(site: Site, a: Tensor, b: Tensor) -> Tensor:
    """A square is most often on its way to a norm, and in FP16 it would overflow from 256 on."""
    return ops.square(wide(a)) if a is b else a * b


@rule("Div", overflows=True)
def _divide(site: Site, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype != np.int32:
        return a / b
    return a // b + ((a % b != 0) & ((a < 0) != (b < 0)))  # towards zero


@rule("Mod")
def _modulo(site: Site, a: Tensor, b: Tensor, fmod: int = 0) -> Tensor:
    if not fmod:
        return a % b
    size = abs(a) % abs(b)
    return ops.where(a < 0, -size, size)


@rule("Pow", either=[1])
def _power(site: Site, base: Tensor, exponent: Either) -> Tensor:
    if isinstance(exponent, Tensor) or exponent.size > 1:
        whole = base.dtype.kind == "i" and exponent.dtype.kind in "iu"
        return wide(base) ** site.tensor("exponent", exponent, "int32" if whole else "float32")
    number = exponent.item()
    return ops.sqrt(base) if number == 0.5 else wide(base) ** number


@rule("Clip", clamps=True)
def _clip(site: Site, x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    return ops.clip(x, min, max)


@rule("LeakyRelu")
def _leaky_relu(site: Site, x: Tensor, alpha: float = 0.01) -> Tensor:
    return ops.leaky_relu(x, alpha)


@rule("Gelu")
def _gelu(site: Site, x: Tensor, approximate: str = "none") -> Tensor:
    return ops.gelu(x, approximate)


@rule("IsInf")
def _is_infinite(site: Site, x: Tensor, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return ((wide(x) == math.inf) & bool(detect_positive)) | ((wide(x) == -math.inf) & bool(detect_negative))


@rule("Cast", "CastLike", either=[1], overflows=True)
def _cast(site: Site, x: Tensor, like: Either | None = None, **attributes: object) -> Tensor:
    return x.astype(site.dtype)


@rule("Dropout", known=[2], either=[1])
def _dropout(
    site: Site, x: Tensor, ratio: Either | float | None = None, training: AnyArray | None = None, seed: int = 0
) -> list[Tensor]:
    require(training is None or not training.any(), "training is not supported; export the model in eval mode")
    return [x, ops.full(site.graph, x.shape, True)]
