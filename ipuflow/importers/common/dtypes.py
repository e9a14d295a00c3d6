"""How the chip's four types stand in for a model's own."""

from typing import Any

import numpy as np

from ipuflow.graph.graph import Graph
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.ir.primitives.creation import CONSTANT


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.name in ("float16", "bfloat16", "float32", "float64")


def is_numeric(dtype: np.dtype[Any]) -> bool:
    """Whether one of the chip's types can stand in for it."""
    return is_float(dtype) or dtype.kind in "iub"


def exceeds_int32(dtype: np.dtype[Any]) -> bool:
    """Whether it is a type of integers, some of which int32 cannot hold."""
    return dtype.kind in "iu" and not np.can_cast(dtype, np.int32)


def chip_dtype(dtype: np.dtype[Any], widen_float16: bool = False) -> str:
    """The type that holds a model's type on the chip."""
    require(is_numeric(dtype), f"{dtype} values are not supported")
    if is_float(dtype):
        return "float16" if dtype == np.float16 and not widen_float16 else "float32"
    return "bool" if dtype.kind == "b" else "int32"


def wrapped(x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    """The low bits of x, if `dtype` is an integer of 8 or 16 bits. Otherwise x as it is."""
    if dtype.kind not in "iu" or dtype.itemsize >= 4:
        return x
    low = x & ((1 << 8 * dtype.itemsize) - 1)
    sign_bit = -int(np.iinfo(dtype).min)
    return (low ^ sign_bit) - sign_bit if sign_bit else low


def nonzero_divisor(graph: Graph, divisor: Tensor) -> Tensor:
    """The same integers, and an error at run time if one is 0, where the chip would give a quotient of 0."""
    if divisor.node.primitive is not CONSTANT or not divisor.node.options.value:
        graph.assert_true(divisor != 0, "an integer is divided by zero")
    return divisor
