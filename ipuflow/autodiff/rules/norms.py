"""The gradients of softmax and the norms. Each works in FP32, and makes its statistics again from its input."""

from functools import partial

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.primitives.composites import BatchNorm, Norm, Softmax


def softmax_gradient(options: Softmax, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    dy, y = dy.astype("float32"), y.astype("float32")
    return y * (dy - ops.sum(dy * y, options.axis, keepdims=True))


def log_softmax_gradient(options: Softmax, dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    dy = dy.astype("float32")
    return dy - ops.exp(y.astype("float32")) * ops.sum(dy, options.axis, keepdims=True)


def _of_norm(options: Norm, dy: Tensor, x: Tensor, scales: tuple[Tensor, ...], is_centred: bool) -> list[Tensor]:
    mean = partial(ops.mean, axis=options.axes, keepdims=True)
    wide = x.astype("float32")
    if is_centred:
        wide = wide - mean(wide)
    if is_centred and x.dtype == "float32":  # as the norm itself does, for values that lie far from 0
        wide = wide - mean(wide)
    inverse_deviation = ops.rsqrt(mean(ops.square(wide)) + options.eps)
    normalised = wide * inverse_deviation

    dy = dy.astype("float32")
    weighted = dy * scales[0] if options.has_weight else dy
    residue = weighted - normalised * mean(weighted * normalised)
    gradients = [inverse_deviation * (residue - mean(weighted) if is_centred else residue)]
    if options.has_weight:
        gradients.append(dy * normalised)
    return [*gradients, dy] if options.has_bias else gradients


def layer_norm_gradient(options: Norm, dy: Tensor, y: Tensor, x: Tensor, *scales: Tensor) -> list[Tensor]:
    return _of_norm(options, dy, x, scales, is_centred=True)


def rms_norm_gradient(options: Norm, dy: Tensor, y: Tensor, x: Tensor, *scales: Tensor) -> list[Tensor]:
    return _of_norm(options, dy, x, scales, is_centred=False)


def batch_norm_gradient(options: BatchNorm, dy: Tensor, y: Tensor, x: Tensor, *statistics: Tensor) -> list[Tensor]:
    mean, variance, *scales = (own.astype("float32") for own in statistics)
    others = (0, *range(2, x.ndim))
    along_channels = (-1, *[1] * (x.ndim - 2))
    inverse_deviation = ops.rsqrt(variance + options.eps)
    scale = inverse_deviation * scales[0] if options.has_weight else inverse_deviation

    dy = dy.astype("float32")
    by_bias = ops.sum(dy, others)
    by_weight = ops.sum(dy * (x - mean.reshape(along_channels)), others) * inverse_deviation
    gradients = [dy * scale.reshape(along_channels), -by_bias * scale, -0.5 * by_weight * scale * inverse_deviation]
    if options.has_weight:
        gradients.append(by_weight)
    return [*gradients, by_bias] if options.has_bias else gradients
