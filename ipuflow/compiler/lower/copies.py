"""Rules for the groups that only copy or fill."""

from collections.abc import Sequence
from dataclasses import replace

from ipuflow.compiler.decide.work import Copy, Duplicate, FixedAddress, RowsEndToEnd, StoreRow, Zeros
from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.emit.nests import Loop
from ipuflow.compiler.layouts.decisions import Rearrangement
from ipuflow.compiler.move.redistribute import redistribute
from ipuflow.compiler.plan.buffers import HALF_UNIT, Sharded
from ipuflow.target.layout import Layout


def emit_rearrangement(builder: PlanBuilder, work: Rearrangement, operands: Sequence[Sharded]) -> list[Sharded]:
    return redistribute(builder, list(zip(operands, work.layouts, strict=True)))


def emit_copy(builder: PlanBuilder, work: Copy, operands: Sequence[Sharded]) -> list[Sharded]:
    target, source = operands
    builder.copy(target, source)
    return []


def emit_duplicate(builder: PlanBuilder, work: Duplicate, operands: Sequence[Sharded]) -> Sharded:
    (source,) = operands
    return replace(builder.copied(work.role, source), zero_padded=False)


def emit_fixed_address(builder: PlanBuilder, work: FixedAddress, operands: Sequence[Sharded]) -> Sharded:
    (source,) = operands
    return builder.at_fixed_address(source)


def emit_zeros(builder: PlanBuilder, work: Zeros, operands: Sequence[Sharded]) -> Sharded:
    result = builder.allocate("result", work.layout, work.dtype)
    builder.call_on_shards("fill", [result], result.shard_bytes // HALF_UNIT, 0)
    return result


def emit_rows_end_to_end(builder: PlanBuilder, work: RowsEndToEnd, operands: Sequence[Sharded]) -> Sharded:
    """From strip, row, line to row, strip, line."""
    (source,) = operands
    first = builder.allocate("rows for each pass", work.row, source.dtype, work.count)
    strips, lines = _strips_and_lines(work.row)
    loops = [Loop(work.count, strips * lines, lines), Loop(strips, lines, work.count * lines), Loop(lines, 1, 1)]
    builder.copy_lines(work.row.holders.tiles.ravel(), (first, 0), (source, 0), loops)
    return replace(first, zero_padded=source.zero_padded)


def emit_store_row(builder: PlanBuilder, work: StoreRow, operands: Sequence[Sharded]) -> list[Sharded]:
    """Each strip of the stack's shard holds that strip of one row after another."""
    stack, row = operands
    strips, lines = _strips_and_lines(row.layout)
    target = replace(stack, advance=(*stack.advance, (work.depth, lines * row.line_bytes)))
    loops = [Loop(strips, work.count * lines, lines), Loop(lines, 1, 1)]
    builder.copy_lines(row.layout.holders.tiles.ravel(), (target, 0), (row, 0), loops)
    return []


def _strips_and_lines(layout: Layout) -> tuple[int, int]:
    """The strips of a shard, and the lines in each."""
    strips = layout.block[layout.minor]
    return strips, layout.lines // strips
