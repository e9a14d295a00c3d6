"""Views, which only say where each element comes from.

The compiler learns where a view's elements lie by applying its reference to their addresses.
"""

import math
from dataclasses import dataclass

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.primitive import Primitive, Trait, require
from ipuflow.ir.types import Shape, TensorType, resized

_TRAITS = Trait.VIEW | Trait.COPIES
_ALONG_AN_AXIS = _TRAITS | Trait.ALONG_AXES


@dataclass(frozen=True)
class Reshape:
    shape: Shape


def _infer_reshape(options: Reshape, x: TensorType) -> TensorType:
    require(math.prod(options.shape) == x.size, "reshape changes the number of elements")
    return TensorType(options.shape, x.dtype)


RESHAPE = Primitive(
    "reshape",
    _infer_reshape,
    Reshape,
    _TRAITS,
    lambda options, x: x.reshape(options.shape),
    gradient="reshape_gradient",
)
# Its input, through which no gradient flows back. The pass `drop_detaches` removes it.
DETACH = Primitive(
    "detach", lambda options, x: x, traits=_TRAITS, reference=lambda options, x: x, gradient="zero_gradient"
)
# Likewise for a result of a torch.autograd.Function. It has no rule, since that Function's `backward` is not imported.
AUTOGRAD_FUNCTION = Primitive("autograd_function", lambda options, x: x, traits=_TRAITS, reference=lambda options, x: x)


@dataclass(frozen=True)
class Transpose:
    axes: tuple[int, ...]


def _infer_transpose(options: Transpose, x: TensorType) -> TensorType:
    require(
        sorted(options.axes) == list(range(len(x.shape))),
        f"transpose needs all {len(x.shape)} axes of a tensor of shape {x.shape} in some order, not {options.axes}",
    )
    return TensorType(tuple(x.shape[axis] for axis in options.axes), x.dtype)


TRANSPOSE = Primitive(
    "transpose",
    _infer_transpose,
    Transpose,
    _TRAITS,
    lambda options, x: x.transpose(options.axes),
    gradient="transpose_gradient",
)


@dataclass(frozen=True)
class Slice:
    axis: int
    kept: range


def _infer_slice(options: Slice, x: TensorType) -> TensorType:
    kept, axis = options.kept, range(x.shape[options.axis])
    require(kept and kept[0] in axis and kept[-1] in axis, "a slice lies outside its axis")
    return TensorType(resized(x.shape, options.axis, len(kept)), x.dtype)


def _slice(options: Slice, x: AnyArray) -> AnyArray:
    kept = options.kept
    stop = None if kept.stop < 0 else kept.stop  # to NumPy, a negative stop would count from the end
    return x[(slice(None),) * options.axis + (slice(kept.start, stop, kept.step),)]


SLICE = Primitive("slice", _infer_slice, Slice, _ALONG_AN_AXIS, _slice, gradient="slice_gradient")


@dataclass(frozen=True)
class Select:
    """np.take, with indices that are known when compiling."""

    axis: int
    indices: AnyArray


def _infer_select(options: Select, x: TensorType) -> TensorType:
    indices = options.indices
    require(indices.min() >= 0 and indices.max() < x.shape[options.axis], "an index of select lies outside its axis")
    return TensorType(resized(x.shape, options.axis, *indices.shape), x.dtype)


SELECT = Primitive(
    "select",
    _infer_select,
    Select,
    _ALONG_AN_AXIS,
    lambda options, x: np.take(x, options.indices, options.axis),
    gradient="select_gradient",
)


@dataclass(frozen=True)
class Concatenate:
    axis: int


def _infer_concatenate(options: Concatenate, *parts: TensorType) -> TensorType:
    axis, first = options.axis, parts[0]
    shapes = " and ".join(map(str, dict.fromkeys(part.shape for part in parts)))
    require(
        len({(len(part.shape), resized(part.shape, axis)) for part in parts}) == 1,
        f"concatenate cannot join shapes {shapes}; they must agree on every axis but {axis}",
    )
    require(all(part.dtype == first.dtype for part in parts), "the operands of concatenate differ in dtype")
    return TensorType(resized(first.shape, axis, sum(part.shape[axis] for part in parts)), first.dtype)


CONCATENATE = Primitive(
    "concatenate",
    _infer_concatenate,
    Concatenate,
    _ALONG_AN_AXIS,
    lambda options, *parts: np.concatenate(parts, options.axis),
    gradient="concatenate_gradient",
)
