"""Convolution and pooling."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import Ints, ceil_div, ints
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.onnx.rules.definition import Rules, Site, require_indexable

RULES = Rules()


class _Axis(NamedTuple):
    index: int  # type: ignore[assignment]
    size: int
    stride: int
    dilation: int
    before: int
    after: int
    taps: int

    def positions(self, count: int) -> Ints:
        """By window and tap. Those in the padding are out of range."""
        return ints(np.add.outer(np.arange(count) * self.stride, np.arange(self.taps) * self.dilation) - self.before)


def _axes(x: Tensor, kernel: Any, attributes: dict[str, Any]) -> Iterator[_Axis]:
    rank = x.ndim - 2
    mode = attributes.get("auto_pad", "NOTSET")
    strides, dilations = (attributes.get(name, [1] * rank) for name in ("strides", "dilations"))
    pads = attributes.get("pads", [0] * 2 * rank)
    require(min(pads) >= 0, "negative padding is not supported")
    for axis, size in enumerate(x.shape[2:]):
        stride = strides[axis]
        dilation = dilations[axis]
        before, after = pads[axis], pads[rank + axis]
        if mode.startswith("SAME"):
            total = max(0, (ceil_div(size, stride) - 1) * stride + (kernel[axis] - 1) * dilation + 1 - size)
            before = total // 2 if mode == "SAME_UPPER" else ceil_div(total, 2)
            after = total - before
        require_indexable(ceil_div(size + before + after, stride) * kernel[axis])
        yield _Axis(axis + 2, size, stride, dilation, before, after, kernel[axis])


@RULES.define("Conv")
def _convolve(site: Site, x: Tensor, weight: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    require(x.ndim in (3, 4) and weight.ndim == x.ndim, "only one and two spatial axes are supported")
    axes = list(_axes(x, weight.shape[2:], attributes))
    x = ops.pad(x, [(0, 0), (0, 0), *((max(0, a.before - a.after), max(0, a.after - a.before)) for a in axes)])
    settings = [(axis.stride, min(axis.before, axis.after), axis.dilation) for axis in axes]
    if x.ndim == 3:
        x, weight = x[:, :, None], weight[:, :, None]
        settings.insert(0, (1, 0, 1))
    stride, padding, dilation = zip(*settings, strict=True)
    return ops.conv2d(x, weight, bias, stride, padding, dilation, attributes.get("group", 1))


@RULES.define("MaxPool")
def _max_pool(site: Site, x: Tensor, kernel_shape: list[int], **attributes: Any) -> Tensor:
    for axis in _axes(x, kernel_shape, attributes):
        positions = axis.positions(site.shape[axis.index])
        inside = (positions >= 0) & (positions < axis.size)
        require(inside.any(axis=1).all(), "a window that holds only padding is not supported")
        # A tap in the padding looks again at one that is not.
        positions = np.where(inside, positions, (positions * inside).max(axis=1, keepdims=True))
        x = ops.max(ops.take(x, positions, axis.index), axis.index + 1)
    return x


@RULES.define("AveragePool", in_float32=True)
def _average_pool(
    site: Site, x: Tensor, kernel_shape: list[int], count_include_pad: int = 0, **attributes: Any
) -> Tensor:
    totals = x
    counts = np.ones(())
    for axis in _axes(x, kernel_shape, attributes):
        positions = axis.positions(site.shape[axis.index])
        widths = np.zeros((x.ndim, 2), int)
        widths[axis.index] = axis.before, max(0, positions.max() + 1 - axis.size)
        totals = ops.sum(ops.take(ops.pad(totals, widths), positions + axis.before, axis.index), axis.index + 1)
        first, end = (-axis.before, axis.size + axis.after) if count_include_pad else (0, axis.size)
        counts = np.multiply.outer(counts, ((positions >= first) & (positions < end)).sum(axis=1))
    divisor = counts.max() if counts.min() == counts.max() else site.tensor("counts", counts.clip(min=1))
    return totals / divisor
