"""Softmax and normalisations. They stay whole, so that they get their planned, precise forms."""

import torch

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.torch.rules.definition import Rules, Site
from ipuflow.ops.layers.channels import channel_statistics

RULES = Rules()


@RULES.define("_softmax _log_softmax", needs_axis=True)
def _softmax(site: Site, x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    return (ops.softmax if site.operator == "_softmax" else ops.log_softmax)(x.astype(site.dtype), axis)


def _rows(x: Tensor, normalised_shape: list[int]) -> Tensor:
    return x.reshape((*x.shape[: -len(normalised_shape)], -1))


def _vector(weight: Tensor | None) -> Tensor | None:
    return None if weight is None else weight.reshape(-1)


@RULES.define("layer_norm")
def _layer_norm(
    site: Site,
    x: Tensor,
    shape: list[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    return ops.layer_norm(_rows(x, shape), _vector(weight), _vector(bias), eps)


@RULES.define("rms_norm")
def _rms_norm(
    site: Site, x: Tensor, shape: list[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    if eps is None:
        eps = torch.finfo(torch.promote_types(site.example(0).dtype, torch.float32)).eps
    return ops.rms_norm(_rows(x, shape), _vector(weight), eps)


@RULES.define("group_norm")
def _group_norm(
    site: Site,
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    return ops.group_norm(x, groups, weight, bias, eps)


@RULES.define("_native_batch_norm_legit_no_training")
def _batch_norm(
    site: Site,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> list[Tensor | None]:
    """Its other two results are empty."""
    return [ops.batch_norm(x, mean, variance, weight, bias, eps=eps), None, None]


def _own_statistics(site: Site, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """PyTorch writes an instance norm as a batch norm too, whose channels are those of one replica's items."""
    is_instance_norm = "instance_norm" in str(site.node.meta.get("torch_fn"))
    return channel_statistics(x, across_replicas=not is_instance_norm)


@RULES.define("_native_batch_norm_legit.no_stats")
def _batch_norm_without_running_statistics(
    site: Site, x: Tensor, weight: Tensor | None, bias: Tensor | None, training: bool, momentum: float, eps: float
) -> list[Tensor]:
    mean, variance, _ = _own_statistics(site, x)
    return [ops.batch_norm(x, mean, variance, weight, bias, eps=eps), mean, ops.rsqrt(variance + eps)]


@RULES.define("_native_batch_norm_legit_functional")
def _batch_norm_with_running_statistics(
    site: Site,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Tensor]:
    """Its last two results are the new running statistics."""
    mean = running_mean
    variance = running_var
    if training:
        mean, variance, unbiased = _own_statistics(site, x)
        running_mean = (1 - momentum) * running_mean + momentum * mean
        running_var = (1 - momentum) * running_var + momentum * unbiased
    normalised = ops.batch_norm(x, mean, variance, weight, bias, eps=eps)
    return [normalised, mean, ops.rsqrt(variance + eps), running_mean, running_var]
