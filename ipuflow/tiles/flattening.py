"""Keeping blocks whole between one kernel and the next.

Only a matrix can be laid out with each row in one piece. So blocks of more axes are stored as matrices, and this
makes the loop variables and elementwise nodes around them work on those matrices too.
"""

import math
from dataclasses import replace

from ipuflow.graph.graph import Snapshot
from ipuflow.graph.nodes import Computation, Node, Shape, drop_unused
from ipuflow.ops.formulas import FORMULAS
from ipuflow.target.layout import at_rank

_ANY_SHAPE = {
    *FORMULAS,
    "constant",
    "uniform",
    "normal",
    "variable",
    "read",
    "state",
    "iterated",
    "receive",
    "read_rows",
}


def flatten_blocks(snapshot: Snapshot) -> Snapshot:
    old = snapshot.computation.nodes
    if not (blocks := _blocks(snapshot.computation)):
        return snapshot
    flat = {index for index in blocks if _can_be_flat(old, index)}
    nodes: list[Node] = []
    origins: list[int] = []
    numbers: dict[int, int] = {}
    reshapes: dict[tuple[int, Shape, int], int] = {}

    def as_shape(index: int, shape: Shape, reader: int) -> int:
        source, scope = numbers[index], numbers.get(old[reader].scope, old[reader].scope)
        if nodes[source].shape == shape:
            return source
        source = nodes[source].inputs[0] if nodes[source].op == "reshape" else source
        if (key := (source, shape, scope)) not in reshapes:
            reshapes[key] = len(nodes)
            nodes.append(
                Node("reshape", (source,), shape, old[index].dtype, {"sizes": shape}, scope, old[reader].operation)
            )
            origins.append(reader)
        return reshapes[key]

    for index, node in enumerate(old):
        if index in flat:
            shapes = [_matrix(at_rank(old[each].shape, len(node.shape))) for each in node.inputs]
        elif node.op in ("assign", "reshape") and node.inputs[0] in blocks:
            shapes = [_matrix(old[each].shape) for each in node.inputs]
        else:
            shapes = [old[each].shape for each in node.inputs]
        inputs = tuple(
            as_shape(each, shape if old[each].shape else (), index)
            for each, shape in zip(node.inputs, shapes, strict=True)
        )
        shape = _matrix(node.shape) if index in flat else node.shape
        numbers[index] = len(nodes)
        nodes.append(replace(node, inputs=inputs, shape=shape, scope=numbers.get(node.scope, node.scope)))
        origins.append(index)
    computation, kept = drop_unused(nodes)
    return replace(snapshot, computation=computation, sources=tuple(snapshot.sources[origins[each]] for each in kept))


def _matrix(shape: Shape) -> Shape:
    return shape[0], math.prod(shape[1:])


def _can_be_flat(nodes: tuple[Node, ...], index: int) -> bool:
    """Each operand must span whole rows, or have one value for each."""
    shape, options = nodes[index].shape, nodes[index].options
    if nodes[index].op == "place":
        return options["edges"] is not None and len(options["edges"]) == 1
    rows = {at_rank(nodes[each].shape, len(shape))[1:] for each in nodes[index].inputs}
    return nodes[index].op in _ANY_SHAPE and rows <= {shape[1:], (1,) * (len(shape) - 1)}


def _blocks(computation: Computation) -> set[int]:
    """The nodes of three or more axes that reach a tile-level node, or come from one, through such nodes alone."""
    nodes, consumers, waiting = computation.nodes, computation.consumers, []
    for index, node in enumerate(nodes):
        if node.op == "reshape":
            source = nodes[node.inputs[0]]
            if len(source.shape) > 2 and node.shape == _matrix(source.shape):
                waiting += [node.inputs[0]] * any(nodes[each].op in ("place", "map") for each in consumers[index])
            elif len(node.shape) > 2 and source.shape == _matrix(node.shape):
                waiting += [index] * (source.op in ("place", "result"))
    found: set[int] = set()
    while waiting:
        if (index := waiting.pop()) not in found:
            found.add(index)
            near = [*nodes[index].inputs] * _can_be_flat(nodes, index)
            for each in consumers[index]:
                near += nodes[each].inputs if nodes[each].op == "assign" else [each] * _can_be_flat(nodes, each)
            waiting += [each for each in near if nodes[each].shape == nodes[index].shape]
    return found
