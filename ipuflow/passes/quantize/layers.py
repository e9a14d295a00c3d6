"""Finding the layers of a graph that can be quantised, and their weights."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from ipuflow.ir.builder import Builder, Value
from ipuflow.ir.nodes import DEFAULT_ENTRY, ROOT, Computation, Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import ENTRY, ITERATED, ROW, Named
from ipuflow.ir.primitives.host import OUTPUT, PARAMETER
from ipuflow.ir.primitives.indexing import TAKE
from ipuflow.ir.primitives.products import ATTENTION, MATMUL, suits_half_scores
from ipuflow.ir.primitives.views import TRANSPOSE
from ipuflow.ir.primitives.windows import CONV2D
from ipuflow.ops.movement import reshaped, sliced, transpose
from ipuflow.target.dtypes import FLOATS
from ipuflow.target.layout import LINE

WEIGHTS = "weights"  # the output of a recipe
VALUES = 2  # the position of attention's values among its inputs

_MOST_PASSES = 1024  # of the loops around a layer, each of which has weights of its own
_FEWEST_QUERIES = 64  # fewer do not pay for converting the values
_KEEPS_FIXED = Trait.VIEW | Trait.ELEMENTWISE | Trait.REDUCTION | Trait.GENERATED


class Scheme(NamedTuple):
    """The arguments of `quantize`."""

    weights: str
    activations: str | None
    group: int

    def multiplies_float8(self, node: Node) -> bool:
        """Whether a layer is to run on the matrix unit in FP8. Any other has packed weights."""
        return node.primitive is ATTENTION or (self.weights == self.activations and node.has(Trait.PRODUCT))


class Layer(NamedTuple):
    """A product, a convolution or a look-up with fixed weights; or attention, which has none."""

    index: int
    weights: int | None  # the position of its weights among its inputs
    activations: int | None  # the same, unless it is a look-up
    columns: int  # how many rows of weights it has, each of which gives one element of a result
    inner: int  # the length of those rows
    parameters: tuple[str, ...]  # that its weights are made from
    loops: tuple[int, ...] = ()  # in each of whose passes it has other weights or scales, from the outermost
    obstacle: str = ""  # why it must stay as it is, whatever its values are


class _Sources(NamedTuple):
    """What a value that depends on no input is made from."""

    parameters: tuple[str, ...]
    loops: frozenset[int]


def find_layers(computation: Computation, scheme: Scheme, skip: Collection[str]) -> list[Layer]:
    nodes = computation.nodes
    fixed = _fixed_nodes(computation)
    candidates = (_layer(nodes, index, fixed, scheme) for index in range(len(nodes)))
    found = [layer for layer in candidates if layer]
    weights = (nodes[layer.index].inputs[layer.weights] for layer in found if layer.weights is not None)
    varying = {loop for index in weights for loop in fixed[index].loops}
    layers = [layer._replace(loops=tuple(_around(nodes, layer.index, varying))) for layer in found]
    return [layer._replace(obstacle=_obstacle(nodes, layer, skip)) for layer in layers]


def _fixed_nodes(computation: Computation) -> dict[int, _Sources]:
    assigned = {node.inputs[0] for node in computation.nodes if node.has(Trait.ASSIGNMENT)}
    fixed: dict[int, _Sources] = {}
    for index, node in enumerate(computation.nodes):
        picks = node.primitive in (ITERATED, ROW)
        is_plain = node.has(_KEEPS_FIXED) and not node.has(Trait.RANDOM | Trait.ASSERTS | Trait.PINNED)
        if node.primitive is PARAMETER and index not in assigned:
            fixed[index] = _Sources((node.name,), frozenset())
        elif (picks or is_plain) and all(source in fixed for source in node.inputs):
            names = dict.fromkeys(name for source in node.inputs for name in fixed[source].parameters)
            loops = frozenset([node.region] if picks else []).union(*(fixed[source].loops for source in node.inputs))
            fixed[index] = _Sources(tuple(names), loops)
    return fixed


def _layer(nodes: tuple[Node, ...], index: int, fixed: Mapping[int, _Sources], scheme: Scheme) -> Layer | None:
    node = nodes[index]
    if not all(nodes[source].dtype in FLOATS for source in node.inputs[:1]):
        return None
    if node.primitive is ATTENTION:
        is_wanted = scheme.activations and nodes[node.inputs[VALUES]].dtype == "float16"
        return Layer(index, None, VALUES, 0, node.shape[-1], ()) if is_wanted else None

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
    return Layer(index, position, None if is_look_up else 1 - position, math.prod(weights.shape) // inner, inner, names)


def sums_last_axis(node: Node, position: int) -> bool:
    """Whether the rows of an operand lie along its last axis, and not the one before."""
    if node.primitive is not MATMUL:
        return True
    return bool(node.options.transpose_b) if position else not node.options.transpose_a


def _around(nodes: tuple[Node, ...], index: int, loops: Collection[int]) -> list[int]:
    """Those of some loops that hold a node."""
    regions = []
    while (index := nodes[index].region) != ROOT:
        regions.append(index)
    return [region for region in reversed(regions) if region in loops]


def _obstacle(nodes: tuple[Node, ...], layer: Layer, skip: Collection[str]) -> str:
    node = nodes[layer.index]
    if any(name in skip for name in layer.parameters):
        return "it is skipped"
    if node.least_tiles or getattr(node.options, "plan", ()):
        return "it is pinned to a plan or to tiles"
    if math.prod(nodes[loop].options.count for loop in layer.loops) > _MOST_PASSES:
        return f"it has other weights in each of over {_MOST_PASSES:,} passes"
    if node.primitive is ATTENTION:
        mask_dtype = nodes[node.inputs[-1]].dtype if len(node.inputs) > VALUES + 1 else None
        if not suits_half_scores(node.options.scale, node.options.fill, mask_dtype):
            return "its scale or its fill needs FP32 scores"
        return "it has too few queries to gain" if node.shape[-2] < _FEWEST_QUERIES else ""
    if node.primitive is CONV2D and nodes[node.inputs[1]].shape[1] < LINE:
        return "it has too few channels to gain"
    return "it is too small to gain" if min(layer.columns, layer.inner) < LINE else ""


def passes_of(computation: Computation, layer: Layer) -> Iterator[tuple[int, ...]]:
    """Each combination of the passes of a layer's loops, in the order in which they run."""
    return itertools.product(*(range(computation.nodes[loop].options.count) for loop in layer.loops))


