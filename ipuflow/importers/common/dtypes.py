"""Which of the chip's types holds each of a model's own, and which the rules compute it in."""

import math
from typing import Any

import numpy as np

from ipuflow import ops
from ipuflow.graph.graph import Graph
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.target.dtypes import FLOAT8_FORMATS, FLOAT8S, NARROW_INTEGERS


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.name in ("float16", "bfloat16", "float32", "float64")


def is_numeric(dtype: np.dtype[Any]) -> bool:
    """Whether one of the chip's types can stand in for it."""
    return is_float(dtype) or dtype.kind in "iub" or dtype.name in FLOAT8S


def exceeds_int32(dtype: np.dtype[Any]) -> bool:
    """Whether it is a type of integers, some of which int32 cannot hold."""
    return dtype.kind in "iu" and not np.can_cast(dtype, np.int32)


def chip_dtype(dtype: np.dtype[Any], widen_float16: bool = False) -> str:
    """The type that holds a model's type on the chip."""
    require(is_numeric(dtype), f"{dtype} values are not supported")
    if is_float(dtype):
        return "float16" if dtype == np.float16 and not widen_float16 else "float32"
    return dtype.name if dtype.name in ("bool", *NARROW_INTEGERS, *FLOAT8S) else "int32"


def computed_as(dtype: str) -> str:
    """Rules that do more than move a narrow type get it widened. Narrowing their result wraps or rounds it once."""
    if dtype in FLOAT8S:
        return "float32"
    return "int32" if dtype in NARROW_INTEGERS else dtype


def nan_beyond(x: Tensor, dtype: str) -> Tensor:
    """With NaN for what would round to more than an FP8 type holds, where the chip's cast would saturate."""
    form = FLOAT8_FORMATS[dtype]
    half_step = 2.0 ** (math.floor(math.log2(form.largest)) - form.fraction_bits - 1)
    return ops.where(abs(x) >= form.largest + half_step, math.nan, x)


def nonzero_divisor(graph: Graph, divisor: Tensor) -> Tensor:
    """The same integers, and an error at run time if one is 0, where the chip would give a quotient of 0."""
    if divisor.node.primitive is not CONSTANT or not divisor.node.options.value:
        graph.assert_true(divisor != 0, "an integer is divided by zero")
    return divisor
