"""Views: operators that only say where each element comes from. They move nothing until a consumer needs it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ipuflow.base.arrays import Ints, ints
from ipuflow.graph.graph import MAX_AXES, checked_shape, checked_tensor
from ipuflow.graph.mistakes import mistake
from ipuflow.graph.tensor import Tensor
from ipuflow.ops.creation import iota
from ipuflow.ops.definition import (
    REFERENCES,
    axes_of,
    axis_of,
    broadcast,
    check_choice,
    constant,
    node,
    operands,
    operator,
    resized,
    shuffled,
    whole,
)
from ipuflow.ops.formulas import formula
from ipuflow.target.dtypes import DTYPES

# The compiler learns where a view's elements lie by applying NumPy's own meaning of it to their addresses.
VIEWS = ("reshape", "transpose", "slice", "select", "concatenate", "joined")
_MOST_POSITIONS = 1 << 27

REFERENCES["reshape"] = lambda x, sizes: x.reshape(sizes)
REFERENCES["slice"] = lambda x, axis, kept: x[(slice(None),) * axis + (_as_slice(kept),)]
REFERENCES["select"] = lambda x, axis, indices: np.take(x, indices, axis)
REFERENCES["concatenate"] = lambda *arrays, axis: np.concatenate(arrays, axis)
formula("broadcast_to", lambda x: x, "a")


def _as_slice(kept: range) -> slice:
    return slice(kept.start, None if kept.stop < 0 else kept.stop, kept.step)


def sliced(x: Tensor, axis: int, kept: range) -> Tensor:
    if kept == range(x.shape[axis]):
        return x
    return node("slice", [x], resized(x.shape, axis, len(kept)), axis=axis, kept=kept)


def check_positions(op: str, count: int) -> None:
    """Before the indices for a `select` are made, since the host holds them all."""
    if count > _MOST_POSITIONS:
        raise mistake(
            f"{op} would read {count:,} positions along one axis, and the limit is {_MOST_POSITIONS:,}; "
            "use smaller sizes"
        )


def select(x: Tensor, axis: int, indices: Ints) -> Tensor:
    """np.take, with indices that are known now and are in range."""
    return node("select", [x], resized(x.shape, axis, *indices.shape), axis=axis, indices=np.array(indices, np.int32))


@operator(lambda x, shape: x.reshape(shape), DTYPES, lambda x: (x, x.shape[::-1]))
def reshape(x: Tensor, shape: Sequence[int] | int) -> Tensor:
    """The same elements in row-major order, in another shape. One size may be -1."""
    x = checked_tensor("reshape", x)
    sizes = [
        whole("reshape", "a size", each) for each in (shape if isinstance(shape, list | tuple) else np.ravel(shape))
    ]
    if sizes.count(-1) == 1 and math.prod(sizes) < 0:
        sizes[sizes.index(-1)] = x.size // -math.prod(sizes)
    if math.prod(sizes) != x.size or min(sizes, default=1) < 1:
        raise mistake(f"reshape cannot make {shape} from {x.shape}; the sizes must multiply to {x.size:,}")
    return reshaped(x, checked_shape("the result of reshape", sizes))


def reshaped(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """For other operators, whose inner tensors may have more axes than a user's."""
    source = x._node
    if source.op == "reshape":
        return reshaped(Tensor(x._graph, source.inputs[0]), shape)
    if shape == x.shape:
        return x
    if source.op == "constant":
        return constant(x._graph, source.options["value"], source.dtype, shape)
    if source.op == "iota" and shape[:1] == (x.size,):
        return iota(x._graph, x.size, -len(shape))
    return node("reshape", [x], shape, sizes=shape)


