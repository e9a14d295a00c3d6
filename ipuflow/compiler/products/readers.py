"""Looking ahead in a graph, to see which way the lines of a product's result should run."""

import math

from ipuflow.ir.nodes import Computation, Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.ir.primitives.host import OUTPUT
from ipuflow.ir.primitives.products import ATTENTION
from ipuflow.ir.primitives.views import RESHAPE, TRANSPOSE

_FARTHEST = 6  # nodes


def wanted_axis(computation: Computation, index: int) -> int | None:
    """-1 or -2, or None if that is all the same to its readers."""
    if _only_leaves(computation, index, _FARTHEST):
        return None
    return -2 if _is_summed_along(computation, index, -2, _FARTHEST) else -1


def _only_leaves(computation: Computation, index: int, steps: int) -> bool:
    """Whether the value only goes to the host, which takes it either way, perhaps through unary operators."""
    readers = ((each, computation.nodes[each]) for each in computation.consumers[index])
    return all(
        reader.primitive is OUTPUT
        or (steps > 0 and _is_unary(computation, reader) and _only_leaves(computation, each, steps - 1))
        for each, reader in readers
    )


def _is_unary(computation: Computation, node: Node) -> bool:
    return (
        node.has(Trait.ELEMENTWISE)
        and len({each for each in node.inputs if computation.nodes[each].primitive is not CONSTANT}) == 1
    )


def _is_summed_along(computation: Computation, index: int, axis: int, steps: int) -> bool:
    """Whether all that the value leads to are products with that axis as their inner one."""
    nodes, consumers = computation.nodes, computation.consumers[index]
    for consumer in consumers:
        reader = nodes[consumer]
        if reader.has(Trait.PRODUCT):
            inner = zip(reader.inputs, _inner_axes(reader), strict=False)
            if any(each == index and along != axis for each, along in inner):
                return False
        else:
            moved = _axis_after(nodes[index], reader, axis)
            if moved is None or not steps or not _is_summed_along(computation, consumer, moved, steps - 1):
                return False
    return bool(consumers)


def _inner_axes(product: Node) -> tuple[int, ...]:
    if product.primitive is ATTENTION:
        return -1, -1, -2, -1
    return -1 - product.options.transpose_a, -2 + product.options.transpose_b


def _axis_after(value: Node, reader: Node, axis: int) -> int | None:
    """Where an axis is after a view or an operator that keeps the shape. None if it is not kept whole."""
    rank = len(reader.shape)
    if reader.primitive is TRANSPOSE:
        return int(reader.options.axes.index(rank + axis) - rank)
    if reader.primitive is RESHAPE:
        size, tail = value.shape[axis], math.prod(value.shape[axis:])
        same = (
            each for each in range(-rank, 0) if (reader.shape[each], math.prod(reader.shape[each:])) == (size, tail)
        )
        return next(same, None)
    return axis if reader.shape == value.shape else None
