"""The primitives that run on the matrix unit."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir import accuracy
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitive import Primitive, Trait, require
from ipuflow.ir.types import Shape, TensorType, broadcast
from ipuflow.target.dtypes import FLOAT8S, FLOATS
from ipuflow.target.scores import suits_half_scores

_SCORES_AT_ONCE = 1 << 23  # in attention's reference

FACTORS = (*FLOATS, *FLOAT8S)  # the dtypes that the matrix unit multiplies
EXPONENTS = range(-32, 32)  # of the power of two by which it can multiply FP8 products


def product_dtype(name: str, partials: str, *operands: TensorType, exponent: int = 0) -> str:
    """That of the result. FP8 operands, in any mixture of formats, give float16."""
    if all(x.dtype in FLOAT8S for x in operands):
        require(partials == "float16", f"{name} of FP8 operands has float16 partials")
        require(exponent in EXPONENTS, f"{name} has an exponent from {EXPONENTS[0]} to {EXPONENTS[-1]}")
        return "float16"
    dtype = operands[0].dtype
    require(dtype in FLOATS and all(x.dtype == dtype for x in operands), f"{name} needs floats of one dtype")
    require(
        partials == "float32" or dtype == "float16",
        f'{name} has partials="float16" only for float16 operands, or FP8; leave partials out',
    )
    require(
        not exponent,
        f"{name} takes an exponent only if both operands are FP8, with float16 partials; multiply its result instead",
    )
    return dtype


def scaled(product: AnyArray, exponent: int) -> AnyArray:
    return np.asarray(product * 2.0**exponent if exponent else product)


@dataclass(frozen=True)
class Matmul:
    dtype: str
    transpose_a: bool = False
    transpose_b: bool = False
    partials: str = "float32"
    plan: tuple[tuple[str, int], ...] = ()  # the parts of its plan that the user has fixed
    tiles: range | None = None
    least_tiles: int = 0  # that a build must have, for that plan and those tiles
    exponent: int = 0  # FP8 products are multiplied by 2 ** exponent before they are added

    def oriented(self, a: Shape, b: Shape) -> tuple[Shape, Shape]:
        """The shapes of the operands after their transposes."""
        return _swap_last_axes(a) if self.transpose_a else a, _swap_last_axes(b) if self.transpose_b else b


def _swap_last_axes(shape: Shape) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2])


def _infer_matmul(options: Matmul, a: TensorType, b: TensorType) -> TensorType:
    dtype = product_dtype("matmul", options.partials, a, b, exponent=options.exponent)
    require(
        options.dtype in (dtype, options.partials),
        f"matmul of {a.dtype} with {options.partials} partials cannot give {options.dtype}; convert it with .astype",
    )
    require(a.shape and b.shape, f"matmul cannot multiply shapes {a.shape} and {b.shape}; each needs at least one axis")
    left, right = options.oriented(a.shape, b.shape)
    # A vector has no axis of rows on the left, and none of columns on the right.
    rows = left[-2:-1]
    inner, columns = (right[0], ()) if len(right) == 1 else (right[-2], right[-1:])
    batch = broadcast(left[:-2], right[:-2])
    if left[-1] == inner and batch is not None:
        return TensorType((*batch, *rows, *columns), options.dtype)

    first = f"{a.shape}.T" if options.transpose_a else a.shape
    second = f"{b.shape}.T" if options.transpose_b else b.shape
    if left[-1] != inner:
        cause = f"the first has {left[-1]} columns and the second has {inner} rows"
        fix = "make them equal, or pass transpose_a or transpose_b"
    else:
        cause = "their leading axes do not broadcast"
        fix = "each pair must be equal or include a 1"
    raise graph_error(f"matmul cannot multiply shapes {first} and {second}: {cause}; {fix}")


def _matmul(options: Matmul, a: AnyArray, b: AnyArray) -> AnyArray:
    return scaled((a.mT if options.transpose_a else a) @ (b.mT if options.transpose_b else b), options.exponent)


MATMUL = Primitive(
    "matmul", _infer_matmul, Matmul, Trait.PRODUCT, _matmul, accuracy.matmul, dtypes=FACTORS, gradient="matmul_gradient"
)


@dataclass(frozen=True)
class Attention:
    """The inputs are q, k, v and perhaps a mask. The leading axes of the others broadcast to those of q."""

    scale: float
    causal: bool = False
    partials: str = "float32"
    fill: float = -math.inf  # the score of a key for which a bool mask is false
    safe_softmax: bool = True  # whether a query whose scores are all -inf gives zeros, and not NaN
    has_float8_weights: bool = False  # as it has if v is FP8, so that the matrix unit can multiply the two


def _infer_attention(
    options: Attention, q: TensorType, k: TensorType, v: TensorType, mask: TensorType | None = None
) -> TensorType:
    dtype = product_dtype("attention", options.partials, q, k)
    if options.has_float8_weights:
        require(v.dtype in FLOAT8S and options.partials == "float16", "FP8 weights need FP8 v and float16 partials")
    else:
        require(v.dtype == dtype, "attention needs floats of one dtype")
    if options.has_float8_weights or q.dtype in FLOAT8S:
        is_suited = suits_half_scores(options.scale, options.fill, mask.dtype if mask else None)
        require(is_suited, "attention with this scale and this fill takes no FP8 operands")
    shapes = f"attention of shapes {q.shape}, {k.shape} and {v.shape}"
    require(q.shape[-1] == k.shape[-1], f"{shapes}: q and k must have the same width, which is their last axis")
    require(
        k.shape[-2] == v.shape[-2],
        f"{shapes}: k and v must have the same number of tokens, which is their last axis but one",
    )
    require(broadcast(q.shape[:-2], k.shape[:-2], v.shape[:-2]) == q.shape[:-2], f"{shapes}: they do not broadcast")
    scores = (*q.shape[:-1], k.shape[-2])
    require(mask is None or broadcast(mask.shape, scores) == scores, f"{shapes}: the mask does not broadcast")
    return TensorType((*q.shape[:-1], v.shape[-1]), dtype)


def _attention(
    options: Attention,
    q: AnyArray,
    k: AnyArray,
    v: AnyArray,
    mask: AnyArray | None = None,
    *,
    score: Callable[..., AnyArray] = np.matmul,
    weigh: Callable[..., AnyArray] = np.exp,
) -> AnyArray:
    """Its rule of accuracy gives it an inexact `score` and `weigh`."""
    queries, keys = q.shape[-2], k.shape[-2]
    step = max(1, _SCORES_AT_ONCE // (keys * math.prod(q.shape[:-2])))
    blocks = []
    for first in range(0, queries, step):
        rows = np.arange(first, min(queries, first + step))
        scores = options.scale * score(q[..., rows, :], k.mT)
        if mask is not None:
            part = mask[..., rows, :] if mask.shape[-2] > 1 else mask
            if part.dtype == bool:
                scores = np.where(part, scores, options.fill)
            else:  # in FP32, as in PyTorch and ONNX, where a mask of -1e9 leaves nothing of the score
                scores = (scores + part).astype(np.float32).astype(scores.dtype)
        if options.causal:
            scores = np.where(np.arange(keys) <= rows[:, None], scores, -np.inf)
        weights = weigh(scores - scores.max(axis=-1, keepdims=True, initial=np.finfo(scores.dtype).min))
        total = weights.sum(axis=-1, keepdims=True)
        blocks.append(weights @ v / (np.maximum(1, total) if options.safe_softmax else total))
    return np.concatenate(blocks, axis=-2)


ATTENTION = Primitive(
    "attention",
    _infer_attention,
    Attention,
    Trait.PRODUCT,
    _attention,
    accuracy.attention,
    dtypes=FACTORS,
    gradient="attention_gradient",
)
