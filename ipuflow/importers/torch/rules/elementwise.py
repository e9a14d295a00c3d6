"""Operators that work element by element."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.dtypes import nonzero_divisor
from ipuflow.importers.torch.rules.definition import Either, Operand, Rules, Site

RULES = Rules()
_define = functools.partial(RULES.define, broadcasts=True, takes_numbers=True)
_direct = functools.partial(RULES.direct, broadcasts=True, takes_numbers=True)
_INT32 = np.iinfo(np.int32)

# These have the same name and the same arguments in `ipu.ops`.
_ALIKE = """
    acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_or bitwise_xor celu copysign cos cosh erf erfc exp exp2
    expm1 gelu hardsigmoid hardswish hypot isinf isnan leaky_relu log log10 log1p log2 logaddexp logical_and logical_not
    logical_or logical_xor maximum minimum mish reciprocal relu rsqrt sigmoid sign signbit silu sin sinh softplus sqrt
    tan tanh
"""
_RENAMED = {
    "bitwise_right_shift __rshift__": "right_shift",
    "eq python::eq": "equal",
    "ge python::ge": "greater_equal",
    "gt python::gt": "greater",
    "le python::le": "less_equal",
    "log_sigmoid": "logsigmoid",
    "lt python::lt": "less",
    "ne python::ne": "not_equal",
    "python::and_": "bitwise_and",
    "python::or_": "bitwise_or",
    "python::sym_max": "maximum",
    "python::sym_min": "minimum",
    "python::sym_not": "logical_not",
    "python::truediv div.Tensor div.Scalar": "divide",
    "where.self": "where",
}
_OVERFLOWING = {
    "abs python::abs": "abs",
    "bitwise_left_shift __lshift__": "left_shift",
    "bitwise_not": "invert",
    "neg python::neg": "negative",
}

for _name in _ALIKE.split():
    _direct(_name, ops.OPERATORS[_name])
for _names, _name in _RENAMED.items():
    _direct(_names, ops.OPERATORS[_name])
for _names, _name in _OVERFLOWING.items():
    _direct(_names, ops.OPERATORS[_name], overflows=True)
_direct("_local_scalar_dense python::sym_float scalar_tensor", lambda x: x)


@_define("_to_copy", overflows=True)
def _convert(site: Site, x: Tensor) -> Tensor:
    """Every result is cast anyway. A model that is itself in bfloat16 is computed in float32 throughout."""
    if site.node.meta["val"].dtype != torch.bfloat16:
        return x
    operands = (node.meta.get("val") for node in site.node.graph.find_nodes(op="placeholder"))
    is_in_bfloat16 = any(getattr(operand, "dtype", None) == torch.bfloat16 for operand in operands)
    return x if is_in_bfloat16 else ops.round_to_bfloat16(x)


@_define("add.Tensor add.Scalar python::add", overflows=True)
def _add(site: Site, a: Operand, b: Operand, alpha: Operand = 1) -> Tensor:
    return ops.add(a, _scaled(b, alpha))


@_define("sub.Tensor sub.Scalar python::sub", overflows=True)
def _subtract(site: Site, a: Operand, b: Operand, alpha: Operand = 1) -> Tensor:
    return ops.subtract(a, _scaled(b, alpha))


def _scaled(x: Operand, alpha: Operand) -> Operand:
    return x if not isinstance(alpha, Tensor) and alpha == 1 else x * alpha


@_define("mul.Tensor mul.Scalar python::mul", overflows=True)
def _multiply(site: Site, a: Operand, b: Operand) -> Tensor:
    is_square = site.node.args[0] is site.node.args[1] and site.dtype != "bool"
    return ops.square(a) if is_square else ops.multiply(a, b)


@_define("div.Tensor_mode div.Scalar_mode", overflows=True)
def _divide(site: Site, a: Operand, b: Operand, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return ops.divide(a, b)
    return (ops.floor_divide if rounding_mode == "floor" else ops.trunc_divide)(a, _divisor(site, b))


@_define("floor_divide python::floordiv", overflows=True)
def _floor_divide(site: Site, a: Operand, b: Operand) -> Tensor:
    return _divide(site, a, b, "floor")


@_define("remainder fmod python::mod")
def _remainder(site: Site, a: Operand, b: Operand) -> Tensor:
    return (ops.fmod if site.operator == "fmod" else ops.remainder)(a, _divisor(site, b))


def _divisor(site: Site, b: Operand) -> Operand:
    if site.dtype != "int32":
        return b
    return nonzero_divisor(site.graph, b if isinstance(b, Tensor) else ops.full(site.graph, (), b, "int32"))


_SPECIAL_POWERS: dict[float, Callable[[Tensor], Tensor]] = {0.5: ops.sqrt, -0.5: ops.rsqrt, -1: ops.reciprocal}


@_define("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar python::pow", overflows=True)
def _power(site: Site, base: Operand, exponent: Operand) -> Tensor:
    if isinstance(base, Tensor) and not isinstance(exponent, Tensor) and exponent in _SPECIAL_POWERS:
        return _SPECIAL_POWERS[exponent](base)
    return ops.power(base, exponent)


@_define("ceil floor round.default trunc python::ceil python::floor python::trunc", overflows=True)
def _rounded(site: Site, x: Tensor) -> Tensor:
    """Integers must not pass through float32."""
    return x if x.dtype.kind != "f" else ops.OPERATORS[site.operator.removeprefix("python::")](x)


@_define("round.decimals")
def _round_to_decimals(site: Site, x: Tensor, decimals: int) -> Tensor:
    return ops.round(x.astype("float32") * 10.0**decimals) / 10.0**decimals


@_define("clamp")
def _clamp(site: Site, x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """A limit beyond int32 does to the values on the chip what the edge of int32 does."""
    if site.dtype == "int32" and isinstance(min, int) and min < _INT32.min:
        min = None
    if site.dtype == "int32" and isinstance(max, int) and max > _INT32.max:
        max = None
    return ops.clip(x, min, max)


@_define("hardtanh")
def _hardtanh(site: Site, x: Tensor, least: float = -1, most: float = 1) -> Tensor:
    return ops.hardtanh(x, int(least), int(most)) if site.dtype == "int32" else ops.hardtanh(x, least, most)


@_define("elu")
def _elu(site: Site, x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Operand:
    result = ops.elu(x, alpha) if input_scale == 1 else ops.where(x > 0, x, ops.elu(x * input_scale, alpha))
    return _scaled(result, scale)


@_define("fmax fmin")
def _ignoring_nan(site: Site, a: Tensor, b: Tensor) -> Tensor:
    wins: Any = operator.gt if site.operator == "fmax" else operator.lt
    return ops.where(wins(a, b) | (b != b), a, b)


@_define("full full_like fill", reads_only_shape=True, either=[0], overflows=True)
def _fill(site: Site, like: object, value: Tensor) -> Tensor:
    """With a fixed value, it is a constant, and does not come here."""
    return value


@_define("copy", reads_only_shape=True, either=[0], overflows=True)
def _copy(site: Site, like: Either, source: Tensor, non_blocking: bool = False) -> Tensor:
    return source
