"""Which elementwise nodes are computed inside which kernel. A kernel ends in an elementwise node or a reduction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ipuflow.compiler.plan.steps import MAX_ARGUMENTS
from ipuflow.ir.nodes import Computation, Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import ITERATED, STATE
from ipuflow.ir.primitives.creation import CONSTANT, IOTA
from ipuflow.ir.primitives.elementwise import CAST

_FREE = (CONSTANT, IOTA)  # these are written into every kernel that reads them

_MAX_LEAVES = MAX_ARGUMENTS - 2  # the others are the result, and a table of numbers
_MAX_MEMBERS = 64
_CHEAP = 3  # cycles for two elements, that are better spent again than a step is spent on keeping the result
_RANDOM_CYCLES = 8
_SECOND_TENSOR_CYCLES = 3  # to load it again, and perhaps to move it again
_LARGE = 1 << 17  # elements. With fewer, a step of its own takes longer than that


@dataclass
class Fusion:
    """What one kernel computes before it stores or reduces the value of `result`."""

    result: int
    members: list[int]  # producers first
    leaves: list[int]  # the tensors that it loads


def is_elementwise(node: Node) -> bool:
    return node.has(Trait.ELEMENTWISE | Trait.GENERATED)


def cycles(node: Node) -> int:
    """For two elements."""
    if formula := node.primitive.formula:
        return formula.cycles
    return _RANDOM_CYCLES if node.has(Trait.RANDOM) else 0


def fuse(computation: Computation) -> dict[int, Fusion]:
    """The fusion of each node that ends a kernel. Other elementwise nodes are never stored."""
    nodes = computation.nodes
    is_cheap = _cheap_to_repeat(computation)
    fusions: dict[int, Fusion] = {}
    computed_in: dict[int, set[int]] = {}

    def include(fusion: Fusion, index: int) -> None:
        free = [source for source in nodes[index].inputs if nodes[source].primitive in _FREE]
        fusion.members = sorted({*fusion.members, index, *free})
        fusion.leaves = sorted({*fusion.leaves, *nodes[index].inputs} - {*fusion.members})

    def has_room(fusion: Fusion, index: int) -> bool:
        added = {source for source in nodes[index].inputs if nodes[source].primitive not in _FREE}
        is_costly = cycles(nodes[index]) > _CHEAP or _rounds_master_weight(nodes, index)
        is_repeated = nodes[index].shape != nodes[fusion.result].shape and is_costly
        fits = len({*fusion.leaves, *added}) - 1 <= _MAX_LEAVES and len(fusion.members) < _MAX_MEMBERS
        return fits and not is_repeated

    for index, node in reversed(list(enumerate(nodes))):
        if node.has(Trait.REDUCTION):
            fusions[index] = Fusion(node.inputs[0], [], [node.inputs[0]])
            computed_in[index] = {index}
        elif is_elementwise(node):
            readers = computation.consumers[index]
            hosts = {root for reader in readers for root in computed_in.get(reader, ())}
            if (
                node.primitive not in _FREE
                and all(reader in computed_in and nodes[reader].region == node.region for reader in readers)
                and (len(hosts) == 1 or is_cheap[index])
                and all(has_room(fusions[root], index) for root in hosts)
            ):
                computed_in[index] = hosts
            else:
                fusions[index] = Fusion(index, [], [])
                computed_in[index] = {index}
            for root in computed_in[index]:
                include(fusions[root], index)
    return fusions


def _rounds_master_weight(nodes: Sequence[Node], index: int) -> bool:
    """Such as a bias that is trained. A kernel that loaded it in float32 could not work on four halves at once."""
    node = nodes[index]
    return node.primitive is CAST and node.dtype == "float16" and nodes[node.inputs[0]].primitive in (STATE, ITERATED)


def _cheap_to_repeat(computation: Computation) -> list[bool]:
    """Counting all that would be repeated with each node: what only it reads, and what is cheap itself.

    Where a costly value is widened, as for a norm, it is the narrow one that is stored.
    """
    nodes = computation.nodes
    costs: list[int] = []
    for node in nodes:
        if not node.has(Trait.ELEMENTWISE):
            costs.append(cycles(node))
            continue
        tensors = {source for source in node.inputs if nodes[source].shape == node.shape}
        widens = node.primitive is CAST and node.nbytes > nodes[node.inputs[0]].nbytes
        repeated = (
            costs[source]
            for source in tensors
            if costs[source] <= _CHEAP or (len(computation.consumers[source]) == 1 and not widens)
        )
        is_large = math.prod(node.shape) >= _LARGE
        loading = _SECOND_TENSOR_CYCLES if is_large and len(tensors) > 1 else 0
        costs.append(cycles(node) + loading + sum(repeated))
    return [cost <= _CHEAP for cost in costs]
