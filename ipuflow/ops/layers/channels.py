"""Norms over channels and groups of them, and shuffles between channels and pixels. The norms work in FP32."""

import math
from typing import Any

import numpy as np

from ipuflow.ir.builder import V, Value
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitives.composites import BATCH_NORM, BatchNorm
from ipuflow.ir.primitives.control import ENTRY, STATE, UPDATE
from ipuflow.ops import reductions
from ipuflow.ops.arguments import axes_of, flag, is_number, whole
from ipuflow.ops.arrays.collectives import all_reduce
from ipuflow.ops.arrays.statistics import root
from ipuflow.ops.elementwise import power
from ipuflow.ops.movement import check_positions, pad_axis, reshape, reshaped, select, transpose
from ipuflow.ops.normalization import layer_norm
from ipuflow.ops.operands import checked_tensor, constant, converted, emit, operands, widened
from ipuflow.ops.operator import operator
from ipuflow.ops.reductions import Axes
from ipuflow.ops.ufuncs import abs, add, divide, maximum, multiply, square, subtract
from ipuflow.target.dtypes import DTYPES


def _with_channels(op: str, x: V) -> V:
    (x,) = operands(op, x)
    if x.ndim < 2:
        raise graph_error(f"{op} needs (batch, channels, ...), not shape {x.shape}; reshape it")
    return x


def _for_channels(op: str, name: str, values: V, x: V) -> V:
    if checked_tensor(op, values).shape != x.shape[1:2]:
        raise graph_error(f"{op} needs a {name} of shape {x.shape[1:2]}, one for each channel, not {values.shape}")
    return values


def _per_channel(op: str, name: str, values: V, x: V) -> V:
    """As float32, and in a shape that broadcasts along the channels of x."""
    return widened(op, reshape(_for_channels(op, name, values, x), (-1, *[1] * (x.ndim - 2))))


@operator()
def batch_norm(
    x: V,
    running_mean: V | None,
    running_var: V | None,
    weight: V | None = None,
    bias: V | None = None,
    eps: float = 1e-5,
    *,
    training: bool = False,
    momentum: float = 0.1,
) -> V:
    """(x - running_mean) / sqrt(running_var + eps) * weight + bias, with an entry of those for each channel. With
    `training` it uses the batch's own mean and variance instead. The running ones are then states, which move towards
    those by `momentum` when the call ends, or else None."""
    op = "batch_norm"
    x = _with_channels(op, x)
    if not is_number(eps):
        raise graph_error(f"{op} needs a number as eps, not {eps!r:.40}")
    if flag("training", training):
        running_mean, running_var = _batch_statistics(x, running_mean, running_var, momentum)
    scales = {name: values for name, values in (("weight", weight), ("bias", bias)) if values is not None}
    given: dict[str, Any] = {"running_mean": running_mean, "running_var": running_var, **scales}
    statistics = [_for_channels(op, name, values, x) for name, values in given.items()]
    return emit(BATCH_NORM, [x, *statistics], BatchNorm(float(eps), weight is not None, bias is not None))


