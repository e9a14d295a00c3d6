"""Asking for groups to be lowered many at a time, although each depends a little on those before it.

How an operand lies in its buffer is only certain once the group that makes it has been lowered. It is nearly always at
the start of a new buffer, so that is assumed for the groups ahead. A wrong guess costs time, and changes nothing else.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ipuflow.compiler.decide.work import RowsEndToEnd
from ipuflow.compiler.layouts.decisions import (
    Decisions,
    Group,
    IfRegion,
    Item,
    PlacedTensor,
    Rearrangement,
    RepeatRegion,
    WhileRegion,
)
from ipuflow.compiler.lower.groups import MAY_WASTE_MEMORY, LoweredGroup, Setting, lower_group
from ipuflow.compiler.memory import runtime
from ipuflow.compiler.memory.out_of_memory import OutOfMemory
from ipuflow.compiler.plan.buffers import Advance, Sharded

_BATCH = 256  # groups. A graph that is far too long is refused after the first few batches


class Storage(NamedTuple):
    """Where the tensors lie that have one `PlacedTensor.storage`."""

    buffer: int
    size: int  # of the buffer, without what kernels read past its end
    zero_padded: bool = False
    offset: int = 0
    advance: Advance = ()

    def holding(self, tensor: PlacedTensor) -> Sharded:
        offset = self.offset + tensor.offset
        return Sharded(
            self.buffer, tensor.layout, tensor.dtype, self.zero_padded, offset, (*self.advance, *tensor.advance)
        )


class GroupRequests:
    """It gives the groups of some decisions, lowered, in the order in which they stand there."""

    def __init__(self, decisions: Decisions, saturates: bool) -> None:
        self._decisions = decisions
        self._saturates = saturates
        self._groups = [(*found, entry) for entry in decisions.entries for found in _groups_in(entry.body, loops=0)]
        self._taken = 0
        # By group: how its operands were assumed to lie, and what came of that.
        self._ahead: dict[int, tuple[list[Storage], LoweredGroup | OutOfMemory]] = {}

    def take(self, storages: dict[int, Storage]) -> LoweredGroup | OutOfMemory:
        """The next group. `storages` has the results of all before it."""
        group, *_ = self._groups[self._taken]
        if not self._has(self._taken, _renumbered([storages[operand.storage] for operand in group.operands])):
            self._request_batch(dict(storages))
        _, lowered = self._ahead.pop(self._taken)
        self._taken += 1
        return lowered

    def _has(self, number: int, operands: list[Storage]) -> bool:
        return number in self._ahead and self._ahead[number][0] == operands

    def _request_batch(self, expected: dict[int, Storage]) -> None:
        wanted = {}
        stop = min(len(self._groups), (self._taken // _BATCH + 1) * _BATCH)
        for number in range(self._taken, stop):
            group, *_ = self._groups[number]
            operands = _renumbered([expected[operand.storage] for operand in group.operands])
            if not self._has(number, operands):
                wanted[number] = operands
            expected |= _expected_results(group, operands)
            if any(result.shard_bytes > len(runtime.DATA) for result in group.results):
                break  # it will be refused, so those after it are not needed
        results = lower_group.map(self._arguments(number, operands) for number, operands in wanted.items())
        self._ahead |= zip(wanted, zip(wanted.values(), results, strict=True), strict=True)

    def _arguments(self, number: int, storages: list[Storage]) -> tuple[object, tuple[Sharded, ...], Setting]:
        group, loops, entry = self._groups[number]
        operands = tuple(map(Storage.holding, storages, group.operands))
        sizes = {storage.buffer: storage.size for storage in storages}
        is_roomy = self._decisions.is_roomy and isinstance(group.work, MAY_WASTE_MEMORY)
        checks = entry.has_optimizer or not self._saturates
        setting = Setting(
            self._decisions.tiles, is_roomy, checks, loops, tuple(sizes.values()), not entry.has_optimizer
        )
        return group.work, operands, setting


def _groups_in(items: Sequence[Item], loops: int) -> Iterator[tuple[Group, int]]:
    """Each with the number of loops around it."""
    for item in items:
        match item:
            case Group():
                yield item, loops
            case RepeatRegion():
                yield from _groups_in(item.body, loops + 1)
            case WhileRegion():
                yield from _groups_in((*item.condition, *item.body), loops + 1)
            case IfRegion():
                yield from _groups_in(item.body, loops)


def _renumbered(operands: Sequence[Storage]) -> list[Storage]:
    """With their buffers numbered from 0, in the order in which they first appear."""
    numbers: dict[int, int] = {}
    return [operand._replace(buffer=numbers.setdefault(operand.buffer, len(numbers))) for operand in operands]


def _expected_results(group: Group, operands: Sequence[Storage]) -> dict[int, Storage]:
    """A buffer that is still to be made has a negative number. Padding stays zero only if whole lines are copied."""
    work = group.work
    count = work.count if isinstance(work, RowsEndToEnd) else 1
    expected = {}
    for place, result in enumerate(group.results):
        copies_lines = isinstance(work, RowsEndToEnd) or (
            isinstance(work, Rearrangement) and group.operands[place].layout.minor == result.layout.minor
        )
        zero_padded = copies_lines and operands[place].zero_padded
        expected[result.storage] = Storage(-1 - result.storage, count * result.shard_bytes, zero_padded)
    return expected
