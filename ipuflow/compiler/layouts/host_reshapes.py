"""Which reshapes the host does. It packs and unpacks every tensor anyway, so they cost the chip nothing."""

from typing import NamedTuple

from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitive import Trait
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
