"""Reductions, running sums and softmax."""

import math
from collections.abc import Callable

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import AnyArray
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.onnx.rules.definition import Numbers, Site, integers, rule, wide

_Reduce = Callable[[Tensor, list[int]], Tensor]


def _log_sum_exp(x: Tensor, axes: list[int]) -> Tensor:
    greatest = ops.max(wide(x), axes, keepdims=True)
    shift = ops.where(abs(greatest) == math.inf, 0, greatest)
    return ops.log(ops.sum(ops.exp(wide(x) - shift), axes, keepdims=True)) + shift


_REDUCTIONS: dict[str, _Reduce] = {
    "ReduceL1": lambda x, axes: ops.sum(abs(wide(x)), axes),
    "ReduceL2": lambda x, axes: ops.sqrt(ops.sum(ops.square(wide(x)), axes)),
    "ReduceLogSum": lambda x, axes: ops.log(ops.sum(wide(x), axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": ops.max,
    "ReduceMean": ops.mean,
    "ReduceMin": ops.min,
    "ReduceSum": lambda x, axes: ops.sum(wide(x), axes),
    "ReduceSumSquare": lambda x, axes: ops.sum(ops.square(wide(x)), axes),
}


@rule(*_REDUCTIONS, known=[1])
def _reduce(
    site: Site, x: Tensor, axes: Numbers | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    chosen = integers(axes) or ([] if noop_with_empty_axes else list(range(x.ndim)))
    return _REDUCTIONS[site.operation.kind](x, chosen)


@rule("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(site: Site, x: Tensor) -> Tensor:
    return (ops.max if site.operation.kind == "GlobalMaxPool" else ops.mean)(x, tuple(range(2, x.ndim)))


def _reversed(x: Tensor, axis: int) -> Tensor:
    return x[(*[slice(None)] * (axis % x.ndim), slice(None, None, -1))]


@rule("ArgMax", "ArgMin")
def _position(site: Site, x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    if site.operation.kind == "ArgMin":
        x = ~x if x.dtype == np.int32 else -x
    return x.shape[axis] - 1 - ops.argmax(_reversed(x, axis), axis) if select_last_index else ops.argmax(x, axis)


@rule("CumSum", known=[1])
def _cumsum(site: Site, x: Tensor, along: AnyArray, exclusive: int = 0, reverse: int = 0) -> Tensor:
    axis = integers(along)[0]
    totals = ops.cumsum(_reversed(x, axis) if reverse else x, axis)
    if exclusive:
        padded = ops.pad(totals, [(int(each == axis % x.ndim), 0) for each in range(x.ndim)])
        totals = padded[tuple(map(slice, x.shape))]
    return _reversed(totals, axis) if reverse else totals


@rule("Softmax", "LogSoftmax")
def _softmax(site: Site, x: Tensor, axis: int | None = None) -> Tensor:
    if site.operation.version < 13:  # it was then over all the axes from this one on
        x, axis = x.reshape(*x.shape[: 1 if axis is None else axis], -1), -1
    return (ops.softmax if site.operation.kind == "Softmax" else ops.log_softmax)(x, -1 if axis is None else axis)
