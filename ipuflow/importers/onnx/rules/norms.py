"""Normalisations. Each works in FP32, and rounds once."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.onnx.rules.definition import Either, Site, along, require, rule, wide


def _scaled(site: Site, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return (x if bias is None else x + bias).astype(site.dtype)


@rule("LayerNormalization", "RMSNormalization")
def _layer_norm(
    site: Site,
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    require(-x.ndim <= axis < x.ndim, f"a tensor of shape {x.shape} has no axis {axis}")
    norm: Callable[..., Tensor] = ops.layer_norm if site.operation.kind == "LayerNormalization" else ops.rms_norm
    rows = x.reshape(*x.shape[:axis], -1)
    scales = [each for each in (weight, bias) if each is not None]
    if rows.shape == x.shape and all(each.shape == x.shape[-1:] for each in scales):
        result = norm(x, *scales, eps=epsilon).astype(site.dtype)
    else:
        result = _scaled(site, norm(wide(rows), eps=epsilon).reshape(x.shape), weight, bias)
    if len(site.shapes) == 1:
        return [result]
    mean = ops.mean(wide(rows), -1, keepdims=True)
    return [result, mean, ops.rsqrt(ops.mean(ops.square(rows - mean), -1) + epsilon)]


@rule("GroupNormalization", "InstanceNormalization")
def _group_norm(
    site: Site, x: Tensor, weight: Tensor, bias: Tensor, epsilon: float = 1e-5, num_groups: int = 0, stash_type: int = 1
) -> Tensor:
    """In opset 18 a weight is for a group, and since then for a channel."""
    require(x.ndim >= 2, "it needs a batch axis and a channel axis")
    normalised = ops.layer_norm(wide(x).reshape(x.shape[0], num_groups or x.shape[1], -1), eps=epsilon)
    return _scaled(site, normalised.reshape(x.shape[0], weight.size, -1), weight[:, None], bias[:, None])


@rule("BatchNormalization", either=[1, 2, 3, 4])
def _batch_norm(
    site: Site,
    x: Tensor,
    weight: Either,
    bias: Either,
    mean: Either,
    variance: Either,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Tensor:
    require(spatial and not training_mode and len(site.shapes) == 1, "training is not supported; use eval mode")
    given = {"weight": weight, "bias": bias, "mean": mean, "variance": variance}
    require({each.shape for each in given.values()} == {x.shape[1:2] or (1,)}, "it needs a value for each channel")
    on_chip = any(isinstance(each, Tensor) for each in given.values())
    values: dict[str, Any] = {
        label: site.tensor(label, each, "float32") if on_chip else np.asarray(each, np.float64)
        for label, each in given.items()
    }
    scale = values["weight"] / (ops.sqrt if on_chip else np.sqrt)(values["variance"] + epsilon)
    shift, shape = values["bias"] - values["mean"] * scale, along(1, x.ndim)
    scale, shift = scale.reshape(shape), shift.reshape(shape)
    return _scaled(site, x, site.tensor("scale", scale, "float32"), site.tensor("shift", shift, "float32"))


@rule("LpNormalization")
def _unit_length(site: Site, x: Tensor, axis: int = -1, p: int = 2) -> Tensor:
    require(p in (1, 2), "its p must be 1 or 2")
    total = ops.sum(abs(wide(x)) ** p, axis, keepdims=True)
    return (x / ops.where(total == 0, 1, ops.sqrt(total) if p == 2 else total)).astype(site.dtype)


@rule("LRN")
def _local_response(
    site: Site, x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    require(x.ndim >= 2 and 1 <= size <= 4096, "it needs a channel axis, and a size from 1 to 4,096")
    widths = [(0, 0), ((size - 1) // 2, math.ceil((size - 1) / 2)), *[(0, 0)] * (x.ndim - 2)]
    windows = ops.take(ops.pad(ops.square(wide(x)), widths), np.add.outer(range(x.shape[1]), range(size)), 1)
    return (x * (bias + alpha / size * ops.sum(windows, 2)) ** -beta).astype(site.dtype)
