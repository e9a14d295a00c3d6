"""Reading and writing at positions that are known only when the program runs."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.accuracy import Accuracy, scattered_product, scattered_sum
from ipuflow.ir.primitive import Formula, Primitive, Trait, require
from ipuflow.ir.types import Shape, TensorType, resized


@dataclass(frozen=True)
class Along:
    axis: int
    clips: bool = False  # whether a position may be out of range, which is otherwise an error
    padding: int | None = None  # the entry that `take` gives no gradient, as an embedding's `padding_idx`


def _require_positions(positions: TensorType) -> None:
    require(positions.dtype == "int32" and len(positions.shape) <= 1, "positions are a vector of int32")


def _infer_take(options: Along, x: TensorType, indices: TensorType) -> TensorType:
    _require_positions(indices)
    return TensorType(resized(x.shape, options.axis, indices.size), x.dtype)


def _take(options: Along, x: AnyArray, indices: AnyArray) -> AnyArray:
    if not options.clips:
        return np.asarray(np.take(x, indices, options.axis))
    from_start = np.where(indices < 0, indices + x.shape[options.axis], indices)
    return np.asarray(np.take(x, from_start, options.axis, mode="clip"))


TAKE = Primitive("take", _infer_take, Along, Trait.INDEXED | Trait.COPIES, _take, gradient="take_gradient")


def _infer_scatter(options: Along, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
    require(updates == _infer_take(options, x, indices), "there must be one update for each index")
    return x


def _scatter(
    combine: Callable[..., None], options: Along, x: AnyArray, indices: AnyArray, updates: AnyArray
) -> AnyArray:
    axis = options.axis
    if options.clips:
        inside = (-x.shape[axis] <= indices) & (indices < x.shape[axis])
        indices = indices[inside]
        updates = np.compress(inside, updates, axis)
    result = x.copy()
    combine(np.moveaxis(result, axis, 0), indices, np.moveaxis(updates, axis, 0))
    return result


def _scattering(
    name: str, combine: Callable[..., None], code: str, traits: Trait = Trait.NONE, accuracy: Accuracy | None = None
) -> Primitive:
    """Each update in turn is combined with the entry at its index. In `code`, a is that entry and b the update."""
    reference = partial(_scatter, combine)
    formula = Formula(code, arity=2)
    return Primitive(
        name, _infer_scatter, Along, Trait.INDEXED | traits, reference, accuracy, formula, gradient=f"{name}_gradient"
    )


SCATTER = _scattering("scatter", operator.setitem, "b", Trait.COPIES)
SCATTER_ADD = _scattering("scatter_add", np.add.at, "a + b", Trait.WRAPS, scattered_sum)
SCATTER_MULTIPLY = _scattering("scatter_multiply", np.multiply.at, "a * b", Trait.WRAPS, scattered_product)
SCATTER_MAX = _scattering("scatter_max", np.maximum.at, "maximum(a, b)")
SCATTER_MIN = _scattering("scatter_min", np.minimum.at, "minimum(a, b)")
SCATTERS = (SCATTER, SCATTER_ADD, SCATTER_MULTIPLY, SCATTER_MAX, SCATTER_MIN)


@dataclass(frozen=True)
class Tally:
    """scatter_add into zeros, which lets many tiles share the updates."""

    axis: int
    shape: Shape
    clips: bool = False


def _infer_tally(options: Tally, indices: TensorType, updates: TensorType) -> TensorType:
    return _infer_scatter(Along(options.axis), TensorType(options.shape, updates.dtype), indices, updates)


def _tally(options: Tally, indices: AnyArray, updates: AnyArray) -> AnyArray:
    zeros = np.zeros(options.shape, updates.dtype)
    return _scatter(np.add.at, Along(options.axis, options.clips), zeros, indices, updates)


TALLY = Primitive(
    "tally", _infer_tally, Tally, Trait.INDEXED | Trait.WRAPS, _tally, scattered_sum, gradient="tally_gradient"
)


@dataclass(frozen=True)
class DynamicSlice:
    axis: int
    size: int
    clips: bool = False


def _require_window(name: str, x: TensorType, start: TensorType, size: int, axis: int) -> None:
    require(size <= x.shape[axis], f"{name}: {size} entries do not fit along axis {axis} of shape {x.shape}; use fewer")
    require(start.size == 1, f"{name} needs one position as its start, not a tensor of shape {start.shape}")
    _require_positions(start)


def _window(x: AnyArray, start: AnyArray, size: int, axis: int, clips: bool) -> tuple[slice, ...]:
    first = int(np.clip(start.item(), 0, x.shape[axis] - size))
    if first != start.item() and not clips:
        raise IndexError(f"start {start.item()} is out of bounds for {size} entries of {x.shape[axis]}")
    return (*[slice(None)] * axis, slice(first, first + size))


def _infer_dynamic_slice(options: DynamicSlice, x: TensorType, start: TensorType) -> TensorType:
    _require_window("dynamic_slice", x, start, options.size, options.axis)
    return TensorType(resized(x.shape, options.axis, options.size), x.dtype)


def _dynamic_slice(options: DynamicSlice, x: AnyArray, start: AnyArray) -> AnyArray:
    return x[_window(x, start, options.size, options.axis, options.clips)]


DYNAMIC_SLICE = Primitive(
    "dynamic_slice",
    _infer_dynamic_slice,
    DynamicSlice,
    Trait.INDEXED | Trait.COPIES,
    _dynamic_slice,
    gradient="dynamic_slice_gradient",
)


def _infer_dynamic_update(options: Along, x: TensorType, update: TensorType, start: TensorType) -> TensorType:
    axis = options.axis
    require(
        len(update.shape) == len(x.shape) and resized(update.shape, axis) == resized(x.shape, axis),
        f"dynamic_update cannot write shape {update.shape} into {x.shape}; they must agree on every axis but {axis}",
    )
    require(update.dtype == x.dtype, "the operands of dynamic_update differ in dtype")
    _require_window("dynamic_update", x, start, update.shape[axis], axis)
    return x


def _dynamic_update(options: Along, x: AnyArray, update: AnyArray, start: AnyArray) -> AnyArray:
    result = x.copy()
    result[_window(x, start, update.shape[options.axis], options.axis, options.clips)] = update
    return result


DYNAMIC_UPDATE = Primitive(
    "dynamic_update",
    _infer_dynamic_update,
    Along,
    Trait.INDEXED | Trait.COPIES,
    _dynamic_update,
    gradient="dynamic_update_gradient",
)
