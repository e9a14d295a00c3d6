"""The primitives that slide a window over images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir import accuracy
from ipuflow.ir.noise import Noise
from ipuflow.ir.primitive import Primitive, Trait, require
from ipuflow.ir.primitives.products import FACTORS, product_dtype, scaled
from ipuflow.ir.types import Shape, TensorType
from ipuflow.target.dtypes import FLOATS
from ipuflow.target.windows import Window


@dataclass(frozen=True)
class Sliding:
    """Each field has an entry for down and one for across."""

    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    padding: tuple[tuple[int, int], ...] = ((0, 0), (0, 0))

    def windows(self, image: Sequence[int], taps: Sequence[int]) -> list[Window]:
        """Down and across, for an image and a window of these heights and widths."""
        settings = zip(image, taps, self.strides, self.dilations, self.padding, strict=True)
        return [Window(size, count, stride, dilation, *padding) for size, count, stride, dilation, padding in settings]

    def patches(self, x: AnyArray, taps: Sequence[int], fill: Any = 0) -> AnyArray:
        """From (batch, channels, height, width) to (batch, channels, rows, columns, row taps, column taps)."""
        down, across = self.windows(x.shape[2:], taps)
        padded = np.pad(x, [(0, 0), (0, 0), *self.padding], constant_values=fill)
        patches = np.lib.stride_tricks.sliding_window_view(padded, (down.span, across.span), (2, 3))
        return patches[:, :, :: down.stride, :: across.stride, :: down.dilation, :: across.dilation]


def settings_of(windows: Sequence[Window]) -> tuple[Any, Any, Any]:
    """The fields of `Sliding`. With `ceil_mode`, the padding reaches the last window's end."""
    padding = []
    for window in windows:
        overhang = max(0, window.reach(window.stops) - window.before - window.size)
        padding.append((window.before, overhang if window.ceil_mode else window.after))
    return tuple(window.stride for window in windows), tuple(window.dilation for window in windows), tuple(padding)


@dataclass(frozen=True)
class Conv2d(Sliding):
    """The inputs are (batch, channels, height, width) and (out channels, channels / groups, height, width)."""

    partials: str = "float32"
    groups: int = 1
    exponent: int = 0  # as in `Matmul`


def _infer_conv2d(options: Conv2d, x: TensorType, weight: TensorType) -> TensorType:
    dtype = product_dtype("conv2d", options.partials, x, weight, exponent=options.exponent)
    batch, channels, *image = x.shape
    outputs, inputs, *taps = weight.shape
    require(
        channels == inputs * options.groups and outputs % options.groups == 0,
        f"conv2d cannot apply a weight of shape {weight.shape} to {channels} channels in {options.groups} groups; "
        "its second axis must be channels / groups, and its first a multiple of groups",
    )
    down, across = options.windows(image, taps)
    return TensorType((batch, outputs, down.stops, across.stops), dtype)


def _conv2d(options: Conv2d, x: AnyArray, weight: AnyArray) -> Any:
    patches = options.patches(x, weight.shape[2:])
    groups = zip(np.split(patches, options.groups, axis=1), np.split(weight, options.groups), strict=True)
    by_group = [np.tensordot(own, filters, ((1, 4, 5), (1, 2, 3))) for own, filters in groups]
    return scaled(np.concatenate(by_group, axis=-1).transpose(0, 3, 1, 2), options.exponent)


CONV2D = Primitive(
    "conv2d",
    _infer_conv2d,
    Conv2d,
    Trait.COMPOSITE | Trait.PRODUCT,
    _conv2d,
    accuracy.conv2d,
    dtypes=FACTORS,
    gradient="conv2d_gradient",
)


@dataclass(frozen=True)
class Convolution(Sliding):
    partials: str = "float32"
    exponent: int = 0  # as in `Matmul`
    # If not 0, the channels are in runs of so many, and each run of the result reads only the same run of the images.
    # The filters are then (groups, 1, width, channels, height * run), so that their last axis is still the one summed.
    run: int = 0

    def taps(self, filters: Shape) -> tuple[int, int]:
        _, height, width, _, inputs = filters
        return inputs // self.run if self.run else height, width


