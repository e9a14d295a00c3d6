"""Updates in place. Lowering gives every result a new buffer, and says which could share one. This decides."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ipuflow.compiler.plan import Plan
from ipuflow.compiler.plan.buffers import HostTensor
from ipuflow.compiler.plan.renumbering import Renumbering
from ipuflow.compiler.plan.steps import (
    ComputeStep,
    ExchangeStep,
    HostCopyStep,
    IfStep,
    RepeatStep,
    Step,
    WhileStep,
)


class Reuse(NamedTuple):
    """Of a step that sets all of `target`, and reads each element of `sources` before it writes the same one there."""

    target: int
    sources: tuple[int, ...]
    is_copy: bool

    def renumbered(self, numbers: dict[int, int]) -> "Reuse":
        return Reuse(numbers[self.target], tuple(numbers[source] for source in self.sources), self.is_copy)


@dataclass
class _Span:
    start: int
    stop: int = 0


class _Touch(NamedTuple):
    """Each step has two moments: one in which it reads, and one in which it writes."""

    start: int
    stop: int
    loops: tuple[_Span, ...]
    block_start: int | None  # if the old value is dead here, where the enclosing block begins


@dataclass
class _Timeline:
    reuses: dict[int, Reuse]  # by the identity of the step
    touches: dict[int, list[_Touch]] = field(default_factory=lambda: defaultdict(list))
    now: int = 0

    def host(self, tensors: Sequence[HostTensor]) -> None:
        for tensor in tensors:
            self.touches[tensor.value.buffer].append(_Touch(self.now, self.now + 1, (), None))
        self.now += 1

    def walk(self, steps: Sequence[Step], loops: tuple[_Span, ...]) -> None:
        block_start = self.now
        for step in steps:
            if isinstance(step, ComputeStep | ExchangeStep | HostCopyStep):
                self.touch(step.buffers, self.reuses.get(id(step)), loops, block_start)
                continue
            span = _Span(self.now)
            match step:
                case RepeatStep():
                    self.walk(step.body, (*loops, span))
                case WhileStep():
                    self.walk(step.condition, (*loops, span))
                    self.touch([step.predicate.buffer], None, (*loops, span), block_start)
                    self.walk(step.body, (*loops, span))
                case IfStep():
                    self.touch([step.predicate.buffer], None, loops, block_start)
                    self.walk(step.then, loops)
                    self.walk(step.otherwise, loops)
            span.stop = self.now

    def touch(self, buffers: Sequence[int], reuse: Reuse | None, loops: tuple[_Span, ...], block_start: int) -> None:
        reading, writing, after = range(self.now, self.now + 3)
        for buffer in set(buffers):
            is_set = reuse is not None and buffer == reuse.target
            is_only_read = reuse is not None and buffers.count(buffer) == reuse.sources.count(buffer)
            start = writing if is_set else reading
            stop = writing if is_only_read else after
            self.touches[buffer].append(_Touch(start, stop, loops, block_start if is_set else None))
        self.now = after


def _moments(start: int, stop: int) -> int:
    """A bit for each."""
    return (1 << max(start, stop)) - (1 << start)


def _occupied(touches: list[_Touch], lasting: _Span | None) -> int:
    """A bit for each moment in which a buffer holds something that is still needed."""

    def widened(touch: _Touch, exempt: Sequence[_Span]) -> _Span:
        """To the whole of the outermost loop that it is in, other than some."""
        outside = (loop for loop in touch.loops if not any(loop is other for other in exempt))
        return next(outside, _Span(touch.start, touch.stop))

    first, last = touches[0], touches[-1]
    span = lasting or _Span(widened(first, last.loops).start, widened(last, first.loops).stop)
    bits = _moments(span.start, span.stop)
    for before, touch in zip([None, *touches], touches, strict=False):
        if touch.block_start is not None:
            bits &= ~_moments(max(touch.block_start, widened(before, touch.loops).stop if before else 0), touch.start)
    return bits


class _Merger:
    """Sets of buffers that are to be one. Each set is known by one of its members, its representative."""

    def __init__(self, plan: Plan, timeline: _Timeline) -> None:
        self.buffers = list(plan.buffers)
        self.parents = list(range(len(plan.buffers)))
        self.lasting = {tensor.value.buffer for tensor in plan.parameters}
        self.lasting |= {index for index, buffer in enumerate(plan.buffers) if buffer.persists or buffer.contents}
        self.occupied = {
            buffer: _occupied(touches, _Span(0, timeline.now) if buffer in self.lasting else None)
            for buffer, touches in timeline.touches.items()
        }
        self.kept_apart: defaultdict[int, set[int]] = defaultdict(set)
        for one, other in plan.apart:
            self.kept_apart[one].add(other)
            self.kept_apart[other].add(one)

    def representative(self, buffer: int) -> int:
        while self.parents[buffer] != buffer:
            self.parents[buffer] = self.parents[self.parents[buffer]]
            buffer = self.parents[buffer]
        return buffer

    def merge(self, one: int, other: int) -> bool:
        """Unless their values are ever needed at once. A buffer that lasts between calls is the one that is kept."""
        both = map(self.representative, (one, other))
        kept, gone = sorted(both, key=lambda buffer: (buffer not in self.lasting, buffer))
        if self.occupied[kept] & self.occupied[gone] or kept in map(self.representative, self.kept_apart[gone]):
            return False
        self.parents[gone] = kept
        self.occupied[kept] |= self.occupied[gone]
        self.kept_apart[kept] |= self.kept_apart[gone]
        self.buffers[kept] = self.buffers[kept].also_serving(self.buffers[gone])
        return True


def share_buffers(plan: Plan, reuses: Sequence[tuple[Step, Reuse]]) -> Plan:
    """Merge the buffers whose values are never needed at once, and drop the copies between them."""
    timeline = _Timeline({id(step): reuse for step, reuse in reuses})
    for entry in plan.entries:
        timeline.host(entry.inputs)
        timeline.walk(entry.steps, ())
        timeline.host(entry.outputs)

    merger = _Merger(plan, timeline)
    copies = [(step, reuse) for step, reuse in reuses if reuse.is_copy]
    others = [(step, reuse) for step, reuse in reuses if not reuse.is_copy]
    for _, reuse in (*copies, *others):
        for source in reuse.sources:
            if merger.merge(source, reuse.target):
                break

    representatives = {buffer: merger.representative(buffer) for buffer in (*merger.occupied, *merger.lasting)}
    needed = sorted(set(representatives.values()))
    numbers = {old: new for new, old in enumerate(needed)}
    renumbering = Renumbering(
        numbers={buffer: numbers[kept] for buffer, kept in representatives.items()},
        dropped={
            id(step)
            for step, copy in copies
            if merger.representative(copy.target) in map(merger.representative, copy.sources)
        },
    )
    return replace(
        plan,
        buffers=tuple(merger.buffers[index] for index in needed),
        apart=tuple(dict.fromkeys((renumbering.numbers[one], renumbering.numbers[other]) for one, other in plan.apart)),
        parameters=renumbering.tensors(plan.parameters),
        entries=tuple(map(renumbering.entry, plan.entries)),
    )
