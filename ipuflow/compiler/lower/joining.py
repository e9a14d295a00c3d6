"""From decisions to a plan: the walk over their regions, which joins the lowered groups and labels their steps."""

from collections.abc import Sequence
from dataclasses import replace

from ipuflow.compiler.decide.work import StartClock, StopClock
from ipuflow.compiler.emit.builder import CodeTally, require_buffer_fits
from ipuflow.compiler.layouts.decisions import (
    Decisions,
    Declaration,
    Group,
    HostValue,
    IfRegion,
    Item,
    PlacedTensor,
    RepeatRegion,
    WhileRegion,
)
from ipuflow.compiler.lower.groups import LoweredGroup
from ipuflow.compiler.lower.requests import GroupRequests, Storage
from ipuflow.compiler.memory.out_of_memory import OutOfMemory, OutOfMemoryError
from ipuflow.compiler.memory.reuse import Reuse, share_buffers
from ipuflow.compiler.move.phases import share_phases
from ipuflow.compiler.plan import Plan
from ipuflow.compiler.plan.buffers import Buffer, HostTensor, Word
from ipuflow.compiler.plan.renumbering import Renumbering
from ipuflow.compiler.plan.steps import (
    ComputeStep,
    EntryPlan,
    ExchangeStep,
    IfStep,
    RepeatStep,
    Step,
    WhileStep,
    flattened,
)
from ipuflow.kernels.source import KernelSource


def lower(decisions: Decisions, saturates: bool) -> Plan | OutOfMemory:
    """Whether the plan fits is only certain once it has been placed and linked."""
    try:
        return _Joiner(decisions, saturates).plan()
    except OutOfMemoryError as error:
        return error.rejection


class _Joiner:
    def __init__(self, decisions: Decisions, saturates: bool) -> None:
        self.decisions = decisions
        self.requests = GroupRequests(decisions, saturates)
        self.storages: dict[int, Storage] = {}
        self.buffers: list[Buffer] = []
        self.tables: dict[tuple[bytes, bytes], int] = {}  # their buffers, by tiles and contents
        self.apart: list[tuple[int, int]] = []
        self.reuses: list[tuple[Step, Reuse]] = []
        self.kernels: dict[str, KernelSource] = {}
        self.writes: dict[str, Sequence[bool]] = {}
        self.notes: dict[int, str] = {}
        self.clocks: set[int] = set()  # the nodes that start or stop one
        self.code = CodeTally(decisions.tiles)

    def plan(self) -> Plan:
        decisions = self.decisions
        for declaration in decisions.declarations:
            self._declare(declaration)
        entries = []
        for entry in decisions.entries:
            steps = self._block(entry.body)
            if decisions.is_roomy:
                steps = share_phases(steps, self.buffers, self.writes, self.reuses, decisions.tile_level, self.clocks)
            entries.append(EntryPlan(entry.name, self._for_host(entry.inputs), steps, self._for_host(entry.outputs)))
        plan = Plan(
            decisions.tiles,
            tuple(self.buffers),
            tuple(self.apart),
            self._for_host(decisions.parameters),
            tuple(entries),
            kernels=tuple(self.kernels.values()),
            host_buffers=decisions.host_buffers,
            notes=tuple(self.notes.items()),
        )
        return share_buffers(plan, self.reuses)

    def _declare(self, declaration: Declaration) -> None:
        size = declaration.count * declaration.first.shard_bytes
        buffer = Buffer(declaration.role, declaration.node, size, persists=declaration.persists)
        require_buffer_fits(buffer)
        self.storages[declaration.first.storage] = Storage(len(self.buffers), size, zero_padded=declaration.is_sent)
        self.buffers.append(buffer)

    def _block(self, items: Sequence[Item]) -> tuple[Step, ...]:
        steps: list[Step] = []
        for item in items:
            match item:
                case Group():
                    steps += self._join(item)
                case RepeatRegion():
                    steps.append(RepeatStep(item.node, item.count, self._block(item.body)))
                case WhileRegion():
                    condition = self._block(item.condition)
                    steps.append(WhileStep(item.node, condition, self._word(item.predicate), self._block(item.body)))
                case IfRegion():
                    predicate = self._word(item.predicate)
                    body = self._block(item.body)
                    steps.append(
                        IfStep(item.node, predicate, body) if item.when else IfStep(item.node, predicate, (), body)
                    )
        return tuple(steps)

    def _join(self, group: Group) -> tuple[Step, ...]:
        """Give a group's buffers their numbers in the plan, and its steps their node and their cause."""
        lowered = self.requests.take(self.storages)
        if isinstance(lowered, OutOfMemory):
            consumers = tuple(replace(consumer, node=group.node) for consumer in lowered.consumers)
            raise OutOfMemoryError(replace(lowered, consumers=consumers))
        numbers = self._add_buffers(group, lowered)
        steps = _labelled(Renumbering(numbers).steps(lowered.steps), group)
        flat = list(flattened(steps))
        for step in flat:
            if isinstance(step, ComputeStep):
                self.code.add(step)
        self.reuses += ((flat[place], reuse.renumbered(numbers)) for place, reuse in lowered.reuses)
        self.apart += ((numbers[one], numbers[other]) for one, other in lowered.apart)
        self.kernels |= lowered.kernels
        self.writes |= lowered.writes
        for decided, result in zip(group.results, lowered.results, strict=True):
            assert result.layout.same_as(decided.layout), f"{group.work} was not emitted in the layout decided for it"
            self.storages[decided.storage] = Storage(
                numbers[result.buffer], lowered.sizes[result.buffer], result.zero_padded, result.offset, result.advance
            )
        if isinstance(group.work, StartClock | StopClock):
            self.clocks.add(group.node)
        if group.note:
            self.notes[group.node] = group.note
        return steps

    def _add_buffers(self, group: Group, lowered: LoweredGroup) -> dict[int, int]:
        """From the group's own number for each buffer to the plan's."""
        numbers = list(dict.fromkeys(self.storages[operand.storage].buffer for operand in group.operands))
        for number, needed in zip(numbers, lowered.buffers, strict=False):
            self.buffers[number] = self.buffers[number].also_serving(needed)
        for buffer in lowered.buffers[len(numbers) :]:
            number = len(self.buffers)
            if table := buffer.contents:  # equal tables are stored once
                number = self.tables.setdefault((table.tiles.tobytes(), table.data.tobytes()), number)
            if number == len(self.buffers):
                self.buffers.append(replace(buffer, node=group.node))
            numbers.append(number)
        return dict(enumerate(numbers))

    def _word(self, value: PlacedTensor) -> Word:
        storage = self.storages[value.storage]
        return Word(storage.buffer, storage.offset + value.offset)

    def _for_host(self, values: Sequence[HostValue]) -> tuple[HostTensor, ...]:
        return tuple(
            HostTensor(port.name, port.shape, self.storages[port.value.storage].holding(port.value), port.rows)
            for port in values
        )


def _labelled(steps: Sequence[Step], group: Group) -> tuple[Step, ...]:
    def labelled(step: Step) -> Step:
        match step:
            case ComputeStep() | ExchangeStep():
                return replace(step, node=group.node, cause=group.cause or step.cause)
            case RepeatStep():
                return replace(step, node=group.node, body=_labelled(step.body, group))
        return replace(step, node=group.node)

    return tuple(map(labelled, steps))
