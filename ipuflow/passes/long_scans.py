"""Giving very long scans a counter, with which they read and write their rows.

A pass normally finds its row by a pointer, so a tile that has a part of one row must have that part of all of them.
That takes at least a line for each pass: 640 KB for 10,000 float32 numbers. Rows that are found by an index can lie on
any tiles, and several can share a line.
"""

from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitives.control import ASSIGN, ASSIGN_ROW, READ, REPEAT, ROW, VARIABLE, Variable
from ipuflow.ir.primitives.creation import CONSTANT, Constant
from ipuflow.ir.primitives.elementwise import ADD
from ipuflow.ir.primitives.indexing import DYNAMIC_SLICE, DYNAMIC_UPDATE, Along, DynamicSlice
from ipuflow.ir.rewrite import Rewriter, rewrite
from ipuflow.ops.movement import reshaped

MOST_PASSES_BY_POINTER = 1024


def index_long_scans(computation: Computation) -> Computation:
    nodes = computation.nodes
    by_row = [node for node in nodes if node.primitive in (ROW, ASSIGN_ROW)]
    loops = {node.region for node in by_row if nodes[node.region].options.count > MOST_PASSES_BY_POINTER}
    if not loops:
        return computation
    stacks = {node.inputs[0] for node in by_row if node.primitive is ASSIGN_ROW and node.region in loops}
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


def _counting_loop(rewriter: Rewriter[Value], index: int) -> tuple[Value, Value]:
    """A copy of a loop's node, and the number of each of its passes."""
    counter = rewriter.emit(VARIABLE, [rewriter.emit(CONSTANT, (), Constant(0, (), "int32"))], Variable((), "int32"))
    loop = rewriter.copy(index)
    with rewriter.inside(loop.index):
        number = rewriter.emit(READ, [counter])
        one = rewriter.emit(CONSTANT, (), Constant(1, (), "int32"))
        rewriter.emit(ASSIGN, [counter, rewriter.emit(ADD, [number, one])])
    return loop, number
