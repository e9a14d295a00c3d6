"""The gradients of matrix products and of attention. Their products keep sums as the forward one does."""

import math
from functools import partial

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.primitives.products import Attention, Matmul
from ipuflow.ir.types import broadcast
from ipuflow.ops.attention import attention_weights
from ipuflow.ops.movement import reshaped


def matmul_gradient(options: Matmul, dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
    product = partial(ops.matmul, partials=options.partials)
    left = a if a.ndim > 1 else a[None]
    right = b if b.ndim > 1 else b[:, None]
    left_shape, right_shape = options.oriented(left.shape, right.shape)
    batch = broadcast(left_shape[:-2], right_shape[:-2]) or ()
    dy = reshaped(dy.astype(a.dtype), (*batch, left_shape[-2], right_shape[-1]))

    if options.transpose_a:
        by_left = product(right, dy, options.transpose_b, True)
    else:
        by_left = product(dy, right, False, not options.transpose_b)
    if right.ndim == 2 and not options.transpose_a:  # a dense layer's weight: one product sums over the batch too
        left, dy = (reshaped(x, (x.size // x.shape[-1], x.shape[-1])) for x in (left, dy))
    if options.transpose_b:
        by_right = product(dy, left, True, options.transpose_a)
    else:
        by_right = product(left, dy, not options.transpose_a, False)
    return [by_left, by_right if b.ndim > 1 else reshaped(by_right, by_right.shape[:-1])]


def attention_gradient(
    options: Attention, dy: Tensor, y: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None
) -> list[Tensor]:
    """Attention never stores its weights, so they are made again."""
    product = partial(ops.matmul, partials=options.partials)
    weights = attention_weights(options, q, k, mask)
    by_weights = product(dy, v, transpose_b=True, dtype=options.partials).astype("float32")
    by_scores = weights * (by_weights - ops.sum(by_weights * weights, -1, keepdims=True))
    by_products = by_scores * options.scale
    if mask is not None and mask.dtype == bool and options.fill > -math.inf:  # a masked key may still have a weight
        by_products = ops.where(mask, by_products, 0)
    by_products = by_products.astype(q.dtype)
    return [
        product(by_products, k),
        product(by_products, q, transpose_a=True),
        product(weights.astype(q.dtype), dy, transpose_a=True),
        by_scores,
    ]
