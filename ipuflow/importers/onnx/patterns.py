"""Matching a tree of operations, backwards from its result."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ipuflow.importers.onnx.model import Model, Operation

_COMMUTATIVE = ("Add", "Mul")
_CLOSE = 1e-3  # an FP16 model's constants are no closer than this


@dataclass(frozen=True)
class Made:
    """The result of an operation whose first inputs match these. `label` is bound to that result."""

    kind: str
    inputs: tuple["Pattern", ...]
    label: str = ""


# A string is any value, but the same one wherever it stands. A number is a scalar constant. A list is a choice.
Pattern: TypeAlias = "str | float | Made | Sequence[Pattern]"
Bindings: TypeAlias = dict[str, str]


def made(kind: str, *inputs: Pattern, label: str = "") -> Made:
    return Made(kind, inputs, label)


class Matcher:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.producers: dict[str, Operation] = {each.outputs[0]: each for each in model.operations}

    def matches(self, pattern: Pattern, name: str, bound: Bindings | None = None) -> Iterator[Bindings]:
        bound = bound or {}
        if isinstance(pattern, str):
            if bound.get(pattern, name) == name:
                yield bound | {pattern: name}
        elif isinstance(pattern, int | float):
            if (value := self.model.scalar(name)) is not None and math.isclose(value, pattern, rel_tol=_CLOSE):
                yield bound
        elif not isinstance(pattern, Made):
            for each in pattern:
                yield from self.matches(each, name, bound)
        elif (producer := self.producers.get(name)) and producer.kind == pattern.kind:
            for inputs in (producer.inputs, producer.inputs[::-1])[: 1 + (pattern.kind in _COMMUTATIVE)]:
                yield from self._all(pattern.inputs, inputs, bound | {pattern.label: name})

    def first(self, pattern: Pattern, name: str) -> Bindings | None:
        return next(self.matches(pattern, name), None)

    def _all(self, patterns: Sequence[Pattern], names: Sequence[str], bound: Bindings) -> Iterator[Bindings]:
        if not patterns:
            yield bound
        elif names:
            for each in self.matches(patterns[0], names[0], bound):
                yield from self._all(patterns[1:], names[1:], each)
