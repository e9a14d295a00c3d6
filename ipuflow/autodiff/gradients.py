"""`ipu.grad`."""

from collections.abc import Iterable, Mapping
from typing import Any, overload

from ipuflow.autodiff.sweep import backward
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.errors import described, graph_error
from ipuflow.ops.operands import checked_tensor, constant
from ipuflow.target.dtypes import FLOATS


@overload
def grad(y: Tensor, xs: Tensor) -> Tensor: ...  # type: ignore[overload-overlap]  # a tensor is iterable too
@overload
def grad(y: Tensor, xs: Mapping[str, Tensor]) -> dict[str, Tensor]: ...
@overload
def grad(y: Tensor, xs: Iterable[Tensor]) -> list[Tensor]: ...
def grad(y: Tensor, xs: Any) -> Any:
    """The gradients of a scalar, as further tensors of its graph. They can be differentiated again.

    Args:
        y: A float tensor with one element, such as a loss.
        xs: A float tensor, or a list or a dict of them. They may be inputs, parameters, states or any results.

    Returns:
        For each of `xs`, a tensor of its shape and dtype: one for one, a list for a list, and a dict for a dict. It
        is all zeros if `y` does not depend on that tensor.
    """
    check_loss("grad", y)
    if isinstance(xs, Tensor):
        return grad(y, [xs])[0]
    if isinstance(xs, Mapping):
        return dict(zip(xs, grad(y, list(xs.values())), strict=True))
    if isinstance(xs, str) or not isinstance(xs, Iterable):
        raise graph_error(
            f"grad needs a tensor, or a list or a dict of them, as its second argument, not {described(xs)}"
        )
    tensors = [checked_tensor("grad", x) for x in xs]
    for x in tensors:
        y.builder.require_readable("grad", x)
        if x.dtype.name not in FLOATS:
            raise graph_error(
                f"only float16 and float32 tensors have gradients, and {x.node} is {x.dtype}; leave it out"
            )
    return [
        constant(y.builder, 0, x.dtype.name, x.shape) if gradient is None else gradient
        for x, gradient in zip(tensors, backward(y, tensors), strict=True)
    ]


def check_loss(op: str, y: Tensor) -> None:
    if checked_tensor(op, y).size != 1:
        raise graph_error(f"{op} needs one number to differentiate, not shape {y.shape}; take its .sum() or .mean()")
    if y.dtype.name not in FLOATS:
        raise graph_error(f"{op} needs a float to differentiate, not {y.dtype}; a count or a position has no gradient")
