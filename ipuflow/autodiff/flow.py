"""Which nodes a gradient flows through: those that depend on one of the variables, and that the result depends on."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from ipuflow.graph.tracer import Tracer
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import CALL, RESULT, RETURN
from ipuflow.ir.primitives.views import AUTOGRAD_FUNCTION, RESHAPE, Reshape

_NO_SLOPE = "zero_gradient"  # the rule of such primitives as floor and detach


def active_nodes(nodes: Sequence[Node], y: int, xs: Collection[int]) -> set[int]:
    """The nodes that lie on a path of floats from one of `xs` to `y`.

    A loop's variable counts as depending on all that is assigned to it, and a state on nothing.
    """
    # A torch.autograd.Function may give a gradient where its own operators have none, so it is looked at even then.
    opaque = {index for index, node in enumerate(nodes) if node.primitive is AUTOGRAD_FUNCTION}
    starts = {*xs, *(opaque & _dependents(nodes, xs))} if opaque else xs
    sources: dict[int, list[int]] = defaultdict(list)
    readers: dict[int, list[int]] = defaultdict(list)
    for index, node in enumerate(nodes):
        if node.has(Trait.EFFECT | Trait.RESIDENT) or node.primitive.gradient == _NO_SLOPE:
            continue
        reader, *inputs = node.inputs if node.has(Trait.ASSIGNMENT) else (index, *node.inputs)
        if _holds_floats(nodes[reader]):
            sources[reader] += inputs
            for source in inputs:
                readers[source].append(reader)
    return _reached([y], sources) & _reached(starts, readers)


def _dependents(nodes: Sequence[Node], xs: Collection[int]) -> set[int]:
    dependents = set(xs)
    for index, node in enumerate(nodes):
        if not dependents.isdisjoint(node.inputs) or node.has(Trait.CARRIER):
            dependents.add(index)
    return dependents


def _holds_floats(node: Node) -> bool:
    types = node.type if isinstance(node.type, tuple) else (node.type,)
    return any(type_.dtype.startswith("float") for type_ in types)


def _reached(starts: Iterable[int], neighbours: Mapping[int, Sequence[int]]) -> set[int]:
    reached: set[int] = set()
    waiting = list(starts)
    while waiting:
        if (index := waiting.pop()) not in reached:
            reached.add(index)
            waiting += neighbours.get(index, ())
    return reached


def dissolve_calls(tracer: Tracer) -> None:
    """Move the nodes of each finished call to the region around it, where the backward pass can read them.

    Every node keeps its number, so the user's tensors stay good. The calls themselves are then unused.
    """
    nodes = tracer.nodes
    returned = {node.region: node.inputs for node in nodes if node.primitive is RETURN}
    for index, node in enumerate(nodes):
        if node.primitive is RESULT and nodes[node.inputs[0]].primitive is CALL:
            value = returned[node.inputs[0]][node.options.position]
            node = replace(node, op=RESHAPE.name, inputs=(value,), options=Reshape(node.shape))
        if node.region in returned and node.primitive is not RETURN:
            node = replace(node, region=nodes[node.region].region)
        nodes[index] = node
