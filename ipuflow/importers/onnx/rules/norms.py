"""Normalisations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.onnx.rules.definition import Either, Rules, Site, along, require_axis

RULES = Rules()


def _scaled(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


@RULES.define("LayerNormalization", "RMSNormalization")
def _layer_norm(
    site: Site,
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    require_axis(x.shape, axis)
    norm: Callable[..., Tensor] = ops.layer_norm if site.operator == "LayerNormalization" else ops.rms_norm
    rows = x.reshape(*x.shape[:axis], -1)
    scales = [scale for scale in (weight, bias) if scale is not None]
    if rows.shape == x.shape and all(scale.shape == x.shape[-1:] for scale in scales):
        result = norm(x, *scales, eps=epsilon)
    else:
        result = _scaled(norm(rows, eps=epsilon).reshape(x.shape), weight, bias)
    if len(site.shapes) == 1:
        return [result]
    rows = rows.astype("float32")  # as ONNX has the statistics
    mean = ops.mean(rows, -1, keepdims=True)
    return [result, mean, ops.rsqrt(ops.mean(ops.square(rows - mean), -1) + epsilon)]


@RULES.define("GroupNormalization", "InstanceNormalization", in_float32=True)
def _group_norm(
    site: Site, x: Tensor, weight: Tensor, bias: Tensor, epsilon: float = 1e-5, num_groups: int = 0, stash_type: int = 1
) -> Tensor:
    """In opset 18 a weight is for a group, and since then for a channel."""
    require(x.ndim >= 2, "it needs a batch axis and a channel axis")
    groups = num_groups or x.shape[1]
    fits = x.shape[1] % groups == 0 and weight.shape == bias.shape and weight.shape in ((groups,), (x.shape[1],))
    require(fits, "its groups must divide its channels, and it needs a weight and a bias for each")
    normalised = ops.layer_norm(x.reshape(x.shape[0], groups, -1), eps=epsilon)
    return _scaled(normalised.reshape(x.shape[0], weight.size, -1), weight[:, None], bias[:, None])


@RULES.define("BatchNormalization", either=[1, 2, 3, 4], in_float32=True)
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
    require({value.shape for value in given.values()} == {x.shape[1:2] or (1,)}, "it needs a value for each channel")
    on_chip = any(isinstance(value, Tensor) for value in given.values())
    values: dict[str, Any] = {
        label: site.tensor(label, value) if on_chip else np.asarray(value, np.float64) for label, value in given.items()
    }
    with np.errstate(all="ignore"):
        scale = values["weight"] / (ops.sqrt if on_chip else np.sqrt)(values["variance"] + epsilon)
        shift = values["bias"] - values["mean"] * scale
    shape = along(1, x.ndim)
    return x * site.tensor("scale", scale.reshape(shape)) + site.tensor("shift", shift.reshape(shape))


@RULES.define("LpNormalization", in_float32=True)
def _unit_length(site: Site, x: Tensor, axis: int = -1, p: int = 2) -> Tensor:
    require(p in (1, 2), "its p must be 1 or 2")
    total = ops.sum(abs(x) ** p, axis, keepdims=True)
    return x / ops.where(total == 0, 1, ops.sqrt(total) if p == 2 else total)


@RULES.define("LRN", in_float32=True)
def _local_response(
    site: Site, x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    require(x.ndim >= 2 and 1 <= size <= 4096, "it needs a channel axis, and a size from 1 to 4,096")
    widths = [(0, 0), ((size - 1) // 2, math.ceil((size - 1) / 2)), *[(0, 0)] * (x.ndim - 2)]
    windows = ops.take(ops.pad(ops.square(x), widths), np.add.outer(range(x.shape[1]), range(size)), 1)
    return x * (bias + alpha / size * ops.sum(windows, 2)) ** -beta
