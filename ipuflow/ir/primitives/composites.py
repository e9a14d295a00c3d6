"""Operators that stay whole, so that passes can recognise them, until `passes.decompose` takes them apart."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray, Ints, ceil_div, ints
from ipuflow.ir import accuracy
from ipuflow.ir.primitive import Primitive, Trait, require
from ipuflow.ir.primitives.products import require_operands
from ipuflow.ir.types import TensorType, broadcast, promoted
from ipuflow.target.dtypes import FLOATS


@dataclass(frozen=True)
class Softmax:
    axis: int


def _infer_softmax(options: Softmax, x: TensorType) -> TensorType:
    require(x.dtype in FLOATS and 0 <= options.axis < len(x.shape), "softmax needs floats, and one of their axes")
    return x


def _log_softmax(options: Softmax, x: AnyArray) -> Any:
    shifted = x - x.max(options.axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(options.axis, keepdims=True))


def _softmax(options: Softmax, x: AnyArray) -> Any:
    return np.exp(_log_softmax(options, x))


SOFTMAX = Primitive("softmax", _infer_softmax, Softmax, Trait.COMPOSITE, _softmax, accuracy.softmax, dtypes=FLOATS)
LOG_SOFTMAX = Primitive(
    "log_softmax", _infer_softmax, Softmax, Trait.COMPOSITE, _log_softmax, accuracy.log_softmax, dtypes=FLOATS
)


@dataclass(frozen=True)
class Norm:
    """The inputs are x, then the weight and the bias, if it has them."""

    axes: tuple[int, ...]
    eps: float
    has_weight: bool = False
    has_bias: bool = False

    def affine(self, normalised: Any, *scales: Any) -> Any:
        """`normalised * weight + bias`, with whichever of the two it has."""
        if self.has_weight:
            normalised = normalised * scales[0]
        return normalised + scales[-1] if self.has_bias else normalised


def _infer_norm(options: Norm, x: TensorType, *scales: TensorType) -> TensorType:
    require(x.dtype in FLOATS and len(scales) == options.has_weight + options.has_bias, "a norm has wrong operands")
    require(broadcast(x.shape, *(scale.shape for scale in scales)) == x.shape, "a norm's weights do not broadcast")
    return TensorType(x.shape, promoted(x.dtype, *(scale.dtype for scale in scales)))


def _rms_norm(options: Norm, x: AnyArray, *scales: AnyArray) -> Any:
    return options.affine(x / np.sqrt((x * x).mean(options.axes, keepdims=True) + options.eps), *scales)


def _layer_norm(options: Norm, x: AnyArray, *scales: AnyArray) -> Any:
    return _rms_norm(options, x - x.mean(options.axes, keepdims=True), *scales)


LAYER_NORM = Primitive("layer_norm", _infer_norm, Norm, Trait.COMPOSITE, _layer_norm, accuracy.norm, dtypes=FLOATS)
RMS_NORM = Primitive("rms_norm", _infer_norm, Norm, Trait.COMPOSITE, _rms_norm, accuracy.norm, dtypes=FLOATS)


class Window(NamedTuple):
    """How a window slides along one axis of `size` entries."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int  # padding
    after: int
    ceil_mode: bool = False

    @property
    def stops(self) -> int:
        """The number of positions at which it stops."""
        room = self.size + self.before + self.after - self.dilation * (self.taps - 1) - 1
        if not self.ceil_mode:
            return room // self.stride + 1
        return min(ceil_div(room, self.stride) + 1, ceil_div(self.size + self.before, self.stride))

    @property
    def positions(self) -> Ints:
        """By stop and tap. Those in the padding are out of range."""
        starts = np.arange(self.stops) * self.stride - self.before
        return ints(np.add.outer(starts, np.arange(self.taps) * self.dilation))


@dataclass(frozen=True)
class Conv2d:
    """The inputs are (batch, channels, height, width) and (out channels, channels / groups, height, width)."""

    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    padding: tuple[tuple[int, int], ...] = ((0, 0), (0, 0))
    groups: int = 1
    partials: str = "float32"

    def windows(self, x: tuple[int, ...], weight: tuple[int, ...]) -> list[Window]:
        """Down and across, for operands of these shapes."""
        settings = zip(x[2:], weight[2:], self.strides, self.dilations, self.padding, strict=True)
        return [Window(size, taps, stride, dilation, *padding) for size, taps, stride, dilation, padding in settings]


def _infer_conv2d(options: Conv2d, x: TensorType, weight: TensorType) -> TensorType:
    require_operands("conv2d", options.partials, x, weight)
    batch, channels, _, _ = x.shape
    outputs, inputs, _, _ = weight.shape
    require(
        channels == inputs * options.groups and outputs % options.groups == 0,
        f"conv2d cannot apply a weight of shape {weight.shape} to {channels} channels in {options.groups} groups; "
        "its second axis must be channels / groups, and its first a multiple of groups",
    )
    down, across = options.windows(x.shape, weight.shape)
    return TensorType((batch, outputs, down.stops, across.stops), x.dtype)


def _conv2d(options: Conv2d, x: AnyArray, weight: AnyArray) -> Any:
    (row_stride, column_stride), (row_dilation, column_dilation) = options.strides, options.dilations
    extent = [(taps - 1) * dilation + 1 for taps, dilation in zip(weight.shape[2:], options.dilations, strict=True)]
    padded = np.pad(x, [(0, 0), (0, 0), *options.padding])
    windows = np.lib.stride_tricks.sliding_window_view(padded, tuple(extent), (2, 3))
    windows = windows[:, :, ::row_stride, ::column_stride, ::row_dilation, ::column_dilation]
    groups = zip(np.split(windows, options.groups, axis=1), np.split(weight, options.groups), strict=True)
    by_group = [np.tensordot(patches, filters, ((1, 4, 5), (1, 2, 3))) for patches, filters in groups]
    return np.concatenate(by_group, axis=-1).transpose(0, 3, 1, 2)


CONV2D = Primitive(
    "conv2d", _infer_conv2d, Conv2d, Trait.COMPOSITE | Trait.PRODUCT, _conv2d, accuracy.conv2d, dtypes=FLOATS
)
