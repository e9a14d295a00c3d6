"""Lowering one group, by the rule for its kind of work. Its place in the graph plays no part, so it is cached."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ipuflow.base.items import cached_items
from ipuflow.compiler.decide import work
from ipuflow.compiler.decide.packed_rows import PackedRows
from ipuflow.compiler.decide.windows import WindowReduction
from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.layouts.decisions import Rearrangement
from ipuflow.compiler.lower import clocks, copies, elementwise, host, indexed, reductions, user_kernels, views
from ipuflow.compiler.lower.packed_rows import emit_packed_rows
from ipuflow.compiler.lower.partial_results import emit_combine_partials
from ipuflow.compiler.lower.windows import emit_window_reduction
from ipuflow.compiler.memory.out_of_memory import OutOfMemory, OutOfMemoryError
from ipuflow.compiler.memory.reuse import Reuse
from ipuflow.compiler.plan.buffers import Buffer, Sharded
from ipuflow.compiler.plan.steps import Step, flattened
from ipuflow.compiler.products.emit.bands import emit_bands
from ipuflow.compiler.products.emit.few_queries import emit_shared_keys
from ipuflow.compiler.products.emit.nest import emit_product
from ipuflow.compiler.products.planner.bands import Bands
from ipuflow.compiler.products.planner.few_queries import SharedKeys
from ipuflow.compiler.products.planner.tiling import Tiling
from ipuflow.kernels.source import KernelSource

# A rule takes a builder, a group's work and its operands. It gives the group's result, or a list of them.
Rule: TypeAlias = Callable[[PlanBuilder, Any, Sequence[Sharded]], Sharded | list[Sharded]]

_RULES: dict[type, Rule] = {
    Rearrangement: copies.emit_rearrangement,
    work.Copy: copies.emit_copy,
    work.Duplicate: copies.emit_duplicate,
    work.FixedAddress: copies.emit_fixed_address,
    work.RowsEndToEnd: copies.emit_rows_end_to_end,
    work.StoreRow: copies.emit_store_row,
    work.Zeros: copies.emit_zeros,
    work.Take: indexed.emit_take,
    PackedRows: emit_packed_rows,
    work.Scatter: indexed.emit_scatter,
    Tiling: emit_product,
    SharedKeys: emit_shared_keys,
    Bands: emit_bands,
    WindowReduction: emit_window_reduction,
    work.Gather: views.emit_gather,
    work.Elementwise: elementwise.emit_elementwise,
    work.ShardReduction: reductions.emit_shard_reduction,
    work.CombinePartials: emit_combine_partials,
    work.RunningSum: reductions.emit_running_sum,
    work.KernelCalls: user_kernels.emit_kernel_calls,
    work.HostTransfer: host.emit_host_transfer,
    work.StartClock: clocks.emit_start_clock,
    work.StopClock: clocks.emit_stop_clock,
}

# The kinds of work that can spend memory to save cycles. The others are lowered alike when a leaner strategy is tried.
MAY_WASTE_MEMORY = (Rearrangement, Tiling, Bands, WindowReduction, work.Gather, work.KernelCalls)


class Setting(NamedTuple):
    """All that a group's steps depend on, other than its work and its operands."""

    tiles: int
    is_roomy: bool  # whether memory may be wasted to save cycles
    checks_overflow: bool  # or else float16 saturates
    loops: int  # around the group
    sizes: tuple[int, ...]  # in bytes, of the operands' buffers
    overflow_is_error: bool = True  # or else a checked overflow gives an infinity, as in NumPy


@dataclass(frozen=True)
class LoweredGroup:
    """A piece of a plan. It numbers its buffers from 0, starting with its operands', and it names no node."""

    buffers: tuple[Buffer, ...]
    sizes: tuple[int, ...]  # of the buffers, without what kernels read past their ends
    steps: tuple[Step, ...]
    results: tuple[Sharded, ...]
    apart: tuple[tuple[int, int], ...]
    reuses: tuple[tuple[int, Reuse], ...]  # each with its step's place in `flattened(steps)`
    kernels: dict[str, KernelSource]
    writes: dict[str, Sequence[bool]]  # as in `PlanBuilder`


@cached_items("groups")
def lower_group(work: object, operands: tuple[Sharded, ...], setting: Setting) -> LoweredGroup | OutOfMemory:
    """The operands' buffers are numbered as in `setting.sizes`."""
    builder = PlanBuilder(*setting)
    try:
        emitted = _RULES[type(work)](builder, work, operands)
    except OutOfMemoryError as error:
        return error.rejection
    places = {id(step): place for place, step in enumerate(flattened(builder.steps))}
    return LoweredGroup(
        buffers=tuple(builder.buffers),
        sizes=tuple(builder.sizes),
        steps=tuple(builder.steps),
        results=tuple(emitted) if isinstance(emitted, list) else (emitted,),
        apart=tuple(builder.apart),
        reuses=tuple((places[id(step)], reuse) for step, reuse in builder.reuses),
        kernels=builder.kernels,
        writes=builder.writes,
    )