def _infer_convolve(options: Convolution, images: TensorType, filters: TensorType) -> TensorType:
    dtype = product_dtype("convolve", options.partials, images, filters, exponent=options.exponent)
    groups, batch, *image, channels = images.shape
    filter_groups, height, _, outputs, inputs = filters.shape
    fits = (height, outputs, inputs % options.run) == (1, channels, 0) if options.run else inputs == channels
    require(fits and groups == filter_groups, "convolve needs filters for every group and channel")
    down, across = options.windows(image, options.taps(filters.shape))
    return TensorType((groups, batch, down.stops, across.stops, outputs), dtype)


def _convolve(options: Convolution, images: AnyArray, filters: AnyArray) -> Any:
    if options.run:
        filters = np.moveaxis(filters.reshape(*filters.shape[:-1], -1, options.run)[:, 0], 3, 1)
        runs = np.arange(images.shape[-1]) // options.run
        filters = np.where(runs[:, None] == runs, filters[..., np.arange(len(runs)) % options.run], 0)
    patches = (options.patches(np.moveaxis(own, -1, 1), filters.shape[1:3]) for own in images)
    by_group = [np.tensordot(*pair, ((1, 4, 5), (3, 0, 1))) for pair in zip(patches, filters, strict=True)]
    return scaled(np.stack(by_group), options.exponent)


# A convolution as the matrix unit takes it. The images and the result are (groups, batch, height, width, channels), and
# the filters are (groups, height, width, out channels, channels).
CONVOLVE = Primitive("convolve", _infer_convolve, Convolution, Trait.PRODUCT, _convolve, dtypes=FACTORS)


def _infer_depthwise(options: Sliding, x: TensorType, filters: TensorType) -> TensorType:
    require(x.dtype in FLOATS and filters.dtype == x.dtype, "depthwise needs floats of one dtype")
    require(filters.shape[:2] == (1, x.shape[1]), "depthwise needs a filter for every channel")
    return _slid_over(x, options.windows(x.shape[2:], filters.shape[2:]))


def _slid_over(x: TensorType, windows: Sequence[Window]) -> TensorType:
    return TensorType((*x.shape[:2], *(window.stops for window in windows)), x.dtype)


def _depthwise(options: Sliding, x: AnyArray, filters: AnyArray) -> Any:
    return np.einsum("nchwij,cij->nchw", options.patches(x, filters.shape[2:]), filters[0])


# Each channel of (batch, channels, height, width) has a filter of its own, in (1, channels, height, width). Its
# sums are FP32.
DEPTHWISE = Primitive("depthwise", _infer_depthwise, Sliding, reference=_depthwise, dtypes=FLOATS)


@dataclass(frozen=True)
class Pooling(Sliding):
    """The input is (batch, channels, height, width)."""

    taps: tuple[int, ...] = (1, 1)


def windows_of(options: Sliding, operands: Sequence[Shape]) -> list[Window]:
    """Those of a pooling or of a depthwise convolution, whose operands have these shapes."""
    return options.windows(operands[0][2:], options.taps if isinstance(options, Pooling) else operands[1][2:])


def _infer_pooling(options: Pooling, x: TensorType) -> TensorType:
    require(len(x.shape) == 4, "pooling needs (batch, channels, height, width)")
    return _slid_over(x, options.windows(x.shape[2:], options.taps))


def _max_pool(options: Pooling, x: AnyArray) -> Any:
    """No window holds only padding, so any value that is never the greatest will do for that."""
    least = -np.inf if x.dtype.kind == "f" else x.min()
    return options.patches(x, options.taps, least).max(axis=(4, 5))


def _mean_pool(options: Pooling, x: AnyArray) -> Any:
    return options.patches(x, options.taps).mean(axis=(4, 5))


def _mean_pool_accuracy(call: accuracy.Application, noise: Noise) -> Any:
    return accuracy.summed(call, noise, additions=math.prod(call.options.taps) + 2)


MAX_POOL = Primitive("max_pool", _infer_pooling, Pooling, Trait.COPIES, _max_pool, gradient="max_pool_gradient")
# The padding counts as zeros.
MEAN_POOL = Primitive(
    "mean_pool",
    _infer_pooling,
    Pooling,
    Trait.AVERAGES,
    _mean_pool,
    _mean_pool_accuracy,
    dtypes=FLOATS,
    gradient="mean_pool_gradient",
)
