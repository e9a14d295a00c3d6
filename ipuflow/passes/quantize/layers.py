"""Finding the layers of a graph that can be quantised, and their weights."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from ipuflow.ir.nodes import ROOT, Computation, Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.elementwise import ADD
from ipuflow.ir.primitives.indexing import TAKE
from ipuflow.ir.primitives.products import ATTENTION, MATMUL
from ipuflow.ir.primitives.views import RESHAPE, TRANSPOSE
from ipuflow.ir.primitives.windows import CONV2D
from ipuflow.ir.types import Shape
from ipuflow.passes.quantize.fixed import Sources, without_skipped
from ipuflow.target.dtypes import FLOATS
from ipuflow.target.layout import LINE
from ipuflow.target.scores import suits_half_scores

VALUES = 2  # the position of attention's values among its inputs
REORDERS = (RESHAPE, TRANSPOSE)

_MOST_PASSES = 1024  # of the loops around a layer, each of which has weights of its own
# With fewer, attention does not gain what converting its values costs.
_FEWEST_QUERIES = 64
_FEWEST_KEYS = 256


class Scheme(NamedTuple):
    """The arguments of `quantize`."""

    weights: str
    activations: str | None
    group: int

    def multiplies_float8(self, node: Node) -> bool:
        """Whether a layer is to run on the matrix unit in FP8."""
        return bool(self.activations) and (node.primitive is ATTENTION or node.has(Trait.PRODUCT))

    def packs(self, node: Node) -> bool:
        """Whether a layer's weights are stored in groups. Otherwise they are plain FP8, for the matrix unit."""
        return self.weights != "float8" or not self.multiplies_float8(node)


@dataclass(frozen=True)
class FloatLayer:
    """A product, a convolution or a look-up with fixed weights; or attention, which has none."""

    index: int
    weights: int | None  # the position of its weights among its inputs
    activations: int | None  # the same, unless it is a look-up
    columns: int  # how many rows of weights it has, each of which gives one element of a result
    inner: int  # the length of those rows
    parameters: tuple[str, ...]  # that its weights are made from
    loops: tuple[int, ...] = ()  # in each of whose passes it has other weights or scales, from the outermost
    bias_add: int | None = None  # the node that adds a fixed bias to its result, if that is all that reads it
    bias: int | None = None  # that node's other input
    is_centred: bool = False  # whether each channel of its activations loses its mean before the cast to FP8
    obstacle: str = ""  # why it must stay as it is, whatever its values are


def find_layers(
    computation: Computation, fixed: Mapping[int, Sources], scheme: Scheme, skip: Collection[str]
) -> list[FloatLayer]:
    """Every layer of the graph, in order, and so also those that have an obstacle."""
    nodes = computation.nodes
    candidates = (_layer(nodes, index, fixed, scheme) for index in range(len(nodes)))
    found = [layer for layer in candidates if layer]
    weights = (nodes[layer.index].inputs[layer.weights] for layer in found if layer.weights is not None)
    varying = {loop for index in weights for loop in fixed[index].loops}
    layers = [replace(layer, loops=tuple(_enclosing(nodes, layer.index, varying))) for layer in found]
    adjustable = without_skipped(fixed, skip)
    return [
        replace(_with_bias(computation, layer, adjustable), obstacle=_obstacle(nodes, layer, skip)) for layer in layers
    ]


