"""Sums along the rows of FP16 tensors, as in norms. The accumulators take four terms at once, and can square them."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ipuflow.compiler.decide.work import ShardReduction
from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.kernelgen import fusion
from ipuflow.compiler.kernelgen.combiners import finished
from ipuflow.compiler.kernelgen.expressions import Expression, Walk
from ipuflow.compiler.kernelgen.kernel_writer import KernelWriter, Level
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.elementwise import CAST, SQUARE
from ipuflow.ir.primitives.reductions import SUM
from ipuflow.target.layout import LINE, at_rank

_LANES = 4
_MOST_STRIPS = 256  # which make a chain of 1,024 additions
# By the last node of the terms, the instruction that does its work and adds the result to four accumulators.
_ACCUMULATING = {CAST: "f16v4acc", SQUARE: "f32v4sqacc"}
_READ_OUT = 'asm("f32v2gina {0}, $azeros, 0", returns=f32v2)'  # two accumulators. Zeros take their places


def is_row_sum(work: ShardReduction) -> bool:
    """Whether it sums whole lines of one FP16 tensor or their squares, in FP32, with enough rows for the workers."""
    layout, fragment = work.layout, work.fragment
    minor = layout.order[0]
    rank = len(layout.shape)
    if work.op != SUM.name or work.axes != (minor,) or layout.shape[minor] % LINE or not fragment.members:
        return False
    last = fragment.members[-1]
    before_last = len(fragment.operands) + len(fragment.members) - 2
    is_plain = all(
        node.dtype == "float32" and node.has(Trait.ELEMENTWISE) and fusion.cycles(node) <= 1
        for node in fragment.members
    )
    tensors = [operand.dtype for operand in fragment.operands if at_rank(operand.shape, rank)[minor] > 1]
    can_accumulate = last.inputs == (before_last,) and (
        last.primitive is SQUARE or (last.primitive is CAST and before_last == 0)
    )
    has_rows = max(Level(layout.block[axis], {}).utilisation for axis in layout.order[1:]) >= 0.5
    return is_plain and tensors == ["float16"] and can_accumulate and has_rows and layout.block[minor] <= _MOST_STRIPS


def emit_row_sum(builder: PlanBuilder, work: ShardReduction, operands: Sequence[Sharded]) -> Sharded:
    layout = work.layout
    minor, *others = layout.order
    *members, last = work.fragment.members
    result = builder.allocate("result", work.result, "float32")
    kernel = KernelWriter(builder, layout)
    walk = Walk(kernel, layout, _LANES)
    kernel.array("out", result, "float32", "Out")
    expression = Expression(walk, replace(work.fragment, members=tuple(members)), operands)

    spacing = work.lines_of_results.strides * (1 if work.is_packed else LINE)
    rows = [walk.level(axis) for axis in others]
    rows = [
        level._replace(strides={**level.strides, "out": spacing[axis]})
        for axis, level in zip(others, rows, strict=True)
    ]
    kernel.write('asm("uput $FP_CLR, {0}", bitcast(8, float32))  # clear the accumulators')
    with kernel.loops(rows) as row:
        with kernel.loops([walk.level(minor), walk.along_a_line()], row, shared=False) as at:
            kernel.write(f'asm("{_ACCUMULATING[last.primitive]} {{0}}", {expression.at(at)})')
        kernel.write(f"total = {_READ_OUT} + {_READ_OUT}")
        kernel.write(f"out[{row['out']}] = {finished(kernel, work.epilogue, '(total[0] + total[1])')}")
    flops = expression.flops + math.prod(layout.shape)
    kernel.call(f"sum_{last.op}", expression.cycles + layout.lines * LINE, flops)
    return result
