"""Softmax, the norms and rotary embedding. Each works in FP32 and rounds once."""

from typing import Any

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.graph.graph import checked_tensor
from ipuflow.graph.mistakes import mistake
from ipuflow.graph.tensor import Tensor
from ipuflow.ops import reductions
from ipuflow.ops.creation import iota
from ipuflow.ops.definition import axis_of, broadcast, common_dtype, converted, operands, operator, shuffled
from ipuflow.ops.elementwise import exp, log, rsqrt, square, where
from ipuflow.ops.movement import check_positions, select


def _shifted(op: str, x: Tensor, axis: int) -> tuple[Tensor, str]:
    """Less its greatest element, so that nothing overflows; and the dtype of the result."""
    (x,) = operands(op, x)
    wide = converted(x, "float32")
    return wide - reductions.greatest_number(wide, axis_of(op, x.shape, axis)), x.dtype.name


def _log_softmax(x: AnyArray, axis: int = -1) -> Any:
    return x - np.logaddexp.reduce(x, axis, keepdims=True)


def _with_an_axis(x: AnyArray) -> tuple[AnyArray, int]:
    return np.atleast_1d(x), -1 if x.size % 2 else 0


@operator(lambda x, axis=-1: np.exp(_log_softmax(x, axis)), trial=_with_an_axis)
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """exp(x), scaled to add up to 1 along an axis."""
    shifted, dtype = _shifted("softmax", x, axis)
    weights = exp(shifted)
    return converted(weights * (1 / reductions.sum(weights, axis, keepdims=True)), dtype)


@operator(_log_softmax, trial=_with_an_axis)
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of softmax."""
    shifted, dtype = _shifted("log_softmax", x, axis)
    return converted(shifted - log(reductions.sum(exp(shifted), axis, keepdims=True)), dtype)


def _normalised_axes(op: str, x: Tensor, *scales: Tensor | None) -> tuple[int, ...]:
    """The last axis, or as many as the weight has."""
    shapes = [checked_tensor(op, each).shape for each in scales if each is not None]
    if not x.shape or broadcast(x.shape, *shapes) != x.shape:
        raise mistake(f"{op} of shape {x.shape} needs weights with the shape of its last axes, not {shapes}")
    spanned = (len(shape) - next((axis for axis, size in enumerate(shape) if size > 1), len(shape)) for shape in shapes)
    return tuple(range(x.ndim - max([1, *spanned]), x.ndim))


def _affine(normalised: Tensor, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    scaled = normalised if weight is None else normalised * weight
    dtype = common_dtype(*(each for each in (x, weight, bias) if each is not None))
    return converted(scaled if bias is None else scaled + bias, dtype)


def _norm_trial(x: AnyArray) -> tuple[AnyArray, ...]:
    x = np.atleast_1d(x)
    return x, *(each.reshape(-1, x.shape[-1])[-1] for each in (shuffled(x), x))


@operator(
    lambda x, weight, bias: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias,
    trial=_norm_trial,
)
def layer_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    """(x - mean) / sqrt(variance + eps) * weight + bias, over the last axis, or over as many as the weight has."""
    (x,) = operands("layer_norm", x)
    axes, centred = _normalised_axes("layer_norm", x, weight, bias), converted(x, "float32")
    # An FP32 mean is coarse beside FP32 values that lie far from 0, so a second pass takes out its rounding error.
    for _ in range(2 if x.dtype == np.float32 else 1):
        centred = centred - reductions.mean(centred, axes, keepdims=True)
    variance = reductions.mean(square(centred), axes, keepdims=True)
    return _affine(centred * rsqrt(variance + eps), x, weight, bias)


@operator(
    lambda x, weight: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight, trial=lambda x: _norm_trial(x)[:2]
)
def rms_norm(x: Tensor, weight: Tensor | None = None, eps: float = 1e-6) -> Tensor:
    """x / sqrt(mean(x * x) + eps) * weight, over the last axis, or over as many as the weight has."""
    (x,) = operands("rms_norm", x)
    axes, wide = _normalised_axes("rms_norm", x, weight), converted(x, "float32")
    return _affine(wide * rsqrt(reductions.mean(square(wide), axes, keepdims=True) + eps), x, weight, None)


def _rotary_embedding(x: AnyArray, cos: AnyArray, sin: AnyArray) -> AnyArray:
    first, second = np.split(x, 2, axis=-1)
    turned = (first + 1j * second) * (cos + 1j * sin)
    return np.concatenate([turned.real, turned.imag], axis=-1)


def _rotary_trial(x: AnyArray) -> tuple[AnyArray, ...]:
    x = np.atleast_1d(x)
    return np.concatenate([x, shuffled(x)], -1), np.cos(x), np.sin(x)


@operator(_rotary_embedding, trial=_rotary_trial)
def rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    """Turns pairs along the last axis: i and i + width / 2, or neighbours if `interleaved`. `cos` and `sin` broadcast
    against x, with one entry for each pair or for each element. The result has x's dtype."""
    (x,) = operands("rotary_embedding", x)
    width = x.shape[-1] if x.shape else 1
    if width % 2:
        raise mistake(f"rotary_embedding needs a last axis of even size, and the shape is {x.shape}")
    check_positions("rotary_embedding", width)
    half, place, position = width // 2, np.arange(width), iota(x._graph, width)
    partner, pair = (place ^ 1, place // 2) if interleaved else (np.roll(place, half), place % half)
    is_first = (position & 1) == 0 if interleaved else position < half

    def for_each_element(table: Tensor) -> Tensor:
        table = checked_tensor("rotary_embedding", table)
        return select(table, table.ndim - 1, pair) if table.shape[-1:] == (half,) else table

    turned = converted(select(x, x.ndim - 1, partner), "float32") * for_each_element(sin)
    return converted(converted(x, "float32") * for_each_element(cos) + where(is_first, -turned, turned), x.dtype.name)
