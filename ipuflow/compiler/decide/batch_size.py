"""Estimating the largest batch that would fit, for the error of a graph that does not.

A graph has fixed shapes, so no other batch can be tried. The batch is taken to be the first axis of the inputs, and
whatever is computed from them to be in proportion to it.
"""

import numpy as np

from ipuflow.compiler.kernelgen.fusion import fuse, is_elementwise
from ipuflow.compiler.memory import runtime
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import ITERATED, READ
from ipuflow.ir.primitives.host import INPUT

_CODE_AND_WORK = 100_000  # bytes on a tile, with the leanest plans
_UNEVENNESS = 1.1  # of stored tensors
_COPIES_AND_GAPS = 1.25  # of computed ones


def batch_advice(computation: Computation, tiles: int) -> str:
    """Empty if the inputs have no first axis in common, or if the batch is not what is too large."""
    nodes = computation.nodes
    sizes = {node.shape[0] for node in nodes if node.primitive is INPUT and len(node.shape) > 1}
    if len(sizes) != 1 or (present := sizes.pop()) == 1:
        return ""
    resident = sum(node.nbytes for node in nodes if node.has(Trait.RESIDENT) and not node.inputs)
    free = tiles * (len(runtime.DATA) - _CODE_AND_WORK) - _UNEVENNESS * resident
    largest = int(present * max(0, free) / (_COPIES_AND_GAPS * _peak_bytes(computation)))
    if not 0 < largest < present:
        return ""
    return f"use a batch of {largest:,} and not {present:,} (estimated as the largest that fits)"


def _peak_bytes(computation: Computation) -> int:
    """The most that the inputs, and the stored values that follow from them, take at once."""
    nodes, consumers = computation.nodes, computation.consumers
    fusions = fuse(computation)
    batched: set[int] = set()
    for index, node in enumerate(nodes):
        if node.primitive is INPUT or not batched.isdisjoint(node.inputs):
            batched.add(index)

    def is_stored(index: int) -> bool:
        node = nodes[index]
        if node.has(Trait.VIEW):  # a chain of them is one copy, and the host reshapes what it fetches
            return not all(nodes[reader].has(Trait.VIEW | Trait.EFFECT) for reader in consumers[index])
        if is_elementwise(node):
            return index in fusions
        return bool(node.dtype) and not node.has(Trait.EFFECT) and node.primitive not in (READ, ITERATED)

    last_use = list(range(len(nodes)))
    change = np.zeros(len(nodes) + 1)
    for index in sorted(batched, reverse=True):
        uses = (reader if is_stored(reader) else last_use[reader] for reader in consumers[index])
        last_use[index] = max(uses, default=index)
        if is_stored(index):
            change[index] += nodes[index].nbytes
            change[last_use[index] + 1] -= nodes[index].nbytes
    return max(1, int(np.cumsum(change).max()))
