"""Finding where the gain of FP8 activations can go into the parameters of what makes them, and so cost nothing.

A step is *linear in scale* if scaling its operands scales its result alike, as with a ReLU, a max pool or a residual
sum. Values that such steps join can all carry one gain, if layers in FP8 or norms make them, and only layers in FP8
read them.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from ipuflow.ir.nodes import Computation, Node
from ipuflow.ir.primitives.composites import LAYER_NORM, RMS_NORM
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.ir.primitives.elementwise import ADD, CAST, MAXIMUM
from ipuflow.ir.primitives.windows import MAX_POOL
from ipuflow.passes.quantize.fixed import Sources
from ipuflow.passes.quantize.layers import REORDERS, FloatLayer, path_to_origin
from ipuflow.target.dtypes import FLOATS


class GainFolding(NamedTuple):
    producers: list[FloatLayer]  # whose factors and biases take the gain
    norms: list[int]  # whose weights and biases take it
    readers: list[FloatLayer]  # which then need not multiply by it


def gain_foldings(
    computation: Computation, layers: Collection[FloatLayer], fixed: Mapping[int, Sources]
) -> list[GainFolding]:
    """`layers` are those that multiply in FP8, and the parameters of `fixed` nodes may be changed."""
    nodes = computation.nodes
    by_index = {layer.index: layer for layer in layers}
    by_result = {layer.bias_add or layer.index: layer for layer in layers}
    foldings = []
    visited: set[int] = set()
    for layer in layers:
        origin = path_to_origin(nodes, layer)[-1]
        if origin in visited:
            continue
        values = _joined_values(computation, origin, by_result)
        visited |= values
        sources = sorted(index for index in values if index in by_result or not _scaled_inputs(nodes, index))
        norms = [index for index in sources if index not in by_result]
        exits = sorted({reader for index in values for reader in computation.consumers[index]} - (values - {*sources}))
        can_fold = (
            all(_can_take_gain(nodes[index], layer, fixed) for index in norms)
            and all(index in by_index and _reads_as_activations(nodes, by_index[index], values) for index in exits)
            and len({nodes[index].region for index in (*values, *exits)}) == 1
        )
        if can_fold:
            producers = [by_result[index] for index in sources if index in by_result]
            foldings.append(GainFolding(producers, norms, [by_index[index] for index in exits]))
    return foldings


def _joined_values(computation: Computation, first: int, results: Collection[int]) -> set[int]:
    """The nodes that steps linear in scale join to `first`, in either direction. It stops at layers' `results`."""
    nodes = computation.nodes

    def scaled_inputs(index: int) -> tuple[int, ...]:
        return () if index in results else _scaled_inputs(nodes, index)

    found = {first}
    waiting = [first]
    while waiting:
        index = waiting.pop()
        readers = [reader for reader in computation.consumers[index] if index in scaled_inputs(reader)]
        fresh = {*scaled_inputs(index), *readers} - found
        found |= fresh
        waiting += fresh
    return found


def _scaled_inputs(nodes: tuple[Node, ...], index: int) -> tuple[int, ...]:
    """The inputs that must have a gain for a node to have it. There are none unless it is linear in scale."""
    node = nodes[index]
    if node.dtype not in FLOATS or any(nodes[source].dtype not in FLOATS for source in node.inputs):
        return ()
    if node.primitive is MAXIMUM:
        limit = nodes[node.inputs[1]]
        return node.inputs[:1] if limit.primitive is CONSTANT and limit.options.value == 0 else ()
    return node.inputs if node.primitive in (*REORDERS, MAX_POOL, CAST, ADD) else ()


def _can_take_gain(node: Node, reader: FloatLayer, fixed: Mapping[int, Sources]) -> bool:
    """Whether a node is a norm whose weight and bias can be replaced, in each pass of the reader's loops."""
    if node.primitive not in (LAYER_NORM, RMS_NORM) or not node.options.has_weight:
        return False
    return all(index in fixed and fixed[index].loops <= set(reader.loops) for index in node.inputs[1:])


def _reads_as_activations(nodes: tuple[Node, ...], layer: FloatLayer, values: Collection[int]) -> bool:
    """Whether its activations are the only one of its inputs among `values`."""
    positions = [position for position, source in enumerate(nodes[layer.index].inputs) if source in values]
    return positions == [layer.activations]
