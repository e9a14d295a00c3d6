"""Storing tensors of more than two axes as matrices, where a matrix can be laid out better.

A tile's share of a tensor is a box. Only in a matrix can that be any run of rows, with each row in one piece. Each
pass here starts from the nodes that gain by that. It then makes the loop variables and elementwise nodes around them
work on matrices too, so that the data is reshaped only at the edges.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import READ, RESULT, VARIABLE
from ipuflow.ir.primitives.products import MATMUL
from ipuflow.ir.primitives.tiles import PLACE
from ipuflow.ir.primitives.views import RESHAPE, Reshape
from ipuflow.ir.rewrite import Rewriter, rewrite
from ipuflow.ir.types import Shape
from ipuflow.target.layout import at_rank

# The first of the axes that become a matrix's columns.
_ALL_BUT_THE_FIRST = 1
_THE_LAST = -1


def flatten_blocks(computation: Computation) -> Computation:
    """Keep blocks whole between one of the user's kernels and the next."""
    nodes, consumers = computation.nodes, computation.consumers
    blocks = []
    for index, node in enumerate(nodes):
        if node.primitive is not RESHAPE:
            continue
        source = nodes[node.inputs[0]]
        is_read_by_kernel = any(nodes[reader].has(Trait.PINNED) for reader in consumers[index])
        if is_read_by_kernel and _is_matrix_of_blocks(node.shape, source.shape):
            blocks.append(node.inputs[0])
        elif source.primitive in (PLACE, RESULT) and _is_matrix_of_blocks(source.shape, node.shape):
            blocks.append(index)
    return _flatten(computation, blocks, _ALL_BUT_THE_FIRST, partial(_can_be_rows_of_blocks, computation))


def flatten_batches(computation: Computation) -> Computation:
    """Make one axis of the batch and the tokens that dense layers work on.

    16 sequences of 128 tokens could be cut into 8 or 16 equal boxes, but not into 11. Their 2,048 rows can be.
    """
    dense_layers = [index for index in range(len(computation.nodes)) if _is_dense_layer(computation, index)]
    return _flatten(computation, dense_layers, _THE_LAST, partial(_can_be_rows_of_tokens, computation))


def _flatten(
    computation: Computation, starts: Iterable[int], split: int, can_be_flat: Callable[[int], bool]
) -> Computation:
    nodes = computation.nodes
    reached = _reached(computation, starts, split, can_be_flat)
    if not reached:
        return computation
    flattened = set(filter(can_be_flat, reached))
    reshapes: dict[tuple[int, Shape, int], Value] = {}  # by source, shape and region, so that readers share them

    def wanted_shape(reader: int, source: int) -> Shape:
        node, shape = nodes[reader], nodes[source].shape
        is_repeated_row = split == _THE_LAST and len(shape) == 1  # which broadcasts as it is
        if reader in flattened and shape and not is_repeated_row:
            return _matrix(at_rank(shape, len(node.shape)), split)
        is_stored = _assigns_whole(computation, reader) and node.inputs[0] in flattened
        if shape and (is_stored or (node.primitive is RESHAPE and source in reached)):
            return _matrix(shape, split)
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
        if node.primitive is RESHAPE and inputs[0].shape == node.shape:
            return inputs[0]
        if index in flattened and hasattr(node.options, "shape"):
            return rewriter.copy(index, inputs, replace(node.options, shape=_matrix(node.shape, split)))
        if index in flattened and node.has(Trait.REDUCTION):
            axes = sorted({int(axis == len(node.shape) - 1) for axis in node.options.axes})
            return rewriter.copy(index, inputs, replace(node.options, axes=tuple(axes)))
        return rewriter.copy(index, inputs)

    return rewrite(computation, Value, rule)


def _matrix(shape: Shape, split: int) -> Shape:
    return math.prod(shape[:split]), math.prod(shape[split:])


