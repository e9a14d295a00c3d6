"""Finding where the gain of FP8 activations can go into the parameters of what makes them, and so cost nothing."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ipuflow.ir.nodes import Computation, Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.composites import LAYER_NORM, RMS_NORM
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.ir.primitives.elementwise import CAST, MAXIMUM
from ipuflow.ir.primitives.views import RESHAPE, TRANSPOSE
from ipuflow.ir.primitives.windows import MAX_POOL
from ipuflow.passes.quantize.fixed import Sources
from ipuflow.passes.quantize.layers import Layer
from ipuflow.target.dtypes import FLOATS

_REORDERS = (RESHAPE, TRANSPOSE)


class GainFolding(NamedTuple):
    producer: int  # a layer in FP8, or a norm, whose parameters take the gain
    origin: int  # the node that is cast to FP8
    readers: list[Layer]


def path_to_origin(nodes: tuple[Node, ...], layer: Layer) -> list[int]:
    """From a layer's activations back to the node that is cast. Ahead of reshapes, the cast fuses into their producer.

    Those of what the host sends are left to the host.
    """
    assert layer.activations is not None
    path = [nodes[layer.index].inputs[layer.activations]]
    while nodes[path[-1]].primitive in _REORDERS:
        path.append(nodes[path[-1]].inputs[0])
    return path[:1] if nodes[path[-1]].has(Trait.FROM_HOST) else path


def gain_foldings(
    computation: Computation, layers: Collection[Layer], fixed: Mapping[int, Sources]
) -> list[GainFolding]:
    """`layers` are those that multiply in FP8. Nothing but them may read a value that has its gain already."""
    nodes = computation.nodes
    producers = {layer.bias_add or layer.index: layer.index for layer in layers}  # by the node that ends each
    by_origin = defaultdict(list)
    for layer in layers:
        by_origin[path_to_origin(nodes, layer)[-1]].append(layer)

    foldings = []
    for origin, readers in by_origin.items():
        if not _is_only_for(computation, readers):
            continue
        last = _before_proportional_steps(computation, origin)
        node = nodes[last]
        has_weights = node.primitive in (LAYER_NORM, RMS_NORM) and node.options.has_weight
        loops = set(readers[0].loops)
        is_norm = has_weights and all(scale in fixed and fixed[scale].loops <= loops for scale in node.inputs[1:])
        if (is_norm or last in producers) and all(nodes[layer.index].region == node.region for layer in readers):
            foldings.append(GainFolding(producers.get(last, last), origin, readers))
    return foldings


def _is_only_for(computation: Computation, readers: Collection[Layer]) -> bool:
    """Whether the paths from their origin lead only to the activations of these layers."""
    nodes = computation.nodes
    on_paths = {index for layer in readers for index in path_to_origin(nodes, layer)}
    ends = {layer.index for layer in readers if sum(source in on_paths for source in nodes[layer.index].inputs) == 1}
    return all((on_paths | ends).issuperset(computation.consumers[index]) for index in on_paths)


def _before_proportional_steps(computation: Computation, index: int) -> int:
    """The earliest node whose scaling scales this one alike, and nothing else."""
    nodes = computation.nodes
    while _is_proportional(nodes, node := nodes[index]) and computation.consumers[node.inputs[0]] == [index]:
        index = node.inputs[0]
    return index


def _is_proportional(nodes: tuple[Node, ...], node: Node) -> bool:
    if node.primitive is MAXIMUM:
        limit = nodes[node.inputs[1]]
        return limit.primitive is CONSTANT and limit.options.value == 0
    return node.primitive in (*_REORDERS, MAX_POOL, CAST) and nodes[node.inputs[0]].dtype in FLOATS
