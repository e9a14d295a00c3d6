"""Reductions, running sums and softmax."""

import math
from collections.abc import Callable

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import AnyArray
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.onnx.rules.definition import Numbers, Rules, Site, integers, require_axis, sliced
from ipuflow.importers.onnx.rules.integers import floor_of_root, mean_towards_zero
from ipuflow.ops.operands import exact_integers

RULES = Rules()
_Reduce = Callable[[Tensor, list[int]], Tensor]


def _log_sum(x: Tensor, axes: list[int]) -> Tensor:
    require(x.dtype != np.int32, "logarithms of integers are not supported")
    return ops.log(ops.sum(x, axes, keepdims=True))


def _log_sum_exp(x: Tensor, axes: list[int]) -> Tensor:
    require(x.dtype != np.int32, "logarithms of integers are not supported")
    greatest = ops.max(x, axes, keepdims=True)
    shift = ops.where(abs(greatest) == math.inf, 0, greatest)
    return _log_sum(ops.exp(x - shift), axes) + shift


def _length(x: Tensor, axes: list[int]) -> Tensor:
    total = ops.sum(ops.square(x), axes)
    return floor_of_root(total) if x.dtype == np.int32 else ops.sqrt(total)


def _mean(x: Tensor, axes: list[int]) -> Tensor:
    if x.dtype == np.int32:
        return mean_towards_zero(x, axes, math.prod(x.shape[axis] for axis in axes))
    return ops.mean(x, axes)


_SIMPLE: dict[str, _Reduce] = {"ReduceMax": ops.max, "ReduceMean": _mean, "ReduceMin": ops.min}
_SUMS: dict[str, _Reduce] = {
    "ReduceL1": lambda x, axes: ops.sum(abs(x), axes),
    "ReduceL2": _length,
    "ReduceLogSum": _log_sum,
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceSum": ops.sum,
    "ReduceSumSquare": lambda x, axes: ops.sum(ops.square(x), axes),
}


@RULES.define(*_SIMPLE, known=[1])
@RULES.define(*_SUMS, known=[1], overflows=True, in_float32=True)
def _reduce(
    site: Site, x: Tensor, axes: Numbers | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    chosen = integers(axes) or ([] if noop_with_empty_axes else list(range(x.ndim)))
    for axis in chosen:
        require_axis(x.shape, axis)
    with exact_integers():  # a sum of integers never wraps, so neither may its terms
        return (_SIMPLE | _SUMS)[site.operator](x, chosen)


@RULES.define("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(site: Site, x: Tensor) -> Tensor:
    return (ops.max if site.operator == "GlobalMaxPool" else ops.mean)(x, tuple(range(2, x.ndim)))


def _reversed(x: Tensor, axis: int) -> Tensor:
    return sliced(x, axis, slice(None, None, -1))


@RULES.define("ArgMax", "ArgMin")
def _position(site: Site, x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    if site.operator == "ArgMin":
        x = ~x if x.dtype == np.int32 else -x
    return x.shape[axis] - 1 - ops.argmax(_reversed(x, axis), axis) if select_last_index else ops.argmax(x, axis)


@RULES.define("CumSum", known=[1], overflows=True)
def _cumsum(site: Site, x: Tensor, along: AnyArray, exclusive: int = 0, reverse: int = 0) -> Tensor:
    axis = integers(along)[0]
    require_axis(x.shape, axis)
    if reverse:
        x = _reversed(x, axis)
    if exclusive:  # the last element counts for nothing, and so cannot overflow
        widths = np.zeros((x.ndim, 2), int)
        widths[axis] = (1, 0)
        x = sliced(ops.pad(x, widths), axis, slice(-1))
    totals = ops.cumsum(x, axis)
    return _reversed(totals, axis) if reverse else totals


@RULES.define("Softmax", "LogSoftmax")
def _softmax(site: Site, x: Tensor, axis: int | None = None) -> Tensor:
    if site.opset < 13:  # it was then over all the axes from this one on
        x = x.reshape(*x.shape[: 1 if axis is None else axis], -1)
        axis = -1
    return (ops.softmax if site.operator == "Softmax" else ops.log_softmax)(x, -1 if axis is None else axis)
