"""Giving very long scans a counter, with which they read and write their rows.

A pass normally finds its row by a pointer, so a tile that has a part of one row must have that part of all of them.
That takes at least a line for each pass: 640 KB for 10,000 float32 numbers. Rows that are found by an index can lie on
any tiles, and several can share a line.
"""

from collections import Counter
from collections.abc import Sequence

from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import Computation, Node
from ipuflow.ir.primitives.control import ASSIGN, ASSIGN_ROW, READ, REPEAT, ROW, VARIABLE, Variable
from ipuflow.ir.primitives.creation import CONSTANT, Constant
from ipuflow.ir.primitives.elementwise import ADD
from ipuflow.ir.primitives.indexing import DYNAMIC_SLICE, DYNAMIC_UPDATE, Along, DynamicSlice
from ipuflow.ir.rewrite import Rewriter, rewrite
from ipuflow.ops.movement import reshaped
from ipuflow.target import memory
from ipuflow.target.dtypes import DTYPES
from ipuflow.target.layout import LINE

_MOST_BYTES = memory.SIZE // 2  # on a tile, for the rows of all the scans that use pointers


def index_long_scans(computation: Computation) -> Computation:
    nodes = computation.nodes
    if not (loops := _too_long(nodes)):
        return computation
    stacks = {node.inputs[0] for node in nodes if node.primitive is ASSIGN_ROW and node.region in loops}
    counters: dict[int, Value] = {}  # by loop: the number of this pass

    def rule(rewriter: Rewriter[Value], index: int) -> Value | None:
        node = nodes[index]
        if index in stacks:  # an update reads the rows that it does not write
            zeros = rewriter.emit(CONSTANT, (), Constant(0, node.shape, node.dtype))
            return rewriter.copy(index, [zeros])
        if node.primitive is REPEAT and index in loops:
            loop, counters[index] = _counting_loop(rewriter, index)
            return loop
        if node.primitive is ROW and node.region in loops:
            (rows,) = rewriter.inputs(index)
            row = rewriter.emit(DYNAMIC_SLICE, [rows, counters[node.region]], DynamicSlice(axis=0, size=1))
            return reshaped(row, node.shape)
        if node.primitive is ASSIGN_ROW and node.region in loops:
            stack, row = rewriter.inputs(index)
            operands = [rewriter.emit(READ, [stack]), reshaped(row, (1, *row.shape)), counters[node.region]]
            return rewriter.emit(ASSIGN, [stack, rewriter.emit(DYNAMIC_UPDATE, operands, Along(axis=0))])
        return None

    return rewrite(computation, Value, rule)


def _too_long(nodes: Sequence[Node]) -> set[int]:
    """The scans that take most of a tile, until the others fit on one together."""
    least_bytes: Counter[int] = Counter()  # by loop
    for node in nodes:
        if node.primitive in (ROW, ASSIGN_ROW):
            rows = nodes[node.inputs[0]]
            least_bytes[node.region] += DTYPES[rows.dtype].bytes_for(LINE * rows.shape[0])
    remaining = least_bytes.total()
    loops = set()
    for loop, size in least_bytes.most_common():
        if remaining > _MOST_BYTES:
            loops.add(loop)
            remaining -= size
    return loops


def _counting_loop(rewriter: Rewriter[Value], index: int) -> tuple[Value, Value]:
    """A copy of a loop's node, and the number of each of its passes."""
    counter = rewriter.emit(VARIABLE, [rewriter.emit(CONSTANT, (), Constant(0, (), "int32"))], Variable((), "int32"))
    loop = rewriter.copy(index)
    with rewriter.inside(loop.index):
        number = rewriter.emit(READ, [counter])
        one = rewriter.emit(CONSTANT, (), Constant(1, (), "int32"))
        rewriter.emit(ASSIGN, [counter, rewriter.emit(ADD, [number, one])])
    return loop, number