def _layer(nodes: tuple[Node, ...], index: int, fixed: Mapping[int, Sources], scheme: Scheme) -> FloatLayer | None:
    node = nodes[index]
    if not node.inputs or nodes[node.inputs[0]].dtype not in FLOATS:
        return None
    if node.primitive is ATTENTION:
        is_wanted = scheme.activations and nodes[node.inputs[VALUES]].dtype == "float16"
        return FloatLayer(index, None, VALUES, 0, node.shape[-1], ()) if is_wanted else None

    are_fixed = [source in fixed for source in node.inputs]
    is_look_up = node.primitive is TAKE and node.options.axis == 0 and len(node.shape) == 2
    if node.primitive in (MATMUL, CONV2D) and are_fixed == [False, True]:
        position = 1
    elif (node.primitive is MATMUL or is_look_up) and are_fixed == [True, False]:
        position = 0
    else:
        return None
    weights = nodes[node.inputs[position]]
    names = fixed[node.inputs[position]].parameters
    if not names or len(weights.shape) < 2 or weights.dtype not in FLOATS:
        return None
    if node.primitive is CONV2D:
        inner = math.prod(weights.shape[1:])
    else:
        inner = weights.shape[-1 if sums_last_axis(node, position) else -2]
    activations = None if is_look_up else 1 - position
    return FloatLayer(index, position, activations, math.prod(weights.shape) // inner, inner, names)


def _with_bias(computation: Computation, layer: FloatLayer, fixed: Mapping[int, Sources]) -> FloatLayer:
    """The layer, with its bias if that can be corrected. For that, every row of weights must meet every channel."""
    nodes = computation.nodes
    node = nodes[layer.index]
    reader, *others = computation.consumers[layer.index]
    if layer.weights is None or layer.activations is None or others or nodes[reader].primitive is not ADD:
        return layer
    is_plain = (
        node.options.groups == 1 if node.primitive is CONV2D else len(nodes[node.inputs[layer.weights]].shape) == 2
    )
    along_rows = shape_along_rows(nodes, layer)
    for bias in nodes[reader].inputs:
        is_fixed = bias in fixed and fixed[bias].parameters and fixed[bias].loops <= set(layer.loops)
        has_shape = (
            nodes[bias].shape[-len(along_rows) :] == along_rows and math.prod(nodes[bias].shape) == layer.columns
        )
        if is_plain and is_fixed and has_shape and nodes[reader].region == node.region:
            return replace(layer, bias_add=reader, bias=bias)
    return layer


def shape_along_rows(nodes: tuple[Node, ...], layer: FloatLayer) -> Shape:
    """The shape that broadcasts one value for each row of weights to the layer's result."""
    assert layer.weights is not None
    assert layer.activations is not None
    node = nodes[layer.index]
    if node.primitive is CONV2D:
        return layer.columns, 1, 1
    batch = nodes[node.inputs[layer.weights]].shape[:-2]
    columns = layer.columns // math.prod(batch)
    if len(nodes[node.inputs[layer.activations]].shape) == 1 or (layer.weights and not batch):
        return *batch, columns
    return (*batch, 1, columns) if layer.weights else (*batch, columns, 1)


def sums_last_axis(node: Node, position: int) -> bool:
    """Whether the rows of an operand lie along its last axis, and not the one before."""
    if node.primitive is not MATMUL:
        return True
    return bool(node.options.transpose_b) if position else not node.options.transpose_a


def channel_axis(nodes: tuple[Node, ...], layer: FloatLayer) -> int:
    """The axis of a layer's activations that it sums over."""
    assert layer.activations is not None
    node = nodes[layer.index]
    rank = len(nodes[node.inputs[layer.activations]].shape)
    if node.primitive is CONV2D:
        return 1
    return rank - 1 if rank == 1 or sums_last_axis(node, layer.activations) else rank - 2


def is_padded(node: Node) -> bool:
    """Whether a layer is a convolution that reads zeros round its images."""
    return node.primitive is CONV2D and any(before or after for before, after in node.options.padding)


def path_to_origin(nodes: tuple[Node, ...], layer: FloatLayer) -> list[int]:
    """From a layer's activations back through reshapes and transposes to their *origin*, the node that is cast to FP8.

    There the cast fuses with the work that makes them. An input is cast where the layer reads it, so that the host
    can still do its reordering.
    """
    assert layer.activations is not None
    path = [nodes[layer.index].inputs[layer.activations]]
    while nodes[path[-1]].primitive in REORDERS:
        path.append(nodes[path[-1]].inputs[0])
    return path[:1] if nodes[path[-1]].has(Trait.FROM_HOST) else path


def _enclosing(nodes: tuple[Node, ...], index: int, loops: Collection[int]) -> list[int]:
    """Those of `loops` that hold a node, from the outermost."""
    regions = []
    while (index := nodes[index].region) != ROOT:
        regions.append(index)
    return [region for region in reversed(regions) if region in loops]


def _obstacle(nodes: tuple[Node, ...], layer: FloatLayer, skip: Collection[str]) -> str:
    node = nodes[layer.index]
    if any(name in skip for name in layer.parameters):
        return "it is skipped"
    if node.least_tiles:
        return "it is pinned to a plan or to tiles"
    if math.prod(nodes[loop].options.count for loop in layer.loops) > _MOST_PASSES:
        return f"it has other weights in each of over {_MOST_PASSES:,} passes"
    if node.primitive is ATTENTION:
        mask_dtype = nodes[node.inputs[-1]].dtype if len(node.inputs) > VALUES + 1 else None
        if not suits_half_scores(node.options.scale, node.options.fill, mask_dtype):
            return "its scale or its fill needs FP32 scores"
        is_short = node.shape[-2] < _FEWEST_QUERIES or nodes[node.inputs[VALUES]].shape[-2] < _FEWEST_KEYS
        return "it has too few tokens to gain" if is_short else ""
    if node.primitive is CONV2D and nodes[node.inputs[1]].shape[1] < LINE:
        return "it has too few channels to gain"
    return "it is too small to gain" if min(layer.columns, layer.inner) < LINE else ""


def passes_of(computation: Computation, layer: FloatLayer) -> Iterator[tuple[int, ...]]:
    """Each combination of the passes of a layer's loops, in the order in which they run."""
    return itertools.product(*(range(computation.nodes[loop].options.count) for loop in layer.loops))
