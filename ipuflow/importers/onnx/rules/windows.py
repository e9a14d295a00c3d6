"""Convolution and pooling."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import AnyArray, ceil_div
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.onnx.rules.definition import Rules, Site, integers, require_indexable
from ipuflow.ops.arrays.statistics import root
from ipuflow.ops.layers.pooling import window_argmaxima, window_maxima, window_means, window_sums
from ipuflow.target.windows import Window

RULES = Rules()
_CONVOLUTIONS: dict[int, Callable[..., Tensor]] = {1: ops.conv1d, 2: ops.conv2d, 3: ops.conv3d}
_TRANSPOSED: dict[int, Callable[..., Tensor]] = {
    1: ops.conv_transpose1d,
    2: ops.conv_transpose2d,
    3: ops.conv_transpose3d,
}


def _shared_out(total: int, mode: str) -> tuple[int, int]:
    """Padding before and after."""
    before = total // 2 if mode == "SAME_UPPER" else ceil_div(total, 2)
    return before, total - before


def _windows(sizes: Sequence[int], kernel: Sequence[int], attributes: Mapping[str, Any]) -> list[Window]:
    rank = len(sizes)
    mode = attributes.get("auto_pad", "NOTSET")
    strides, dilations = (attributes.get(name, [1] * rank) for name in ("strides", "dilations"))
    pads = attributes.get("pads", [0] * 2 * rank)
    require(len(kernel) == len(strides) == len(dilations) == len(pads) / 2 == rank, "it needs settings for each axis")
    require(min(pads) >= 0, "negative padding is not supported")
    windows = []
    for axis, (size, taps, stride, dilation) in enumerate(zip(sizes, kernel, strides, dilations, strict=True)):
        padding = pads[axis], pads[rank + axis]
        if mode.startswith("SAME"):
            padding = _shared_out(
                max(0, (ceil_div(size, stride) - 1) * stride + (taps - 1) * dilation + 1 - size), mode
            )
        require_indexable(ceil_div(size + sum(padding), stride) * taps)
        is_ceiled = bool(attributes.get("ceil_mode"))
        windows.append(Window(size, taps, stride, dilation, *padding, ceil_mode=is_ceiled))
    return windows


def _spatial_rank(x: Tensor, weight: Tensor) -> int:
    require(x.ndim in (3, 4, 5) and weight.ndim == x.ndim, "only one to three spatial axes are supported")
    return x.ndim - 2


@RULES.define("Conv")
def convolve(site: Site, x: Tensor, weight: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    convolve = _CONVOLUTIONS[_spatial_rank(x, weight)]
    windows = _windows(x.shape[2:], weight.shape[2:], attributes)
    strides = [window.stride for window in windows]
    padding = [(window.before, window.after) for window in windows]
    dilations = [window.dilation for window in windows]
    return convolve(x, weight, bias, strides, padding, dilations, attributes.get("group", 1))


@RULES.define("ConvTranspose")
def _convolve_transposed(
    site: Site, x: Tensor, weight: Tensor, bias: Tensor | None = None, **attributes: Any
) -> Tensor:
    rank = _spatial_rank(x, weight)
    mode = attributes.get("auto_pad", "NOTSET")
    windows = _windows(x.shape[2:], weight.shape[2:], {**attributes, "auto_pad": "NOTSET"})
    padding = []
    extras = []
    for window, wanted, extra in zip(
        windows, site.shape[2:], attributes.get("output_padding", [0] * rank), strict=False
    ):
        length = (window.size - 1) * window.stride + (window.taps - 1) * window.dilation + 1
        before, after = window.before, window.after
        if "output_shape" in attributes or mode.startswith("SAME"):
            before, after = _shared_out(max(0, length + extra - wanted), mode)
        padding.append((before, after))
        extras.append(wanted - (length - before - after))
    strides = [window.stride for window in windows]
    dilations = [window.dilation for window in windows]
    return _TRANSPOSED[rank](x, weight, bias, strides, padding, extras, attributes.get("group", 1), dilations)


@RULES.define("MaxPool")
def _max_pool(
    site: Site, x: Tensor, kernel_shape: list[int], storage_order: int = 0, **attributes: Any
) -> list[Tensor]:
    sizes = x.shape[2:]
    windows = _windows(sizes, kernel_shape, attributes)
    floats = x.astype("float32") if x.dtype == np.int32 else x  # its integers have 8 bits
    if len(site.shapes) == 1:
        return [window_maxima(floats, windows)]
    places = window_argmaxima(floats, windows)
    if storage_order:
        column_major = np.arange(math.prod(sizes)).reshape(sizes[::-1]).T
        places = ops.take(site.tensor("places", column_major, "int32"), places)
    planes = ops.arange(site.graph, 0, x.size, math.prod(sizes)).reshape(*x.shape[:2], *[1] * len(sizes))
    return [window_maxima(floats, windows), planes + places]


@RULES.define("MaxUnpool", known=[2])
def _max_unpool(site: Site, x: Tensor, places: Tensor, shape: AnyArray | None = None, **attributes: Any) -> Tensor:
    return ops.index_put(ops.zeros(site.graph, (math.prod(site.shape),), x.dtype), [places], x)


@RULES.define("AveragePool")
def _average_pool(
    site: Site, x: Tensor, kernel_shape: list[int], count_include_pad: int = 0, **attributes: Any
) -> Tensor:
    return window_means(x, _windows(x.shape[2:], kernel_shape, attributes), bool(count_include_pad))


@RULES.define("LpPool", in_float32=True)
def _norm_pool(site: Site, x: Tensor, kernel_shape: list[int], p: int = 2, **attributes: Any) -> Tensor:
    return root(window_sums(abs(x) ** p, _windows(x.shape[2:], kernel_shape, attributes)), p)


@RULES.define("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(site: Site, x: Tensor) -> Tensor:
    return (ops.max if site.operator == "GlobalMaxPool" else ops.mean)(x, tuple(range(2, x.ndim)), keepdims=True)


@RULES.define("GlobalLpPool", in_float32=True)
def _global_norm_pool(site: Site, x: Tensor, p: int = 2) -> Tensor:
    return root(ops.sum(abs(x) ** p, tuple(range(2, x.ndim)), keepdims=True), p)


@RULES.define("Col2Im", known=[1, 2], in_float32=True)
def _columns_to_image(site: Site, x: Tensor, image: AnyArray, block: AnyArray, **attributes: Any) -> Tensor:
    """Each window's elements are added where they came from, in the image with its padding."""
    windows = _windows(integers(image), integers(block), attributes)
    rank = len(windows)
    places = [  # by the tap along each axis, and then by the stop along each
        np.expand_dims(window.positions.T + window.before, [axis for axis in range(2 * rank) if axis % rank != number])
        for number, window in enumerate(windows)
    ]
    planes = math.prod(site.shape[:2])
    values = ops.moveaxis(x.reshape(planes, *np.broadcast(*places).shape), 0, -1)
    padded = ops.zeros(site.graph, (*(window.before + window.size + window.after for window in windows), planes))
    inside = tuple(slice(window.before, window.before + window.size) for window in windows)
    return ops.moveaxis(ops.index_put(padded, places, values, "sum")[inside], -1, 0)
