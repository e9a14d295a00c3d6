"""Convolution, pooling and resizing."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import AnyArray, Ints, ceil_div, ints
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.onnx.rules.definition import Site, along, require, require_indexable, rule, wide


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
    rank, mode = x.ndim - 2, attributes.get("auto_pad", "NOTSET")
    strides, dilations = (attributes.get(name, [1] * rank) for name in ("strides", "dilations"))
    pads = attributes.get("pads", [0] * 2 * rank)
    require(min(pads) >= 0, "negative padding is not supported")
    for each, size in enumerate(x.shape[2:]):
        stride, dilation, before, after = strides[each], dilations[each], pads[each], pads[rank + each]
        if mode.startswith("SAME"):
            total = max(0, (ceil_div(size, stride) - 1) * stride + (kernel[each] - 1) * dilation + 1 - size)
            before = total // 2 if mode == "SAME_UPPER" else ceil_div(total, 2)
            after = total - before
        require_indexable(ceil_div(size + before + after, stride) * kernel[each])
        yield _Axis(each + 2, size, stride, dilation, before, after, kernel[each])


@rule("Conv")
def _convolve(site: Site, x: Tensor, weight: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    require(x.ndim in (3, 4) and weight.ndim == x.ndim, "only one and two spatial axes are supported")
    axes = list(_axes(x, weight.shape[2:], attributes))
    x, weight = x.astype(site.dtype), weight.astype(site.dtype)
    x = ops.pad(x, [(0, 0), (0, 0), *((max(0, a.before - a.after), max(0, a.after - a.before)) for a in axes)])
    settings = [(axis.stride, min(axis.before, axis.after), axis.dilation) for axis in axes]
    if x.ndim == 3:
        x, weight, settings = x[:, :, None], weight[:, :, None], [(1, 0, 1), *settings]
    stride, padding, dilation = zip(*settings, strict=True)
    return ops.conv2d(x, weight, bias, stride, padding, dilation, attributes.get("group", 1))


@rule("MaxPool")
def _max_pool(site: Site, x: Tensor, kernel_shape: list[int], **attributes: Any) -> Tensor:
    for axis in _axes(x, kernel_shape, attributes):
        positions = axis.positions(site.shape[axis.index])
        inside = (positions >= 0) & (positions < axis.size)
        require(inside.any(axis=1).all(), "a window that holds only padding is not supported")
        # A tap in the padding looks again at one that is not.
        positions = np.where(inside, positions, (positions * inside).max(axis=1, keepdims=True))
        x = ops.max(ops.take(x, positions, axis.index), axis.index + 1)
    return x


@rule("AveragePool")
def _average_pool(
    site: Site, x: Tensor, kernel_shape: list[int], count_include_pad: int = 0, **attributes: Any
) -> Tensor:
    totals, counts = wide(x), np.ones(())
    for axis in _axes(x, kernel_shape, attributes):
        positions = axis.positions(site.shape[axis.index])
        widths = np.zeros((x.ndim, 2), int)
        widths[axis.index] = axis.before, max(0, positions.max() + 1 - axis.size)
        totals = ops.sum(ops.take(ops.pad(totals, widths), positions + axis.before, axis.index), axis.index + 1)
        first, end = (-axis.before, axis.size + axis.after) if count_include_pad else (0, axis.size)
        counts = np.multiply.outer(counts, ((positions >= first) & (positions < end)).sum(axis=1))
    divisor = counts.max() if counts.min() == counts.max() else site.tensor("counts", counts.clip(min=1), "float32")
    return (totals / divisor).astype(site.dtype)


_NEAREST: dict[str, Callable[[AnyArray], Any]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _coordinates(mode: str, size: int, count: int, scale: float) -> AnyArray:
    """Where each of `count` new samples lies among `size` old ones."""
    require_indexable(count)
    at, length = np.arange(count), size * scale
    centred = (at + 0.5) / scale - 0.5
    choices = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + size / 2 * (1 - count / length),
        "pytorch_half_pixel": centred * (count > 1),
        "align_corners": at * (size - 1) / max(1, count - 1),
        "asymmetric": at / scale,
        "tf_half_pixel_for_nn": centred + 0.5,
    }
    require(mode in choices, f'coordinate_transformation_mode="{mode}" is not supported')
    return np.clip(choices[mode], 0, size - 1)


@rule("Resize", known=[1, 2, 3])
def _resize(
    site: Site,
    x: Tensor,
    region: AnyArray | None = None,
    scales: AnyArray | None = None,
    sizes: AnyArray | None = None,
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    coordinate_transformation_mode: str = "half_pixel",
    keep_aspect_ratio_policy: str = "stretch",
    axes: list[int] | None = None,
    antialias: int = 0,
    **unused: float,
) -> Tensor:
    require(site.operation.version >= 11, "its form before opset 11 is not supported")
    require(mode == "linear" or (mode == "nearest" and nearest_mode in _NEAREST), f'mode="{mode}" is not supported')
    require(not antialias, "antialias is not supported")
    chosen = axes or range(x.ndim)
    factors = np.divide(sizes, [x.shape[axis] for axis in chosen]) if sizes is not None else np.asarray(scales, float)
    if sizes is not None and keep_aspect_ratio_policy != "stretch":
        factors[:] = factors.min() if keep_aspect_ratio_policy == "not_larger" else factors.max()
    for axis, scale in zip(chosen, factors, strict=True):
        at = _coordinates(coordinate_transformation_mode, x.shape[axis], site.shape[axis], scale)
        if np.array_equal(at, range(x.shape[axis])):
            continue
        if mode == "nearest":
            x = ops.take(x, ints(_NEAREST[nearest_mode](at)), axis)
        else:
            below, above = (wide(ops.take(x, ints(each), axis)) for each in (np.floor(at), np.ceil(at)))
            share = site.tensor("shares", (at % 1).reshape(along(axis, x.ndim)), "float32")
            x = (below + (above - below) * share).astype(x.dtype)
    return x
