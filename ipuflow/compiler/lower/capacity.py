"""Refusing a graph that no plan could hold, before anything is allocated for it."""

from ipuflow.compiler.kernelgen import fusion
from ipuflow.compiler.memory import runtime
from ipuflow.compiler.memory.misfit import Consumer, Misfit, RejectedError
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import STATE
from ipuflow.ir.primitives.host import INPUT, OUTPUT, PARAMETER

_MOST_UNSTORED = 64  # times the tiles' memory, that a value may have which exists only inside a kernel
_ALIASES = Trait.VIEW | Trait.CARRIER | Trait.PINNED


def require_room(computation: Computation, tiles: int) -> None:
    nodes, available, groups = computation.nodes, tiles * len(runtime.DATA), fusion.fuse(computation)
    kept = {
        index
        for index, node in enumerate(nodes)
        if node.primitive is PARAMETER or (node.primitive is STATE and not node.inputs)
    }

    def size(indices: set[int]) -> int:
        return sum(nodes[index].nbytes for index in indices)

    # What must be there at once. Most results could be in the memory of an operand, even of a state.
    alone, beside_kept = [], []
    for scope in computation.entries.values():
        beside_kept.append({index for index in computation.children[scope] if nodes[index].primitive is INPUT})
        alone.append(
            {nodes[index].inputs[0] for index in computation.children[scope] if nodes[index].primitive is OUTPUT}
        )
    for index, node in enumerate(nodes):
        if node.has(Trait.PRODUCT):
            beside_kept.append({index, *(each for each in node.inputs if not nodes[each].has(_ALIASES))} - kept)
        elif (
            not fusion.is_elementwise(node)
            or (index in groups and node.inputs)
            or node.nbytes > _MOST_UNSTORED * available
        ):
            alone.append({index})
    fullest = max(kept | max(beside_kept, key=size), *alone, key=size)
    if size(fullest) > available:
        consumers = tuple(Consumer(nodes[index].nbytes, "value", index) for index in sorted(fullest))
        place = f"for tensors on its {tiles:,} tile{'s' * (tiles > 1)}"
        raise RejectedError(Misfit(place, size(fullest), available, consumers))
