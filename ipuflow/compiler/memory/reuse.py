"""Updates in place. Lowering gives every result a new buffer, and says which could share one. This decides."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ipuflow.compiler.plan.plan import (
    Compute,
    Entry,
    Exchange,
    HostCopy,
    HostTensor,
    If,
    Plan,
    Repeat,
    Step,
    While,
    Word,
    blocks,
)


class Reuse(NamedTuple):
    """A step that sets all of `target`, and reads each element of `sources` before it writes the same one there."""

    step: Step
    target: int
    sources: tuple[int, ...]
    is_copy: bool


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
            if isinstance(step, Compute | Exchange | HostCopy):
                self.touch(step.buffers, self.reuses.get(id(step)), loops, block_start)
                continue
            span = _Span(self.now)
            inside = loops if isinstance(step, If) else (*loops, span)
            for number, block in enumerate(blocks(step)):
                if not isinstance(step, Repeat) and number == isinstance(step, While):
                    self.touch([step.predicate.buffer], None, inside, block_start)
                self.walk(block, inside)
            span.stop = self.now

    def touch(self, buffers: Sequence[int], reuse: Reuse | None, loops: tuple[_Span, ...], block_start: int) -> None:
        for buffer in set(buffers):
            is_set = reuse is not None and buffer == reuse.target
            is_only_read = reuse is not None and buffers.count(buffer) == reuse.sources.count(buffer)
            span = self.now + is_set, self.now + 2 - is_only_read
            self.touches[buffer].append(_Touch(*span, loops, block_start if is_set else None))
        self.now += 2


def _moments(start: int, stop: int) -> int:
    return (1 << max(start, stop)) - (1 << start)


def _occupied(touches: list[_Touch], lasting: _Span | None) -> int:
    """A bit for each moment in which a buffer holds something that is still needed."""

    def widened(touch: _Touch, exempt: Sequence[_Span]) -> _Span:
        """To the whole of the outermost loop that it is in, other than some."""
        outside = (loop for loop in touch.loops if not any(loop is each for each in exempt))
        return next(outside, _Span(touch.start, touch.stop))

    first, last = touches[0], touches[-1]
    span = lasting or _Span(widened(first, last.loops).start, widened(last, first.loops).stop)
    bits = _moments(span.start, span.stop)
    for before, touch in zip([None, *touches], touches, strict=False):
        if touch.block_start is not None:
            bits &= ~_moments(max(touch.block_start, widened(before, touch.loops).stop if before else 0), touch.start)
    return bits


def share_buffers(plan: Plan, reuses: Sequence[Reuse]) -> Plan:
    """Merge the buffers whose values are never needed at once, and drop the copies between them."""
    timeline = _Timeline({id(each.step): each for each in reuses})
    for entry in plan.entries:
        timeline.host(entry.inputs)
        timeline.walk(entry.steps, ())
        timeline.host(entry.outputs)
    lasting = {tensor.value.buffer for tensor in plan.parameters}
    lasting |= {index for index, buffer in enumerate(plan.buffers) if buffer.persists or buffer.contents}
    occupied = {
        buffer: _occupied(touches, _Span(0, timeline.now) if buffer in lasting else None)
        for buffer, touches in timeline.touches.items()
    }
    rivals = defaultdict(set)
    for one, other in plan.apart:
        rivals[one].add(other)
        rivals[other].add(one)

    buffers, owners = list(plan.buffers), list(range(len(plan.buffers)))

    def owner(buffer: int) -> int:
        while owners[buffer] != buffer:
            owners[buffer] = buffer = owners[owners[buffer]]
        return buffer

    for reuse in sorted(reuses, key=lambda each: not each.is_copy):
        for source in reuse.sources:
            kept, gone = sorted((owner(source), owner(reuse.target)), key=lambda each: (each not in lasting, each))
            if not occupied[kept] & occupied[gone] and kept not in map(owner, rivals[gone]):
                owners[gone] = kept
                occupied[kept] |= occupied[gone]
                rivals[kept] |= rivals[gone]
                buffers[kept] = replace(
                    buffers[kept],
                    size=max(buffers[kept].size, buffers[gone].size),
                    must_interleave=buffers[kept].must_interleave or buffers[gone].must_interleave,
                    is_weights=buffers[kept].is_weights or buffers[gone].is_weights,
                )
                break

    needed = sorted({owner(each) for each in (*occupied, *lasting)})
    numbers = {old: new for new, old in enumerate(needed)}
    renaming = _Renaming(
        {old: numbers[owner(old)] for old in (*occupied, *lasting)},
        {id(each.step) for each in reuses if each.is_copy and owner(each.target) in map(owner, each.sources)},
    )
    return replace(
        plan,
        buffers=tuple(buffers[each] for each in needed),
        apart=tuple(dict.fromkeys((renaming.numbers[one], renaming.numbers[other]) for one, other in plan.apart)),
        parameters=renaming.tensors(plan.parameters),
        entries=tuple(
            Entry(each.name, renaming.tensors(each.inputs), renaming.steps(each.steps), renaming.tensors(each.outputs))
            for each in plan.entries
        ),
    )


class _Renaming(NamedTuple):
    numbers: dict[int, int]
    dropped: set[int]  # identities of steps

    def tensors(self, tensors: Sequence[HostTensor]) -> tuple[HostTensor, ...]:
        return tuple(
            replace(each, value=replace(each.value, buffer=self.numbers[each.value.buffer])) for each in tensors
        )

    def word(self, word: Word) -> Word:
        return word._replace(buffer=self.numbers[word.buffer])

    def steps(self, steps: Sequence[Step]) -> tuple[Step, ...]:
        return tuple(self.step(step) for step in steps if id(step) not in self.dropped)

    def step(self, step: Step) -> Step:
        numbers = self.numbers
        match step:
            case Compute():
                return replace(step, buffers=tuple(numbers[each] for each in step.buffers))
            case Exchange():
                moves = (replace(move, source=numbers[move.source], target=numbers[move.target]) for move in step.moves)
                return replace(step, moves=tuple(moves))
            case HostCopy():
                index = replace(step.index, word=step.index.word and self.word(step.index.word))
                return replace(step, tensor=self.tensors([step.tensor])[0], index=index)
            case Repeat():
                return replace(step, body=self.steps(step.body))
            case While():
                return While(step.node, self.steps(step.condition), self.word(step.predicate), self.steps(step.body))
            case If():
                return If(step.node, self.word(step.predicate), self.steps(step.then), self.steps(step.otherwise))
