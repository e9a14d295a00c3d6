"""Softmax and normalisations. They stay whole, so that they get their planned, precise forms."""

import torch

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.torch.rules.definition import Rules, Site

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