def recipe(computation: Computation, layer: Layer, turns: tuple[int, ...], scheme: Scheme) -> Computation:
    """A computation of a layer's weights in one pass, from parameters, with their rows along the last axes.

    Packed filters have their channels last, as the chip reads them.
    """
    assert layer.weights is not None
    node = computation.nodes[layer.index]
    builder = Builder(Value)
    with builder.inside(builder.emit(ENTRY, (), Named(DEFAULT_ENTRY)).index):
        weights = _copied(builder, computation, node.inputs[layer.weights], dict(zip(layer.loops, turns, strict=True)))
        if not sums_last_axis(node, layer.weights):
            weights = swapped(weights)
        if node.primitive is CONV2D and not scheme.multiplies_float8(node):
            weights = transpose(weights, (0, 2, 3, 1))
        builder.emit(OUTPUT, [weights], Named(WEIGHTS))
    return builder.finish()


def swapped(x: Value) -> Value:
    """With its last two axes exchanged. It undoes such a transpose, so that tied weights have one recipe."""
    axes = (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)
    if x.node.primitive is TRANSPOSE and x.node.options.axes == axes:
        return x.builder.value(x.node.inputs[0])
    return transpose(x, axes)


def _copied(builder: Builder[Value], computation: Computation, last: int, turns: Mapping[int, int]) -> Value:
    """A fixed node and all that it is made from, as they are in one pass of each loop."""

    def sources(node: Node) -> tuple[int, ...]:
        return (node.inputs[turns[node.region]],) if node.primitive is ITERATED else node.inputs

    needed = {last}
    waiting = [last]
    while waiting:
        fresh = set(sources(computation.nodes[waiting.pop()])) - needed
        needed |= fresh
        waiting += fresh

    values: dict[int, Value] = {}
    for index in sorted(needed):
        node = computation.nodes[index]
        inputs = [values[source] for source in sources(node)]
        if node.primitive is ITERATED:
            values[index] = inputs[0]
        elif node.primitive is ROW:
            turn = turns[node.region]
            values[index] = reshaped(sliced(inputs[0], 0, range(turn, turn + 1)), node.shape)
        else:
            region = ROOT if node.primitive is PARAMETER else None
            values[index] = builder.emit(node.primitive, inputs, node.options, region)
    return values[last]
