"""From decisions to a plan: the walk over their regions, and the rule for each kind of work."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from ipuflow.compiler.decide import work
from ipuflow.compiler.emit.builder import Builder
from ipuflow.compiler.layouts.decisions import (
    Decisions,
    Declaration,
    Group,
    HostValue,
    IfRegion,
    Item,
    PlacedTensor,
    Rearrangement,
    RepeatRegion,
    WhileRegion,
)
from ipuflow.compiler.lower import clocks, copies, elementwise, host, indexed, reductions, user_kernels, views
from ipuflow.compiler.memory.out_of_memory import OutOfMemory, OutOfMemoryError
from ipuflow.compiler.memory.reuse import share_buffers
from ipuflow.compiler.move.phases import share_phases
from ipuflow.compiler.plan.buffers import HostTensor, Sharded, Word
from ipuflow.compiler.plan.plan import Plan
from ipuflow.compiler.plan.steps import EntryPlan, IfStep, RepeatStep, Step, WhileStep
from ipuflow.compiler.products.emit.nest import emit_product
from ipuflow.compiler.products.planner.tiling import Tiling

# A rule takes a builder, a group's work and its operands. It gives the group's result, or a list of them.
Rule: TypeAlias = Callable[[Builder, Any, Sequence[Sharded]], Sharded | list[Sharded]]

_RULES: dict[type, Rule] = {
    Rearrangement: copies.emit_rearrangement,
    work.Copy: copies.emit_copy,
    work.Duplicate: copies.emit_duplicate,
    work.RowsEndToEnd: copies.emit_rows_end_to_end,
    work.StoreRow: copies.emit_store_row,
    work.Zeros: copies.emit_zeros,
    work.Take: indexed.emit_take,
    work.Scatter: indexed.emit_scatter,
    Tiling: emit_product,
    work.Gather: views.emit_gather,
    work.Elementwise: elementwise.emit_elementwise,
    work.ShardReduction: reductions.emit_shard_reduction,
    work.RunningSum: reductions.emit_running_sum,
    work.KernelCalls: user_kernels.emit_kernel_calls,
    work.HostTransfer: host.emit_host_transfer,
    work.StartClock: clocks.emit_start_clock,
    work.StopClock: clocks.emit_stop_clock,
}


def lower(decisions: Decisions, saturates: bool) -> Plan | OutOfMemory:
    """Whether the plan fits is only certain once it has been placed and linked."""
    try:
        return _Lowering(decisions, saturates).plan()
    except OutOfMemoryError as error:
        return error.rejection


class _Lowering:
    def __init__(self, decisions: Decisions, saturates: bool) -> None:
        self.decisions = decisions
        self.builder = Builder(decisions.tiles, decisions.is_roomy, checks_overflow=not saturates)
        self.storages: dict[int, Sharded] = {}
        self.notes: dict[int, str] = {}

    def plan(self) -> Plan:
        decisions = self.decisions
        builder = self.builder
        for declaration in decisions.declarations:
            self._allocate(declaration)
        entries = []
        for entry in decisions.entries:
            with builder.block(is_loop=False) as steps:
                self._emit(entry.body)
            shared = share_phases(steps, builder, decisions.tile_level)
            entries.append(EntryPlan(entry.name, self._for_host(entry.inputs), shared, self._for_host(entry.outputs)))
        plan = Plan(
            decisions.tiles,
            tuple(builder.buffers),
            tuple(builder.apart),
            self._for_host(decisions.parameters),
            tuple(entries),
            kernels=tuple(builder.kernels.values()),
            host_buffers=decisions.host_buffers,
            notes=tuple(self.notes.items()),
        )
        return share_buffers(plan, builder.reuses)

    def _allocate(self, declaration: Declaration) -> None:
        first = declaration.first
        with self.builder.labelled(declaration.node):
            value = self.builder.allocate(declaration.role, first.layout, first.dtype, declaration.count)
        self.builder.constrain(value, persists=declaration.persists)
        self.storages[first.storage] = replace(value, zero_padded=declaration.is_sent)

    def _emit(self, items: Sequence[Item]) -> None:
        builder = self.builder
        for item in items:
            match item:
                case Group():
                    self._emit_group(item)
                case RepeatRegion():
                    builder.add(RepeatStep(item.node, item.count, self._block(item.body, is_loop=True)))
                case WhileRegion():
                    with builder.block(is_loop=True) as condition:
                        self._emit(item.condition)
                        predicate = self._predicate(item)
                    builder.add(WhileStep(item.node, tuple(condition), predicate, self._block(item.body, is_loop=True)))
                case IfRegion():
                    predicate = self._predicate(item)
                    body = self._block(item.body, is_loop=False)
                    then, otherwise = (body, ()) if item.when else ((), body)
                    builder.add(IfStep(item.node, predicate, then, otherwise))

    def _block(self, items: Sequence[Item], is_loop: bool) -> tuple[Step, ...]:
        with self.builder.block(is_loop) as steps:
            self._emit(items)
        return tuple(steps)

    def _emit_group(self, group: Group) -> None:
        with self.builder.labelled(group.node, group.cause):
            emitted = _RULES[type(group.work)](self.builder, group.work, list(map(self._in_buffer, group.operands)))
        for decided, result in zip(group.results, emitted if isinstance(emitted, list) else [emitted], strict=True):
            assert result.layout.same_as(decided.layout), f"{group.work} was not emitted in the layout decided for it"
            self.storages[decided.storage] = result
        if group.note:
            self.notes[group.node] = group.note

    def _predicate(self, region: WhileRegion | IfRegion) -> Word:
        with self.builder.labelled(region.node):
            value = self.builder.at_fixed_address(self._in_buffer(region.predicate))
        return Word(value.buffer, value.offset)

    def _in_buffer(self, value: PlacedTensor) -> Sharded:
        storage = self.storages[value.storage]
        offset = storage.offset + value.offset
        return replace(storage, layout=value.layout, offset=offset, advance=(*storage.advance, *value.advance))

    def _for_host(self, values: Sequence[HostValue]) -> tuple[HostTensor, ...]:
        return tuple(HostTensor(port.name, port.shape, self._in_buffer(port.value), port.rows) for port in values)