def channel_statistics(x: V, across_replicas: bool = True) -> tuple[V, V, V]:
    """In float32, each channel's mean, variance and unbiased variance, over the batches of all replicas."""

    def combined(own: V, op: str) -> V:
        return all_reduce(own, op) if across_replicas else own

    others = (0, *range(2, x.ndim))
    wide = converted(x, "float32")
    mean = combined(reductions.mean(wide, others, keepdims=True), "mean")
    variance = combined(reductions.mean(square(subtract(wide, mean)), others), "mean")
    count = combined(constant(x.builder, x.size // x.shape[1], "float32"), "sum")
    return reshape(mean, -1), variance, multiply(variance, divide(count, subtract(count, 1)))


def _batch_statistics(x: V, running_mean: V | None, running_var: V | None, momentum: float) -> tuple[V, V]:
    """The mean and the variance of each channel. The running variance follows the unbiased one, as in PyTorch."""
    count = x.size // x.shape[1]
    if count < 2:
        raise graph_error(f"batch_norm needs several values of each channel to train on, not shape {x.shape}")
    if not is_number(momentum):
        raise graph_error(f"batch_norm needs a number as momentum, not {momentum!r:.40}")
    mean, variance, unbiased = channel_statistics(x)
    if running_mean is not None or running_var is not None:
        _move_towards("running_mean", running_mean, mean, momentum)
        _move_towards("running_var", running_var, unbiased, momentum)
    return mean, variance


def _move_towards(name: str, state: V | None, value: V, momentum: float) -> None:
    builder = value.builder
    if not isinstance(state, Value) or state.node.primitive is not STATE or state.shape != value.shape:
        raise graph_error(
            f"batch_norm updates {name} when it trains, so that must be a g.state of shape {value.shape}; "
            "or else give None for both"
        )
    region = builder.open_regions[-1]
    updates = (node for node in builder.nodes if node.primitive is UPDATE and node.region == region)
    if builder.nodes[region].primitive is not ENTRY or any(node.inputs[0] == state.index for node in updates):
        raise graph_error(
            f"batch_norm can update {name} only once in a call, and outside loops, branches and g.call; "
            "give None for the running statistics here"
        )
    moved = add(multiply(converted(state, "float32"), 1 - momentum), multiply(value, momentum))
    emit(UPDATE, [state, converted(moved, state.dtype.name)])


def _normalised_groups(op: str, x: V, groups: int, weight: V | None, bias: V | None, eps: float) -> V:
    result = reshape(layer_norm(reshape(widened(op, x), (x.shape[0], groups, -1)), eps=eps), x.shape)
    if weight is not None:
        result = multiply(result, _per_channel(op, "weight", weight, x))
    if bias is not None:
        result = add(result, _per_channel(op, "bias", bias, x))
    return converted(result, x.dtype.name)


@operator()
def group_norm(x: V, num_groups: int, weight: V | None = None, bias: V | None = None, eps: float = 1e-5) -> V:
    """A layer norm over each group of channels and all later axes, with a weight and a bias for each channel."""
    x = _with_channels("group_norm", x)
    groups = whole("group_norm", "num_groups", num_groups, least=1)
    if x.shape[1] % groups:
        raise graph_error(f"group_norm cannot share {x.shape[1]} channels among {groups} groups; use a divisor")
    return _normalised_groups("group_norm", x, groups, weight, bias, eps)


@operator()
def instance_norm(x: V, weight: V | None = None, bias: V | None = None, eps: float = 1e-5) -> V:
    """`group_norm` with a group for each channel."""
    x = _with_channels("instance_norm", x)
    return _normalised_groups("instance_norm", x, x.shape[1], weight, bias, eps)


@operator()
def local_response_norm(x: V, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> V:
    """x / (k + alpha * m) ** beta, where m is the mean square over `size` neighbouring channels."""
    op = "local_response_norm"
    x = _with_channels(op, x)
    size = whole(op, "size", size, least=1)
    check_positions(op, x.shape[1] * size)
    squares = pad_axis(square(widened(op, x)), 1, size // 2, (size - 1) // 2)
    means = reductions.mean(select(squares, 1, np.add.outer(range(x.shape[1]), range(size))), 2)
    return converted(multiply(x, power(add(multiply(means, alpha), k), -beta)), x.dtype.name)


@operator()
def normalize(x: V, p: float = 2.0, axis: Axes = 1, eps: float = 1e-12) -> V:
    """x over its p-norm along some axes, or over `eps` if that is greater."""
    (x,) = operands("normalize", x)
    axes = axes_of("normalize", x.shape, axis)
    sizes = abs(widened("normalize", x))
    if p == math.inf:
        length = reductions.max(sizes, axes, keepdims=True)
    else:
        length = root(reductions.sum(power(sizes, p), axes, keepdims=True), p)
    return converted(divide(x, maximum(length, eps)), x.dtype.name)


def _checked_factor(op: str, x: V, factor: int) -> int:
    if checked_tensor(op, x).ndim < 3:
        raise graph_error(f"{op} needs (..., channels, height, width), not shape {x.shape}; reshape it")
    return whole(op, "its factor", factor, least=1)


@operator(DTYPES)
def pixel_shuffle(x: V, upscale_factor: int) -> V:
    """From (..., channels * r * r, height, width) to (..., channels, height * r, width * r)."""
    factor = _checked_factor("pixel_shuffle", x, upscale_factor)
    *leading, channels, height, width = x.shape
    if channels % factor**2:
        raise graph_error(f"pixel_shuffle by {factor} needs a multiple of {factor**2} channels, not {channels}")
    blocks = reshaped(x, (math.prod(leading), channels // factor**2, factor, factor, height, width))
    return reshape(transpose(blocks, (0, 1, 4, 2, 5, 3)), (*leading, -1, height * factor, width * factor))


@operator(DTYPES)
def pixel_unshuffle(x: V, downscale_factor: int) -> V:
    """The inverse of `pixel_shuffle`."""
    factor = _checked_factor("pixel_unshuffle", x, downscale_factor)
    *leading, channels, height, width = x.shape
    if height % factor or width % factor:
        raise graph_error(f"pixel_unshuffle by {factor} needs sides that are multiples of it, not {height} x {width}")
    blocks = reshaped(x, (math.prod(leading), channels, height // factor, factor, width // factor, factor))
    return reshape(transpose(blocks, (0, 1, 3, 5, 2, 4)), (*leading, -1, height // factor, width // factor))
