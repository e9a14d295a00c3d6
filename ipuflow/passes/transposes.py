"""Cancelling transposes through the work that lies between them.

TensorFlow's images are NHWC and a convolution's are NCHW, so an exporter puts a transpose on each side of every
convolution. What lies between two of those, such as a bias, an activation, a residual sum or a mean, could be done in
either order of the axes. Such nodes, where they read one another, make a *block*. A block is given another order if
its edges then need no more transposes, and those move fewer elements.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import dropwhile
from typing import Any, NamedTuple, TypeAlias

from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import Computation, Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.ir.primitives.views import RESHAPE, TRANSPOSE
from ipuflow.ir.rewrite import Rewriter, rewrite
from ipuflow.ir.types import Shape
from ipuflow.ops.movement import reshaped, transpose

Order: TypeAlias = tuple[int, ...]  # as for np.transpose
Axes: TypeAlias = tuple[int | None, ...]  # for each axis of a view, its source's axis, or None for a new one of size 1


class _Edge(NamedTuple):
    """A node reads a source through any number of rearrangements. Neither end is one."""

    source: int
    axes: Axes  # as many as the reader has, if it broadcasts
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
        if (axes := _rearrangement(nodes, index)) is not None and _behind_rearrangements(nodes, index)[0] in orders:
            return _rearranged(rewriter.inputs(index)[0], axes)
        if index not in orders:
            return None
        order = orders[index]
        for source in node.inputs:
            if (source, order, node.region) not in operands:
                operands[source, order, node.region] = _operand_in_order(rewriter.values[source], order)
        inputs = [operands[source, order, node.region] for source in node.inputs]
        result = rewriter.copy(index, inputs, _options_in_order(node.options, order))
        return _rearranged(result, tuple(map(order.index, range(len(order)))))

    return rewrite(computation, Value, rule)


def _composed(first: Axes, then: Axes) -> Axes:
    return tuple(None if axis is None else first[axis] for axis in then)


def _broadcast(axes: Axes, rank: int) -> Axes:
    return (*[None] * (rank - len(axes)), *axes)


def _long_axes(shape: Shape, axes: Iterable[int | None]) -> Order:
    """To move only axes of size 1 is to move nothing."""
    return tuple(axis for axis in axes if axis is not None and shape[axis] > 1)


def _rearrangement(nodes: Sequence[Node], index: int) -> Axes | None:
    """What a transpose does, or a reshape that only adds and drops axes of size 1. None for any other node."""
    node = nodes[index]
    if node.primitive is TRANSPOSE:
        return tuple(node.options.axes)
    if node.primitive is not RESHAPE:
        return None
    before = nodes[node.inputs[0]].shape
    long_axes = _long_axes(before, range(len(before)))
    if [before[axis] for axis in long_axes] != [size for size in node.shape if size > 1]:
        return None
    remaining = iter(long_axes)
    return tuple(next(remaining) if size > 1 else None for size in node.shape)


def _behind_rearrangements(nodes: Sequence[Node], index: int) -> tuple[int, Axes]:
    axes: Axes = tuple(range(len(nodes[index].shape)))
    while (step := _rearrangement(nodes, index)) is not None:
        axes = _composed(step, axes)
        (index,) = nodes[index].inputs
    return index, axes


def _works_in_any_order(nodes: Sequence[Node], node: Node) -> bool:
    if node.has(Trait.ALONG_AXES):
        return len(node.shape) == len(nodes[node.inputs[0]].shape)
    return node.has(Trait.ELEMENTWISE | Trait.ASSERTS)


def _blocks(nodes: Sequence[Node]) -> list[set[int]]:
    """The readers of one transpose are joined too, since it goes only if they all change."""
    block_of: dict[int, set[int]] = {}
    first_readers: dict[int, int] = {}
    for index, node in enumerate(nodes):
        if not _works_in_any_order(nodes, node) or len(node.shape) < 2:
            continue
        block_of[index] = {index}
        for source in node.inputs:
            other = source if _rearrangement(nodes, source) is None else first_readers.setdefault(source, index)
            is_alike = len(nodes[other].shape) == len(node.shape) and nodes[other].region == node.region
            if other in block_of and is_alike and block_of[other] is not block_of[index]:
                smaller, larger = sorted((block_of[other], block_of[index]), key=len)
                larger |= smaller
                block_of.update(dict.fromkeys(smaller, larger))
    return list({id(block): block for block in block_of.values()}.values())


def _chosen_orders(nodes: Sequence[Node]) -> dict[int, Order]:
    """The new order of each node that gets one. A block is judged beside the choices that were made before it."""
    blocks = _blocks(nodes)
    orders = {index: tuple(range(len(nodes[index].shape))) for block in blocks for index in block}
    edges_of: dict[int, list[_Edge]] = defaultdict(list)
    for reader, node in enumerate(nodes):
        for operand in node.inputs if _rearrangement(nodes, reader) is None else ():
            source, axes = _behind_rearrangements(nodes, operand)
            edge = _Edge(source, _broadcast(axes, len(orders.get(reader, ()))), reader)
            edges_of[reader].append(edge)
            edges_of[source].append(edge)

    for block in blocks:
        edges = {edge for index in block for edge in edges_of[index]}
        candidates = {_suiting_order(nodes, orders, edge, edge.source in block) for edge in edges}
        # A transpose that another reader needs anyway costs this block nothing.
        edges.update(*(edges_of[source] for source in {edge.source for edge in edges}))
        best = orders[min(block)]
        least = _transposed_sizes(nodes, orders, edges)
        for order in sorted(candidates - {best}):
            orders.update(dict.fromkeys(block, order))
            sizes = _transposed_sizes(nodes, orders, edges)
            if len(sizes) <= len(least) and sum(sizes) < sum(least):
                best = order
                least = sizes
        orders.update(dict.fromkeys(block, best))
    return {index: order for index, order in orders.items() if list(order) != sorted(order)}


def _stored(nodes: Sequence[Node], orders: dict[int, Order], edge: _Edge) -> Order:
    """The order in which the source has its axes."""
    return orders.get(edge.source, tuple(range(len(nodes[edge.source].shape))))


def _wanted(orders: dict[int, Order], edge: _Edge) -> Axes:
    """The order in which the reader takes the source's axes."""
    return _composed(edge.axes, orders[edge.reader]) if edge.reader in orders else edge.axes


