"""Rough cycles and bytes of a graph's nodes, before anything is planned. They only have to balance the cards."""

import math

from ipuflow.ir.nodes import ROOT, Computation
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import REPEAT
from ipuflow.ir.primitives.products import ATTENTION, MATMUL
from ipuflow.ir.primitives.windows import CONV2D
from ipuflow.target import memory

_STEP_CYCLES = 300  # however small the work
_PRODUCT_STEPS = 5
_MULTIPLIES_A_CYCLE = 80  # on one tile, for operands of one byte; what plans usually reach is less than the peak
_BYTES_A_CYCLE = 4
_COMPOSITE_CYCLES = 4  # an element

_CODE_AND_GAPS = 70_000  # bytes of each tile


def capacity(tiles: int) -> int:
    """The bytes of tensors that a card can be expected to hold."""
    return tiles * (memory.END - memory.HOST_WINDOW.stop - _CODE_AND_GAPS)


def cycles_of(computation: Computation, index: int, tiles: int) -> float:
    """For all the passes of the counted loops around it."""
    nodes = computation.nodes
    node = nodes[index]
    size = math.prod(node.shape)
    if node.has(Trait.PRODUCT):
        first = nodes[node.inputs[0]]
        element_bytes = first.nbytes / math.prod(first.shape)
        moved = node.nbytes + sum(nodes[source].nbytes for source in node.inputs)
        work = _multiplies(computation, index) * element_bytes**2 / 2 / _MULTIPLIES_A_CYCLE + moved / _BYTES_A_CYCLE
        cycles = _PRODUCT_STEPS * _STEP_CYCLES + work / tiles
    elif formula := node.has(Trait.ELEMENTWISE) and node.primitive.formula:
        cycles = size * formula.cycles / 2 / tiles
    elif node.has(Trait.COMPOSITE | Trait.REDUCTION):
        cycles = 2 * _STEP_CYCLES + math.prod(nodes[node.inputs[0]].shape) * _COMPOSITE_CYCLES / tiles
    elif node.has(Trait.CARRIER | Trait.RESIDENT | Trait.GENERATED) or not node.dtype:
        cycles = 0
    else:
        least = min([node.nbytes, *(nodes[source].nbytes for source in node.inputs[1:2])])  # as in an update
        cycles = _STEP_CYCLES + least / _BYTES_A_CYCLE / tiles
    while (index := nodes[index].region) != ROOT:
        if nodes[index].primitive is REPEAT:
            cycles *= nodes[index].options.count
    return cycles


def _multiplies(computation: Computation, index: int) -> float:
    node = computation.nodes[index]
    a, b, *_ = (computation.nodes[source].shape for source in node.inputs)
    size = math.prod(node.shape)
    if node.primitive is MATMUL:
        return size * int(node.options.oriented(a, b)[0][-1])
    if node.primitive is ATTENTION:
        return (math.prod(a) + size) * b[-2]
    if node.primitive is CONV2D:
        return size * math.prod(b[1:])
    return math.sqrt(math.prod(a) * math.prod(b) * size)  # which is exact for two matrices
