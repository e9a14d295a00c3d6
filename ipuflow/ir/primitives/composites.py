"""Operators that stay whole, so that passes can recognise them, until `passes.decompose` takes them apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir import accuracy
from ipuflow.ir.noise import Noise, unit_roundoff
from ipuflow.ir.primitive import Primitive, Trait, require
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


_SOFTMAX_TRAITS = Trait.COMPOSITE | Trait.ALONG_AXES
SOFTMAX = Primitive(
    "softmax",
    _infer_softmax,
    Softmax,
    _SOFTMAX_TRAITS,
    _softmax,
    accuracy.softmax,
    dtypes=FLOATS,
    gradient="softmax_gradient",
)
LOG_SOFTMAX = Primitive(
    "log_softmax",
    _infer_softmax,
    Softmax,
    _SOFTMAX_TRAITS,
    _log_softmax,
    accuracy.log_softmax,
    dtypes=FLOATS,
    gradient="log_softmax_gradient",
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


LAYER_NORM = Primitive(
    "layer_norm",
    _infer_norm,
    Norm,
    Trait.COMPOSITE,
    _layer_norm,
    accuracy.norm,
    dtypes=FLOATS,
    gradient="layer_norm_gradient",
)
RMS_NORM = Primitive(
    "rms_norm",
    _infer_norm,
    Norm,
    Trait.COMPOSITE,
    _rms_norm,
    accuracy.norm,
    dtypes=FLOATS,
    gradient="rms_norm_gradient",
)


@dataclass(frozen=True)
class BatchNorm:
    """The inputs are x, and then for each channel its mean, its variance, and a weight and a bias if it has them."""

    eps: float
    has_weight: bool = False
    has_bias: bool = False

    def scale_and_shift(self, mean: Any, variance: Any, *scales: Any) -> tuple[Any, Any]:
        """The norm as `x * scale + shift`."""
        scale = (variance + self.eps) ** -0.5
        if self.has_weight:
            scale = scale * scales[0]
        return scale, scales[-1] - mean * scale if self.has_bias else -mean * scale


def _infer_batch_norm(options: BatchNorm, x: TensorType, *statistics: TensorType) -> TensorType:
    is_complete = len(statistics) == 2 + options.has_weight + options.has_bias
    require(x.dtype in FLOATS and is_complete, "batch_norm has wrong operands")
    require(all(own.shape == x.shape[1:2] for own in statistics), "batch_norm needs a value for each channel")
    return x


def _batch_norm(options: BatchNorm, x: AnyArray, *statistics: AnyArray) -> Any:
    mean, variance, *scales = (own.reshape(-1, *[1] * (x.ndim - 2)) for own in statistics)
    return Norm((), options.eps, options.has_weight, options.has_bias).affine(
        (x - mean) / np.sqrt(variance + options.eps), *scales
    )


def _batch_norm_accuracy(call: accuracy.Application, noise: Noise) -> Any:
    """Folding it rounds a convolution's weights. That moves a sum in proportion to its channel's largest ones."""
    x, *statistics = call.operands
    rounding = 2 * unit_roundoff(call.dtype)
    others = (0, *range(2, x.ndim))
    largest = np.abs(x).max(others, keepdims=True, where=np.isfinite(x), initial=0)
    moved = x + noise(np.broadcast_to(largest, x.shape).copy(), rounding) - largest
    return call.exact(moved, *(noise(own, rounding) for own in statistics))


BATCH_NORM = Primitive(
    "batch_norm",
    _infer_batch_norm,
    BatchNorm,
    Trait.COMPOSITE | Trait.HAS_STATISTICS,
    _batch_norm,
    _batch_norm_accuracy,
    dtypes=FLOATS,
    gradient="batch_norm_gradient",
)
