"""Normalisations."""

from collections.abc import Callable

import numpy as np

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.onnx.rules.definition import Rules, Site, require_axis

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


@RULES.define("GroupNormalization")
def _group_norm(
    site: Site, x: Tensor, weight: Tensor, bias: Tensor, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """In opset 18 a weight is for a group, and since then for a channel."""
    require_axis(x.shape, 1)
    weight, bias = (ops.repeat(scale, x.shape[1] // scale.size) for scale in (weight, bias))
    return ops.group_norm(x, num_groups, weight, bias, epsilon)


@RULES.define("InstanceNormalization")
def _instance_norm(site: Site, x: Tensor, weight: Tensor, bias: Tensor, epsilon: float = 1e-5) -> Tensor:
    return ops.instance_norm(x, weight, bias, epsilon)


@RULES.define("BatchNormalization")
def _batch_norm(
    site: Site,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Tensor:
    require(spatial and not training_mode and len(site.shapes) == 1, "training is not supported")
    return ops.batch_norm(x if x.ndim > 1 else x.reshape(-1, 1), mean, variance, weight, bias, epsilon)


@RULES.define("LpNormalization")
def _unit_length(site: Site, x: Tensor, axis: int = -1, p: int = 2) -> Tensor:
    """A vector of zeros stays one. The least length is the least that float32 can tell from 0."""
    require(p in (1, 2), "its p must be 1 or 2")
    return ops.normalize(x, p, axis, eps=float(np.finfo(np.float32).smallest_normal) ** (1 / p))


@RULES.define("LRN")
def _local_response(
    site: Site, x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    require(x.ndim >= 2 and 1 <= size <= 4096, "it needs a channel axis, and a size from 1 to 4,096")
    if size % 2:
        return ops.local_response_norm(x, size, alpha, beta, bias)
    # A window of even size reaches one channel further up, where PyTorch's reaches further down.
    return ops.flip(ops.local_response_norm(ops.flip(x, 1), size, alpha, beta, bias), 1)
