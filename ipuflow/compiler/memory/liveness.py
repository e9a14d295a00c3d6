"""When each buffer is needed, and on which tiles. The rules are at the top of plan/buffers.py."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.arrays import Ints, ints
from ipuflow.compiler.plan import Plan, flat_steps
from ipuflow.compiler.plan.buffers import HostTensor
from ipuflow.compiler.plan.steps import ComputeStep, ExchangeStep, HostCopyStep, IfStep, RepeatStep, Step, WhileStep


class Liveness(NamedTuple):
    """By buffer. Step numbers are inclusive; -1 is start-up, and one past the last step is for ever."""

    first: Ints
    last: Ints
    present: NDArray[np.bool_]  # and then by tile


def liveness(plan: Plan) -> Liveness:
    uses = _Uses(plan)
    end = len(flat_steps(plan))
    for tensor in plan.parameters:
        uses.note_tensor(tensor, -1, end)
    for entry in plan.entries:
        start = uses.number
        uses.walk(entry.steps)
        # A transfer counts as a part of the step beside it.
        for tensor in entry.inputs:
            uses.note_tensor(tensor, start, start)
        stop = max(start, uses.number - 1)
        for tensor in entry.outputs:
            uses.note_tensor(tensor, stop, stop, copies=1)
    for index, buffer in enumerate(plan.buffers):
        if buffer.persists or buffer.contents:
            uses.note(index, buffer.contents.tiles if buffer.contents else ints([]), -1, end)

    first, last = ints(uses.first), ints(uses.last)
    for start, stop, named in uses.loops:
        inside = ints(list(named))
        crossing = inside[(first[inside] < start) | (last[inside] > stop) | np.isin(inside, uses.on_host)]
        first[crossing] = np.minimum(first[crossing], start)
        last[crossing] = np.maximum(last[crossing], stop)
    return Liveness(np.minimum(first, last), last, uses.present)


class _OpenLoop(NamedTuple):
    named: set[int]  # the buffers that its steps name
    advancing: set[int]  # those that advance with it


class _Uses:
    def __init__(self, plan: Plan) -> None:
        self.number = 0  # of the next step
        self.first = [1 << 62] * len(plan.buffers)
        self.last = [-1] * len(plan.buffers)
        self.present = np.zeros((len(plan.buffers), plan.tiles), bool)
        self.everyone = np.arange(plan.tiles)
        self.on_host: list[int] = []  # inputs and outputs, which are named outside every loop
        self.loops: list[tuple[int, int, set[int]]] = []  # each one's first and last step and buffers; inner ones first
        self.open_loops: list[_OpenLoop] = []  # outermost first

    def note(self, buffer: int, tiles: Ints, first: int, last: int) -> None:
        self.first[buffer] = min(self.first[buffer], first)
        self.last[buffer] = max(self.last[buffer], last)
        self.present[buffer, tiles] = True

    def note_tensor(self, tensor: HostTensor, first: int, last: int, copies: int | None = None) -> None:
        self.note(tensor.value.buffer, tensor.value.layout.holders.tiles[:, :copies].ravel(), first, last)
        self.on_host.append(tensor.value.buffer)

    def use(self, buffer: int, tiles: Ints, depths: Sequence[int] = ()) -> None:
        self.note(buffer, tiles, self.number, self.number)
        if self.open_loops:
            self.open_loops[-1].named.add(buffer)
        for depth in depths:
            self.open_loops[depth].advancing.add(buffer)

    def walk(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case ComputeStep():
                    for column, buffer in enumerate(step.buffers):
                        self.use(buffer, step.tiles, [depth for depth, _ in step.advance_of(column)])
                case ExchangeStep():
                    for move in step.moves:
                        self.use(move.source, move.packed.senders, [depth for depth, _ in move.advance])
                        self.use(move.target, move.packed.receivers)
                case HostCopyStep():
                    value = step.tensor.value
                    self.use(value.buffer, value.layout.holders.tiles.ravel(), [depth for depth, _ in value.advance])
                    if step.index.word:
                        self.use(step.index.word.buffer, ints([step.index.tile]))
                case IfStep():
                    self.use(step.predicate.buffer, self.everyone)
                    self.walk((*step.then, *step.otherwise))
                case RepeatStep() | WhileStep():
                    self._loop(step)
            self.number += 1

    def _loop(self, loop: RepeatStep | WhileStep) -> None:
        start = self.number
        self.open_loops.append(_OpenLoop(set(), set()))
        if isinstance(loop, WhileStep):
            self.walk(loop.condition)
            self.use(loop.predicate.buffer, self.everyone)
        self.walk(loop.body)
        named, advancing = self.open_loops.pop()
        for buffer in advancing:
            self.note(buffer, ints([]), start, self.number)
        self.loops.append((start, self.number, named))
        if self.open_loops:
            self.open_loops[-1].named.update(named)
