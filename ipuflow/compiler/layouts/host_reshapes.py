"""What the host does in the chip's place. It packs and unpacks every tensor anyway, so this costs no cycles."""

from typing import NamedTuple

from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import UPDATE
from ipuflow.ir.primitives.host import INPUT
from ipuflow.ir.primitives.views import RESHAPE


class HostReshapes(NamedTuple):
    """Each maps a node to the one that stands for it on the other side."""

    sent: dict[int, int]  # from what the host sends, in the shape that the chip gets, to its input or parameter
    fetched: dict[int, int]  # from a reshape to its operand, which the host may fetch instead


def host_reshapes(computation: Computation) -> HostReshapes:
    """An input or a parameter is sent only once, so the host reshapes it only if nothing else reads it."""
    sent: dict[int, int] = {}
    fetched: dict[int, int] = {}
    for index, node in enumerate(computation.nodes):
        if node.has(Trait.FROM_HOST):
            sent[index] = index
        elif node.primitive is RESHAPE:
            (source,) = node.inputs
            fetched[index] = source
            if source in sent and computation.consumers[source] == [index]:
                sent[index] = sent[source]
    return HostReshapes(sent, fetched)


def new_states(computation: Computation) -> set[int]:
    """The inputs of each entry point that does nothing but set states. The host puts them in those states' memory."""
    nodes = computation.nodes
    found: set[int] = set()
    for entry in computation.entries.values():
        members = computation.children[entry]
        inputs = {index for index in members if nodes[index].primitive is INPUT}
        stored = [nodes[index].inputs[1] for index in members if nodes[index].primitive is UPDATE]
        if sorted(stored) == sorted(inputs) and len(members) == 2 * len(inputs):
            found |= inputs
    return found