def _transposed_sizes(nodes: Sequence[Node], orders: dict[int, Order], edges: Iterable[_Edge]) -> list[int]:
    """The number of elements of each transpose that some edges need."""
    moves = set()
    for edge in edges:
        source = nodes[edge.source]
        wanted = _long_axes(source.shape, _wanted(orders, edge))
        if wanted != _long_axes(source.shape, _stored(nodes, orders, edge)) and not source.has(Trait.GENERATED):
            moves.add((edge.source, wanted))
    return [math.prod(nodes[source].shape) for source, _ in moves]


def _suiting_order(nodes: Sequence[Node], orders: dict[int, Order], edge: _Edge, is_for_source: bool) -> Order:
    """An order for one end of an edge, with which it needs no transpose. Axes that it does not concern stay put."""
    stored = _stored(nodes, orders, edge)
    if is_for_source:
        rank = len(stored)
        moved = [axis for axis in _wanted(orders, edge) if axis is not None]
    else:
        rank = len(edge.axes)
        moved = [edge.axes.index(axis) for axis in stored if axis in edge.axes]
    remaining = iter(moved)
    return tuple(next(remaining) if axis in moved else axis for axis in range(rank))


def _rearranged(x: Value, axes: Axes) -> Value:
    """With at most one transpose, counting those that x itself comes from."""
    index, earlier = _behind_rearrangements(x.builder.nodes, x.index)
    source = x.builder.value(index)
    axes = _composed(earlier, axes)
    shape = tuple(1 if axis is None else source.shape[axis] for axis in axes)
    long_axes = _long_axes(source.shape, axes)
    if list(long_axes) != sorted(long_axes) and source.node.primitive is not CONSTANT:
        kept = [axis for axis in axes if axis is not None]
        source = transpose(source, [*(axis for axis in range(source.ndim) if axis not in kept), *kept])
    return reshaped(source, shape)


def _operand_in_order(x: Value, order: Order) -> Value:
    """For a node that is given another order. An operand of fewer axes gets no more than it needs to broadcast."""
    axes = _composed(_broadcast(tuple(range(x.ndim)), len(order)), order)
    if x.ndim < len(order):
        axes = tuple(dropwhile(lambda axis: axis is None or x.shape[axis] == 1, axes))
    return _rearranged(x, axes)


def _options_in_order(options: Any, order: Order) -> Any:
    if hasattr(options, "axis"):
        return replace(options, axis=order.index(options.axis))
    if hasattr(options, "axes"):
        return replace(options, axes=tuple(sorted(map(order.index, options.axes))))
    if hasattr(options, "shape"):
        return replace(options, shape=tuple(options.shape[axis] for axis in order))
    return options
