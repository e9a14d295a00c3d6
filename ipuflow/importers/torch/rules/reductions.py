"""Reductions, running totals and sorting."""

import functools
from typing import TypeAlias

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.torch.rules.definition import Rules, Site, sliced
from ipuflow.ir.primitives.reductions import MAX, MIN
from ipuflow.ops.operator import operation
from ipuflow.ops.reductions import first_extreme

RULES = Rules()
_define = functools.partial(RULES.define, needs_axis=True)
_Axes: TypeAlias = int | list[int] | None


def _all_if_empty(axes: _Axes) -> _Axes:
    return None if axes == [] else axes


@_define("sum.default sum.dim_IntList mean.default mean.dim prod.default prod.dim_int", overflows=True)
def _reduce(site: Site, x: Tensor, axes: _Axes = None, keepdim: bool = False) -> Tensor:
    """The elements are first converted to the dtype of the result."""
    result: Tensor = ops.OPERATORS[site.operator](x.astype(site.dtype), _all_if_empty(axes))
    return result


@_define("amax amin max.default min.default")
def _extreme(site: Site, x: Tensor, axes: _Axes = None, keepdim: bool = False) -> Tensor:
    return (ops.max if site.operator.endswith("max") else ops.min)(x, _all_if_empty(axes))


@_define("max.dim min.dim")
def _extreme_and_position(site: Site, x: Tensor, axis: int, keepdim: bool = False) -> list[Tensor]:
    with operation(site.operator):
        extreme = first_extreme(MAX if site.operator == "max" else MIN, x, [axis])
    return [extreme, _position(site, x, axis)]


@_define("argmax argmin")
def _position(site: Site, x: Tensor, axis: int | None = None, keepdim: bool = False) -> Tensor:
    return (ops.argmax if site.operator.endswith("max") else ops.argmin)(x, axis)


@_define("any.default any.dim any.dims all.default all.dim all.dims")
def _truth(site: Site, x: Tensor, axes: _Axes = None, keepdim: bool = False) -> Tensor:
    return (ops.any if site.operator == "any" else ops.all)(x, axes)


@_define("logsumexp.default")
def _log_sum_exp(site: Site, x: Tensor, axes: _Axes, keepdim: bool = False) -> Tensor:
    return ops.logsumexp(x, _all_if_empty(axes))


@_define("var.correction var_mean.correction")
def _variance(
    site: Site, x: Tensor, axes: _Axes = None, correction: float | None = None, keepdim: bool = False
) -> list[Tensor]:
    axes = _all_if_empty(axes)
    return [ops.var(x, axes, ddof=1 if correction is None else correction), ops.mean(x, axes)]


@_define("prims::var")
def _variance_in_decompositions(site: Site, x: Tensor, axes: _Axes, correction: float | None = 1) -> list[Tensor]:
    return _variance(site, x, axes, correction)


@_define("cumsum.default cumprod.default", overflows=True)
def _running(site: Site, x: Tensor, axis: int) -> Tensor:
    return (ops.cumsum if site.operator == "cumsum" else ops.cumprod)(x.astype(site.dtype), axis)


@_define("cummax.default cummin.default")
def _running_extreme(site: Site, x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    return (ops.cummax if site.operator == "cummax" else ops.cummin)(x, axis)


@_define("sort.default sort.stable")
def _sort(site: Site, x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> list[Tensor]:
    return [ops.sort(x, dim, descending=descending), ops.argsort(x, dim, descending=descending)]


@_define("topk")
def _topk(site: Site, x: Tensor, k: int, axis: int = -1, largest: bool = True, sorted: bool = True) -> list[Tensor]:
    return list(ops.topk(x, k, axis, largest)) if k else [x, x]  # empty results are replaced


@_define("kthvalue.default")
def _kth_value(site: Site, x: Tensor, k: int, axis: int = -1, keepdim: bool = False) -> list[Tensor]:
    return [sliced(result, axis, k - 1, k) for result in _sort(site, x, axis)]


@_define("median.default median.dim")
def _median(site: Site, x: Tensor, axis: int | None = None, keepdim: bool = False) -> list[Tensor]:
    """The lower of two middle elements, or the first NaN."""
    if axis is None:
        x = x.reshape(-1)
    axis = axis or 0
    value, position = _kth_value(site, x, (x.shape[axis] + 1) // 2, axis)
    greatest = ops.max(x, axis, keepdims=True)
    has_nan = greatest != greatest
    return [ops.where(has_nan, greatest, value), ops.where(has_nan, ops.argmax(x, axis, keepdims=True), position)]