@operator(np.transpose, DTYPES)
def transpose(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """The axes in another order, by default reversed."""
    x = checked_tensor("transpose", x)
    order = axes_of("transpose", x.shape, axes)[:: -1 if axes is None else 1]
    if len(order) != x.ndim:
        raise mistake(f"transpose needs all {x.ndim} axes of a tensor of shape {x.shape} in some order, not {axes}")
    if x._node.op == "transpose":
        return transpose(Tensor(x._graph, x._node.inputs[0]), [x._node.options["axes"][axis] for axis in order])
    if order == tuple(range(x.ndim)):
        return x
    return node("transpose", [x], tuple(x.shape[axis] for axis in order), axes=order)


@operator(np.broadcast_to, DTYPES, lambda x: (x[..., None], (2, *x.shape, 3)))
def broadcast_to(x: Tensor, shape: Sequence[int]) -> Tensor:
    """x, repeated along new leading axes and those of size 1."""
    x, sizes = checked_tensor("broadcast_to", x), checked_shape("broadcast_to", shape)
    if broadcast(x.shape, sizes) != sizes:
        raise mistake(f"broadcast_to cannot make {sizes} from {x.shape}; only axes of size 1 can be repeated")
    return x if sizes == x.shape else node("broadcast_to", [x], sizes)


def _joinable(op: str, tensors: Any) -> list[Tensor]:
    if not isinstance(tensors, list | tuple) or not tensors:
        raise mistake(f"{op} needs a list of one or more tensors")
    return operands(op, *tensors, dtypes=DTYPES)


@operator(np.concatenate, DTYPES, lambda x: ([x[..., None], shuffled(x)[..., None]], -min(2, x.ndim + 1)))
def concatenate(tensors: Sequence[Tensor], axis: int | None = 0) -> Tensor:
    """The tensors end to end along an axis."""
    parts = _joinable("concatenate", tensors)
    if axis is None:
        parts, axis = [reshape(part, -1) for part in parts], 0
    axis = axis_of("concatenate", parts[0].shape, axis)
    if len({(part.ndim, resized(part.shape, axis)) for part in parts}) > 1:
        shapes = " and ".join(map(str, dict.fromkeys(part.shape for part in parts)))
        raise mistake(f"concatenate cannot join shapes {shapes}; they must agree on every axis but {axis}")
    shape = resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return parts[0] if len(parts) == 1 else node("concatenate", parts, shape, axis=axis)


@operator(np.stack, DTYPES, lambda x: ([x, shuffled(x)],))
def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Tensors of one shape, side by side along a new axis."""
    parts = _joinable("stack", tensors)
    if len({part.shape for part in parts}) > 1 or parts[0].ndim == MAX_AXES:
        raise mistake(f"stack needs tensors of one shape, with under {MAX_AXES} axes, not {[p.shape for p in parts]}")
    shape = list(parts[0].shape)
    shape.insert(axis := axis_of("stack", (*shape, 1), axis), 1)
    return concatenate([reshape(part, shape) for part in parts], axis)


@operator(np.pad, DTYPES, lambda x: (np.atleast_1d(x), (1, 2)))
def pad(x: Tensor, pad_width: Any, mode: str = "constant", constant_values: float = 0) -> Tensor:
    """x with more elements before and after each axis. `mode` is "constant", "edge", "reflect" or "wrap"."""
    x = checked_tensor("pad", x)
    check_choice("pad", "mode", mode, "constant", "edge", "reflect", "wrap")
    try:
        widths = np.broadcast_to(pad_width, (x.ndim, 2)).tolist()
    except ValueError:
        raise mistake(f"pad needs one (before, after) for all {x.ndim} axes or for each, not {pad_width}") from None
    for axis, pair in enumerate(widths):
        before, after = (whole("pad", "a width", each, least=0) for each in pair)
        if mode == "constant":
            first, last = (
                [constant(x._graph, constant_values, x.dtype.name, resized(x.shape, axis, width))] if width else []
                for width in (before, after)
            )
            x = concatenate([*first, x, *last], axis)
        elif before or after:
            check_positions("pad", before + x.shape[axis] + after)
            x = select(x, axis, ints(np.pad(np.arange(x.shape[axis]), pair, mode)))  # type: ignore[call-overload]
    return x
