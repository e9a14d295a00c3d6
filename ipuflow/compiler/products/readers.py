"""Looking ahead in a graph, to see how a product's result should lie."""

import math

from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.layouts.relabelling import inverse, relabelling
from ipuflow.ir.nodes import Computation, Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.ir.primitives.host import OUTPUT
from ipuflow.ir.primitives.packed import PACKED_MATMUL
from ipuflow.ir.primitives.products import ATTENTION
from ipuflow.ir.primitives.views import RESHAPE, TRANSPOSE
from ipuflow.ir.primitives.windows import CONVOLVE
from ipuflow.target.layout import Layout, at_rank

_FARTHEST = 6  # nodes


def wanted_minor(computation: Computation, index: int) -> int | None:
    """-1 or -2, or None if it is all the same to the node's readers."""
    if _only_goes_to_host(computation, index, _FARTHEST):
        return None
    return -2 if _is_summed_along(computation, index, -2, _FARTHEST) else -1


def partner_layout(decider: Decider, product: int) -> Layout | None:
    """That of a tensor which the result is then combined with, as in a residual sum, in the axes of the result.

    None unless there is one that has a place, with one copy and lines along the last axis.
    """
    nodes = decider.nodes
    value = product
    renamings = []
    while value not in decider.loaded_by:
        readers = decider.computation.consumers[value]
        order = relabelling(nodes, readers[0]) if len(readers) == 1 else None
        if order is None:
            return None
        renamings.append((nodes[value].shape, order))
        (value,) = readers

    leaves = decider.fusions[decider.loaded_by[value][0]].leaves
    others = (leaf for leaf in leaves if leaf != value and nodes[leaf].shape == nodes[value].shape)
    layout = next(filter(None, map(decider.layout_of, others)), None)
    for shape, order in reversed(renamings):
        layout = layout and layout.relabelled(at_rank(shape), inverse(order))
    return layout if layout and layout.copies == 1 and layout.minor == -1 else None


def summed_axes(computation: Computation, product: Node) -> tuple[int, ...]:
    """For each operand of a product, the axis along which its lines must run."""
    if product.primitive is ATTENTION:
        return (-1, -1, -2, -1)[: len(product.inputs)]  # of q, k, v and any mask
    if product.primitive in (CONVOLVE, PACKED_MATMUL):
        return -1, -1
    _, right = product.inputs
    is_right_a_vector = len(computation.nodes[right].shape) == 1
    left_axis = -2 if product.options.transpose_a else -1
    right_axis = -1 if product.options.transpose_b or is_right_a_vector else -2
    return left_axis, right_axis


def _only_goes_to_host(computation: Computation, index: int, steps: int) -> bool:
    """The host takes lines that run either way. The value may pass through some unary operators first."""
    for consumer in computation.consumers[index]:
        reader = computation.nodes[consumer]
        if reader.primitive is OUTPUT:
            continue
        if not (steps and _is_unary(computation, reader) and _only_goes_to_host(computation, consumer, steps - 1)):
            return False
    return True


def _is_unary(computation: Computation, node: Node) -> bool:
    tensors = {index for index in node.inputs if computation.nodes[index].primitive is not CONSTANT}
    return node.has(Trait.ELEMENTWISE) and len(tensors) == 1


def _is_summed_along(computation: Computation, index: int, axis: int, steps: int) -> bool:
    """Whether all that the value leads to are products with that axis as their inner one."""
    consumers = computation.consumers[index]
    for consumer in consumers:
        reader = computation.nodes[consumer]
        if reader.has(Trait.PRODUCT):
            operands = zip(reader.inputs, summed_axes(computation, reader), strict=True)
            if any(operand == index and summed != axis for operand, summed in operands):
                return False
        else:
            moved = _axis_after(computation.nodes[index], reader, axis)
            if moved is None or not steps or not _is_summed_along(computation, consumer, moved, steps - 1):
                return False
    return bool(consumers)


def _axis_after(value: Node, reader: Node, axis: int) -> int | None:
    """Where an axis is after a view or an operator that keeps the shape. None if it is not kept whole."""
    rank = len(reader.shape)
    if reader.primitive is TRANSPOSE:
        return int(reader.options.axes.index(rank + axis) - rank)
    if reader.primitive is RESHAPE:
        for new in range(-rank, 0):
            if reader.shape[new] == value.shape[axis] and math.prod(reader.shape[new:]) == math.prod(
                value.shape[axis:]
            ):
                return new
        return None
    return axis if reader.shape == value.shape else None
