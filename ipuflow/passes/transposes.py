"""Cancelling transposes through the work that lies between them.

TensorFlow's images are NHWC and a convolution's are NCHW, so an exporter puts a transpose on each side of every
convolution. What lies between two of those, such as a bias, an activation, a residual sum or a mean, could be done in
either order of the axes. Such nodes, where they read one another, make a *block*. A block is given another order if
fewer elements are then transposed at its edges.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import dropwhile
from typing import Any, NamedTuple, TypeAlias

from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import Computation, Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.ir.primitives.views import TRANSPOSE
from ipuflow.ir.rewrite import Rewriter, rewrite
from ipuflow.ir.types import Shape
from ipuflow.ops.movement import reshaped, transpose
from ipuflow.ops.operands import constant

Order: TypeAlias = tuple[int, ...]  # as for np.transpose


class _Edge(NamedTuple):
    """A node reads `transpose(source, axes)`, through any number of transposes. Neither end is one."""

    source: int
    axes: Order
    reader: int


def cancel_transposes(computation: Computation) -> Computation:
    nodes = computation.nodes
    if sum(node.primitive is TRANSPOSE for node in nodes) < 2:
        return computation
    orders = _chosen_orders(nodes)
    if not orders:
        return computation
    operands: dict[tuple[int, Order, int], Value] = {}  # by source, order and region, so that readers share them

    def rule(rewriter: Rewriter[Value], index: int) -> Value | None:
        node = nodes[index]
        if node.primitive is TRANSPOSE and _behind_transposes(nodes, index)[0] in orders:
            return _permuted(rewriter.inputs(index)[0], node.options.axes)
        if index not in orders:
            return None
        order = orders[index]
        for source in node.inputs:
            if (source, order, node.region) not in operands:
                operands[source, order, node.region] = _broadcast_in_order(rewriter.values[source], order)
        inputs = [operands[source, order, node.region] for source in node.inputs]
        return _permuted(rewriter.copy(index, inputs, _options_in_order(node.options, order)), _inverse(order))

    return rewrite(computation, Value, rule)


def _inverse(order: Order) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _composed(first: Order, then: Order) -> Order:
    """If `then` has more axes, the first is padded as for broadcasting, and the new axes are left out of the result."""
    added = len(then) - len(first)
    return tuple(first[axis - added] for axis in then if axis >= added)


def _long_axes(shape: Shape, order: Iterable[int]) -> Order:
    """To move only axes of size 1 is to move nothing."""
    return tuple(axis for axis in order if shape[axis] > 1)


def _behind_transposes(nodes: Sequence[Node], index: int) -> tuple[int, Order]:
    axes = tuple(range(len(nodes[index].shape)))
    while nodes[index].primitive is TRANSPOSE:
        axes = _composed(nodes[index].options.axes, axes)
        (index,) = nodes[index].inputs
    return index, axes


def _works_in_any_order(nodes: Sequence[Node], node: Node) -> bool:
    if node.has(Trait.ALONG_AXES):
        return len(node.shape) == len(nodes[node.inputs[0]].shape)
    return node.has(Trait.ELEMENTWISE | Trait.ASSERTS)


def _blocks(nodes: Sequence[Node]) -> list[set[int]]:
    block_of: dict[int, set[int]] = {}
    for index, node in enumerate(nodes):
        if not _works_in_any_order(nodes, node) or len(node.shape) < 2:
            continue
        block_of[index] = {index}
        for source in node.inputs:
            is_alike = len(nodes[source].shape) == len(node.shape) and nodes[source].region == node.region
            if source in block_of and is_alike and block_of[source] is not block_of[index]:
                smaller, larger = sorted((block_of[source], block_of[index]), key=len)
                larger |= smaller
                block_of.update(dict.fromkeys(smaller, larger))
    return list({id(block): block for block in block_of.values()}.values())


def _chosen_orders(nodes: Sequence[Node]) -> dict[int, Order]:
    """The new order of each node that gets one. A block is judged beside the choices that were made before it."""
    edges_of: dict[int, list[_Edge]] = defaultdict(list)
    for reader, node in enumerate(nodes):
        for operand in node.inputs if node.primitive is not TRANSPOSE else ():
            edge = _Edge(*_behind_transposes(nodes, operand), reader)
            edges_of[reader].append(edge)
            edges_of[edge.source].append(edge)

    orders: dict[int, Order] = {}

    def order_of(index: int, rank: int) -> Order:
        return orders.get(index, tuple(range(rank)))

    def elements_transposed(edges: Iterable[_Edge]) -> int:
        moves = set()
        for source, axes, reader in edges:
            shape = nodes[source].shape
            wanted = _long_axes(shape, _composed(axes, order_of(reader, len(axes))))
            if wanted != _long_axes(shape, order_of(source, len(axes))) and not nodes[source].has(Trait.GENERATED):
                moves.add((source, wanted))
        return sum(nodes[source].type.size for source, _ in moves)

    for block in _blocks(nodes):
        rank = len(nodes[min(block)].shape)
        edges = {edge for index in block for edge in edges_of[index]}
        candidates = set()  # each would make one edge need no transpose
        for source, axes, reader in (edge for edge in edges if len(edge.axes) == rank):
            if source not in block:
                candidates.add(_composed(_inverse(axes), order_of(source, rank)))
            elif reader not in block:
                candidates.add(_composed(axes, order_of(reader, rank)))
        written = tuple(range(rank))
        costs = {}
        for order in [written, *sorted(candidates - {written})]:
            orders.update(dict.fromkeys(block, order))
            costs[order] = elements_transposed(edges)
        orders.update(dict.fromkeys(block, min(costs, key=costs.__getitem__)))
    return {index: order for index, order in orders.items() if list(order) != sorted(order)}


def _permuted(x: Value, order: Order) -> Value:
    while x.node.primitive is TRANSPOSE:
        order = _composed(x.node.options.axes, order)
        x = x.builder.value(x.node.inputs[0])
    long_axes = _long_axes(x.shape, order)
    if list(long_axes) == sorted(long_axes):
        return reshaped(x, tuple(x.shape[axis] for axis in order))
    if x.node.primitive is CONSTANT:
        return constant(x.builder, x.node.options.value, x.node.dtype, tuple(x.shape[axis] for axis in order))
    return transpose(x, order)


def _broadcast_in_order(x: Value, order: Order) -> Value:
    """An operand of a node that is given another order. One of fewer axes gets no more than it needs."""
    if x.ndim == len(order):
        return _permuted(x, order)
    padded = (*[1] * (len(order) - x.ndim), *x.shape)
    shape = tuple(dropwhile(lambda size: size == 1, (padded[axis] for axis in order)))
    return reshaped(_permuted(x, _composed(tuple(range(x.ndim)), order)), shape)


def _options_in_order(options: Any, order: Order) -> Any:
    if hasattr(options, "axis"):
        return replace(options, axis=order.index(options.axis))
    if hasattr(options, "axes"):
        return replace(options, axes=tuple(sorted(map(order.index, options.axes))))
    if hasattr(options, "shape"):
        return replace(options, shape=tuple(options.shape[axis] for axis in order))
    return options
