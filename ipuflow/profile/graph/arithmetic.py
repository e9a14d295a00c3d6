"""The FLOP that a graph's products need, which is less than the matrix unit does if their operands are padded."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from ipuflow.ir.nodes import Computation, Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.packed import PACKED_MATMUL
from ipuflow.ir.primitives.products import ATTENTION, MATMUL
from ipuflow.ir.primitives.windows import CONV2D, DEPTHWISE
from ipuflow.target.dtypes import FLOATS


def product_flops(written: Computation, optimized: Computation) -> dict[int, float]:
    """By node of the optimized graph, where its steps' own counts will not do.

    Passes pad and reshape convolutions, so those count as they were written.
    """
    convolutions = {node.operation for node in written.nodes if node.primitive is CONV2D}
    as_written: Counter[str] = Counter()
    for node in written.nodes:
        if node.operation in convolutions:
            as_written[node.operation] += _flops(node, written.nodes)

    flops: dict[int, float] = {}
    lowered = defaultdict(list)
    for index, node in enumerate(optimized.nodes):
        if node.operation in convolutions and (node.has(Trait.PRODUCT) or node.primitive is DEPTHWISE):
            lowered[node.operation].append(index)
        elif own := _flops(node, optimized.nodes):
            flops[index] = own
        elif _does_no_arithmetic(node, optimized.nodes):
            flops[index] = 0
    for operation, indices in lowered.items():
        flops |= dict.fromkeys(indices, as_written[operation] / len(indices))
    return flops


def _does_no_arithmetic(node: Node, nodes: Sequence[Node]) -> bool:
    """On floats. A gather may be done by adding up zeros, but needs none of that."""
    dtypes = {node.dtype, *(nodes[operand].dtype for operand in node.inputs)}
    is_gather = node.has(Trait.INDEXED) and node.has(Trait.COPIES)
    return is_gather or (node.has(Trait.ELEMENTWISE | Trait.REDUCTION) and dtypes.isdisjoint(FLOATS))


def _flops(node: Node, nodes: Sequence[Node]) -> int:
    """A multiplication and an addition for each term of each sum. It is 0 for a node that is no product."""
    shapes = [nodes[operand].shape for operand in node.inputs]
    if node.primitive is MATMUL:
        left, _ = node.options.oriented(*shapes[:2])
        return int(2 * math.prod(node.shape) * left[-1])
    if node.primitive is PACKED_MATMUL:
        return 2 * math.prod(node.shape) * shapes[0][-1]
    if node.primitive is CONV2D:
        return 2 * math.prod(node.shape) * math.prod(shapes[1][1:])
    if node.primitive is ATTENTION:
        (*heads, queries, width), (*_, keys, _) = shapes[:2]
        scores = queries * keys
        if node.options.causal:  # query i sees only the first i + 1 keys
            diagonal = min(queries, keys)
            scores = diagonal * (diagonal + 1) // 2 + (queries - diagonal) * keys
        return 2 * math.prod(heads) * scores * (width + node.shape[-1])
    return 0