def _is_matrix_of_blocks(matrix: Shape, blocks: Shape) -> bool:
    return len(blocks) > 2 and matrix == _matrix(blocks, _ALL_BUT_THE_FIRST)


def _merged_axes(shape: Shape, split: int) -> Shape:
    return shape[split:] if split == _ALL_BUT_THE_FIRST else shape[:split]


def _merge_alike(one: Shape, other: Shape, split: int) -> bool:
    """Blocks must have one shape. Tokens may differ in their widths, as the two sides of a dense layer do."""
    return one == other if split == _ALL_BUT_THE_FIRST else one[:split] == other[:split]


def _reached(
    computation: Computation, starts: Iterable[int], split: int, can_be_flat: Callable[[int], bool]
) -> set[int]:
    """The nodes that lead to one of `starts`, or come from one, through flattenable nodes with the same axes."""
    nodes = computation.nodes
    waiting = list(starts)
    found: set[int] = set()
    while waiting:
        index = waiting.pop()
        if index in found:
            continue
        found.add(index)
        neighbours = list(nodes[index].inputs) if can_be_flat(index) else []
        for reader in computation.consumers[index]:
            if _assigns_whole(computation, reader):
                neighbours += nodes[reader].inputs
            elif can_be_flat(reader):
                neighbours.append(reader)
                if nodes[reader].has(Trait.REDUCTION) and 0 in nodes[reader].options.axes:  # as a bias's gradient is
                    found.add(reader)
        waiting += [
            neighbour for neighbour in neighbours if _merge_alike(nodes[neighbour].shape, nodes[index].shape, split)
        ]
    return found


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


def _broadcasts_alike(computation: Computation, index: int, split: int) -> bool:
    """Whether each operand spans all the axes that are merged, or is broadcast along all of them."""
    node = computation.nodes[index]
    rank = len(node.shape)
    sizes = {_merged_axes(at_rank(computation.nodes[source].shape, rank), split) for source in node.inputs}
    return node.has(Trait.SHAPELESS) and sizes <= {_merged_axes(node.shape, split), (1,) * (rank - 1)}


def _can_be_rows_of_blocks(computation: Computation, index: int) -> bool:
    node = computation.nodes[index]
    if _is_stack(computation, node.inputs[0] if node.primitive is READ else index):
        return False
    if node.primitive is PLACE:
        return node.options.edges is not None and len(node.options.edges) == 1
    return _broadcasts_alike(computation, index, _ALL_BUT_THE_FIRST)


def _is_dense_layer(computation: Computation, index: int) -> bool:
    """A product of several sequences with one matrix, which the user has not pinned."""
    node = computation.nodes[index]
    if node.primitive is not MATMUL or node.options.transpose_a or node.options.plan or node.least_tiles:
        return False
    sequences, weight = (computation.nodes[source].shape for source in node.inputs)
    return len(weight) == 2 and len(sequences) == 3 and min(sequences[:2]) > 1


def _can_be_rows_of_tokens(computation: Computation, index: int) -> bool:
    nodes = computation.nodes
    node = nodes[index]
    if node.primitive is READ:
        return _can_be_rows_of_tokens(computation, node.inputs[0])
    if node.primitive is VARIABLE:  # one that is updated in place, as a cache is, must keep its shape
        readers = (nodes[reader] for reader in computation.consumers[index])
        values = (nodes[reader.inputs[1]] for reader in readers if reader.has(Trait.ASSIGNMENT))
        return not _is_stack(computation, index) and not any(value.has(Trait.INDEXED) for value in values)
    if node.has(Trait.REDUCTION):
        tokens = tuple(range(len(node.shape) - 1))
        return node.options.axes in ((len(tokens),), tokens, (*tokens, len(tokens)))
    is_elementwise = node.has(Trait.ELEMENTWISE | Trait.GENERATED)
    return _is_dense_layer(computation, index) or (is_elementwise and _broadcasts_alike(computation, index, _THE_LAST))
