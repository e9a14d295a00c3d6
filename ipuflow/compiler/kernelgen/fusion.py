"""Which elementwise nodes are computed inside which kernel. A kernel ends in an elementwise node or a reduction."""

from dataclasses import dataclass

from ipuflow.compiler.plan.plan import MAX_ARGUMENTS
from ipuflow.graph.nodes import Computation, Node
from ipuflow.ops.formulas import FORMULAS
from ipuflow.ops.reductions import REDUCTIONS

RANDOM = ("uniform", "normal")
_FREE = ("constant", "iota")  # these are written into every kernel that reads them

_MAX_LEAVES = MAX_ARGUMENTS - 2  # the others are the result, and a table of numbers
_MAX_MEMBERS = 64
_CHEAP = 3  # cycles for two elements, that are better spent again than a step is spent on keeping the result
_RANDOM_CYCLES = 8


@dataclass
class Group:
    """What one kernel computes before it stores or reduces the value of `result`."""

    result: int
    members: list[int]  # producers first
    leaves: list[int]  # the tensors that it loads


def is_elementwise(node: Node) -> bool:
    return node.op in FORMULAS or node.op in (*RANDOM, *_FREE)


def cycles(node: Node) -> int:
    """For two elements."""
    return FORMULAS[node.op].cycles if node.op in FORMULAS else _RANDOM_CYCLES * (node.op in RANDOM)


def fuse(computation: Computation) -> dict[int, Group]:
    """The group of each node that ends a kernel. Other elementwise nodes are never stored."""
    nodes, consumers = computation.nodes, computation.consumers
    is_cheap = _cheap_to_repeat(computation)
    groups: dict[int, Group] = {}
    computed_in: dict[int, set[int]] = {}

    def include(group: Group, index: int) -> None:
        free = [each for each in nodes[index].inputs if nodes[each].op in _FREE]
        group.members = sorted({*group.members, index, *free})
        group.leaves = sorted({*group.leaves, *nodes[index].inputs} - {*group.members})

    def has_room(group: Group, index: int) -> bool:
        added = {each for each in nodes[index].inputs if nodes[each].op not in _FREE}
        is_repeated = nodes[index].shape != nodes[group.result].shape and cycles(nodes[index]) > _CHEAP
        fits = len({*group.leaves, *added}) - 1 <= _MAX_LEAVES and len(group.members) < _MAX_MEMBERS
        return fits and not is_repeated

    for index, node in reversed(list(enumerate(nodes))):
        if node.op in REDUCTIONS:
            groups[index], computed_in[index] = Group(node.inputs[0], [], [node.inputs[0]]), {index}
        elif is_elementwise(node):
            readers = consumers[index]
            hosts = {root for each in readers for root in computed_in.get(each, ())}
            if (
                node.op not in _FREE
                and all(each in computed_in and nodes[each].scope == node.scope for each in readers)
                and (len(hosts) == 1 or is_cheap[index])
                and all(has_room(groups[root], index) for root in hosts)
            ):
                computed_in[index] = hosts
            else:
                groups[index], computed_in[index] = Group(index, [], []), {index}
            for root in computed_in[index]:
                include(groups[root], index)
    return groups


def _cheap_to_repeat(computation: Computation) -> list[bool]:
    """Counting all that would be repeated with each node: what only it reads, and what is cheap itself."""
    costs: list[int] = []
    for node in computation.nodes:
        repeated = (
            costs[each]
            for each in set(node.inputs)
            if computation.nodes[each].shape == node.shape
            and (costs[each] <= _CHEAP or len(computation.consumers[each]) == 1)
        )
        costs.append(cycles(node) + (sum(repeated) if node.op in FORMULAS else 0))
    return [cost <= _CHEAP for cost in costs]
