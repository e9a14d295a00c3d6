"""Keeping blocks whole between one of the user's kernels and the next.

Only a matrix can be laid out with each row in one piece. So blocks of more axes are stored as matrices, and this
makes the loop variables and elementwise nodes around them work on those matrices too.
"""

import math
from dataclasses import replace

from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import READ, RESULT
from ipuflow.ir.primitives.tiles import PLACE
from ipuflow.ir.primitives.views import RESHAPE, Reshape
from ipuflow.ir.rewrite import Rewriter, rewrite
from ipuflow.ir.types import Shape
from ipuflow.target.layout import at_rank


def flatten_blocks(computation: Computation) -> Computation:
    nodes = computation.nodes
    blocks = _blocks(computation)
    if not blocks:
        return computation
    flattened = {index for index in blocks if _can_be_flat(computation, index)}
    reshapes: dict[tuple[int, Shape, int], Value] = {}  # by source, shape and region, so that readers share them

    def wanted_shape(reader: int, source: int) -> Shape:
        node, shape = nodes[reader], nodes[source].shape
        if shape and reader in flattened:
            return _matrix(at_rank(shape, len(node.shape)))
        is_stored_or_reshaped = _assigns_whole(computation, reader) or node.primitive is RESHAPE
        if shape and is_stored_or_reshaped and node.inputs[0] in blocks:
            return _matrix(shape)
        return shape

    def in_shape(rewriter: Rewriter[Value], x: Value, shape: Shape) -> Value:
        if x.shape == shape:
            return x
        source = rewriter.value(x.node.inputs[0]) if x.node.primitive is RESHAPE else x
        key = source.index, shape, rewriter.open_regions[-1]
        if key not in reshapes:
            reshapes[key] = rewriter.emit(RESHAPE, [source], Reshape(shape))
        return reshapes[key]

    def rule(rewriter: Rewriter[Value], index: int) -> Value:
        node = nodes[index]
        inputs = [in_shape(rewriter, rewriter.values[source], wanted_shape(index, source)) for source in node.inputs]
        if index in flattened and hasattr(node.options, "shape"):
            return rewriter.copy(index, inputs, replace(node.options, shape=_matrix(node.shape)))
        return rewriter.copy(index, inputs)

    return rewrite(computation, Value, rule)


def _matrix(shape: Shape) -> Shape:
    return shape[0], math.prod(shape[1:])


def _assigns_whole(computation: Computation, index: int) -> bool:
    node = computation.nodes[index]
    return node.has(Trait.ASSIGNMENT) and len({computation.nodes[source].shape for source in node.inputs}) == 1


def _is_stack(computation: Computation, index: int) -> bool:
    """Whether it is a variable that is filled a part at a time, as a scan's results are."""
    nodes = computation.nodes
    return any(
        nodes[reader].has(Trait.ASSIGNMENT)
        and nodes[reader].inputs[0] == index
        and not _assigns_whole(computation, reader)
        for reader in computation.consumers[index]
    )


def _can_be_flat(computation: Computation, index: int) -> bool:
    """Each operand must span whole rows, or have one value for each."""
    nodes = computation.nodes
    node = nodes[index]
    if _is_stack(computation, node.inputs[0] if node.primitive is READ else index):
        return False
    if node.primitive is PLACE:
        return node.options.edges is not None and len(node.options.edges) == 1
    rank = len(node.shape)
    rows = {at_rank(nodes[source].shape, rank)[1:] for source in node.inputs}
    return node.has(Trait.SHAPELESS) and rows <= {node.shape[1:], (1,) * (rank - 1)}


def _blocks(computation: Computation) -> set[int]:
    """The nodes of three or more axes that reach a pinned node, or come from one, through flattenable nodes alone."""
    nodes, consumers = computation.nodes, computation.consumers
    waiting = []
    for index, node in enumerate(nodes):
        if node.primitive is not RESHAPE:
            continue
        source = nodes[node.inputs[0]]
        if len(source.shape) > 2 and node.shape == _matrix(source.shape):
            if any(nodes[reader].has(Trait.PINNED) for reader in consumers[index]):
                waiting.append(node.inputs[0])
        elif len(node.shape) > 2 and source.shape == _matrix(node.shape) and source.primitive in (PLACE, RESULT):
            waiting.append(index)

    found: set[int] = set()
    while waiting:
        index = waiting.pop()
        if index in found:
            continue
        found.add(index)
        neighbours = list(nodes[index].inputs) if _can_be_flat(computation, index) else []
        for reader in consumers[index]:
            if _assigns_whole(computation, reader):
                neighbours += nodes[reader].inputs
            elif _can_be_flat(computation, reader):
                neighbours.append(reader)
        waiting += [neighbour for neighbour in neighbours if nodes[neighbour].shape == nodes[index].shape]
    return found
