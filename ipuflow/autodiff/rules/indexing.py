"""The gradients of reading and writing at positions that are known only when the program runs."""

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.primitives.indexing import SCATTER, SCATTER_MULTIPLY, Along, DynamicSlice, Tally
from ipuflow.ir.types import Shape
from ipuflow.ops.operands import constant, emit


def _mode(options: Along | DynamicSlice | Tally) -> str:
    return "clip" if options.clips else "raise"


def _zeros(like: Tensor, shape: Shape) -> Tensor:
    return constant(like.builder, 0, like.dtype.name, shape)


def _along(options: Along | Tally, vector: Tensor, rank: int) -> Tensor:
    """In a shape that broadcasts along the indexed axis."""
    return vector.reshape(-1, *[1] * (rank - 1 - options.axis))


def _added(options: Along, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return ops.scatter_add(x, indices.reshape(-1), updates, options.axis, _mode(options))


def _read_back(options: Along | Tally, written: Tensor, indices: Tensor) -> Tensor:
    """What stands where each update went. One that was out of range, and so was dropped, gets 0."""
    indices = indices.reshape(-1)
    taken = ops.take(written, indices, options.axis, _mode(options))
    if not options.clips:
        return taken
    size = written.shape[options.axis]
    is_inside = (indices >= -size) & (indices < size)
    return ops.where(_along(options, is_inside, written.ndim), taken, 0)


def take_gradient(options: Along, dy: Tensor, y: Tensor, x: Tensor, indices: Tensor) -> list[Tensor]:
    size = x.shape[options.axis]
    if options.clips:
        indices = ops.clip(indices, -size, size - 1)
    if options.padding is not None:
        dy = ops.where(_along(options, indices == options.padding, dy.ndim), 0, dy)
    return [_added(options, _zeros(dy, x.shape), indices, dy)]


def tally_gradient(options: Tally, dy: Tensor, y: Tensor, indices: Tensor, updates: Tensor) -> list[Tensor | None]:
    return [None, _read_back(options, dy, indices)]


def scatter_add_gradient(
    options: Along, dy: Tensor, y: Tensor, x: Tensor, indices: Tensor, updates: Tensor
) -> list[Tensor | None]:
    return [dy, None, _read_back(options, dy, indices)]


def scatter_gradient(
    options: Along, dy: Tensor, y: Tensor, x: Tensor, indices: Tensor, updates: Tensor
) -> list[Tensor | None]:
    """As in PyTorch, an update that a later one overwrites gets the gradient too."""
    return [emit(SCATTER, [dy, indices, _zeros(dy, updates.shape)], options), None, _read_back(options, dy, indices)]


def _of_scattered_extreme(
    options: Along, dy: Tensor, y: Tensor, x: Tensor, indices: Tensor, updates: Tensor
) -> list[Tensor | None]:
    """All that equal a result share its gradient."""
    entry_won = (x == y).astype(dy.dtype)
    update_won = (updates == _read_back(options, y, indices)).astype(dy.dtype)
    shares = dy / _added(options, entry_won, indices, update_won)
    return [shares * entry_won, None, _read_back(options, shares, indices) * update_won]


scatter_max_gradient = scatter_min_gradient = _of_scattered_extreme


def scatter_multiply_gradient(
    options: Along, dy: Tensor, y: Tensor, x: Tensor, indices: Tensor, updates: Tensor
) -> list[Tensor | None]:
    """Each factor's slope is the product of the others. Zeros are counted apart, so that nothing is divided by one."""
    is_zero = updates == 0
    factors = ops.where(is_zero, 1, updates)
    product = emit(SCATTER_MULTIPLY, [_zeros(dy, x.shape) + 1, indices, factors], options)
    zeros = _added(options, _zeros(dy, x.shape), indices, is_zero.astype(dy.dtype))
    has_other_zeros = _read_back(options, zeros, indices) > is_zero.astype(dy.dtype)
    by_updates = ops.where(has_other_zeros, 0, _read_back(options, dy * x * product, indices) / factors)
    return [ops.where(zeros > 0, 0, dy * product), None, by_updates]


def dynamic_slice_gradient(options: DynamicSlice, dy: Tensor, y: Tensor, x: Tensor, start: Tensor) -> list[Tensor]:
    return [ops.dynamic_update(_zeros(dy, x.shape), dy, start, options.axis, _mode(options))]


def dynamic_update_gradient(
    options: Along, dy: Tensor, y: Tensor, x: Tensor, update: Tensor, start: Tensor
) -> list[Tensor]:
    axis = options.axis
    mode = _mode(options)
    return [
        ops.dynamic_update(dy, _zeros(dy, update.shape), start, axis, mode),
        ops.dynamic_slice(dy, start, update.shape[axis], axis, mode),
    ]
