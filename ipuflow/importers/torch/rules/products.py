"""Matrix products, attention and distances."""

import numpy as np

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.torch.rules.definition import Either, Rules, Site, unexpanded
from ipuflow.ir.primitives.views import RESHAPE
from ipuflow.ir.types import resized

RULES = Rules()


@RULES.define("matmul mm.default bmm.default", overflows=True)
def _matmul(site: Site, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind == "f":
        return a @ b
    rows = "...i" if a.ndim > 1 else ""
    return ops.einsum(f"{rows}j,...jk->{rows or '...'}k" if b.ndim > 1 else f"{rows}j,j->{rows}", a, b)


@RULES.define("linear", overflows=True)
def _linear(site: Site, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = ops.matmul(x, weight, transpose_b=True) if x.dtype.kind == "f" else _matmul(site, x, weight.T)
    return product if bias is None else product + bias


@RULES.define("addmm.default", overflows=True)
def _addmm(site: Site, bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    if site.dtype == "int32":
        beta, alpha = int(beta), int(alpha)
    product = _matmul(site, a, b)
    product = product if alpha == 1 else product * alpha
    if beta == 0:
        return product
    return product + (bias if beta == 1 else bias * beta)


@RULES.define("addbmm")
def _addbmm(site: Site, bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    """The sum over the batch is part of one longer product."""
    return _addmm(site, bias, a.transpose(1, 0, 2).reshape(a.shape[1], -1), b.reshape(-1, b.shape[2]), beta, alpha)


@RULES.define("einsum", overflows=True)
def _einsum(site: Site, equation: str, operands: list[Tensor], path: object = None) -> Tensor:
    return ops.einsum(equation, *operands)


@RULES.define("bilinear")
def _bilinear(site: Site, a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = ops.einsum("...i,oij,...j->...o", a, weight, b)
    return product if bias is None else product + bias


@RULES.define("scaled_dot_product_attention", either=[3])
def _attention(
    site: Site,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Either | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if isinstance(mask, np.ndarray):  # one that hides nothing, or only later keys, need not be stored
        is_seen = mask if mask.dtype == bool else mask == 0
        is_hidden = ~mask if mask.dtype == bool else mask <= np.finfo(mask.dtype).min
        is_earlier = np.tri(q.shape[-2], k.shape[-2], dtype=bool)
        if is_seen.all():
            mask = None
        elif np.where(is_earlier, is_seen, is_hidden).all():
            mask = None
            is_causal = True
        else:
            mask = site.tensor(mask, "bool" if mask.dtype == bool else None)
    keys, values = _unrepeated_heads(k), _unrepeated_heads(v)
    if keys.shape[:-2] == values.shape[:-2] and k.shape[:-2] == q.shape[:-2]:
        k, v = keys, values
    return ops.attention(q, k, v, is_causal, scale, mask=None if mask is None else unexpanded(mask), dropout_p=dropout)


def _unrepeated_heads(x: Tensor) -> Tensor:
    """Models with fewer heads of keys than of queries repeat them by `expand` and `reshape`. Ours need no repeats."""
    if x.node.primitive is not RESHAPE or x.ndim != 4:
        return x
    groups = x.builder.value(x.node.inputs[0])
    is_grouped = groups.ndim == 5 and (groups.shape[0], *groups.shape[3:]) == (x.shape[0], *x.shape[2:])
    if is_grouped and unexpanded(groups).shape == resized(groups.shape, 2, 1):
        return unexpanded(groups).reshape(resized(groups.shape, 2))
    return x


def _lengths(differences: Tensor, p: float) -> Tensor:
    return ops.vector_norm(differences.astype("float32"), axis=-1, ord=p)


@RULES.define("linalg_vector_norm", needs_axis=True)
def _vector_norm(
    site: Site, x: Tensor, order: float = 2, axes: list[int] | None = None, keepdim: bool = False
) -> Tensor:
    return ops.vector_norm(x.astype(site.dtype), axis=axes or None, ord=order)


@RULES.define("cdist _cdist_forward")
def _distances(site: Site, a: Tensor, b: Tensor, p: float = 2, compute_mode: int | None = None) -> Tensor:
    return _lengths(a[..., :, None, :] - b[..., None, :, :], p)


@RULES.define("_pdist_forward")
def _pairwise_distances(site: Site, x: Tensor, p: float = 2) -> Tensor:
    first, second = np.triu_indices(x.shape[0], 1)
    return _lengths(ops.take(x, first, 0) - ops.take(x, second, 0), p)
