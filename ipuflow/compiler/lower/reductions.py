"""The rules for reductions and running sums within each tile."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ipuflow.base.arrays import ceil_div
from ipuflow.compiler.decide.work import RunningSum, ShardReduction
from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.kernelgen.checked import NARROWED, estimated_cycles, versions
from ipuflow.compiler.kernelgen.combiners import COMBINERS, finished
from ipuflow.compiler.kernelgen.expressions import Expression, Walk
from ipuflow.compiler.kernelgen.kernel_writer import KernelWriter, Level, merged, vector_type
from ipuflow.compiler.lower.row_sums import emit_row_sum, is_row_sum
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.ir.primitives.reductions import SUM
from ipuflow.target import chip
from ipuflow.target.dtypes import FLOATS, widened_dtype
from ipuflow.target.layout import LINE

_WORTH_A_BARRIER = 48  # cycles, if all the workers shared them. One worker takes six times as long
_LONGEST_CHAIN = 1024  # of additions to one total, before a sum is cut into blocks
_BLOCK = 512  # additions. Fewer would cost over a tenth of the time


class _Nest(NamedTuple):
    """Loops over the terms of one result."""

    levels: list[Level]
    is_masked: bool  # whether its lines end in padding


def emit_shard_reduction(builder: PlanBuilder, work: ShardReduction, operands: Sequence[Sharded]) -> Sharded:
    if is_row_sum(work):
        return emit_row_sum(builder, work, operands)
    layout = work.layout
    result = builder.allocate("result", work.result, work.fragment.result_dtype)
    kernel = KernelWriter(builder, layout)
    expressions = []
    for kind in versions(kernel, work.fragment):
        walk = Walk(kernel, layout, lanes=2)
        walk.array("out", replace(result, layout=work.lines_of_results), "Out")
        if work.is_packed:
            kernel.array("out", result, result.dtype, "Out")
        expression = kind(walk, work.fragment, operands)
        if layout.order[0] in work.axes and layout.shape[layout.minor] % LINE:
            walk.count(layout.order[0])
        _write_reduction(walk, expression, work, "float32" if widened_dtype(result.dtype) in FLOATS else "int32")
        expressions.append(expression)
    name = f"{work.op}_{expression.name}".rstrip("_")
    kernel.call(name, estimated_cycles(expressions), expression.flops + math.prod(layout.shape))
    return result


def _nests(walk: Walk, work: ShardReduction) -> list[_Nest]:
    """A line that is partly padding is read by a second copy of the loops, so that only it pays for a mask."""
    layout = walk.layout
    minor, *others = layout.order

    def between(axis: int, starts: ArrayLike, stops: ArrayLike) -> Level:
        bounds = f"{walk.kernel.scalar(starts)}, {walk.kernel.scalar(stops)}"
        level = walk.level(axis)
        if bounds == f"0, {level.passes}":
            return level._replace(bounds="")
        return level._replace(passes=int(np.max(np.subtract(stops, starts))), bounds=bounds)

    inner = [between(axis, 0, layout.spans(axis)[1]) for axis in others if axis in work.axes]
    if minor not in work.axes:
        return [_Nest(inner, is_masked=False)]
    inner.append(walk.along_a_line())
    _, elements = layout.spans(minor)
    full_lines = elements // LINE
    all_lines = ceil_div(elements, LINE)
    nests = []
    if full_lines.any():
        nests.append(_Nest([between(minor, 0, full_lines), *inner], is_masked=False))
    if (full_lines < all_lines).any():
        nests.append(_Nest([between(minor, full_lines, all_lines), *inner], is_masked=True))
    return nests


@contextmanager
def _loops_in_blocks(
    kernel: KernelWriter, levels: Sequence[Level], start: Mapping[str, str], shared: bool
) -> Iterator[dict[str, str]]:
    """Like `kernel.loops`, but a long sum of floats is cut into blocks, in each of which `total` starts from 0.

    Rounding errors grow with the length of a chain of additions, and this makes two short chains of one long one.
    """
    workers = chip.WORKERS if shared else 1
    chain = math.prod(level.passes for level in levels) // workers
    if chain <= _LONGEST_CHAIN:
        with kernel.loops(levels, start, shared) as at:
            yield at
        return

    block = workers * max(_BLOCK, math.isqrt(chain))
    *outside, longest = sorted(merged(levels), key=lambda level: level.passes)
    inside = [longest]
    while outside and math.prod(level.passes for level in inside) * outside[-1].passes <= block:
        inside.append(outside.pop())
    with kernel.loops(outside, start, shared=False) as before, ExitStack() as stack:
        if longest.passes > block:
            first, stop = longest.bounds.split(", ") if longest.bounds else (0, longest.passes)
            stack.enter_context(kernel.suite(f"for block in range({first}, {stop}, {block})"))
            inside = [Level(block, longest.strides, f"block, min(block + {block}, {stop})")]
        kernel.write("earlier = total")
        kernel.write(f"total = {vector_type('float32', 2)}(0)")
        with kernel.loops(inside, before, shared) as at:
            yield at
        kernel.write("total = earlier + total")


def _write_reduction(walk: Walk, expression: Expression, work: ShardReduction, dtype: str) -> None:
    kernel = walk.kernel
    layout = walk.layout
    minor = layout.order[0]
    combiner = COMBINERS[work.op]
    identity = combiner.identity(dtype)
    pair = vector_type(dtype, 2)

    kept = [walk.level(axis) for axis in layout.order if axis not in work.axes]
    if minor not in work.axes:
        kept.append(walk.along_a_line())
    if work.is_packed:  # a result takes a word, and not a line of pairs
        kept = [level._replace(strides={**level.strides, "out": 2 * level.strides["out"] // LINE}) for level in kept]
    nests = _nests(walk, work)
    # With too few results to share, the workers share the terms of each instead.
    utilisation = max((level.utilisation for level in merged(kept)), default=0.0)
    shares_terms = (
        utilisation < 0.5 and all(merged(nest.levels) for nest in nests) and expression.cycles >= _WORTH_A_BARRIER
    )

    stored = finished(kernel, work.epilogue, "total")
    if work.fragment.result_dtype == "float16":  # these are the parts of a `take`, of which all but one are zeros
        kernel.helpers.append(NARROWED)
        stored = "narrowed(total)"
    is_rounded = work.op == SUM.name and dtype in FLOATS
    over_terms = partial(_loops_in_blocks, kernel) if is_rounded else kernel.loops

    with kernel.loops(kept, shared=not shares_terms) as outer:
        kernel.write(f"total = {pair}({identity})")
        for nest in nests:
            with over_terms(nest.levels, outer, shares_terms) as at:
                term = f"{dtype}({expression.at(at)})"
                if nest.is_masked:
                    term = f"where({walk.coordinate(minor, at)} < {layout.shape[minor]}, {term}, {identity})"
                kernel.write(f"total = {combiner.of_two.format('total', term)}")
        if minor in work.axes:
            kernel.write(f"total = {combiner.of_two.format('total[0]', 'total[1]')}")
        if shares_terms:
            kernel.write(f"total = {combiner.of_all_workers('total', dtype)}")
        kernel.write(f"out[{outer['out']}] = {stored}")


def emit_running_sum(builder: PlanBuilder, work: RunningSum, operands: Sequence[Sharded]) -> Sharded:
    (operand,) = operands
    layout = operand.layout
    result = builder.allocate("result", layout, operand.dtype)
    kernel = KernelWriter(builder, layout)
    walk = Walk(kernel, layout, lanes=2)
    walk.array("out", result, "Out")
    walk.array("x", operand)

    pair = vector_type(operand.dtype, 2)
    across = [walk.level(axis) for axis in layout.order if axis != work.axis]
    if work.axis == layout.order[0]:
        within_line = [walk.along_a_line()]
        addition = f"total = total[1] + {pair}(term[0], term[0] + term[1])"
    else:
        across.append(walk.along_a_line())
        within_line = []
        addition = "total += term"
    with kernel.loops(across) as outer:
        kernel.write(f"total = {pair}(0)")
        with (
            kernel.loops([walk.level(work.axis)], outer, shared=False) as line,
            kernel.loops(within_line, line, shared=False) as at,
        ):
            kernel.write(f"term = x[{at['x']}]")
            kernel.write(addition)
            kernel.write(f"out[{at['out']}] = total")
    kernel.call("cumsum", layout.lines * LINE * 2, math.prod(layout.shape))
    builder.may_overwrite(result, [operand])
    return result
