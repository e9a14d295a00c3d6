"""Reductions, running sums and softmax."""

from collections.abc import Callable

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import AnyArray
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.onnx.rules.definition import Numbers, Rules, Site, integers, require_axis, sliced
from ipuflow.ops.arithmetic import integer_root
from ipuflow.ops.arrays.folds import integer_mean
from ipuflow.ops.movement import pad_axis
from ipuflow.ops.operands import exact_integers

RULES = Rules()
_Reduce = Callable[[Tensor, list[int]], Tensor]


def _log_sum(x: Tensor, axes: list[int]) -> Tensor:
    require(x.dtype != np.int32, "logarithms of integers are not supported")
    return ops.log(ops.sum(x, axes, keepdims=True))


def _log_sum_exp(x: Tensor, axes: list[int]) -> Tensor:
    require(x.dtype != np.int32, "logarithms of integers are not supported")
    return ops.logsumexp(x, axes)


def _length(x: Tensor, axes: list[int]) -> Tensor:
    total = ops.sum(ops.square(x), axes)
    return integer_root(total) if x.dtype == np.int32 else ops.sqrt(total)


def _mean(x: Tensor, axes: list[int]) -> Tensor:
    return integer_mean(x, tuple(axes)) if x.dtype == np.int32 else ops.mean(x, axes)


_SIMPLE: dict[str, _Reduce] = {"ReduceMax": ops.max, "ReduceMean": _mean, "ReduceMin": ops.min}
_SUMS: dict[str, _Reduce] = {
    "ReduceL1": lambda x, axes: ops.sum(abs(x), axes),
    "ReduceL2": _length,
    "ReduceLogSum": _log_sum,
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceProd": ops.prod,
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


@RULES.define("ArgMax", "ArgMin")
def _position(site: Site, x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    find = ops.argmax if site.operator == "ArgMax" else ops.argmin
    return x.shape[axis] - 1 - find(ops.flip(x, axis), axis) if select_last_index else find(x, axis)


@RULES.define("CumSum", "CumProd", known=[1], overflows=True)
def _running_totals(site: Site, x: Tensor, along: AnyArray, exclusive: int = 0, reverse: int = 0) -> Tensor:
    accumulate, neutral = (ops.cumsum, 0) if site.operator == "CumSum" else (ops.cumprod, 1)
    axis = integers(along)[0]
    require_axis(x.shape, axis)
    if reverse:
        x = ops.flip(x, axis)
    if exclusive:  # the last element counts for nothing, and so cannot overflow
        x = sliced(pad_axis(x, axis, 1, 0, neutral), axis, slice(-1))
    totals = accumulate(x, axis)
    return ops.flip(totals, axis) if reverse else totals


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return ops.moveaxis(ops.one_hot(ops.argmax(x, axis), x.shape[axis], mode="clip"), -1, axis)


_ALONG_AN_AXIS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "Hardmax": _hardmax,
    "LogSoftmax": ops.log_softmax,
    "Softmax": ops.softmax,
}


@RULES.define(*_ALONG_AN_AXIS)
def _softmax(site: Site, x: Tensor, axis: int | None = None) -> Tensor:
    if site.opset < 13:  # it was then over all the axes from this one on
        x = x.reshape(*x.shape[: 1 if axis is None else axis], -1)
        axis = -1
    return _ALONG_AN_AXIS[site.operator](x, -1 if axis is None else axis)
