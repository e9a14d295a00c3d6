"""The rule for views. It finds where each element lies by doing to addresses what the views do to values."""

from collections.abc import Sequence

import numpy as np

from ipuflow.compiler.decide.work import Gather
from ipuflow.compiler.emit.builder import Builder
from ipuflow.compiler.move.gather import gather
from ipuflow.compiler.move.runs import FILL, element_addresses
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.target.dtypes import stored


def emit_gather(builder: Builder, work: Gather, operands: Sequence[Sharded]) -> Sharded:
    fragment = work.fragment
    shapes = (declared.shape for declared in fragment.operands)
    addresses = dict(enumerate(map(np.reshape, element_addresses(operands), shapes)))

    fill = b""
    members = list(enumerate(fragment.members, len(operands)))
    last_readers = {source: number for number, node in members for source in node.inputs}
    for number, node in members:
        if node.primitive is CONSTANT:
            fill = np.array(node.options.value, stored(node.dtype)).tobytes()
            addresses[number] = np.broadcast_to(np.int32(FILL), node.shape)
        else:
            assert node.primitive.reference
            addresses[number] = node.primitive.reference(node.options, *(addresses[source] for source in node.inputs))
        for source in {source for source in node.inputs if last_readers[source] == number}:
            del addresses[source]
    number, view = members[-1]
    return gather(builder, work.layout, view.dtype, addresses.pop(number), operands, fill)
