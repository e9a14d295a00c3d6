"""Refusing a graph that no plan could hold, or a candidate that is not worth trying, before anything is decided."""

from ipuflow.base.text import counted
from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.memory import runtime
from ipuflow.compiler.memory.out_of_memory import Consumer, OutOfMemory, OutOfMemoryError
from ipuflow.compiler.products.budget import MemoryBudget
from ipuflow.ir.nodes import UPDATING, Computation, Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import ITERATED, PASS_RESULT, READ, ROW, UPDATE
from ipuflow.ir.primitives.host import INPUT, OUTPUT
from ipuflow.ir.primitives.tiles import PLACE

_MOST_UNSTORED = 64  # times the tiles' memory, that a value may have which exists only inside a kernel


def require_room(decider: Decider) -> None:
    nodes = decider.nodes
    available = decider.tiles * len(runtime.DATA)
    # A state that has a first value lies in the memory of that parameter.
    resident = {index for index, node in enumerate(nodes) if node.has(Trait.RESIDENT) and not node.inputs}

    def size(indices: set[int]) -> int:
        return sum(nodes[index].nbytes for index in indices)

    # Sets of nodes that must be there at once. Most results could be in the memory of an operand, even of a state.
    alone: list[set[int]] = []
    beside_resident: list[set[int]] = []
    for region in decider.computation.entries.values():
        children = decider.computation.children[region]
        beside_resident.append({index for index in children if nodes[index].primitive is INPUT} - decider.new_states)
        beside_resident.append(_waiting_gradients(decider.computation, children))
        alone.append({nodes[index].inputs[0] for index in children if nodes[index].primitive is OUTPUT})
    for index, node in enumerate(nodes):
        is_elementwise = node.has(Trait.ELEMENTWISE | Trait.GENERATED)
        is_stored = not is_elementwise or (index in decider.fusions and bool(node.inputs))
        if node.has(Trait.PRODUCT):
            operands = {operand for operand in node.inputs if not _may_be_an_alias(nodes[operand])}
            beside_resident.append({index, *operands} - resident)
        elif is_stored or node.nbytes > _MOST_UNSTORED * available:
            alone.append({index})
    fullest = max(resident | max(beside_resident, key=size), *alone, key=size)
    if size(fullest) > available:
        consumers = tuple(Consumer(nodes[index].nbytes, "value", index) for index in sorted(fullest))
        place = f"for tensors on its {counted(decider.tiles, 'tile')}"
        raise OutOfMemoryError(OutOfMemory(place, size(fullest), available, consumers))


def give_way_if_cramped(decider: Decider) -> None:
    """A training step takes long to build, so only the likeliest plan is tried if its products have very little room.

    That one recomputes its activations, and is roomy, since leaner plans spend on code what they save on tensors.
    """
    if decider.strategy.is_roomy and not decider.strategy.could_recompute:
        return
    if shortage := MemoryBudget(decider, range(decider.tiles)).shortage:
        available = len(runtime.DATA)
        raise OutOfMemoryError(OutOfMemory("on each tile", available + shortage, available, (), is_estimate=True))


def _waiting_gradients(computation: Computation, children: list[int]) -> set[int]:
    """The stored gradients that are all there when an entry point's first weight is updated."""
    nodes = computation.nodes
    updates = (index for index in children if nodes[index].primitive is UPDATE and nodes[index].phase == UPDATING)
    first = next((index for index in updates if nodes[nodes[index].inputs[0]].shape), 0)
    return {
        index
        for index in children
        if index < first
        and (nodes[index].has(Trait.PRODUCT) or nodes[index].primitive is PASS_RESULT)
        and any(nodes[reader].phase == UPDATING for reader in computation.consumers[index])
    }


def _may_be_an_alias(node: Node) -> bool:
    return node.has(Trait.VIEW) or node.primitive in (READ, ITERATED, ROW, PLACE)
