"""Giving the buffers in a plan's steps other numbers."""

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import NamedTuple

from ipuflow.compiler.plan.buffers import HostTensor, Word
from ipuflow.compiler.plan.steps import (
    ComputeStep,
    EntryPlan,
    ExchangeStep,
    HostCopyStep,
    IfStep,
    RepeatStep,
    Step,
    WhileStep,
)


class Renumbering(NamedTuple):
    numbers: dict[int, int]  # the new one for each old one
    dropped: Container[int] = ()  # the identities of steps to leave out

    def entry(self, entry: EntryPlan) -> EntryPlan:
        inputs, outputs = self.tensors(entry.inputs), self.tensors(entry.outputs)
        return replace(entry, inputs=inputs, steps=self.steps(entry.steps), outputs=outputs)

    def tensors(self, tensors: Sequence[HostTensor]) -> tuple[HostTensor, ...]:
        return tuple(
            replace(tensor, value=replace(tensor.value, buffer=self.numbers[tensor.value.buffer])) for tensor in tensors
        )

    def word(self, word: Word) -> Word:
        return word._replace(buffer=self.numbers[word.buffer])

    def steps(self, steps: Sequence[Step]) -> tuple[Step, ...]:
        return tuple(self.step(step) for step in steps if id(step) not in self.dropped)

    def step(self, step: Step) -> Step:
        numbers = self.numbers
        match step:
            case ComputeStep():
                return replace(step, buffers=tuple(numbers[buffer] for buffer in step.buffers))
            case ExchangeStep():
                moves = (replace(move, source=numbers[move.source], target=numbers[move.target]) for move in step.moves)
                return replace(step, moves=tuple(moves))
            case HostCopyStep():
                index = replace(step.index, word=step.index.word and self.word(step.index.word))
                return replace(step, tensor=self.tensors([step.tensor])[0], index=index)
            case RepeatStep():
                return replace(step, body=self.steps(step.body))
            case WhileStep():
                return WhileStep(
                    step.node, self.steps(step.condition), self.word(step.predicate), self.steps(step.body)
                )
            case IfStep():
                return IfStep(step.node, self.word(step.predicate), self.steps(step.then), self.steps(step.otherwise))
