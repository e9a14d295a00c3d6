"""The gradient that a user has given for a kernel."""

from collections.abc import Callable, Sequence
from typing import Any

from ipuflow.graph.tensor import Tensor
from ipuflow.ir.errors import graph_error
from ipuflow.ir.nodes import Node, operator_of
from ipuflow.ops.movement import reshaped


def kernel_gradients(
    function: Callable[..., Any], node: Node, dy: Sequence[Tensor], y: Sequence[Tensor], inputs: Sequence[Tensor]
) -> list[Tensor | None]:
    """A `map` node works on matrices. The function sees the tensors in the shapes that the user gave."""
    written = [argument.shape for argument in node.options.arguments if argument.is_written]
    read = [argument.shape for argument in node.options.arguments if argument.is_read]

    def as_map_returns(matrices: Sequence[Tensor]) -> Tensor | list[Tensor]:
        tensors = list(map(reshaped, matrices, written))
        return tensors[0] if len(tensors) == 1 else tensors

    returned = function(as_map_returns(dy), as_map_returns(y), *map(reshaped, inputs, read))
    gradients = list(returned) if isinstance(returned, list | tuple) else [returned]
    fits = len(gradients) == len(read) and all(
        gradient is None or (isinstance(gradient, Tensor) and gradient.shape == shape)
        for gradient, shape in zip(gradients, read, strict=True)
    )
    if not fits:
        raise graph_error(
            f"the gradient of {operator_of(node.operation)} gives {gradients!r:.200}; it must give a tensor, or None, "
            f"for each that the kernel reads, in the shapes {read}"
        )
    return [
        None if gradient is None else reshaped(gradient, matrix.shape)
        for gradient, matrix in zip(gradients, inputs, strict=True)
    ]
