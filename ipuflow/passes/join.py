"""Doing the dense layers that read one value as a single one, such as those of queries, keys and values.

Their weights are set side by side, which the host does on their way to the chip, and the result is split. That takes
fewer steps, and less code.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import JOINER, Computation, Node
from ipuflow.ir.primitives.control import START_CLOCK
from ipuflow.ir.primitives.elementwise import ADD, MULTIPLY
from ipuflow.ir.primitives.host import PARAMETER, Parameter
from ipuflow.ir.primitives.packed import PACKED_MATMUL
from ipuflow.ir.primitives.products import MATMUL
from ipuflow.ir.rewrite import Rewriter
from ipuflow.ops.movement import sliced
from ipuflow.target.layout import LINE


class DenseLayer(NamedTuple):
    steps: tuple[int, ...]  # the product, and then any scaling and any bias of its columns
    parameters: tuple[int, ...]  # the one that each step reads


def alike_dense_layers(computation: Computation) -> list[list[DenseLayer]]:
    """The groups that can be joined."""
    nodes = computation.nodes
    if any(node.primitive is START_CLOCK for node in nodes):  # the user has said what is to run when
        return []
    alike = defaultdict(list)
    for index, node in enumerate(nodes):
        if dense := _dense_layer(computation, index):
            pairs = zip(dense.steps, dense.parameters, strict=True)
            kinds = tuple((nodes[step].op, nodes[parameter].dtype) for step, parameter in pairs)
            alike[node.inputs[0], node.region, _with_columns(node, 0), kinds].append(dense)
    return [group for group in alike.values() if len(group) > 1]


def join_dense_layers(computation: Computation) -> Computation:
    nodes = computation.nodes
    groups = {group[0].steps[0]: group for group in alike_dense_layers(computation)}
    if not groups:
        return computation

    absorbed = {index for group in groups.values() for dense in group for index in (*dense.steps, *dense.parameters)}
    rewriter = Rewriter(computation, Value)
    for index in range(len(nodes)):
        if index in groups:
            _emit_joined(rewriter, groups[index])
        elif index not in absorbed:
            rewriter.keep(index)
    return rewriter.finish()


def _with_columns(node: Node, columns: int) -> Any:
    """Its options. Only those of a product with packed weights say how many columns it has."""
    if node.primitive is not PACKED_MATMUL:
        return node.options
    return replace(node.options, packing=node.options.packing._replace(columns=columns))


def _dense_layer(computation: Computation, index: int) -> DenseLayer | None:
    """A product that has its weight to itself, that the user has not pinned, and whose result ends with a line."""
    nodes, consumers = computation.nodes, computation.consumers
    product = nodes[index]
    if product.primitive not in (MATMUL, PACKED_MATMUL) or product.least_tiles:
        return None

    def is_private(parameter: int, reader: int, rank: int) -> bool:
        node = nodes[parameter]
        is_whole = node.primitive is PARAMETER and not node.options.parts
        return is_whole and consumers[parameter] == [reader] and len(node.shape) == rank

    x, weight = product.inputs
    if x == weight or not is_private(weight, index, rank=2) or product.shape[-1] % LINE:
        return None
    dense = DenseLayer((index,), (weight,))
    for primitive in (MULTIPLY, ADD):
        reader, *others = consumers[dense.steps[-1]] or [index]  # a graph that is being traced has unused nodes
        if not others and nodes[reader].primitive is primitive and nodes[reader].region == product.region:
            for vector in nodes[reader].inputs:
                if is_private(vector, reader, rank=1) and nodes[vector].shape == product.shape[-1:]:
                    dense = DenseLayer((*dense.steps, reader), (*dense.parameters, vector))
    return dense


def _emit_joined(rewriter: Rewriter[Value], group: list[DenseLayer]) -> None:
    """It takes the place of the group's first layer."""
    nodes = rewriter.old.nodes
    first = group[0]
    value = rewriter.values[nodes[first.steps[0]].inputs[0]]
    columns = sum(nodes[dense.steps[0]].shape[-1] for dense in group)
    for number, step in enumerate(first.steps):
        parts = [nodes[dense.parameters[number]].options for dense in group]
        node = nodes[step]
        is_transposed = node.primitive is PACKED_MATMUL or (node.primitive is MATMUL and node.options.transpose_b)
        with rewriter.in_place_of(first.parameters[number]):
            joined = rewriter.emit(PARAMETER, (), _side_by_side(parts, axis=0 if is_transposed else -1))
        with rewriter.in_place_of(step):
            rewriter.operation = JOINER.join(nodes[dense.steps[number]].operation for dense in group)
            value = rewriter.copy(step, [value, joined], _with_columns(node, columns))

    start = 0
    for dense in group:
        last = dense.steps[-1]
        stop = start + nodes[last].shape[-1]
        with rewriter.in_place_of(last):
            rewriter.operation = value.node.operation
            rewriter.values[last] = sliced(value, value.ndim - 1, range(start, stop))
        start = stop


def _side_by_side(parameters: list[Parameter], axis: int) -> Parameter:
    parts = tuple((parameter.name, parameter.shape[axis]) for parameter in parameters)
    shape = list(parameters[0].shape)
    shape[axis] = sum(width for _, width in parts)
    return Parameter(JOINER.join(name for name, _ in parts), tuple(shape), parameters[0].dtype, parts, parts_axis=axis)
