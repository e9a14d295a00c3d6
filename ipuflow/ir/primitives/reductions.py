"""Reductions and running sums, of float32 or int32."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ipuflow.ir.accuracy import Accuracy, reduction, running_sum
from ipuflow.ir.primitive import Primitive, Trait, require
from ipuflow.ir.types import TensorType

_WIDE = ("float32", "int32")


@dataclass(frozen=True)
class Reduce:
    axes: tuple[int, ...]  # which are kept, with size 1
    first_wins: bool = False  # whether the first of equal extremes gets all the gradient, which they otherwise share


def _infer_reduction(options: Reduce, x: TensorType) -> TensorType:
    require(x.dtype in _WIDE and set(options.axes) <= set(range(len(x.shape))), "it cannot reduce that operand")
    return TensorType(tuple(1 if axis in options.axes else size for axis, size in enumerate(x.shape)), x.dtype)


def _reduction(
    name: str, reduce: Callable[..., Any], traits: Trait = Trait.NONE, accuracy: Accuracy | None = None
) -> Primitive:
    return Primitive(
        name,
        _infer_reduction,
        Reduce,
        Trait.REDUCTION | Trait.ALONG_AXES | traits,
        reference=lambda options, x: reduce(x, axis=options.axes, keepdims=True),
        accuracy=accuracy,
        dtypes=_WIDE,
        gradient=f"{name}_gradient",
    )


SUM = _reduction("sum", np.sum, Trait.WRAPS, accuracy=reduction)
MAX = _reduction("max", np.max, Trait.COPIES)
MIN = _reduction("min", np.min, Trait.COPIES)
FMAX = _reduction("fmax", np.fmax.reduce, Trait.COPIES)  # it passes over NaN, which is quicker


@dataclass(frozen=True)
class Cumsum:
    axis: int


def _infer_cumsum(options: Cumsum, x: TensorType) -> TensorType:
    require(x.dtype in _WIDE and 0 <= options.axis < len(x.shape), "it cannot sum that operand")
    return x


CUMSUM = Primitive(
    "cumsum",
    _infer_cumsum,
    Cumsum,
    Trait.ALONG_AXES,
    reference=lambda options, x: np.cumsum(x, options.axis),
    accuracy=running_sum,
    dtypes=_WIDE,
    gradient="cumsum_gradient",
)
